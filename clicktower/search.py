"""Searching a release from Python."""

import itertools
import json
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from clicktower import release
from clicktower.arrays import Array, find, touch
from clicktower.blend import Blend
from clicktower.blocking import BlockList
from clicktower.catalog import Catalog
from clicktower.checksums import remembered_checksum
from clicktower.corrections import Corrections
from clicktower.encoder import QueryEncoder
from clicktower.errors import InputError
from clicktower.explanation import explain
from clicktower.filters import Fields, Filters, Selector
from clicktower.kernels.cells import join_cells
from clicktower.memory import ClickMemory
from clicktower.personal import Personaliser
from clicktower.ranker import DEPTH, MODES, Mode, Ranker
from clicktower.registry import Registry
from clicktower.selection import Selection, allowed
from clicktower.synonyms import Synonyms
from clicktower.tokens import Tokenizer
from clicktower.users import ItemIds, Shopper, Users, id_keys
from clicktower.vectors import VectorIndex
from clicktower.wording import Wording
from clicktower.workspace import Workspace

MAX_K = 1000
# A searcher that has been called so often is there to stay.
PRELOAD_AFTER = 3
ID_AND_TITLE = np.arange(2)


class Result(dict[str, Any]):
    """One found item. It is the dict that `search --json` prints, with its keys as attributes too."""

    item_id: str
    title: str
    score: float

    def __getattr__(self, name: str) -> object:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def _check_k(k: int) -> None:
    if not 1 <= k <= MAX_K:
        raise InputError(f"k is {k}; expected 1 to {MAX_K:,}.")


def _check_list(name: str, values: Sequence[str] | None, what: str) -> None:
    if isinstance(values, str):
        raise InputError(f"{name} is {values!r}; expected a list of {what}.")


def find_registry(folder: Path) -> Registry:
    """That of a workspace, or of a copy of its releases/ under any name."""
    inside = Workspace(folder).releases
    return Registry(inside if inside.is_dir() or not (folder / "live.json").is_file() else folder)


