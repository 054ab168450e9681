"""A plan in, rows out."""
