"""The token table that both towers share."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from clicktower.arrays import Array
from clicktower.models.gradients import trained_sums, weighted_sums
from clicktower.tokens import Kind

QUERY, ITEM = 0, 1
BLOCK = 1024  # rows that fit in a cache
CACHE_LINE = 64  # bytes
KIND_WEIGHTS = {Kind.TRIGRAM: 0.45, Kind.SOUND: 0.5, Kind.WORD: 0.4}


class Bags(NamedTuple):
    """Texts as rows of the table: text i is rows[offsets[i]:offsets[i + 1]]."""

    offsets: Tensor
    rows: Tensor
    positions: Tensor

    def owners(self) -> Tensor:
        """The text that each token is in."""
        return torch.repeat_interleave(self.offsets.diff())


def _aligned_zeros(count: int, width: int) -> Array:
    """NumPy's zeros cost nothing until they are written, and loading saved towers never writes them."""
    zeros = np.zeros(count * width + CACHE_LINE, np.float32)
    return zeros[-zeros.ctypes.data % CACHE_LINE // zeros.itemsize :][: count * width].reshape(count, width)


def _random_vectors(count: int, width: int) -> Tensor:
    """Of about unit length. Evenly spread numbers serve as well as normal ones, and come four to a draw."""
    draws = torch.empty(count * width // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
    return (
        draws.view(torch.int16)[: count * width].view(count, width).float().mul_((3 / width) ** 0.5 / 2**15)
    )


class TokenTable(nn.Module):
    """A text's vector is the weighted sum of its tokens' vectors.

    The vectors of words in the catalog start random, and so nearly at right angles: the untrained model
    already matches words. Field values and words that only queries have start at zero, and so change
    nothing until they are trained on. A token's weight is the root of its IDF times learned gains for the
    token, for its kind and, in an item, for its position.
    """

    kinds: Tensor
    prior: Tensor

    def __init__(self, kinds: Tensor, idf: Tensor, in_catalog: Tensor, width: int, positions: int) -> None:
        super().__init__()
        self.register_buffer("kinds", kinds.long())
        kind_weights = torch.tensor([KIND_WEIGHTS.get(kind, 1.0) for kind in Kind])
        self.register_buffer("prior", idf.sqrt() * kind_weights[self.kinds])
        random = in_catalog & (self.kinds != Kind.FIELD)
        vectors = torch.from_numpy(_aligned_zeros(len(kinds), width))
        for rows in random.nonzero()[:, 0].split(BLOCK):
            vectors[rows] = _random_vectors(len(rows), width)
        self.vectors = nn.Parameter(vectors)
        self.token_gains = nn.Parameter(torch.zeros(2, len(kinds)))
        self.kind_gains = nn.Parameter(torch.zeros(2, len(Kind)))
        self.position_gains = nn.Parameter(torch.zeros(positions))

    def gains(self) -> list[nn.Parameter]:
        return [self.token_gains, self.kind_gains, self.position_gains]

    def weights(self, side: int) -> Tensor:
        """Each row's weight in a QUERY or an ITEM."""
        # index_select rather than [], whose gradient is summed in an order that varies between runs.
        return self.prior * (self.token_gains[side] + self.kind_gains[side].index_select(0, self.kinds)).exp()

    def _token_weights(self, bags: Bags, side: int) -> Tensor:
        weights = self.weights(side).index_select(0, bags.rows)
        return (
            weights * self.position_gains.exp().index_select(0, bags.positions) if side == ITEM else weights
        )

    def pool(self, bags: Bags, side: int) -> Tensor:
        """Shape (texts, width), for use without gradients."""
        weights = self._token_weights(bags, side)
        return weighted_sums(self.vectors.detach(), bags.rows, bags.offsets, weights).float()

    def forward(self, queries: Bags, items: Bags) -> tuple[Tensor, Tensor]:
        """Pool both sides for training. The table's gradient is sparse, with each row in it once."""
        rows = torch.cat([queries.rows, items.rows])
        offsets = torch.cat([queries.offsets, items.offsets[1:] + len(queries.rows)])
        weights = torch.cat([self._token_weights(queries, QUERY), self._token_weights(items, ITEM)])
        pooled = trained_sums(self.vectors, rows, offsets, weights)
        return pooled.split([len(queries.offsets) - 1, len(items.offsets) - 1])
