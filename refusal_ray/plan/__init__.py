"""A config in, one frozen Plan out."""
