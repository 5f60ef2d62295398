"""What a model has met in training."""

import hashlib
import warnings
from dataclasses import dataclass, field

import numpy as np

from ..model_selection import find_groups
from ..stimuli.sources import identify_stimuli
from ..windows import Windows


class SeenStimulusWarning(UserWarning):
    """A model was scored on a stimulus that it met in training."""


@dataclass(frozen=True)
class Exposure:
    """The stimuli and recordings that a model has met.

    Attributes
    ----------
    seen : list of str
        The stimuli given to a fit, as hashes or labels.
    trained : list of str
        What the network's weights were trained on: stimuli, or where those repeat
        throughout or have no names, hashes of epochs.
    """

    seen: list[str] = field(default_factory=list)
    trained: list[str] = field(default_factory=list)

    def after(self, windows: Windows, train: np.ndarray) -> "Exposure":
        """Add the windows of a fit, of which the epochs ``train`` were trained on."""
        stimuli, keys = identify_stimuli(windows.metadata), _keys(windows)
        return Exposure(
            sorted(set(self.seen).union(*stimuli)),
            sorted(set(self.trained).union(*(keys[row] for row in train))),
        )

    def was_trained_on(self, windows: Windows) -> np.ndarray:
        """Mark the epochs that cannot serve for validation, (n_epochs,)."""
        trained = set(self.trained)
        return np.array([not trained.isdisjoint(keys) for keys in _keys(windows)])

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
    if find_groups(windows.metadata).unit in ("stimuli", "stretches"):
        return [set(epoch) for epoch in identify_stimuli(windows.metadata)]
    return [{hashlib.sha256(x.tobytes()).hexdigest()[:16]} for x in windows.data]
