"""Give a sum the gradient that was worked out for it, where autograd's is slow."""

from typing import Any

import torch
from torch import Tensor


class _WithSlopes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, sums: Tensor, values: Tensor, slopes: Tensor) -> Tensor:
        ctx.save_for_backward(slopes)
        return sums.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        return gradient, ctx.saved_tensors[0] * gradient[..., None], None


def with_slopes(sums: Tensor, values: Tensor, slopes: Tensor) -> Tensor:
    """Make ``sums``, (...), depend on ``values``, (..., n), by ``slopes``, (..., n)."""
    return _WithSlopes.apply(sums, values, slopes)
