"""The reasons for setting a row aside that more than one module speaks of."""

UNKNOWN_ITEM = "unknown item"
MISSING_QUERY = "missing query"
FUTURE = "future timestamp"
REPEATED_FILE = "repeated file"
REPEATED_ROW = "repeated row"
REPEATED_HEADER = "repeated header"
OTHER_EVENT = "other event"
NO_SEARCH = "event outside a search"
NO_ITEMS = "search without items"
MERGED = "merged event"
ROBOT = "robot"
OUTSIDE_WINDOW = "outside the window"
FAILED_DAY = "failed day"
NOT_JUDGED = "not judged yet"
WITHDRAWN = "withdrawn"

# Rows that are no part of the shop's traffic, and so count towards no day.
NO_TRAFFIC = (REPEATED_FILE, REPEATED_ROW, REPEATED_HEADER, OTHER_EVENT, NO_SEARCH, NO_ITEMS, MERGED, ROBOT)
# Rows that count towards no table's limits.
UNCOUNTED = (*NO_TRAFFIC, OUTSIDE_WINDOW, FAILED_DAY, NOT_JUDGED, WITHDRAWN)


def rounded(column: str) -> str:
    return f"{column} rounded by a spreadsheet"
