"""Item vectors as Parquet."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from clicktower.tasks.export.source import Source


def write_vectors(source: Source, folder: Path) -> None:
    fields = pa.struct([(name, pa.string()) for name in source.fields])
    schema = pa.schema(
        [
            *((name, pa.string()) for name in ("item_id", "title", "group_key")),
            ("fields", fields),
            ("vector", pa.list_(pa.float32(), source.width)),
        ],
        metadata={"clicktower.release": source.release},
    )
    with pq.ParquetWriter(folder / f"items-{source.name}.parquet", schema, compression="zstd") as writer:
        for block in source.blocks():
            cells = [
                pa.array([cell or None for cell in cells], pa.string()) for cells in block.fields.values()
            ]
            columns = [
                block.item_ids,
                block.titles,
                block.group_keys,
                pa.StructArray.from_arrays(cells, source.fields),
                pa.FixedSizeListArray.from_arrays(pa.array(block.vectors.ravel()), source.width),
            ]
            writer.write_table(pa.table(columns, schema=schema))
