"""A log's queries as tokens, in bounded memory."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from clicktower.tasks.tables import LAST_IN_TITLE, Texts, Titles
from clicktower.tokens import Kind, Tokens, kinds_of

BLOCK = 20_000


def tokenize_queries(
    texts: list[str], tokenize: Callable[[list[str]], Tokens], kinds: tuple[Kind, ...]
) -> Titles:
    """Their tokens of those kinds. A block at a time, since a large log has millions of queries."""
    blocks, own_keys = [], []
    for start in range(0, max(len(texts), 1), BLOCK):
        tokens = tokenize(texts[start : start + BLOCK])
        encoded = pa.array(tokens.keys).dictionary_encode()
        positions = np.minimum(tokens.positions, LAST_IN_TITLE).astype(np.uint8)
        wanted = np.isin(kinds_of(tokens.keys), kinds)
        blocks.append(Texts(tokens.offsets, encoded.indices.to_numpy(), positions).keep(wanted))
        own_keys.append(encoded.dictionary.to_numpy())
    keys = np.unique(np.concatenate([own[np.isin(kinds_of(own), kinds)] for own in own_keys]))
    whole = Texts.join(
        [
            Texts(block.offsets, keys.searchsorted(own).astype(np.int32)[block.tokens], block.positions)
            for block, own in zip(blocks, own_keys, strict=True)
        ]
    )
    return Titles(whole.offsets, whole.tokens, whole.positions, keys)
