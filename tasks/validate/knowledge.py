"""The shop's rules, synonyms and dictionary into Parquet. People write these, so one bad line is an error."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from clicktower.errors import InputError
from clicktower.settings import Data
from clicktower.synonyms import MAX_READINGS
from clicktower.tasks.knowledge import SAME, Knowledge, Rule
from clicktower.tasks.validate.files import UNDECODABLE, File, optional_files
from clicktower.tasks.validate.rows import read_rows
from clicktower.tasks.validate.tables import Table, field_name
from clicktower.text import fold, query_key, unescape
from clicktower.words import HAN_RUN

RULES = Table("rules", ("query", "rule", "value"))
KINDS = ("wrong_category", "wrong_brand", "right_category", "right_brand", SAME)

_SOLR_PART = re.compile(r"\\.|=>|.")
# Solr knows only the first. Spreadsheets and Chinese keyboards give the others.
_BETWEEN_TERMS = set(",;\t，；、")
_WORDNET = re.compile(r"s\((\d+),\d+,'(.*)',\w,\d+,\d+\)\.")


def read_knowledge(root: Path, data: Data) -> Knowledge:
    rules = [rule for file in optional_files(root, "rules", data) for rule in _rules(file, data)]
    rules += [rule for file in optional_files(root, "synonyms", data) for rule in _synonyms(file)]
    return Knowledge(
        rules, [word for file in optional_files(root, "dictionary", data) for word in _words(file)]
    )


def _rules(file: File, data: Data) -> Iterator[Rule]:
    for line, query, given, value in read_rows(file, RULES, data, 'words(query), rule, words("value")') or ():
        origin, kind = f"{file.name} line {line}", field_name(given or "")
        if kind not in KINDS:
            raise InputError(f"{origin}: the rule is {given or ''!r}; expected one of {', '.join(KINDS)}.")
        for name, cell in (("query", query), ("value", value)):
            if not query_key(cell or ""):
                raise InputError(f"{origin}: the {name} is {cell or ''!r}; expected a word or a number.")
        yield Rule(query, kind, value, origin)
        if kind == SAME:
            yield Rule(value, kind, query, origin)


def _lines(file: File) -> Iterator[tuple[str, str]]:
    """Where each filled line is, and its text. Elasticsearch and jieba both demand UTF-8."""
    for number, line in enumerate("".join(file.blocks("utf-8")).split("\n"), 1):
        if UNDECODABLE in line or "\0" in line:
            raise InputError(f"{file.name} line {number} is not UTF-8. Save the file as UTF-8.")
        if line.strip():
            yield f"{file.name} line {number}", line.strip()


def _mapping(words: Iterable[str], others: Iterable[str], origin: str) -> Iterator[Rule]:
    """A term that is all symbols, such as an emoji, cannot be searched for."""
    targets = [(other, key) for other in others if (key := query_key(other))][: MAX_READINGS + 1]
    for word in words:
        if own := query_key(word):
            yield from (Rule(word, SAME, other, origin) for other, key in targets if key != own)


def _synonyms(file: File) -> Iterator[Rule]:
    """Either of Elasticsearch's formats, Solr's and WordNet's, read as with `expand: true`."""
    synsets: dict[str, dict[str, str]] = defaultdict(dict)
    for origin, line in _lines(file):
        if entry := _WORDNET.fullmatch(line):
            synsets[entry[1]][entry[2].replace("''", "'")] = origin
        elif not line.startswith("#"):
            sides = _solr_sides(line)
            if len(sides) > 2 or (len(sides) == 2 and not all(sides)):
                raise InputError(f"{origin}: expected `a, b, c`, or `a, b => c, d` with one arrow.")
            yield from _mapping(sides[0], sides[-1], origin)
    for words in synsets.values():
        yield from _mapping(words, words, next(iter(words.values())))


def _solr_sides(line: str) -> list[list[str]]:
    r"""
    >>> _solr_sides(r"i-pod, i pod => ipod, 1\,000 songs,")
    [['i-pod', 'i pod'], ['ipod', '1,000 songs']]
    """
    sides = [[""]]
    for part in _SOLR_PART.findall(unescape(line)):  # the semicolon of AT&amp;T separates nothing
        if part == "=>":
            sides.append([""])
        elif part in _BETWEEN_TERMS:
            sides[-1].append("")
        else:
            sides[-1][-1] += part[-1]
    return [[term.strip() for term in side if term.strip()] for side in sides]


def _words(file: File) -> Iterator[str]:
    """jieba's lines of a word, a frequency and a tag, less the tag. Only Chinese is ever cut by jieba."""
    for _, line in _lines(file):
        word, *rest = fold(line).split() or [""]
        if HAN_RUN.fullmatch(word):
            yield " ".join([word, *(part for part in rest[:1] if part.isascii() and part.isdigit())])
