"""The sizes past which a row is set aside or a file refused. All are far above real use."""

MAX_LINE_CHARACTERS = 4_000_000
MAX_CELL_CHARACTERS = 1_000
MAX_TITLE_CHARACTERS = 10_000
MAX_LIST_IDS = 10_000
MAX_COLUMNS = 1_000
MAX_SHEET_CELLS = 50_000_000
# Logs unpack to 5 to 50 times their size. A small file does no harm whatever its ratio.
MAX_EXPANSION, FREE_EXPANSION_BYTES = 200, 32 << 20
