"""The memory layout in which small maps are convolved fastest."""

import torch
from torch import Tensor


def as_maps(sequences: Tensor) -> Tensor:
    """Join the first two axes of (batch, n_steps, channels, rows, columns)."""
    return sequences.flatten(0, 1).contiguous(memory_format=torch.channels_last)
