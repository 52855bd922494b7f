"""The token table that both towers share."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clicktower.models.gradients import Pooling, weighted_sums
from clicktower.tokens import Kind

QUERY, ITEM = 0, 1
KIND_WEIGHTS = {Kind.TRIGRAM: 0.45, Kind.SOUND: 0.5, Kind.WORD: 0.4}


class Bags(NamedTuple):
    """Texts as rows of the table: text i is rows[offsets[i]:offsets[i + 1]]."""

    offsets: Tensor
    rows: Tensor
    positions: Tensor

    def owners(self) -> Tensor:
        """The text that each token is in."""
        return torch.repeat_interleave(self.offsets.diff())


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
        # NumPy's zeros cost nothing until they are written, and loading saved towers never writes them.
        vectors = torch.from_numpy(np.zeros((len(kinds), width), np.float32))
        vectors[random] = torch.randn(int(random.sum()), width).div_(width**0.5)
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
        return weighted_sums(self.vectors, bags.rows, bags.offsets, self._token_weights(bags, side)).float()

    def forward(
        self, queries: Bags, items: Bags, precision: torch.dtype = torch.float32
    ) -> tuple[Tensor, Tensor]:
        """Pool both sides for training. The table's gradient is sparse, with each row in it once."""
        rows = torch.cat([queries.rows, items.rows])
        offsets = torch.cat([queries.offsets, items.offsets[1:] + len(queries.rows)])
        weights = torch.cat([self._token_weights(queries, QUERY), self._token_weights(items, ITEM)])
        if rows.is_cpu:
            pooled = Pooling.apply(self.vectors, rows, offsets, weights, precision)
        else:
            used, places = rows.unique(return_inverse=True)
            pooled = weighted_sums(F.embedding(used, self.vectors, sparse=True), places, offsets, weights)
        return pooled.split([len(queries.offsets) - 1, len(items.offsets) - 1])
