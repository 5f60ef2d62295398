"""What a source of live signals provides."""

from typing import NamedTuple, Protocol

import mne
import numpy as np


class Chunk(NamedTuple):
    """Samples (n_chans, n_times), their seconds, and markers as (name, seconds)."""

    samples: np.ndarray
    stamps: np.ndarray
    markers: list[tuple[str, float]]


class Source(Protocol):
    """Gives chunks, in the channels of its ``info``."""

    info: mne.Info
    real_time: bool

    def pull(self) -> Chunk | None:
        """Wait for the next samples. Give None at the end."""
