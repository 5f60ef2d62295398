"""Tell one fit from another, by its data and by what its settings do."""

from typing import Any

import numpy as np
import torch

from ..data.splits import find_groups
from ..data.windows import Windows
from ..hashing import digest, spell
from ..models.devices import seeded
from ..models.external import ExternalEncoder
from .recipes import FINE_TUNING_RATE, RECIPES
from .spec import InputSpec
from .storage import to_json

# These change neither the data nor the weights that a fit ends with.
INCIDENTAL = {"checkpoint_dir", "device", "resident", "score_seen", "verbose"}


def against_first_defaults(params: dict[str, Any], windows: Windows) -> dict[str, Any]:
    """Restate changed parameters as changes from the defaults that names began with.

    A stored fit is then found by the weights and rates that it ran with, and by no
    others. ``reconstructed`` needs no entry: the expected gradient is the same.
    """
    first: dict[str, Any] = {}
    now: dict[str, Any] = {}
    if params.get("objective") == "paper":
        recipe, terms = RECIPES["paper"], ("kl", "latent", "signal")
        first = {f"criterion__{term}": 1 for term in terms} | {"lr": 1e-3}
        now = {f"criterion__{term}": recipe.criterion[term] for term in terms}
        now["lr"] = recipe.lr
    if "encoder" in params:
        with seeded(0, "cpu"):
            if _make(params["encoder"], InputSpec.of(windows)).pretrained:
                first["optimizer__param_groups"] = []
                now["optimizer__param_groups"] = FINE_TUNING_RATE
    return {n: v for n, v in (now | params).items() if n not in first or v != first[n]}


def name_fit(params: dict[str, Any], windows: Windows, *held_out: np.ndarray) -> str:
    """Hash what :func:`against_first_defaults` gives, the data and any groups."""
    spec = InputSpec.of(windows)
    settings = {n: spell(params[n]) for n in params.keys() - INCIDENTAL - {"encoder"}}
    if "encoder" in params:
        settings["encoder"] = _probe(params["encoder"], spec)
    text = to_json([sorted(settings.items()), spec.as_key()])
    return name_data(text, windows, windows.tail, windows.features, *held_out)


def name_data(text: str, windows: Windows, *more: np.ndarray | None) -> str:
    """Hash a text, the signals, masks, groups and subjects, and further arrays."""
    signals = windows.data, windows.valid, windows.good
    masks = windows.mask_bank, windows.mask_index
    groups = find_groups(windows.identities).labels
    arrays = (
        *signals,
        *masks,
        groups,
        InputSpec.of(windows).subject_rows(windows),
        *more,
    )
    given = [array for array in arrays if array is not None and array.size]
    return digest(text, *(part for a in given for part in (repr(a.shape), a)))[:32]


def _make(encoder: Any, spec: InputSpec) -> ExternalEncoder:
    shape = dict(n_chans=len(spec.ch_names), n_times=spec.n_times)
    sizes = shape | dict(sfreq=spec.sfreq, n_outputs=16)
    return ExternalEncoder(encoder, sizes, (1, 1, 1), spec.make_info()["chs"])


def _probe(encoder: Any, spec: InputSpec) -> list[Any]:
    """Describe an encoder by its layers and by what it computes.

    That notices an edit wherever the code lives, and takes no notice of comments.
    """
    shape = len(spec.ch_names), spec.n_times
    with seeded(0, "cpu"), torch.no_grad():
        model = _make(encoder, spec).model
        given = spell(model.state_dict()) if isinstance(encoder, torch.nn.Module) else 0
        for weight in model.parameters():  # a layer that starts at zero hides the rest
            weight += 0.05 * torch.randn_like(weight)
        x = torch.randn(4, *shape)
        outputs = [model.train(mode)(x).flatten().float() for mode in (False, True)]
        # Three digits are the same on another processor.
        sums = [
            f"{value:.2e}"
            for output in outputs
            for value in (output.norm(), (output + torch.randn_like(output)).norm())
        ]
    layers = [(type(part).__name__, part.extra_repr()) for part in model.modules()]
    return [layers, [w.requires_grad for w in model.parameters()], given, sums]
