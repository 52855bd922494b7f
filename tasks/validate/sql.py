"""Quoting, so that a shop's names and values stay text inside SQL."""

import duckdb

Database = duckdb.DuckDBPyConnection


def literal(text: object) -> str:
    """A string constant."""
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def identifier(name: str) -> str:
    """A column's name."""
    return '"' + name.replace('"', '""') + '"'
