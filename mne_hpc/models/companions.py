"""Tensors that travel with a network's weights."""

from typing import Any

from torch import Tensor, nn


class Companions(nn.Module):
    """Put tensors of any names and shapes in the state dict, and keep them on the CPU.

    Loading a state dict that has none leaves them as they are.
    """

    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[str, Tensor] = {}
        self.register_state_dict_post_hook(_write)
        self.register_load_state_dict_pre_hook(_read)


def _write(module: Companions, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    state.update({prefix + name: value for name, value in module.tensors.items()})


def _read(module: Companions, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if names := [name for name in state if name.startswith(prefix)]:
        module.tensors = {n.removeprefix(prefix): state.pop(n).cpu() for n in names}
