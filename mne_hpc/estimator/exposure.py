"""What a model has met in training."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ..data.masks import digest_masks
from ..data.sources import identify_stimuli
from ..data.splits import find_groups
from ..data.windows import Windows


class SeenStimulusWarning(UserWarning):
    """A model was scored on a stimulus that it met in training."""


@dataclass(frozen=True)
class Exposure:
    """The stimuli and recordings that a model has met.

    Attributes
    ----------
    seen : list of str
        The stimuli given to a fit, as hashes or labels.
    trained, solved : list of str
        Keys of what the network was trained on, and of what the linear factor was
        solved on, which includes the validation data.
    """

    seen: list[str] = field(default_factory=list)
    trained: list[str] = field(default_factory=list)
    solved: list[str] = field(default_factory=list)

    def after(self, windows: Windows, train: np.ndarray) -> "Exposure":
        """Add the windows of a fit, of which the epochs ``train`` were trained on."""
        stimuli, keys = identify_stimuli(windows.metadata), _keys(windows)
        return Exposure(
            sorted(set(self.seen).union(*stimuli)),
            sorted(set(self.trained).union(*(keys[row] for row in train))),
            sorted(set(self.solved).union(*keys)),
        )

    def spent(self, windows: Windows, by_network_alone: bool) -> np.ndarray:
        """Mark the epochs that cannot serve for validation, (n_epochs,)."""
        known = set(self.trained if by_network_alone else self.solved)
        return np.array([not known.isdisjoint(keys) for keys in _keys(windows)])

    def warn_if_seen(self, windows: Windows) -> None:
        """Warn the caller's caller of stimuli that were met in training."""
        known = set(self.seen)
        epochs = identify_stimuli(windows.metadata)
        seen = {epoch[key] for epoch in epochs for key in epoch.keys() & known}
        if seen:
            warnings.warn(
                f"{len(seen)} of the stimuli, such as {min(seen)!r}, were seen in "
                "training, so the score may reflect memory of them. StimulusKFold "
                "avoids that, unless the same pictures repeat throughout.",
                SeenStimulusWarning,
                stacklevel=3,
            )


def _keys(windows: Windows) -> list[set[str]]:
    """Know each epoch by its signals, and by its stimulus unless those repeat."""
    keys = [{digest} for digest in digest_masks(np.ascontiguousarray(windows.data))]
    stimuli: Iterable[Iterable[str]] = []
    if find_groups(windows.metadata).unit in ("stimuli", "stretches"):
        stimuli = identify_stimuli(windows.metadata)
    elif "stimulus" not in windows.metadata:
        shown = windows.features if windows.mask_bank is None else windows.masks
        digests = digest_masks(np.ascontiguousarray(shown))
        if len(set(digests)) == len(digests):
            stimuli = ([f"masks-{digest}"] for digest in digests)
    for own, stimulus in zip(keys, stimuli, strict=False):
        own.update(stimulus)
    return keys
