"""Columns of text as numbers."""

import pyarrow as pa

from clicktower.arrays import Array


def distinct(column: pa.ChunkedArray) -> tuple[list[str], Array]:
    """The column's values, with "" for an empty cell, and each row's place among them."""
    encoded = column.cast(pa.large_string()).fill_null("").combine_chunks().dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
