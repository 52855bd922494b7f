"""Queries for checking the towers and the index, which need no judgements."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from clicktower import release
from clicktower.arrays import Array
from clicktower.catalog import Catalog
from clicktower.encoder import QueryEncoder
from clicktower.tasks.tables import Split
from clicktower.tokens import Tokenizer

PROBES = 200


def encode_probes(prepared: Path, towers: Path, seed: int) -> Array:
    """Shape (probes, heads, width): training queries, made up to PROBES with titles where they are few."""
    random = np.random.default_rng(seed)
    queries = pq.ParquetFile(prepared / "queries.parquet").read()
    training = np.flatnonzero(queries["split"].to_numpy() == Split.TRAIN)
    texts = queries["text"].take(random.permutation(training)[:PROBES]).to_pylist()
    catalog = Catalog.load(prepared / release.CATALOG)
    texts += catalog.cells(random.permutation(len(catalog))[: PROBES - len(texts)], 1)
    return QueryEncoder(towers).encode(texts, Tokenizer.load(prepared / release.TOKENIZER)(texts))
