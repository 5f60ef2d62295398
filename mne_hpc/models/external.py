"""A user's own network as the signal encoder."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .devices import seeded
from .encoders import latent_head

Encoder = nn.Module | Callable[..., nn.Module]


class ExternalEncoder(nn.Module):
    """Map the output of a Braindecode model to a Gaussian over the latent map.

    Parameters
    ----------
    encoder : torch.nn.Module | callable
        A network from (batch, n_chans, n_times) to (batch, ...), which is copied. Or
        what makes one from ``n_chans``, ``n_times``, ``sfreq`` and ``n_outputs``.
    sizes : dict
        Those four arguments.
    latent_shape : tuple of int
        Channels, height and width of the latent map.
    """

    def __init__(
        self,
        encoder: Encoder,
        sizes: dict[str, Any],
        latent_shape: tuple[int, int, int],
    ) -> None:
        super().__init__()
        self.arguments = (encoder, sizes, latent_shape)
        given = isinstance(encoder, nn.Module)
        self.model: Any = copy.deepcopy(encoder).cpu() if given else encoder(**sizes)  # type: ignore[union-attr]
        shape = (sizes["n_chans"], sizes["n_times"])
        try:
            with torch.no_grad():
                width = self.model.eval()(torch.zeros(2, *shape))[0].numel()
        except RuntimeError as error:
            raise ValueError(
                f"The encoder {type(self.model).__name__} cannot read windows of shape "
                f"{shape}: {error}"
            ) from error
        self.to_latent = latent_head(width, latent_shape)

    def forward(
        self, scaled: Tensor, whitening: Tensor, subjects: Tensor, active: Tensor
    ) -> Tensor:
        """Encode as the built-in encoder does, but leave the channels unmixed."""
        return self.to_latent(self.model(scaled[active]).flatten(1))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the recipe and the weights, since parametrised layers refuse to."""
        return _rebuild, (
            self.arguments,
            self.state_dict(keep_vars=True),
            self.training,
        )


def _rebuild(arguments: Any, state: dict[str, Tensor], training: bool) -> nn.Module:
    with seeded(0, "cpu"):
        encoder = ExternalEncoder(*arguments)
    encoder.load_state_dict(
        state, assign=True
    )  # the optimiser holds these very tensors
    return encoder.train(training)
