"""The busiest operations of a training step, with their gradients written out.

Autograd would get the same numbers in several times as many passes over memory, and those passes are what a
step costs on a CPU.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function

# Numbers in a token table. For a smaller one, loading compiled kernels takes longer than they save.
LARGE_TABLE = 2_000_000
# Columns that the kernels take at a time: so many, of all a batch's texts, stay in a core's own cache.
STRIP = 64
# Of the shared negatives, for each query's gradient. Under a softmax, a few of them have nearly all of it.
DRAWS = 24


def suits_kernels(table: Tensor) -> bool:
    return table.is_cpu and table.numel() >= LARGE_TABLE and table.shape[1] % STRIP == 0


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


def trained_sums(table: Tensor, rows: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    """`weighted_sums`, for which the table's gradient is sparse and has each row once."""
    if suits_kernels(table):
        return Pooling.apply(table, rows, offsets, weights)
    used, places = rows.unique(return_inverse=True)
    return weighted_sums(F.embedding(used, table, sparse=True), places, offsets, weights)


class Pooling(Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(table, rows, offsets, weights)
        # Detached, or torch would prepare for a backward pass of its own.
        return weighted_sums(table.detach(), rows, offsets, weights.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        from clicktower.models.row_kernels import pooling_gradients

        table, rows, offsets, weights = ctx.saved_tensors
        used, of_rows, of_weights = pooling_gradients(table, rows, offsets, weights, gradient)
        return sparse_rows(used, of_rows, table.shape), None, None, of_weights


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


def drawn_products(slopes: Tensor, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Estimates of `slopes @ right` and `slopes.T @ left`, from DRAWS entries of each row of `slopes`.

    They are drawn at even steps along the row's running total, so a heavy entry always counts, and its share
    is right to within a step. The columns must be in random order.
    """
    totals = slopes.abs().cumsum(1, dtype=torch.float32)
    steps = totals[:, -1:] / DRAWS
    columns = torch.searchsorted(totals, steps * (torch.arange(DRAWS) + 0.5)).clamp_(max=len(right) - 1)
    weights, columns = (slopes.gather(1, columns).sign() * steps).flatten(), columns.flatten()
    order, ends = columns.argsort(stable=True), columns.bincount(minlength=len(right)).cumsum(0)
    return (
        weighted_sums(right, columns, torch.arange(len(left) + 1) * DRAWS, weights),
        weighted_sums(left, order // DRAWS, F.pad(ends, (1, 0)), weights[order]),
    )


class Cosines(Function):
    """Of each head of the queries: with the query's own item, and in `precision` with the shared items.

    The first queries have the items in the slice `chosen`. The results' shapes are (chosen items, heads) and
    (queries, heads, shared items). With `drawn`, the gradient of the second is by `drawn_products`.
    """

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        items: Tensor,
        chosen: slice,
        shared: Tensor,
        precision: torch.dtype,
        drawn: bool,
    ) -> tuple[Tensor, Tensor]:
        left, right = queries.to(precision), items.to(precision).index_select(0, shared)
        ctx.save_for_backward(queries, items, shared, left, right)
        ctx.chosen, ctx.drawn, own = chosen, drawn, items[chosen]
        return torch.linalg.vecdot(queries[: len(own)], own[:, None]), left @ right.T

    @staticmethod
    def backward(ctx: Any, of_own: Tensor, of_shared: Tensor) -> tuple[Tensor | None, ...]:
        queries, items, shared, left, right = ctx.saved_tensors
        count, slopes, left = len(of_own), of_shared.flatten(0, 1), left.flatten(0, 1)
        of_left, of_right = (
            drawn_products(slopes, left, right) if ctx.drawn else (slopes @ right, slopes.T @ left)
        )
        of_queries, of_items = of_left.float().view(queries.shape), torch.zeros_like(items)
        of_queries[:count].addcmul_(of_own[..., None], items[ctx.chosen, None])
        of_items.index_copy_(0, shared, of_right.float())
        for head in range(queries.shape[1]):
            of_items[ctx.chosen].addcmul_(of_own[:, head, None], queries[:count, head])
        return of_queries, of_items, None, None, None, None


class CrossEntropy(Function):
    """See `losses.softmax_loss`."""

    @staticmethod
    def forward(
        ctx: Any, positive: Tensor, negatives: Tensor, temperature: float, log_rates: Tensor | None
    ) -> Tensor:
        logits = positive.new_empty(len(positive), 1 + negatives.shape[1])
        logits[:, 0], logits[:, 1:] = positive, negatives
        shifts = logits.new_zeros(()) if log_rates is None else -log_rates
        torch.add(shifts, logits, alpha=1 / temperature, out=logits)
        chances = logits.softmax(1)
        losses = -chances[:, 0].clamp(min=1e-37).log()
        chances[:, 0] -= 1
        ctx.save_for_backward(chances)
        ctx.scale, ctx.precision = 1 / (temperature * len(positive)), negatives.dtype
        return losses.mean()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (slopes,), scale = ctx.saved_tensors, gradient * ctx.scale
        return slopes[:, 0] * scale, slopes[:, 1:].to(ctx.precision).mul_(scale), None, None
