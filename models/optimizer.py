"""The optimiser of the towers.

It stands apart from torch.optim, which has no row-wise AdaGrad and takes seconds to start.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


class Adagrad:
    """AdaGrad over (parameter, learning rate) pairs.

    A parameter with sparse gradients keeps one accumulator per row, and only the rows used are touched.
    Such a gradient must hold each row once.
    """

    def __init__(self, parameters: Sequence[tuple[Tensor, float]]) -> None:
        self.parameters = parameters
        self.squares: dict[int, Tensor] = {}

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients and clear them."""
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
                parameter.index_add_(0, rows, values.mul_((-rate / (squares[rows].sqrt() + 1e-8))[:, None]))
            else:
                parameter.addcdiv_(gradient, squares.addcmul_(gradient, gradient).sqrt() + 1e-8, value=-rate)
