"""The optimisers of the towers."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from clicktower.models.gradients import suits_kernels


class Optimizer(Protocol):
    def step(self) -> None:
        """Apply the gradients and clear them."""


class AdamW:
    """For pretrained models, whose weights the first steps would upset at the full rate."""

    RAMP_STEPS = 20

    def __init__(self, parameters: Sequence[Tensor], rate: float) -> None:
        self.parameters, self.adam = parameters, torch.optim.AdamW(parameters, rate)
        self.ramp = torch.optim.lr_scheduler.LinearLR(
            self.adam, 1 / self.RAMP_STEPS, total_iters=self.RAMP_STEPS
        )

    def step(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.parameters, 1.0)
        self.adam.step()
        self.ramp.step()
        self.adam.zero_grad()


def _add_rows(table: Tensor, rows: Tensor, values: Tensor, scales: Tensor) -> None:
    if suits_kernels(table):
        from clicktower.models.row_kernels import add_rows

        add_rows(table, rows, values, scales)
    else:
        table.index_add_(0, rows, values.mul_(scales[:, None]))


class Adagrad:
    """AdaGrad over (parameter, learning rate) pairs.

    A parameter with sparse gradients keeps one accumulator per row, and only the rows used are touched.
    Such a gradient must hold each row once. torch.optim has no such AdaGrad, and takes seconds to start.
    """

    def __init__(self, parameters: Sequence[tuple[Tensor, float]]) -> None:
        self.parameters = parameters
        self.squares: dict[int, Tensor] = {}

    @torch.no_grad()
    def step(self) -> None:
        for number, (parameter, rate) in enumerate(self.parameters):
            gradient, parameter.grad = parameter.grad, None
            if gradient is None:
                continue
            if number not in self.squares:
                self.squares[number] = torch.zeros_like(parameter[:, 0] if gradient.is_sparse else parameter)
            squares = self.squares[number]
            if gradient.is_sparse:
                rows, values = gradient._indices()[0], gradient._values()
                squares.index_add_(0, rows, torch.linalg.vector_norm(values, dim=1).square())
                _add_rows(parameter, rows, values, -rate / (squares[rows].sqrt() + 1e-8))
            else:
                parameter.addcdiv_(gradient, squares.addcmul_(gradient, gradient).sqrt() + 1e-8, value=-rate)
