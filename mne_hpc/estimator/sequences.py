"""Batches of sequences, gathered by index from windows that are stored once."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..models.devices import send
from ..windows import Windows

Batch = tuple[dict[str, Tensor], Tensor]


@dataclass(eq=False, repr=False)
class Sequences(Dataset[Batch]):
    """Some epochs' sequences, laid end to end.

    Attributes
    ----------
    windows : Windows
        All epochs.
    rows : ndarray of int
        The epochs that belong to this data set.
    subjects : ndarray of int, shape (n_epochs,)
        Each epoch's row in the network's subject layers.
    n_steps : int
        Windows in a sequence.
    use_cue : bool
        Whether a sequence's first mask is shown, if there are masks.
    use_signals : bool
        Whether the signal encoder is ever active.
    resident : tuple of Tensor | None
        The signals and the bank of masks on a device, to gather from instead.
    """

    windows: Windows
    rows: np.ndarray
    subjects: np.ndarray
    n_steps: int
    use_cue: bool = True
    use_signals: bool = True
    resident: tuple[Tensor, Tensor] | None = None

    def __len__(self) -> int:
        """Count the sequences."""
        return len(self.rows) * math.ceil(self.windows.shape[1] / self.n_steps)

    def __getitem__(self, index: int) -> Batch:
        """Give one sequence's inputs and masks."""
        inputs, masks = self.gather(*self.layout()[:, [index]])
        return {name: value[0] for name, value in inputs.items()}, masks[0]

    def layout(self, shift: bool = False) -> np.ndarray:
        """List the epoch and the first window of each sequence, (2, n_sequences).

        With ``shift``, each epoch's sequences move by a random number of windows, so
        that any window can start one and yet a pass reads each window about once.
        """
        n_windows = self.windows.shape[1]
        starts = np.tile(np.arange(0, n_windows, self.n_steps), (len(self.rows), 1))
        if shift:
            starts += torch.randint(self.n_steps, (len(starts), 1)).numpy()
            # One that would overhang covers the windows skipped at the front instead.
            starts[starts > n_windows - self.n_steps] = 0
        return np.stack([np.repeat(self.rows, starts.shape[1]), starts.ravel()])

    def gather(self, rows: np.ndarray, starts: np.ndarray) -> Batch:
        """Make the network's inputs, which hold no hidden mask, and the true masks."""
        windows, steps = self.windows, starts[:, None] + np.arange(self.n_steps)
        where = rows[:, None], steps.clip(max=windows.shape[1] - 1)
        valid = windows.valid[where] & (steps < windows.shape[1])
        signals, bank = self.resident or (windows.data, windows.mask_bank)
        flags = {
            "signals_active": valid & self.use_signals,
            "valid": valid,
            "good": windows.good[rows],
            "subjects": self.subjects[rows],
        }
        inputs = {name: torch.from_numpy(value) for name, value in flags.items()}
        inputs["signals"] = _take(signals, *where)
        masks = torch.zeros(*steps.shape, 0, 0)
        if bank is not None and windows.mask_index is not None:
            masks = _take(bank, windows.mask_index[where])
            if self.use_cue:
                inputs["masks"] = masks[:, :1]
        return inputs, masks


def _take(source: np.ndarray | Tensor, *indices: np.ndarray) -> Tensor:
    if isinstance(source, np.ndarray):
        return torch.from_numpy(source[indices])
    return source[tuple(send(torch.tensor(index), source.device) for index in indices)]


@dataclass(eq=False)
class SequenceLoader:
    """Iterate over batches of sequences.

    Attributes
    ----------
    dataset : Sequences
    batch_size : int
        Most sequences in a batch.
    shuffle : bool
        Whether to shift and shuffle the sequences on each pass.
    drop_cue, drop_signals, drop_subject : float
        How often a cue, a window's signals and a subject's identity are withheld.
    """

    dataset: Sequences
    batch_size: int
    shuffle: bool = False
    drop_cue: float = 0.0
    drop_signals: float = 0.0
    drop_subject: float = 0.0

    def __len__(self) -> int:
        """Count the batches."""
        return math.ceil(len(self.dataset) / self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        """Yield the batches of one pass."""
        layout = self.dataset.layout(shift=self.shuffle)
        if self.shuffle:
            layout = layout[:, torch.randperm(layout.shape[1]).numpy()]
        for part in np.array_split(layout, len(self), axis=1):
            inputs, masks = self.dataset.gather(*part)
            valid = inputs["valid"]
            if self.drop_cue:
                inputs["masks_active"] = torch.rand(len(valid), 1) >= self.drop_cue
            if self.drop_signals:
                kept = torch.rand(valid.shape) >= self.drop_signals
                inputs["signals_active"] &= kept
            if self.drop_subject:
                inputs["subjects"] *= torch.rand(len(valid)) >= self.drop_subject
            yield inputs, masks
