"""A run in words, tables and figures. It shows what `results` has decided, and decides nothing."""
