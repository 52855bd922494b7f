"""The words of the simulated shop, read from vocabulary.toml."""

import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# In place of a choice from a kind's lists: the query does not say, or the title does not have one.
NONE = -1


@dataclass(frozen=True)
class Kind:
    """One kind of product; vocabulary.toml explains the fields."""

    category: str
    brands: Sequence[str]
    tiers: Sequence[str]
    space: str
    words: Sequence[str]
    attributes: Sequence[str]
    features: Sequence[str]
    series: str
    models: Sequence[str] = ()
    sizes: Sequence[str] = ()
    lure: int = NONE


@dataclass(frozen=True)
class Sense:
    """One meaning of an ambiguous query: a kind, or one brand of it."""

    kind: int
    brand: int


@dataclass(frozen=True)
class Vocabulary:
    """Items and queries are numbers: a kind, and positions in that kind's lists."""

    kinds: list[Kind]
    ambiguous: dict[str, list[Sense]]

    def counts(self, field: str, kind: np.ndarray) -> np.ndarray:
        """Length of each row's list, such as its `brands`."""
        return np.array([len(getattr(each, field)) for each in self.kinds])[kind]

    def text(self, field: str, kind: np.ndarray, choice: np.ndarray) -> pa.Array:
        """Each row's choice from its list; empty for NONE."""
        lists = [["", *getattr(each, field)] for each in self.kinds]
        starts = np.cumsum([0, *map(len, lists)])
        return pa.array([text for texts in lists for text in texts]).take(starts[kind] + 1 + choice)

    def each(self, value: Callable[[Kind], str], kind: np.ndarray) -> pa.Array:
        """One text a row that depends on its kind alone."""
        return pa.array([value(each) for each in self.kinds]).take(kind)

    def model_text(self, kind: np.ndarray, model: np.ndarray) -> pa.Array:
        """Models past the end of a kind's list are generated; neighbours differ by a digit."""
        generated = model >= self.counts("models", kind)
        numbers = pc.binary_join_element_wise(
            self.each(lambda each: each.series, kind), pa.array(model + 100).cast(pa.string()), ""
        )
        return pc.if_else(generated, numbers, self.text("models", kind, np.where(generated, NONE, model)))


def join(parts: Sequence[pa.Array], space: pa.Array | str) -> pa.Array:
    """Join texts row by row, leaving no stray space where a part is empty."""
    joined = pc.binary_join_element_wise(*parts, space)
    return pc.utf8_trim(pc.replace_substring_regex(joined, "  +", " "), " ")


def load_vocabulary() -> Vocabulary:
    raw = tomllib.loads(resources.files(__package__).joinpath("vocabulary.toml").read_text("utf-8"))
    names = list(raw["kinds"])

    def kind(entry: dict) -> Kind:
        english = entry["words"][0].isascii()
        resolved = {
            "brands": raw["brands"][entry["brands"]],
            "tiers": raw["tiers"]["en" if english else "zh"],
            "space": " " if english else "",
            "lure": names.index(entry["lure"]) if "lure" in entry else NONE,
        }
        return Kind(**entry | resolved)

    def sense(entry: dict) -> Sense:
        number = names.index(entry["kind"])
        return Sense(number, kinds[number].brands.index(entry["brand"]) if "brand" in entry else NONE)

    kinds = [kind(entry) for entry in raw["kinds"].values()]
    return Vocabulary(kinds, {query: list(map(sense, senses)) for query, senses in raw["ambiguous"].items()})
