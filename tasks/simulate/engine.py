"""The imperfect lexical engine that fills the simulated shop's result pages."""

import numpy as np

from clicktower.tasks.simulate.catalog import Catalog
from clicktower.tasks.simulate.queries import Queries
from clicktower.tasks.simulate.vocabulary import NONE, Kind, Vocabulary

PAGE = 8
FACET_WEIGHTS = {"brand": 0.7, "attribute": 0.7, "model": 0.8}
SHELVES = [(), ("word",), ("brand",), ("attribute",), ("brand", "attribute"), ("model",)]
# Accessories are cheap and sell well, which the engine takes for relevance.
LURE_BOOST = 0.2
EXPLORED = 2


class Engine:
    """Scores a few dozen candidates a search, so its cost does not grow with the catalog.

    Candidates come from shelves: the items of one kind that share some facets, most appealing first.
    """

    def __init__(self, vocabulary: Vocabulary, catalog: Catalog, queries: Queries) -> None:
        self.catalog, self.queries = catalog, queries
        self.lure = np.array([kind.lure for kind in vocabulary.kinds])
        self.overlap = _word_overlap(vocabulary.kinds)
        known = np.flatnonzero(~catalog.new)
        self.known = known = known[np.argsort(-catalog.appeal[known], kind="stable")]
        keys = np.concatenate(
            [
                _shelf(catalog.kind[known], **{facet: getattr(catalog, facet)[known] for facet in facets})
                for facets in SHELVES
            ]
        )
        order = np.argsort(keys, kind="stable")
        self.keys, self.shelved = keys[order], known[order % len(known)]

    def search(self, query: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Catalog rows, [searches, PAGE], best first; a short page ends in NONE."""
        senses = [self._candidates(sense, rng) for sense in (query, self.queries.other[query])]
        items, scores = (np.hstack(part) for part in zip(*senses, strict=True))
        scores[items == NONE] = -np.inf
        items = np.take_along_axis(items, np.argsort(-scores, axis=1, kind="stable"), axis=1)

        # A product appears once, in its best place, however many of its sizes were drawn.
        products = np.where(items == NONE, NONE, self.catalog.product[items])
        together = np.argsort(products, axis=1, kind="stable")
        repeats = np.diff(np.take_along_axis(products, together, axis=1), prepend=NONE) == 0
        dropped = np.empty_like(repeats)
        np.put_along_axis(dropped, together, repeats, axis=1)
        page = np.argsort(dropped, axis=1, kind="stable")[:, :PAGE]
        return np.take_along_axis(np.where(dropped, NONE, items), page, axis=1)

    def _candidates(self, sense: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        queries = self.queries
        kind, model = queries.kind[sense], queries.model[sense]
        asked = _shelf(kind, brand=queries.brand[sense], attribute=queries.attribute[sense], model=model)
        near_miss = np.where(model == NONE, NONE, np.abs(model + rng.choice([-2, -1, 1, 2], len(sense))))
        items = np.hstack(
            [
                self._draw(asked, EXPLORED, rng, evenly=True),
                self._draw(asked, 6, rng),
                self._draw(_shelf(kind, word=queries.word[sense]), 5, rng),
                self._draw(_shelf(kind, model=near_miss), 2, rng),
                self._draw(_shelf(self.lure[kind]), 2, rng),
                rng.choice(self.known, (len(sense), 1)),
            ]
        )
        scores = self._score(sense[:, None], items) + rng.normal(0, 0.1, items.shape)
        # Exploration: the first candidates get a place whatever their words, so clicks can teach synonyms.
        best = np.where(items == NONE, -np.inf, scores).max(axis=1, keepdims=True)
        scores[:, :EXPLORED] = best - rng.uniform(-0.05, 0.5, (len(sense), EXPLORED))
        return items, scores

    def _draw(
        self, key: np.ndarray, count: int, rng: np.random.Generator, evenly: bool = False
    ) -> np.ndarray:
        """Items from each search's shelf, by Zipf's law unless evenly; NONE from an empty shelf."""
        start = np.searchsorted(self.keys, key)[:, None]
        length = np.searchsorted(self.keys, key, side="right")[:, None] - start
        chance = rng.random((len(key), count))
        depth = (length * chance if evenly else (length + 1) ** chance - 1).astype(int)
        return np.where(length > 0, self.shelved.take(start + depth, mode="clip"), NONE)

    def _score(self, sense: np.ndarray, items: np.ndarray) -> np.ndarray:
        catalog, queries = self.catalog, self.queries
        kind, asked_kind = catalog.kind[items], queries.kind[sense]
        overlap = self.overlap[asked_kind, queries.word[sense], kind, catalog.word[items]]
        score = overlap * (1 + LURE_BOOST * (kind == self.lure[asked_kind])) + 0.3 * catalog.appeal[items]
        for facet, weight in FACET_WEIGHTS.items():
            matches = getattr(catalog, facet)[items] == getattr(queries, facet)[sense]
            score += weight * (matches & (kind == asked_kind))
        # The engine's own quirks: the same error every time this item meets this query.
        return score + 0.3 * ((sense * 7919 + items) * 104729 % 1009) / 1009


def _shelf(
    kind: np.ndarray,
    word: np.ndarray | int = NONE,
    brand: np.ndarray | int = NONE,
    attribute: np.ndarray | int = NONE,
    model: np.ndarray | int = NONE,
) -> np.ndarray:
    """One integer naming a shelf: a byte for each short list, with the unbounded model on top."""
    return (kind + 1) | (word + 1) << 8 | (brand + 1) << 16 | (attribute + 1) << 24 | (model + 1) << 32


def _word_overlap(kinds: list[Kind]) -> np.ndarray:
    """Share of a query word's tokens in a title's word: [query kind, word, item kind, word].

    All of 手机 is in 手机壳, and none of 番茄 is in 西红柿. The last word stands for NONE: a query
    of a brand or a model alone, which keeps to its kind.
    """
    width = max(len(kind.words) for kind in kinds) + 1
    overlap = np.zeros((len(kinds), width, len(kinds), width))
    tokens = {
        (number, position): set(word.split() if kind.space else word)
        for number, kind in enumerate(kinds)
        for position, word in enumerate(kind.words)
    }
    for query_word, asked in tokens.items():
        overlap[query_word[0], NONE, query_word[0]] = 0.3
        for title_word, held in tokens.items():
            overlap[query_word + title_word] = len(asked & held) / len(asked)
    return overlap
