"""What the trainer and the release need from any kind of towers."""

from collections.abc import Iterable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from clicktower.models.gradients import suits_kernels
from clicktower.models.optimizer import Adagrad, Optimizer
from clicktower.models.personal import PersonalTower
from clicktower.models.table import ITEM, QUERY, Bags, TokenTable
from clicktower.readers import Reading


class Export(NamedTuple):
    """The part of a tower that searching runs, with inputs to trace it on."""

    module: nn.Module
    inputs: dict[str, Tensor]
    ragged: tuple[str, ...] = ()  # the inputs whose second dimension varies


class Towers(nn.Module):
    """Queries become unit vectors of shape (queries, heads, width), and items of shape (items, width)."""

    reading: ClassVar[Reading]
    block: ClassVar[int] = 4096  # texts to embed at once

    def __init__(self, width: int, beta: float) -> None:
        super().__init__()
        self.width, self.beta = width, beta
        self.personal: PersonalTower | None = None
        # Of the large products in training. Weights, and what is summed into them, stay in single precision.
        self.precision = torch.float32

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def is_large_on_cpu(self) -> bool:
        """Whether they have a token table for which a CPU's shortcuts pay."""
        return False

    def embed(self, bags: Bags, side: int) -> Tensor:
        """One side, QUERY or ITEM."""
        raise NotImplementedError

    def forward(self, queries: Bags, items: Bags) -> tuple[Tensor, Tensor]:
        """Both sides, for training."""
        return self.embed(queries, QUERY), self.embed(items, ITEM)

    def optimizer(self, rate: float) -> Optimizer:
        """Of everything but the personal tower."""
        raise NotImplementedError

    def stand_in(self) -> "Towers":
        """Towers to warm up in place of these, with which they share all that warming up trains."""
        return self

    def warmed_up(self) -> Iterable[nn.Parameter]:
        """What made-up queries train."""
        return self.parameters()

    def export(self) -> Export:
        raise NotImplementedError


class TableTowers(Towers):
    """Towers that pool a shared token table, and pass the result through `query` or `item`."""

    reading: ClassVar[Reading] = "sum"
    # Learning rates of the tokens' gains and of the towers' layers, as shares of the table's.
    GAIN_RATE, LAYER_RATE = 0.6, 0.02

    def __init__(self, table: TokenTable, query: nn.Module, item: nn.Module, width: int, beta: float) -> None:
        super().__init__(width, beta)
        self.table, self.query, self.item = table, query, item

    def is_large_on_cpu(self) -> bool:
        return suits_kernels(self.table.vectors)

    def parts(self, bags: Bags) -> Bags:
        """What is pooled into one vector: by default, a whole text."""
        return bags

    def finish(self, pooled: Tensor, bags: Bags, side: int) -> Tensor:
        """From the pooled parts of those texts to their unit vectors."""
        return self.query(pooled) if side == QUERY else self.item(pooled)

    def embed(self, bags: Bags, side: int) -> Tensor:
        return self.finish(self.table.pool(self.parts(bags), side), bags, side)

    def forward(self, queries: Bags, items: Bags) -> tuple[Tensor, Tensor]:
        pooled_queries, pooled_items = self.table(self.parts(queries), self.parts(items))
        return self.finish(pooled_queries, queries, QUERY), self.finish(pooled_items, items, ITEM)

    def layers(self) -> list[nn.Parameter]:
        """Each parameter of `query` and `item` once, though the two may share some."""
        return list(dict.fromkeys([*self.query.parameters(), *self.item.parameters()]))

    def optimizer(self, rate: float) -> Optimizer:
        return Adagrad(
            [
                (self.table.vectors, rate),
                *((gain, rate * self.GAIN_RATE) for gain in self.table.gains()),
                *((layer, rate * self.LAYER_RATE) for layer in self.layers()),
            ]
        )

    def warmed_up(self) -> Iterable[nn.Parameter]:
        # The vectors alone: made-up queries say nothing of how real ones weigh their words.
        return [self.table.vectors]

    def export(self) -> Export:
        return Export(self.query, {"pooled": torch.ones(2, self.table.vectors.shape[1])})
