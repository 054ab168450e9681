"""Limits on input files. They stop a wrong file quickly; no real benchmark comes near them."""

MAX_FILE_BYTES = 512 * 2**20
"""Also applies to what a Parquet or xlsx file unpacks to."""

MAX_ROWS = 1_000_000
MAX_COLUMNS = 16_384

MAX_CELLS = 20_000_000
"""Empty ones count. Excel can export a million empty rows of a dozen columns, which must load."""

MAX_WORKBOOK_ELEMENTS = 2_000_000
"""About 500,000 cells, which openpyxl parses in some seconds."""

MAX_PROMPT_CHARS = 200_000

MAX_NAME_CHARS = 200
"""For ids, categories, pairs and model names, which are written into the run folder."""
