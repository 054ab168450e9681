"""Limits on input files. They stop a wrong file quickly; no real benchmark comes near them."""

MAX_FILE_BYTES = 512 * 2**20
"""Also applies to what a Parquet or xlsx file unpacks to."""

MAX_ROWS = 1_000_000
MAX_PROMPT_CHARS = 200_000

MAX_NAME_CHARS = 200
"""For ids, categories, pairs and model names, which are written into the run folder."""
