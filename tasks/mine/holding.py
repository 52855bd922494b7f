"""Labels, rules and synonyms as a release holds them, and the list of those that conflict or cannot hold."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clicktower.arrays import find, offsets_of
from clicktower.catalog import Catalog
from clicktower.corrections import MISSING, PAGE, RIGHT, WRONG, Corrections
from clicktower.synonyms import Synonyms
from clicktower.tasks.knowledge import SAME, Knowledge, Rule, ruled_items
from clicktower.text import query_key


class Label(NamedTuple):
    key: int
    query: str
    item_id: str
    item: int | None
    verdict: int
    origin: str


class Holding:
    """Settles labels, given oldest first, and rules. Where two cannot both hold, the later one does."""

    def __init__(self, labels: list[Label], rules: list[Rule], catalog: Catalog) -> None:
        self.problems: list[str] = []
        self.groups = catalog.groups
        on_fields = [rule for rule in rules if rule.kind != SAME]
        sets, self.members = ruled_items(on_fields, catalog)
        self.wrong: dict[int, dict[int, Rule]] = defaultdict(dict)
        for rule, number in zip(on_fields, sets, strict=True):
            if not len(self.members[number]):
                self.problems.append(f"{rule.origin}: no item has the {rule.column} {rule.value!r}")
            elif rule.wrong:
                self.wrong[query_key(rule.query)][number] = rule
        for rule, number in zip(on_fields, sets, strict=True):
            if not rule.wrong and (other := self.wrong.get(query_key(rule.query), {}).get(number)):
                self.problems.append(f"{rule.origin}: overruled by {other.origin}, which calls it wrong")
        self.labels = sorted(self._fitting(self._latest(labels)), key=lambda label: (label.key, label.item))

    def _note(self, label: Label, problem: str) -> None:
        self.problems.append(f"{label.origin}: {label.query!r}, item {label.item_id!r}: {problem}")

    def _latest(self, labels: list[Label]) -> list[Label]:
        latest: dict[tuple[int, str], Label] = {}
        for label in labels:
            if not label.key or label.item is None:
                self._note(label, "not in the catalog" if label.key else "nothing to search for")
                continue
            if earlier := latest.pop((label.key, label.item_id), None):
                if (earlier.verdict == WRONG) != (label.verdict == WRONG):
                    self._note(earlier, f"overruled by {label.origin}")
                elif earlier.verdict > label.verdict:
                    label = earlier
            latest[label.key, label.item_id] = label
        return list(latest.values())

    def _fitting(self, labels: list[Label]) -> Iterator[Label]:
        """A page shows one item of a product, and PAGE in all. The others are just relevant."""
        pages: dict[int, dict[int, Label]] = defaultdict(dict)
        for label in reversed(labels):
            for number, rule in self.wrong.get(label.key, {}).items():
                if label.verdict != WRONG and find(self.members[number], np.array([label.item]))[1][0]:
                    self._note(label, f"holds as an exception to {rule.origin}")
            if label.verdict == MISSING:
                page, group = pages[label.key], int(self.groups[label.item])
                if group in page:
                    self._note(
                        label, f"one item of a product is shown, and {page[group].origin} names another"
                    )
                elif len(page) == PAGE:
                    self._note(label, f"{PAGE} items that were reported later fill the first page")
                else:
                    page[group] = label
                if page.get(group) is not label:
                    label = label._replace(verdict=RIGHT)
            yield label

    def corrections(self) -> Corrections | None:
        # That an item is right changes nothing, unless a rule says otherwise.
        labels = [label for label in self.labels if label.verdict != RIGHT or label.key in self.wrong]
        rules = sorted((key, number) for key, sets in self.wrong.items() for number in sets)
        if not labels and not rules:
            return None
        return Corrections(
            np.array([label.key for label in labels], np.int64),
            np.array([label.item for label in labels], np.int32),
            np.array([label.verdict for label in labels], np.uint8),
            np.array([key for key, _ in rules], np.int64),
            np.array([number for _, number in rules], np.int32),
            offsets_of(np.array([len(items) for items in self.members], int)),
            np.concatenate([np.zeros(0, np.int32), *self.members]),
        )


def synonyms_of(knowledge: Knowledge) -> Synonyms | None:
    alternatives = defaultdict(list)
    for rule in knowledge.rules:
        if rule.kind == SAME:
            alternatives[rule.query].append(rule.value)
    # A frequency of 0 tells jieba that something is no word.
    words: dict[str, list[str]] = {line.split()[0]: [] for line in knowledge.words if not line.endswith(" 0")}
    return Synonyms.of(words | alternatives) if alternatives else None
