"""The items of the simulated shop and their titles."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clicktower.tasks.simulate.tables import ids, write_csv
from clicktower.tasks.simulate.vocabulary import NONE, Vocabulary, join

FEWEST_OF_A_KIND = 4
NEW_SHARE = 0.08
# In kinds that have sizes, one product in this many items is listed in all of them.
SIZED_EVERY = 16


@dataclass(frozen=True)
class Catalog:
    """One row an item. Brand, word, attribute, model and tier are positions in the kind's lists."""

    kind: np.ndarray
    brand: np.ndarray
    word: np.ndarray
    attribute: np.ndarray
    model: np.ndarray
    tier: np.ndarray
    product: np.ndarray  # shared by the sizes of one product
    appeal: np.ndarray  # 0 to 1
    new: np.ndarray  # in the catalog, but unknown to the engine and so never shown
    title: pa.Array

    def __len__(self) -> int:
        return len(self.kind)


def make_catalog(vocabulary: Vocabulary, items: int, rng: np.random.Generator) -> Catalog:
    kinds = int(np.clip(items // FEWEST_OF_A_KIND, 1, len(vocabulary.kinds)))
    kind = np.arange(items) * kinds // items
    rank = np.arange(items) - np.searchsorted(kind, kind)

    def choose(field: str) -> np.ndarray:
        """Each kind starts by going through the list, so that a tiny shop has synonyms and near misses."""
        counts = vocabulary.counts(field, kind)
        return np.where(rank < counts, rank, rng.integers(np.maximum(counts, 1)))

    brand, word, attribute, model = map(choose, ("brands", "words", "attributes", "models"))
    tier = rng.integers(vocabulary.counts("tiers", kind))
    features = vocabulary.counts("features", kind)
    first = rng.integers(features)
    second = (first + rng.integers(1, features)) % features

    # A generated model number tells apart listings that would otherwise have one title.
    listing = np.stack([kind, brand, word, attribute, model, tier, first, second])
    repeated = np.ones(items, bool)
    repeated[np.unique(np.ravel_multi_index(tuple(listing), listing.max(1) + 1), return_index=True)[1]] = 0
    listed = vocabulary.counts("models", kind)
    model = np.where(repeated | (listed == 0), listed + rank, model)

    size = rank % SIZED_EVERY - 1
    size[size >= vocabulary.counts("sizes", kind)] = NONE
    # Shuffled, so that an id tells nothing about its item.
    shuffle = rng.permutation(items)
    product = (np.arange(items) - np.maximum(size, 0))[shuffle]
    kind, brand, word, attribute, model, tier, first, second, rank = (
        column[product] for column in (kind, brand, word, attribute, model, tier, first, second, rank)
    )

    name = [vocabulary.text("attributes", kind, attribute), vocabulary.text("words", kind, word)]
    title = [
        vocabulary.text("brands", kind, brand),
        vocabulary.text("tiers", kind, tier),
        join(name, vocabulary.each(lambda each: each.space, kind)),
        vocabulary.model_text(kind, model),
        vocabulary.text("features", kind, first),
        vocabulary.text("features", kind, second),
        vocabulary.text("sizes", kind, size[shuffle]),
    ]
    appeal = rng.random(items)[product]
    new = (rng.random(items)[product] < NEW_SHARE) & (rank >= FEWEST_OF_A_KIND)
    return Catalog(kind, brand, word, attribute, model, tier, product, appeal, new, join(title, " "))


def write_catalog(path: Path, vocabulary: Vocabulary, catalog: Catalog) -> None:
    _, first, product, sizes = np.unique(
        catalog.product, return_index=True, return_inverse=True, return_counts=True
    )
    columns = {
        "item_id": ids("p", np.arange(len(catalog))),
        "title": catalog.title,
        "brand": vocabulary.text("brands", catalog.kind, catalog.brand),
        "category": vocabulary.each(lambda each: each.category, catalog.kind),
        "group_id": pc.if_else(sizes[product] > 1, ids("g", first[product]), ""),
    }
    write_csv(path, list(columns), [list(columns.values())])
