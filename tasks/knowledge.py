"""The shop's rules, synonyms and dictionary as stages pass them on, and the items that a rule speaks of."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clicktower.arrays import Array
from clicktower.catalog import Catalog
from clicktower.text import query_key

KNOWLEDGE_FILE = "knowledge.json"
SAME = "same"
_PATH_STEP = re.compile(r"[/>|＞／]")


class Rule(NamedTuple):
    query: str
    kind: str  # such as wrong_category; SAME says that the query may also be read as the value
    value: str
    origin: str  # its file and line

    @property
    def wrong(self) -> bool:
        return self.kind.startswith("wrong")

    @property
    def column(self) -> str:
        return self.kind.partition("_")[2]


@dataclass(frozen=True)
class Knowledge:
    rules: list[Rule]
    words: list[str]  # lines of a jieba user dictionary

    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"rules": self.rules, "words": self.words}) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Knowledge":
        found = json.loads(path.read_text())
        return cls([Rule(*rule) for rule in found["rules"]], found["words"])


def ruled_items(rules: list[Rule], catalog: Catalog) -> tuple[list[int], list[Array]]:
    """For rules on categories and brands: each rule's set, and each set's items, sorted.

    A value names a whole cell in any spelling, or one step of a category such as `配件/手机壳`.
    """
    numbers: dict[tuple[str, int], int] = {}
    sets = [numbers.setdefault((rule.column, query_key(rule.value)), len(numbers)) for rule in rules]

    @cache
    def sets_of(column: str, cell: str) -> set[int]:
        names = [cell, *(_PATH_STEP.split(cell) if column == "category" else ())]
        return {numbers[named] for name in names if (named := (column, query_key(name))) in numbers}

    members = defaultdict(list)
    for place, column in enumerate(catalog.columns.tolist()):
        if any(rule.column == column for rule in rules):
            for item, cell in enumerate(catalog.cells(np.arange(len(catalog)), place)):
                for number in sets_of(column, cell):
                    members[number].append(item)
    return sets, [np.array(members[number], np.int32) for number in range(len(numbers))]
