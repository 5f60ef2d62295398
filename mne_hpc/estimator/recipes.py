"""What each ``objective`` stands for."""

from dataclasses import dataclass
from typing import Any

import torch

SMALLEST_BATCH = 16  # the size that the learning rates are for


def automatic_batch_size(n_sequences: int) -> int:
    """Take larger batches, which are faster, while a pass keeps 14 updates."""
    return min(max(n_sequences // 14, SMALLEST_BATCH), 2 * SMALLEST_BATCH)


@dataclass(frozen=True)
class Recipe:
    """The defaults of each part of training, which a user's parameters override."""

    module: dict[str, Any]
    criterion: dict[str, Any]
    iterator_train: dict[str, Any]
    optimizer: dict[str, Any]
    optimizer_class: type[torch.optim.Optimizer]
    lr: float
    one_cycle: bool
    monitor: str


RECIPES = {
    "balanced": Recipe(
        module={},
        criterion={},
        iterator_train=dict(
            shuffle=True, drop_cue=0.4, drop_signals=0.05, drop_subject=0.1
        ),
        optimizer=dict(weight_decay=0.3, fused=True),
        optimizer_class=torch.optim.AdamW,
        lr=8e-3,
        one_cycle=True,
        monitor="valid_brier",
    ),
    "paper": Recipe(
        module=dict(correct=False, drop_prob=0.0),
        criterion=dict(
            squared_errors=True, forecast=1, corrected=0, signal=1, kl=1, latent=1
        ),
        iterator_train=dict(shuffle=True),
        optimizer=dict(fused=True),
        optimizer_class=torch.optim.Adam,
        lr=1e-3,
        one_cycle=False,
        monitor="valid_loss",
    ),
}
