"""The busiest operations of a training step, with their gradients written out.

Autograd would get the same numbers in several times as many passes over memory, and those passes are what a
step costs on a CPU.
"""

import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function


def weighted_sums(vectors: Tensor, rows: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    """Summed in single precision, and then rounded to the type of `vectors`."""
    return F.embedding_bag(
        rows,
        vectors,
        offsets,
        mode="sum",
        per_sample_weights=weights.to(vectors.dtype),
        include_last_offset=True,
    )


class Pooling(Function):
    """`weighted_sums`. The table's gradient is worked out in `precision`. It is sparse, each row once."""

    @staticmethod
    def forward(
        ctx: Any, table: Tensor, rows: Tensor, offsets: Tensor, weights: Tensor, precision: torch.dtype
    ) -> Tensor:
        ctx.save_for_backward(table, rows, offsets, weights)
        ctx.precision = precision
        return weighted_sums(table, rows, offsets, weights)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        table, rows, offsets, weights = ctx.saved_tensors
        # The same tokens the other way round: for each row of the table, the texts that have it.
        order, counts = rows.int().argsort(stable=True), rows.bincount(minlength=len(table))
        texts = torch.repeat_interleave(offsets.diff()).index_select(0, order)
        starts, weights = F.pad(counts.cumsum(0), (1, 0)), weights.index_select(0, order)
        of_weights = None
        if ctx.needs_input_grad[3]:
            with warnings.catch_warnings(action="ignore"):  # that this layout is in beta
                tokens = torch.sparse_csr_tensor(starts, texts, weights, (len(table), len(gradient)))
                products = torch.sparse.sampled_addmm(tokens, table, gradient.T, beta=0).values()
            of_weights = torch.empty_like(weights).scatter_(0, order, products)
        used = counts.nonzero()[:, 0]
        of_rows = weighted_sums(gradient.to(ctx.precision), texts, starts.unique_consecutive(), weights)
        return sparse_rows(used, of_rows.float(), table.shape), None, None, of_weights, None


def sparse_rows(rows: Tensor, values: Tensor, shape: torch.Size) -> Tensor:
    return torch.sparse_coo_tensor(rows[None], values, shape, check_invariants=False)


class Normalizing(Function):
    """`F.normalize` along the last dimension."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, eps: float) -> Tensor:
        lengths = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
        scales = lengths.clamp(min=eps).reciprocal()
        units = vectors * scales
        ctx.save_for_backward(units, scales, lengths >= eps)
        return units

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        units, scales, long_enough = ctx.saved_tensors
        result = gradient * units
        along = result.sum(-1, keepdim=True) * long_enough
        return torch.addcmul(gradient, units, along, value=-1, out=result).mul_(scales), None


class Cosines(Function):
    """Of each head of the queries: with the query's own item, and in `precision` with the shared items.

    The first queries have the items in the slice `chosen`. The results' shapes are (chosen items, heads) and
    (queries, heads, shared items).
    """

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, items: Tensor, chosen: slice, shared: Tensor, precision: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        left, right = queries.to(precision), items.to(precision).index_select(0, shared)
        ctx.save_for_backward(queries, items, shared, left, right)
        ctx.chosen, own = chosen, items[chosen]
        return torch.linalg.vecdot(queries[: len(own)], own[:, None]), (left @ right.T).float()

    @staticmethod
    def backward(ctx: Any, of_own: Tensor, of_shared: Tensor) -> tuple[Tensor | None, ...]:
        queries, items, shared, left, right = ctx.saved_tensors
        of_shared, count = of_shared.to(left.dtype), len(of_own)
        of_queries, of_items = (of_shared @ right).float(), torch.zeros_like(items)
        of_queries[:count].addcmul_(of_own[..., None], items[ctx.chosen, None])
        of_items.index_copy_(0, shared, (of_shared.flatten(0, 1).T @ left.flatten(0, 1)).float())
        for head in range(queries.shape[1]):
            of_items[ctx.chosen].addcmul_(of_own[:, head, None], queries[:count, head])
        return of_queries, of_items, None, None, None


class CrossEntropy(Function):
    """See `losses.softmax_loss`."""

    @staticmethod
    def forward(
        ctx: Any, positive: Tensor, negatives: Tensor, temperature: float, log_rates: Tensor | None
    ) -> Tensor:
        logits = positive.new_empty(len(positive), 1 + negatives.shape[1])
        logits[:, 0], logits[:, 1:] = positive, negatives
        logits.mul_(1 / temperature)
        if log_rates is not None:
            logits.sub_(log_rates)
        chances = logits.softmax(1)
        losses = -chances[:, 0].clamp(min=1e-37).log()
        chances[:, 0] -= 1
        ctx.save_for_backward(chances)
        ctx.scale = 1 / (temperature * len(positive))
        return losses.mean()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        slopes = ctx.saved_tensors[0].mul_(gradient * ctx.scale)
        return slopes[:, 0], slopes[:, 1:], None, None
