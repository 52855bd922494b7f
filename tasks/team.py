"""The processes that share a stage's work. One process alone is a team too, and sends nothing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from clicktower.arrays import Array
from clicktower.models.gradients import sparse_rows


@dataclass(frozen=True)
class Team:
    """Every rank must make the same calls in the same order."""

    rank: int = 0
    size: int = 1
    group: Any = None  # a torch.distributed process group

    @property
    def leads(self) -> bool:
        """Rank 0 writes the outputs."""
        return self.rank == 0

    def span(self, count: int) -> range:
        """This rank's run of range(count). The last ranks' may be shorter, or empty."""
        each = -(-count // self.size)
        return range(count)[self.rank * each : (self.rank + 1) * each]

    def share(self, count: int) -> Array:
        """The same, but as long on every rank: the last number makes up the rest."""
        each = -(-count // self.size)
        return np.minimum(self.rank * each + np.arange(each), count - 1)

    def join(self, part: Tensor, count: int) -> Tensor:
        """From one row for each of this rank's share, to all `count` rows. Gradients find their way back."""
        return part if self.size == 1 else _Joining.apply(part, self)[:count]

    def map(self, work: Callable[[Array], Tensor], count: int) -> Tensor:
        """What `work(np.arange(count))` would give, with each rank doing its share."""
        return self.join(work(self.share(count)), count)

    def collect(self, part: Tensor, count: int) -> Tensor | None:
        """Like `join`, but only the leader gets the rows."""
        if self.size == 1:
            return part
        whole = part.new_empty(self.size, *part.shape) if self.leads else None
        dist.gather(part.contiguous(), None if whole is None else list(whole), group=self.group, group_dst=0)
        return None if whole is None else whole.flatten(0, 1)[:count]

    def follow(self, tensor: Tensor) -> Tensor:
        """Overwrite it with the leader's. Unlike machines round differently, and must not part ways."""
        if self.size > 1:
            dist.broadcast(tensor, group=self.group, group_src=0)
        return tensor

    def add_up(self, tensor: Tensor) -> Tensor:
        """Overwrite it with the sum over all ranks."""
        if self.size > 1:
            dist.all_reduce(tensor, group=self.group)
        return tensor

    def add_gradients(self, parameters: Iterable[Tensor]) -> None:
        """Give every rank the sum of all gradients. Of a sparse one, only the rows in use are sent."""
        if self.size == 1:
            return
        parts = []
        for parameter in parameters:
            if parameter.grad is None:
                continue
            if parameter.grad.is_sparse:
                parameter.grad = self._with_common_rows(parameter.grad)
            parts.append(parameter.grad._values() if parameter.grad.is_sparse else parameter.grad)
        if parts:
            totals = self.add_up(torch.cat([part.flatten() for part in parts]))
            for part, total in zip(parts, totals.split([part.numel() for part in parts]), strict=True):
                part.copy_(total.view(part.shape))

    def _with_common_rows(self, gradient: Tensor) -> Tensor:
        """The same gradient, with zeros in the rows that only others use. NCCL cannot add sparse tensors."""
        own, values = gradient._indices()[0], gradient._values()
        rows = self.add_up(own.bincount(minlength=len(gradient)).int()).nonzero()[:, 0]
        spread = values.new_zeros(len(rows), values.shape[1])
        return sparse_rows(rows, spread.index_copy_(0, torch.searchsorted(rows, own), values), gradient.shape)


class _Joining(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, team: Team) -> Tensor:
        ctx.team, whole = team, part.new_empty(team.size, *part.shape)
        dist.all_gather(list(whole), part.contiguous(), group=team.group)
        return whole.flatten(0, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        total = ctx.team.add_up(gradient.clone(memory_format=torch.contiguous_format))
        return total.tensor_split(ctx.team.size)[ctx.team.rank], None


ALONE = Team()
