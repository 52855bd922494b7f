"""What simulated shoppers type, how often, and which items each query really asks for."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clicktower.tasks.simulate.catalog import Catalog
from clicktower.tasks.simulate.vocabulary import NONE, Vocabulary, join

AMBIGUOUS = "苹果"
# A synonym with no shared character, an ambiguous query, a model number, and an English synonym.
SHOWCASE = ("西红柿", AMBIGUOUS, "显卡rtx3090", "couch")
# The top of the popularity ranking whatever the seed, so that even a short log teaches these.
MOST_SEARCHED = (*SHOWCASE, "手机", "连衣裙", "番茄", "长裙", "sofa")

# Which of an item's (word, brand, attribute, model) a tail query names, and how common that form is.
TAIL_FORMS = {
    (1, 1, 0, 0): 0.25,
    (1, 0, 1, 0): 0.3,
    (1, 1, 1, 0): 0.15,
    (1, 0, 0, 1): 0.15,
    (0, 0, 0, 1): 0.15,
}
# Zipf's law with a flattened head: no one query is more than a few percent of a shop's searches.
ZIPF_OFFSET = 6


@dataclass(frozen=True)
class Queries:
    """One row a sense, most popular first; NONE where the query does not say.

    Second senses of ambiguous queries come last, and only `other` leads to them.
    """

    kind: np.ndarray
    word: np.ndarray
    brand: np.ndarray
    attribute: np.ndarray
    model: np.ndarray
    other: np.ndarray  # the row of the second sense, or the same row
    text: pa.Array  # of first senses
    cumulative_share: np.ndarray  # of first senses

    def wants(self, sense: np.ndarray | int, catalog: Catalog, item: np.ndarray | slice) -> np.ndarray:
        """The truth: whether each item is relevant to its sense. Synonyms are equally relevant."""
        wanted = catalog.kind[item] == self.kind[sense]
        for facet in ("brand", "attribute", "model"):
            asked = getattr(self, facet)[sense]
            wanted &= (asked == NONE) | (asked == getattr(catalog, facet)[item])
        return wanted


def make_queries(vocabulary: Vocabulary, catalog: Catalog, rng: np.random.Generator) -> Queries:
    """Every query has a relevant item, and the tail grows with the catalog."""
    ambiguous = {
        text: [(each.kind, 0 if each.brand == NONE else NONE, each.brand, NONE, NONE) for each in senses]
        for text, senses in vocabulary.ambiguous.items()
        if all(each.kind <= catalog.kind.max() for each in senses)
    }
    first, second = np.array(list(ambiguous.values()), int).reshape(-1, 2, 5).swapaxes(0, 1)
    plain = np.concatenate([rng.permutation(_head(vocabulary, catalog)), _tail(vocabulary, catalog, rng)])
    rows = np.concatenate([first, plain])
    text = pa.concat_arrays([pa.array(list(ambiguous), pa.string()), _spell(vocabulary, plain)])

    # The earliest row with a text keeps it, so 苹果 stays ambiguous although it is also a kind's word.
    kept = np.sort(np.unique(text.dictionary_encode().indices.to_numpy(), return_index=True)[1])
    rank = pc.index_in(text.take(kept), pa.array(MOST_SEARCHED)).fill_null(len(MOST_SEARCHED))
    kept = kept[np.argsort(rank.to_numpy(), kind="stable")]

    other = np.arange(len(kept) + len(second))
    two_senses = np.flatnonzero(kept < len(second))
    other[two_senses] = len(kept) + kept[two_senses]
    cumulative = np.cumsum(1 / (np.arange(len(kept)) + ZIPF_OFFSET))
    kind, word, brand, attribute, model = np.concatenate([rows[kept], second]).T.copy()
    return Queries(kind, word, brand, attribute, model, other, text.take(kept), cumulative / cumulative[-1])


def _head(vocabulary: Vocabulary, catalog: Catalog) -> np.ndarray:
    """Rows of (kind, word, brand, attribute, model): every kind's words, and its real model numbers."""
    rows = []
    for number, kind in enumerate(vocabulary.kinds[: catalog.kind.max() + 1]):
        rows += [(number, word, NONE, NONE, NONE) for word in range(len(kind.words))]
        stocked = catalog.model[catalog.kind == number]
        models = [model for model, text in enumerate(kind.models) if text and model in stocked]
        rows += [(number, 0, NONE, NONE, model) for model in models]
    return np.array(rows)


def _tail(vocabulary: Vocabulary, catalog: Catalog, rng: np.random.Generator) -> np.ndarray:
    """The same rows, each describing a random item, though not always in its title's word."""
    item = rng.integers(len(catalog), size=2 * len(catalog))
    kind = catalog.kind[item]
    word = rng.integers(vocabulary.counts("words", kind))
    facets = np.column_stack([word, catalog.brand[item], catalog.attribute[item], catalog.model[item]])
    named = rng.choice(np.array(list(TAIL_FORMS), bool), size=len(item), p=list(TAIL_FORMS.values()))
    unnumbered = np.array(["" in each.models for each in vocabulary.kinds])[kind] & (catalog.model[item] == 0)
    return np.column_stack([kind, np.where(named, facets, NONE)])[~(named[:, -1] & unnumbered)]


def _spell(vocabulary: Vocabulary, rows: np.ndarray) -> pa.Array:
    kind, word, brand, attribute, model = rows.T
    parts = [
        vocabulary.text("brands", kind, brand),
        vocabulary.text("attributes", kind, attribute),
        vocabulary.text("words", kind, word),
        vocabulary.model_text(kind, model),
    ]
    return pc.utf8_lower(join(parts, vocabulary.each(lambda each: each.space, kind)))
