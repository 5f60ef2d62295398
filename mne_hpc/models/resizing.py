"""Pooling and interpolation as matrix products.

PyTorch's own have no deterministic gradient on CUDA.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Resize(nn.Module):
    """Bring the last axis from one length to another.

    Parameters
    ----------
    n_in, n_out : int
    mode : "linear" | "area"
        As in :func:`torch.nn.functional.interpolate`.
    """

    matrix: Tensor

    def __init__(self, n_in: int, n_out: int, mode: Literal["linear", "area"]) -> None:
        super().__init__()
        # In parts, since a long window's identity matrix would be huge.
        parts = (
            F.one_hot(rows, n_in).float() for rows in torch.arange(n_in).split(256)
        )
        matrix = torch.cat([F.interpolate(x[None], n_out, mode=mode)[0] for x in parts])
        self.register_buffer("matrix", matrix, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Map (..., n_in) to (..., n_out)."""
        return x @ self.matrix
