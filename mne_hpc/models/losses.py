"""Losses that map (batch, n_steps, ...) to each step's mean, (batch, n_steps)."""

from torch import Tensor

from .slopes import with_slopes


def cross_entropy(logits: Tensor, masks: Tensor) -> Tensor:
    """Give the binary cross-entropy in nats, without PyTorch's slow ``log1p``."""
    logits, masks = logits.flatten(2), masks.flatten(2)
    x = logits.detach()
    losses = x.relu().addcmul_(x, masks, value=-1).sub_(x.abs().sigmoid_().log_())
    return with_slopes(losses.sum(-1), logits, x.sigmoid().sub_(masks)) / x.shape[-1]


def huber(errors: Tensor) -> Tensor:
    """Give Huber's loss, which is half the square up to an error of 1."""
    errors = errors.flatten(2)
    slopes = errors.detach().clamp(-1, 1)
    losses = errors.detach().sub(slopes, alpha=0.5).mul_(slopes)
    return with_slopes(losses.sum(-1), errors, slopes) / errors.shape[-1]


def squared(errors: Tensor) -> Tensor:
    """Give the squared error."""
    return (errors * errors).flatten(2).mean(2)
