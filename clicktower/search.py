"""Searching a release from Python."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from clicktower import release
from clicktower.blend import Blend
from clicktower.catalog import Catalog
from clicktower.corrections import Corrections
from clicktower.encoder import QueryEncoder
from clicktower.errors import InputError
from clicktower.memory import ClickMemory
from clicktower.personal import Personaliser
from clicktower.ranker import MODES, Mode, Ranker
from clicktower.registry import Registry
from clicktower.synonyms import Synonyms
from clicktower.tokens import Tokenizer
from clicktower.users import ItemIds, Shopper, Users, id_keys
from clicktower.vectors import VectorIndex
from clicktower.wording import Wording
from clicktower.workspace import Workspace

MAX_K = 1000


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


class Searcher:
    """One release, opened for searching. It stays on that release until it is opened again."""

    def __init__(self, folder: Path) -> None:
        self.release = release.verify(folder)
        self._catalog = Catalog.load(folder / release.CATALOG)
        personal = (folder / release.USERS).is_dir()
        self._users = Users.load(folder / release.USERS) if personal else None
        self._item_ids = ItemIds.load(folder / release.ITEM_IDS) if personal else None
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
        """Open a release's folder, or the live release of a workspace."""
        folder = Path(path).expanduser()
        registry = Registry(Workspace(folder).releases)
        live = registry.live()
        if live is None and (folder / release.TOWERS).is_dir():
            return cls(folder)
        if live is None:
            raise InputError(
                f"{folder} holds no published release. Run `clicktower run` in a workspace first."
            )
        return cls(registry.folder / live)

    def _shopper(self, user: str | None, recent: Sequence[str] | None) -> Shopper | None:
        if isinstance(recent, str):
            raise InputError(f"recent is {recent!r}; expected a list of item ids.")
        if self._users is None or self._item_ids is None or (user is None and recent is None):
            return None
        return self._users.shopper(
            None if user is None else id_keys([str(user)]).item(),
            None if recent is None else self._item_ids.find([str(item) for item in recent]),
        )

    def search(
        self,
        query: str,
        k: int = 10,
        mode: Mode = "hybrid",
        user: str | None = None,
        recent: Sequence[str] | None = None,
        cutoff: bool = True,
    ) -> list[Result]:
        """The best k items, best first.

        A personalised release uses what it knows of `user`, and adds the `recent` item ids, oldest first, to
        their history. Unknown ids are ignored, and with nothing known the result is the anonymous one.
        With `cutoff`, hybrid search leaves out what has little to do with the query.
        """
        return next(self.search_many([query], k, mode, [user], [recent], cutoff))

    def search_many(
        self,
        queries: Sequence[str],
        k: int = 10,
        mode: Mode = "hybrid",
        users: Sequence[str | None] | None = None,
        recent: Sequence[Sequence[str] | None] | None = None,
        cutoff: bool = True,
    ) -> Iterator[list[Result]]:
        """The results of each query in turn; faster than one search at a time.

        `users` and `recent` have one entry for each query.
        """
        if mode not in MODES:
            raise InputError(f"mode is {mode!r}; expected one of {', '.join(MODES)}.")
        if not 1 <= k <= MAX_K:
            raise InputError(f"k is {k}; expected 1 to {MAX_K:,}.")
        if isinstance(queries, str):
            raise InputError("search_many takes a list of queries; search takes one.")
        for name, values in (("users", users), ("recent", recent)):
            if values is not None and (isinstance(values, str) or len(values) != len(queries)):
                raise InputError(f"{name} must be a list with one entry for each query.")
        nobody = [None] * len(queries)
        shoppers = list(map(self._shopper, users or nobody, recent or nobody))
        cells = self._catalog.cells
        ranker = self._ranker if cutoff else replace(self._ranker, cutoff=0.0)
        return (
            [
                Result(item_id=item_id, title=title, score=score)
                for item_id, title, score in zip(
                    cells(items, 0), cells(items, 1), scores.tolist(), strict=True
                )
            ]
            for items, scores in ranker.rank(queries, k, mode, shoppers)
        )
