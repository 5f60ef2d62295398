"""Calibrate a model again and again, on the latest of what it has decoded."""

import math
import warnings
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data.spaces import Space
from ..data.time import frames_from
from ..data.windows import Windows
from ..decoding.base import LEAST_WINDOWS
from .excerpt import Excerpt, at_own_rates, with_shown

_PIECE_SECONDS = 10.0


class Learner:
    """Keeps pieces of signal and stimulus, and learns from them on a thread.

    Parameters
    ----------
    model : HybridPredictiveCoder | RidgeDecoder
        Each round starts from it anew, so what leaves the memory is forgotten.
    memory : float
        Seconds to keep.
    path : Path | None
        Where each round's model is written.

    Attributes
    ----------
    model : HybridPredictiveCoder | RidgeDecoder
        The latest round's.
    first : int
        The epoch's first window that is in no piece yet.
    """

    def __init__(self, model: Any, memory: float, path: Path | None) -> None:
        if model.spec_.mask_shape and model.spec_.n_features:
            raise ValueError(
                "A model of both masks and features cannot adapt live. Use calibrate."
            )
        if not model.use_signals:
            raise ValueError("A model with use_signals=False has nothing to adapt.")
        self.base = self.model = model
        self.memory, self.path = memory, path
        seconds = model.n_steps * model.spec_.window
        self.length = model.n_steps * math.ceil(min(_PIECE_SECONDS, memory) / seconds)
        self.pieces: deque[Windows] = deque()
        self.first, self.unlearnt = 0, False
        self.pool = ThreadPoolExecutor(1)
        self.running: Future[None] | None = None
        self.failure: BaseException | None = None

    def collect(self, excerpt: Excerpt, decoded: int, ended: bool) -> None:
        """Take the windows before ``decoded``, whose predictions have been scored."""
        while self.first + (1 if ended else self.length) <= decoded:
            piece = _cut_piece(excerpt, self.first, self.first + self.length)
            self.first += self.length
            if piece.valid.any():
                self.pieces.append(piece)
                self.unlearnt = True
        if ended:
            self.first = 0
        while (
            len(self.pieces) > 1 and self._seconds(list(self.pieces)[1:]) >= self.memory
        ):
            self.pieces.popleft()

    def poll(self) -> None:
        """Start a round if one is due, and warn if the last one failed."""
        if self.running is not None and self.running.done():
            finished, self.running = self.running, None
            # Raising here would cost the caller the predictions of this push.
            self.failure = finished.exception()
            if self.failure is not None:
                warnings.warn(
                    "A round of adapting failed, and decoding goes on. "
                    f"{type(self.failure).__name__}: {self.failure}",
                    RuntimeWarning,
                    stacklevel=4,
                )
        enough = sum(piece.valid.sum() for piece in self.pieces) >= LEAST_WINDOWS
        if self.running is None and self.unlearnt and enough:
            self.running = self.pool.submit(self._learn, list(self.pieces))
            self.unlearnt = False

    def wait(self) -> None:
        """Block until all pieces are learnt."""
        self.poll()
        while self.running is not None:
            self.running.exception()
            self.poll()

    def finish(self) -> None:
        """Learn all pieces, trying a failed round again, and raise if it fails too."""
        self.wait()
        if self.failure is not None:
            self._learn(list(self.pieces))
            self.failure = None

    def _seconds(self, pieces: list[Windows]) -> float:
        return sum(piece.valid.sum() * piece.window for piece in pieces)

    def _learn(self, pieces: list[Windows]) -> None:
        windows = _stack(pieces)
        # A stimulus that has not changed yet has nothing to teach.
        shown = np.asarray(
            windows.features if windows.mask_bank is None else windows.masks
        )
        known = np.ma.masked_invalid(shown).reshape(-1, *np.shape(shown)[2:])
        if np.ma.ptp(known, axis=0).any():
            self.model = self.base._calibrated(at_own_rates(windows, self.base.spec_))
            if self.path is not None:
                self.model.save(self.path, overwrite=True)


def _cut_piece(excerpt: Excerpt, start: int, stop: int) -> Windows:
    """Make an epoch in which only windows with a known stimulus are valid."""
    windows, spec = excerpt.cut(start, stop), excerpt.spec
    first = excerpt.frame_at(start)
    shown = excerpt.truth(first, excerpt.frame_at(stop) + 2)
    if spec.mask_shape:
        known = np.isfinite(shown[: stop - start]).all((1, 2))
        windows = with_shown(windows, spec, shown[None, : stop - start])
    else:
        per_window = spec.window * excerpt.rate
        count = int((stop - start) * per_window + 1e-6)
        features = frames_from(
            shown[None], np.array([start * per_window - first]), count
        )
        middles = (
            ((np.arange(stop - start) + 0.5) * per_window)
            .astype(int)
            .clip(max=count - 1)
        )
        known = np.isfinite(features[0, middles]).any(-1)
        windows = with_shown(windows, spec, features)
    valid = windows.valid & known
    return replace(windows, valid=valid, data=windows.data * valid[..., None, None])


def _stack(pieces: list[Windows]) -> Windows:
    windows = pieces[0][np.zeros(len(pieces), int)]
    stacked: dict[str, Any] = {
        name: np.concatenate([getattr(piece, name) for piece in pieces])
        for name in ("data", "valid", "marked", "good")
    }
    spaces = {
        name: Space.of(
            space.layout, np.concatenate([p.spaces[name].values for p in pieces])
        )
        for name, space in windows.spaces.items()
    }
    return replace(windows, **stacked, spaces=spaces)
