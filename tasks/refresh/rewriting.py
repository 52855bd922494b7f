"""A trained release written again for another catalog and other labels."""

import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from clicktower import release
from clicktower.arrays import Array, load_array
from clicktower.catalog import Catalog
from clicktower.encoder import QueryEncoder
from clicktower.errors import ClicktowerError
from clicktower.memory import ClickMemory
from clicktower.settings import Settings
from clicktower.tasks.bundle import index_items
from clicktower.tasks.database import connect
from clicktower.tasks.index.vectors import build_vector_index
from clicktower.tasks.knowledge import KNOWLEDGE_FILE, Knowledge
from clicktower.tasks.mine import hold
from clicktower.tasks.prepare.titles import pack_catalog
from clicktower.tasks.probes import PROBES
from clicktower.tasks.refresh.changes import Changes
from clicktower.tasks.refresh.clicks import move_memory, move_users
from clicktower.tasks.refresh.reading import read_items
from clicktower.tasks.refresh.vectors import refresh_vectors
from clicktower.tasks.refresh.wording import refresh_wording
from clicktower.tasks.releasing.files import link, link_tree
from clicktower.tokens import Tokenizer
from clicktower.users import Users
from clicktower.workspace import Workspace

# With fewer unchanged items than this share, the index's layout and tuning may no longer suit the catalog.
LEAST_KEPT = 0.5
SAID = (release.CORRECTIONS, release.SYNONYMS)
LEARNED = (
    release.TOKENIZER,
    release.TOWERS,
    release.BLEND,
    release.CUTOFF,
    release.METRICS,
    release.PERSONAL,
)
WORDED = ("title", "brand", "category")


class Aside(Workspace):
    """A workspace whose stages write beside the real ones, which a night may be using."""

    @property
    def folder(self) -> Path:
        return self.state / "refresh"

    def stage(self, name: str) -> Path:
        return self.folder / name


def embed_apart(base: Path, work: Path, *options: str) -> Callable[[], None]:
    """Start `embed_fresh` in its own process, and return what waits for it."""
    command = [
        sys.executable,
        "-P",
        "-m",
        "clicktower.tasks.refresh.embedding",
    ]
    process = subprocess.Popen([*command, base, work, *options], stdin=subprocess.PIPE)

    def wait() -> None:
        try:
            if status := process.wait():
                raise ClicktowerError(f"Embedding the changed items failed, with exit status {status}.")
        finally:
            process.kill()
            process.communicate()

    return wait


def _checksums(folder: Path) -> dict[str, str]:
    files = (file for part in SAID for file in sorted((folder / part).glob("*")))
    return {str(file.relative_to(folder)): release.checksum(file) for file in files}


def _link_parts(source: Path, out: Path, names: tuple[str, ...] | list[str]) -> None:
    for name in names:
        if (source / name).exists():
            (link_tree if (source / name).is_dir() else link)(source / name, out / name)


class Rewriter:
    """Holds the catalog and the labels that `aside` has validated."""

    def __init__(self, aside: Aside, settings: Settings) -> None:
        self.aside, self.settings = aside, settings
        self.table: pa.Table = pq.ParquetFile(aside.stage("validate") / "catalog.parquet").read()
        self.catalog = pack_catalog(self.table)
        with connect(aside) as db:
            hold(db, aside, self.catalog)

    def has_catalog(self, folder: Path) -> bool:
        other = Catalog.load(folder / release.CATALOG)
        return all(
            np.array_equal(getattr(other, f.name), getattr(self.catalog, f.name)) for f in fields(other)
        )

    def has_labels(self, folder: Path) -> bool:
        return _checksums(folder) == _checksums(self.aside.stage("mine"))

    def relabel(self, source: Path, out: Path) -> None:
        """For a release that has this catalog already."""
        parts = {name.partition("/")[0] for name in release.read_manifest(source)["files"]}
        _link_parts(source, out, sorted(parts - set(SAID)))
        _link_parts(self.aside.stage("mine"), out, SAID)

    def rewrite(self, base: Path, out: Path) -> None:
        """The result depends on `base` and these inputs alone."""
        if self.has_catalog(base):
            return self.relabel(base, out)
        changes = Changes.between(Catalog.load(base / release.CATALOG), self.catalog)
        anew = len(changes.kept) < LEAST_KEPT * changes.size
        changes = changes.without_reuse() if anew else changes
        work, fresh = self.aside.output("embed"), self.table.take(changes.fresh)
        titles, wait = None, None
        if len(fresh):
            words = Knowledge.load(self.aside.stage("validate") / KNOWLEDGE_FILE).words
            titles, bags = read_items(base, fresh, "\n".join(words), work)
            bags.save(work / "bags")
            del bags
            wait = embed_apart(base, work, self.settings.train.device, self.settings.train.precision)
        columns = (fresh[name].to_pylist() for name in WORDED if name in fresh.column_names)
        texts = (cell or "" for cells in columns for cell in cells)
        with ThreadPoolExecutor(1) as aside:
            wording = aside.submit(refresh_wording, base, out, titles, texts, changes)
            try:
                self._renumber(base, out, changes)
            finally:
                if wait:
                    wait()
            vectors = load_array(work / "vectors.npy") if len(fresh) else np.zeros(0)
            if anew:
                index, seed = self.settings.index, self.settings.seed
                build_vector_index(vectors, self._probes(base), index, seed, out / release.VECTORS)
            else:
                refresh_vectors(base / release.VECTORS, out / release.VECTORS, vectors, changes.sources())
            wording.result()

    def _renumber(self, base: Path, out: Path, changes: Changes) -> None:
        _link_parts(base, out, LEARNED)
        _link_parts(self.aside.stage("mine"), out, SAID)
        self.catalog.save(out / release.CATALOG)
        index_items(self.catalog, out)
        move_memory(ClickMemory.load(base / release.MEMORY), changes).save(out / release.MEMORY)
        if (base / release.USERS).is_dir():
            move_users(Users.load(base / release.USERS), changes).save(out / release.USERS)

    def _probes(self, base: Path) -> Array:
        """Titles, since a release keeps no query."""
        items = np.random.default_rng(self.settings.seed).permutation(len(self.catalog))[:PROBES]
        texts = self.catalog.cells(items, 1)
        heads = QueryEncoder(base / release.TOWERS).encode(
            texts, Tokenizer.load(base / release.TOKENIZER)(texts)
        )
        return heads.reshape(-1, heads.shape[-1])
