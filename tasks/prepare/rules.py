"""The items that each of the shop's rules and synonyms gives to training."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from clicktower.arrays import Array, find
from clicktower.catalog import Catalog
from clicktower.tasks.knowledge import SAME, Rule, ruled_items
from clicktower.tasks.tables import Titles
from clicktower.tokens import TERMS, Kind, Tokenizer, kinds_of


@dataclass(frozen=True)
class RuleSets:
    """Rules as (query, set, relevant), and each set's items, the best examples first."""

    rules: list[tuple[str, int, bool]] = field(default_factory=list)
    members: list[Array] = field(default_factory=list)

    def tables(self) -> dict[str, pa.Table]:
        columns = {"query": pa.string(), "rule_set": pa.int32(), "relevant": pa.bool_()}
        sizes, nothing = [len(items) for items in self.members], np.zeros(0, np.int32)
        members = {
            "rule_set": np.repeat(np.arange(len(sizes), dtype=np.int32), np.array(sizes, int)),
            "item": np.concatenate([nothing, *self.members]),
            "place": np.concatenate([nothing, *map(np.arange, sizes)]),
        }
        rows = [dict(zip(columns, rule, strict=True)) for rule in self.rules]
        return {"rules": pa.Table.from_pylist(rows, pa.schema(columns)), "members": pa.table(members)}


def _holders(phrases: list[str], titles: Titles, tokenizer: Tokenizer, count: int) -> Iterator[Array]:
    """A few items that have each phrase. The shortest texts are the likeliest to be the thing itself."""
    tokens = tokenizer(phrases)
    needed = np.isin(kinds_of(tokens.keys), (*TERMS, Kind.PAIR))
    places, known = find(titles.keys, tokens.keys)
    held = titles.keep(np.isin(titles.keys, tokens.keys[needed])[titles.tokens])
    shape = (len(titles), len(titles.keys))
    postings = csr_array((np.ones(len(held.tokens), bool), held.tokens, held.offsets), shape).tocsc()
    lengths = np.diff(titles.offsets)
    for span in tokens.spans():
        lists = [
            postings.indices[postings.indptr[at] : postings.indptr[at + 1]]
            for at in places[span][needed[span]]
        ]
        items = (
            np.unique(reduce(np.intersect1d, lists)) if known[span][needed[span]].all() else np.zeros(0, int)
        )
        yield items[np.argsort(lengths[items], kind="stable")[:count]].astype(np.int32)


def rule_sets(
    rules: list[Rule], catalog: Catalog, titles: Titles, tokenizer: Tokenizer, count: int, seed: int
) -> RuleSets:
    on_fields = [rule for rule in rules if rule.kind != SAME]
    sets, members = ruled_items(on_fields, catalog)
    members = list(map(np.random.default_rng(seed).permutation, members))
    found = [(rule.query, number, not rule.wrong) for rule, number in zip(on_fields, sets, strict=True)]

    if same := [rule for rule in rules if rule.kind == SAME]:
        phrases = list(dict.fromkeys(phrase for rule in same for phrase in (rule.query, rule.value)))
        numbers = {phrase: number for number, phrase in enumerate(phrases, len(members))}
        members += _holders(phrases, titles, tokenizer, count)
        for rule in same:
            # With its own items too, or a word would learn to mean only its synonym.
            if len(members[numbers[rule.value]]):
                found += [(rule.query, numbers[phrase], True) for phrase in (rule.value, rule.query)]
    return RuleSets(found, members)
