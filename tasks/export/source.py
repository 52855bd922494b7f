"""The release being exported. Nothing here opens its users, histories or click memory."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from clicktower import release
from clicktower.arrays import Array
from clicktower.blocking import read_blocked
from clicktower.catalog import Catalog
from clicktower.encoder import QueryEncoder
from clicktower.errors import InputError
from clicktower.readers import SETTINGS_FILE
from clicktower.registry import Registry
from clicktower.tasks.progress import progress
from clicktower.tokens import Tokenizer
from clicktower.vectors import VectorIndex
from clicktower.workspace import Workspace

# Numbers in one block of vectors: 8 MB as float32, whatever the width.
BLOCK_NUMBERS = 2**21
MAX_BLOCK_ITEMS = 4096
RELEASE_ID = "[0-9a-f]{16}"
ANY_NAME = RELEASE_ID + "(_[0-9a-f]{8})?"


def check_alias(alias: str) -> None:
    """Elasticsearch, OpenSearch and Milvus all take such a name, and a shell leaves it alone."""
    if not re.fullmatch("[a-z][a-z0-9_]{0,99}", alias):
        raise InputError(
            f"--alias is {alias!r}; expected a letter, then up to 99 letters, digits or _, all in lower case."
        )


@dataclass(frozen=True)
class Block:
    """Some items, in the catalog's order."""

    item_ids: list[str]
    titles: list[str]
    group_keys: list[str]  # the id of the first item of each one's group
    fields: dict[str, list[str]]
    vectors: Array  # float32, of shape (items, width)

    def documents(self, vector_field: str) -> Iterator[dict[str, Any]]:
        """Empty fields are left out."""
        for row, item_id in enumerate(self.item_ids):
            yield {
                "item_id": item_id,
                "title": self.titles[row],
                "group_key": self.group_keys[row],
                "fields": {name: cells[row] for name, cells in self.fields.items() if cells[row]},
                vector_field: self.vectors[row],
            }


class Source:
    def __init__(self, folder: Path, blocked: Collection[str] = ()) -> None:
        self.folder, self.release = folder, release.verify(folder)
        self.catalog = Catalog.load(folder / release.CATALOG)
        self.tokenizer = Tokenizer.load(folder / release.TOKENIZER)
        self.towers = folder / release.TOWERS
        self.model: dict[str, Any] = json.loads((self.towers / SETTINGS_FILE).read_text())
        self.index = VectorIndex.load(folder / release.VECTORS)
        self.width: int = self.index.index.d
        self.fields: list[str] = self.catalog.columns[2:].tolist()
        # Named by release, so that a query vector from another release's encoder has nothing to search.
        self.vector_field = f"vector_{self.release}"
        self.items = np.arange(len(self.catalog))
        if blocked:
            item_ids = (item_id for items in self._split() for item_id in self.catalog.cells(items, 0))
            self.items = np.flatnonzero([item_id not in blocked for item_id in item_ids])
        if not len(self.items):
            raise InputError(
                f"Every item of release {self.release} is blocked, so there is nothing to export."
            )

    @cached_property
    def name(self) -> str:
        """Of an export of the items: the release's id and, where some are blocked, a hash of the rest."""
        if len(self.items) == len(self.catalog):
            return self.release
        return f"{self.release}_{xxhash.xxh32_hexdigest(self.items.astype('<i8').tobytes())}"

    @classmethod
    def open(cls, workspace: Workspace, wanted: str | None = None) -> "Source":
        """The release with that id, or the live one."""
        name = Registry(workspace.releases).live() if wanted is None else wanted
        if name is None:
            raise InputError("There is no live release to export. Run `clicktower run` first.")
        if not (re.fullmatch(RELEASE_ID, name) and (workspace.releases / name).is_dir()):
            raise InputError(f"There is no release {name!r}. `clicktower releases` lists them.")
        return cls(workspace.releases / name, set(read_blocked(workspace.releases)))

    @cached_property
    def _encoder(self) -> QueryEncoder:
        return QueryEncoder(self.towers)

    def encode(self, text: str) -> Array:
        """Shape (heads, width), for an anonymous shopper and the text as it is spelt."""
        return self._encoder.encode([text], self.tokenizer([text]))[0].astype(np.float32)

    def titles(self, count: int) -> list[str]:
        """Some from across the catalog, to serve as examples where logged queries must not."""
        places = np.unique(np.linspace(0, len(self.items) - 1, count).astype(int))
        return self.catalog.cells(self.items[places], 1)

    def _split(self) -> list[Array]:
        size = min(MAX_BLOCK_ITEMS, BLOCK_NUMBERS // self.width)
        return np.split(self.items, range(size, len(self.items), size))

    def blocks(self) -> Iterator[Block]:
        """The vectors are those that dense search scores with, so a large index's are rounded to 8 bits."""
        cells = self.catalog.cells
        for items in progress(self._split(), "exporting"):
            yield Block(
                cells(items, 0),
                cells(items, 1),
                cells(self.catalog.groups[items], 0),
                {name: cells(items, column) for column, name in enumerate(self.fields, 2)},
                self.index.reconstruct(items),
            )
