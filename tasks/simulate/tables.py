"""Ids and CSV files, written the same way for every table."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv


def ids(prefix: str, rows: np.ndarray) -> pa.Array:
    """Short text ids for row numbers: row 0 of the catalog is `p1`."""
    return pc.binary_join_element_wise(prefix, pa.array(rows + 1).cast(pa.string()), "")


def write_csv(path: Path, columns: Sequence[str], batches: Iterable[Sequence[pa.Array | np.ndarray]]) -> None:
    """Write batches of columns under one header, holding one batch at a time."""
    # pyarrow quotes either every text or none, and no simulated text needs it.
    options = csv.WriteOptions(include_header=False, quoting_style="none")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(f"{','.join(columns)}\n".encode())
        for batch in batches:
            csv.write_csv(pa.table(list(batch), names=list(columns)), file, options)
