"""A TREC run from the shop's own engine."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from clicktower.errors import InputError
from clicktower.settings import Publish
from clicktower.tasks.query_file import read_queries
from clicktower.tasks.validate.files import File, printable
from clicktower.text import query_key

_ESCAPES = re.compile(r"(?:%[0-9A-Fa-f]{2})+")


def _with_spaces(word: str) -> str:
    """`search --trec` percent-encodes the white space in an id, and nothing else.

    >>> _with_spaces("100%25%20cotton"), _with_spaces("a%20b")
    ('100%25%20cotton', 'a b')
    """
    return _ESCAPES.sub(lambda found: text if (text := unquote(found[0])).isspace() else found[0], word)


def _lines(file: File) -> Iterator[tuple[str, str, float, float]]:
    lines = (line for block in file.blocks(file.encoding(None)) for line in block.split("\n")[:-1])
    for number, line in enumerate(lines, 1):
        if not (cells := line.split()):
            continue
        try:
            query_id, _, item_id, rank, score, _ = cells
            if not math.isfinite(float(rank) + float(score)):
                raise ValueError
        except ValueError:
            raise InputError(
                f"{file.name} line {number} is {line[:100]!r}; expected `query_id Q0 item_id rank score tag`."
            ) from None
        yield query_id, _with_spaces(item_id), float(score), float(rank)


def read_run(root: Path, settings: Publish) -> dict[int, list[str]]:
    """Each query's item ids, best first, under the query's key. Scores decide, and then ranks."""
    name = str(settings.baseline_run)
    file = File(root / Path(name).expanduser(), printable(name), remedy="save it as UTF-8")
    found = defaultdict(list)
    for query_id, item_id, score, rank in _lines(file):
        found[query_id].append((-score, rank, item_id))
    if not found:
        raise InputError(f"{file.name} is empty. Set publish.baseline_run to null if there is no such run.")
    ranked = {query_id: [item for *_, item in sorted(rows)] for query_id, rows in found.items()}
    if settings.baseline_queries is None:
        return {query_key(unquote(query_id)): items for query_id, items in ranked.items()}
    texts = {
        name: text for name, text, _ in read_queries(root / Path(settings.baseline_queries).expanduser())
    }
    ranked = {_with_spaces(query_id): items for query_id, items in ranked.items()}
    if unknown := next((query_id for query_id in ranked if query_id not in texts), None):
        raise InputError(
            f"{file.name} has the query_id {unknown!r}, which {settings.baseline_queries} lacks."
        )
    # A query that is listed but has no line found nothing.
    return {query_key(texts[name]): ranked.get(name, []) for name in sorted(texts, key=ranked.__contains__)}