class Searcher:
    """One release, opened for searching by any number of threads. It stays on that release."""

    def __init__(
        self, folder: Path, block_list: BlockList | None = None, verified: str | None = None
    ) -> None:
        """`verified` is the release's id, from a caller that has checked its files."""
        self.release = verified or release.verify(folder, remembered_checksum)
        self._calls = itertools.count()
        self._catalog = Catalog.load(folder / release.CATALOG)
        personal = (folder / release.USERS).is_dir()
        self._users = Users.load(folder / release.USERS) if personal else None
        self._item_ids = ItemIds.load(folder / release.ITEM_IDS)
        self._selector = Selector(Fields.load(folder / release.FIELDS), self._item_ids, block_list)
        corrections, synonyms = folder / release.CORRECTIONS, folder / release.SYNONYMS
        self._ranker = Ranker(
            Tokenizer.load(folder / release.TOKENIZER),
            QueryEncoder(folder / release.TOWERS),
            VectorIndex.load(folder / release.VECTORS),
            Wording.load(folder / release.WORDING, folder / release.HABITS),
            ClickMemory.load(folder / release.MEMORY),
            self._catalog.groups,
            Blend.load(folder / release.BLEND),
            Personaliser.load(folder / release.TOWERS, folder / release.PERSONAL) if personal else None,
            json.loads((folder / release.CUTOFF).read_text())["relevance"],
            Corrections.load(corrections) if corrections.is_dir() else None,
            Synonyms.load(synonyms) if synonyms.is_dir() else None,
        )

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Searcher":
        """Open a release's folder, or the live release of a workspace. It follows their block list."""
        folder = Path(path).expanduser().resolve()
        registry = find_registry(folder)
        live = registry.live()
        if live is None and (folder / release.TOWERS).is_dir():
            return cls(folder, BlockList(folder.parent) if (folder.parent / "live.json").is_file() else None)
        if live is None:
            raise InputError(
                f"{folder} holds no published release. Run `clicktower run` in a workspace first."
            )
        return cls(registry.folder / live, BlockList(registry.folder))

    def preload(self) -> None:
        """Bring the release's large files into memory, so that searches wait for no disk or page fault.

        After its first few searches, a searcher does this by itself in the background.
        """
        ranker, wording = self._ranker, self._ranker.wording
        for part in (
            self._catalog,
            wording.lexical,
            wording.terms,
            ranker.memory,
            ranker.encoder.read,
            ranker.vectors,
        ):
            touch(part)

    def warm_up(self) -> None:
        """Load, or else compile, all the code that searches of this release will run."""
        for query in ("warming 预热", *self._catalog.cells(np.arange(1), 1)):
            for mode in MODES:
                self.search(query, mode=mode)

    def __len__(self) -> int:
        return len(self._catalog)

    def __contains__(self, item_id: str) -> bool:
        return bool(len(self._item_ids.find([item_id])))

    @property
    def fields(self) -> list[str]:
        """Those that a search can be filtered by."""
        return self._selector.fields.names.tolist()

    @property
    def personalised(self) -> bool:
        return self._users is not None

    def knows(self, user: str) -> bool:
        """Whether this user's results can differ from anonymous ones."""
        return self._shopper(user, None) is not None

    def _shopper(self, user: str | None, recent: Sequence[str] | None) -> Shopper | None:
        _check_list("recent", recent, "item ids")
        if self._users is None or (user is None and recent is None):
            return None
        return self._users.shopper(
            None if user is None else id_keys([str(user)]).item(),
            None if recent is None else self._item_ids.find([str(item) for item in recent]),
        )

    def _shoppers(
        self,
        queries: Sequence[str],
        users: Sequence[str | None] | None,
        recent: Sequence[Sequence[str] | None] | None,
    ) -> list[Shopper | None]:
        _check_list("queries", queries, "queries")
        for name, values in (("users", users), ("recent", recent)):
            if values is not None and (isinstance(values, str) or len(values) != len(queries)):
                raise InputError(f"{name} must be a list with one entry for each query.")
        nobody = [None] * len(queries)
        return list(map(self._shopper, users or nobody, recent or nobody))

    def _ranking(self, cutoff: bool) -> Ranker:
        if next(self._calls) == PRELOAD_AFTER:
            threading.Thread(target=self.preload, name="preload", daemon=True).start()
        return self._ranker if cutoff else replace(self._ranker, cutoff=0.0)

    def _results(self, items: Array, scores: Array) -> list[Result]:
        catalog = self._catalog
        places = items.astype(int)[:, None] * len(catalog.columns) + ID_AND_TITLE
        joined, ends = join_cells(catalog.text, catalog.offsets, places.ravel())
        text, bounds = str(joined.data, "utf-8"), ends.tolist()
        return [
            Result(item_id=text[start:middle], title=text[middle:end], score=score)
            for start, middle, end, score in zip(
                bounds[::2], bounds[1::2], bounds[2::2], scores.tolist(), strict=False
            )
        ]

    def search(
        self,
        query: str,
        k: int = 10,
        mode: Mode = "hybrid",
        user: str | None = None,
        recent: Sequence[str] | None = None,
        cutoff: bool = True,
        filters: Filters | None = None,
    ) -> list[Result]:
        """The best k items, best first.

        A personalised release uses what it knows of `user`, and adds the `recent` item ids, oldest first, to
        their history. Unknown ids are ignored, and with nothing known the result is the anonymous one.
        With `cutoff`, hybrid search leaves out what has little to do with the query.
        `filters` are catalog fields, such as {"brand": ["Acme", "Bolt"], "in_stock": True}.
        """
        return next(self.search_many([query], k, mode, [user], [recent], cutoff, filters))

    def search_many(
        self,
        queries: Sequence[str],
        k: int = 10,
        mode: Mode = "hybrid",
        users: Sequence[str | None] | None = None,
        recent: Sequence[Sequence[str] | None] | None = None,
        cutoff: bool = True,
        filters: Filters | None = None,
    ) -> Iterator[list[Result]]:
        """The results of each query in turn; faster than one search at a time.

        `users` and `recent` have one entry for each query.
        """
        if mode not in MODES:
            raise InputError(f"mode is {mode!r}; expected one of {', '.join(MODES)}.")
        _check_k(k)
        shoppers, among = self._shoppers(queries, users, recent), self._selector(filters)
        ranked = self._ranking(cutoff).rank(queries, k, mode, shoppers, among)
        return (self._results(items, scores) for items, scores in ranked)

    def rerank(
        self,
        query: str,
        hits: Sequence[str],
        k: int = 10,
        user: str | None = None,
        recent: Sequence[str] | None = None,
        cutoff: bool = True,
        filters: Filters | None = None,
        only_hits: bool = False,
    ) -> list[Result]:
        """Hybrid search over another engine's `hits`, item ids best first, together with our own.

        The cut-off spares the hits. One that is newer than the release keeps its place, with an empty title.
        With `only_hits`, no item is added, as when the other engine applied filters that we do not know.
        """
        _check_k(k)
        _check_list("hits", hits, "item ids")
        if len(hits) > MAX_K:
            raise InputError(f"There are {len(hits):,} hits, past the limit of {MAX_K:,}.")
        blocked, among = self._selector.blocked(), self._selector(filters)
        hits = [hit for hit in dict.fromkeys(map(str, hits)) if hit not in blocked]
        offered = self._item_ids.find(hits)
        offered = offered[allowed(among, offered)]
        if only_hits:
            among = Selection.of(offered, len(self))
        ranker, shopper = self._ranking(cutoff), self._shopper(user, recent)
        proposal = next(ranker.propose([query], max(k, DEPTH), "hybrid", [shopper], among, offered))
        results = self._results(*ranker.order(proposal, k, "hybrid"))
        for place in np.flatnonzero(~find(self._item_ids.keys, id_keys(hits))[1]).tolist():
            # It takes a neighbour's score, so that sorting by score keeps this order.
            score = results[min(place, len(results) - 1)].score if results else 0.0
            results.insert(place, Result(item_id=hits[place], title="", score=score))
        return results[:k]

    def encode(
        self,
        queries: Sequence[str],
        users: Sequence[str | None] | None = None,
        recent: Sequence[Sequence[str] | None] | None = None,
    ) -> Array:
        """The vectors that dense search uses, of shape (queries, heads, width). They suit this release alone.

        They have unit length, or are zero for a query that means nothing to the towers.
        """
        shoppers, ranker = self._shoppers(queries, users, recent), self._ranker
        texts = list(map(ranker.wording.speller, queries)) or [""]
        vectors = ranker.encoder.encode(texts, ranker.tokenizer(texts))[: len(queries)]
        for heads, shopper in zip(vectors, shoppers, strict=True):
            if shopper and ranker.personaliser and heads.any():
                heads[:] = ranker.personaliser.heads(heads, shopper, ranker.vectors)
        return vectors

    def explain(
        self,
        query: str,
        item_id: str,
        k: int = 10,
        user: str | None = None,
        recent: Sequence[str] | None = None,
        cutoff: bool = True,
        filters: Filters | None = None,
    ) -> dict[str, Any]:
        """Why the hybrid search with these arguments ranks the item where it does, or leaves it out."""
        _check_k(k)
        item_id = str(item_id)
        if item_id not in self:
            raise InputError(
                f"Release {self.release} has no item {item_id!r}. Ids are compared exactly: 007 is not 7."
            )
        ranker, shopper = self._ranking(cutoff), self._shopper(user, recent)
        proposal = next(ranker.propose([query], max(k, DEPTH), "hybrid", [shopper], self._selector(filters)))
        item, blocked = self._item_ids.find([item_id]), item_id in self._selector.blocked()
        return {"release": self.release, **explain(ranker, self._catalog, proposal, k, item, blocked)}
