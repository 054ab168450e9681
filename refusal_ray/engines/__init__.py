"""Chat requests in, completions out."""
