"""A log's queries as tokens, in bounded memory."""

from collections.abc import Callable

import numpy as np

from clicktower.tasks.numbering import Numbering
from clicktower.tasks.tables import Texts, Titles
from clicktower.tokens import Kind, Tokens, kinds_of

BLOCK = 20_000


def tokenize_queries(
    texts: list[str], tokenize: Callable[[list[str]], Tokens], kinds: tuple[Kind, ...]
) -> Titles:
    """Their tokens of those kinds. A block at a time, since a large log has millions of queries."""
    numbering, is_wanted = Numbering(), np.isin(list(Kind), kinds)

    def read(start: int) -> Texts:
        found = tokenize(texts[start : start + BLOCK])
        kept = np.flatnonzero(is_wanted.take(kinds_of(found.keys)))
        return numbering.texts(
            Tokens(kept.searchsorted(found.offsets), found.keys[kept], found.positions[kept])
        )

    return numbering.titles([read(start) for start in range(0, max(len(texts), 1), BLOCK)])
