"""The linear factor as a whole: what it makes of signals, cues and features."""

from dataclasses import dataclass

import numpy as np

from ..data.windows import Windows
from .clock import Clock, rebin
from .dynamics import Dynamics, Places
from .experts import Aspects
from .readout import stack_maps
from .scaling import Day
from .spotlight import N_GLANCES, glances, light
from .subjects import Outputs, Signals, Solution, Subject, consult
from .views import FeatureView, MaskView

_CHUNK = 256  # masks drawn at once


@dataclass
class Reading:
    """What the linear factor makes of some epochs' signals.

    Where the features outlast the whole windows, there is one more, invalid, window.

    Attributes
    ----------
    subjects : ndarray of int, shape (n_epochs,)
    fits : ndarray of int, shape (n_epochs, n_windows)
        The fit of the dynamics that serves each window.
    gains, shifts : ndarray, shape (n_epochs, n_windows, n_chans)
        What the scaling took out of the signals.
    coordinates : ndarray, shape (n_epochs, n_windows, n_coordinates)
        From each window's own signals.
    positions : ndarray, shape (n_epochs, n_windows, N_GLANCES, 2)
    bins : ndarray, shape (n_epochs, n_bins, n_chans)
        The continuous, scaled signals.
    ticks : ndarray, shape (n_epochs, n_ticks, n_features)
        The lagged decoders' weighted sum.
    """

    subjects: np.ndarray
    fits: np.ndarray
    gains: np.ndarray
    shifts: np.ndarray
    coordinates: np.ndarray
    positions: np.ndarray
    bins: np.ndarray
    ticks: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Reading":
        """Select epochs."""
        return Reading(*(part[rows] for part in vars(self).values()))

    def enter_signals(self, rows: np.ndarray, x: Signals) -> None:
        """Fill in some epochs' scaling."""
        whole = rows, slice(x.valid.shape[1])
        self.gains[whole], self.shifts[whole] = x.day
        self.bins[rows] = x.bins

    def enter_outputs(
        self, rows: np.ndarray, outputs: Outputs, subject: Subject
    ) -> None:
        """Fill in what the experts say of them, as far as the subject has weights."""
        whole = rows, slice(outputs.positions.shape[1])
        self.coordinates[whole] = (outputs.coordinates * subject.weights).sum(-1)
        self.positions[whole] = outputs.positions
        if subject.tick_weights is not None:
            self.ticks[rows] = (outputs.ticks * subject.tick_weights[:, :-1]).sum(-1)

    def places(self, n_steps: int) -> Places:
        """List all windows, with the sequences laid end to end."""
        epoch, window = np.indices(self.fits.shape).reshape(2, -1)
        return Places(epoch, window, window % n_steps)


@dataclass
class LinearFactor:
    """A linear-Gaussian model of the signals and the stimulus.

    Attributes
    ----------
    masks : MaskView | None
    features : FeatureView | None
        The views. The coordinates are those of the masks, then those of the features.
    subjects : list of Subject
        The first is all subjects pooled, and serves unknown ones.
    dynamics : Dynamics
    spotlight : bool
        Whether the signals told a position on the screen.
    readouts : list of ndarray
        The weights of the maps of a mask: corrected without and with the cue, then the
        same for the forecast.
    """

    masks: MaskView | None
    features: FeatureView | None
    subjects: list[Subject]
    dynamics: Dynamics
    spotlight: bool
    readouts: list[np.ndarray]

    @property
    def clock(self) -> Clock | None:
        """The time grid of the features."""
        return None if self.features is None else self.features.clock

    @property
    def n_coordinates(self) -> int:
        """The width of both views together."""
        return sum(len(view.axes) for view in (self.masks, self.features) if view)

    @property
    def sizes(self) -> np.ndarray:
        """The rough size of each coordinate, (n_coordinates,)."""
        sizes = []
        if self.masks is not None:
            sizes += [max(self.masks.size, 1e-3)] * len(self.masks.axes)
        if self.features is not None:
            sizes += [self.features.clock.n_parts**0.5] * len(self.features.axes)
        return np.array(sizes, np.float32)

    def read(
        self,
        windows: Windows,
        subjects: np.ndarray,
        n_frames: int,
        day: Day | None = None,
    ) -> Reading:
        """Decode the signals. Neither masks nor features are looked at.

        An excerpt of one subject's epoch comes with the ``day`` of its windows.
        """
        reading = self.blank_reading(windows, subjects, n_frames)
        for row in np.unique(subjects):
            rows = np.flatnonzero(subjects == row)
            own = windows if len(rows) == len(windows) else windows[rows]
            x = self.scale(own, subjects[rows], n_frames, day)
            outputs = self.consult(row, x, np.zeros(x.valid.shape, int))
            reading.enter_signals(rows, x)
            if outputs is not None:
                reading.enter_outputs(rows, outputs, self.subjects[row])
        return reading

    def mask_logits(
        self, reading: Reading, cued: Windows | None, n_steps: int, ahead: bool
    ) -> np.ndarray:
        """Give (n_epochs, n_windows, height, width), with the cues of ``cued``."""
        at = reading.places(n_steps)
        weights = self.readouts[2 * ahead + (cued is not None)]
        logits = []
        for start in range(0, len(at.step), _CHUNK):
            part = at.take(slice(start, start + _CHUNK))
            if cued is not None:
                part = part._replace(window=part.window.clip(max=cued.shape[1] - 1))
                part = part._replace(step=part.window % n_steps)
            maps = self.maps(reading, cued, part, ahead)
            logits.append(np.tensordot(maps, weights, (1, 0)))
        return np.concatenate(logits).reshape(*reading.fits.shape, *maps.shape[2:])

    def feature_ticks(
        self, reading: Reading, cued: Windows | None, n_steps: int, ahead: bool
    ) -> np.ndarray:
        """Give the standardised features, (n_epochs, n_ticks, n_features).

        Only a forecast reads the cues of ``cued``.
        """
        slow = self.slow_ticks(reading, cued if ahead else None, n_steps, ahead)
        if ahead:
            return slow
        for row in np.unique(reading.subjects):
            if (weights := self.subjects[row].tick_weights) is not None:
                slow[reading.subjects == row] *= weights[:, -1].astype(np.float32)
        return slow + reading.ticks

    def evidence(
        self, reading: Reading, windows: Windows, decoded: np.ndarray
    ) -> np.ndarray:
        """Give the log evidence for the features in each frame, (n_epochs, n_frames).

        It is the mean of two log ratios: the CCA's, and that of the features' density
        around the ``decoded`` ticks to their density around their mean.
        """
        view = self.features
        assert view is not None and windows.features is not None
        clock, n_frames = view.clock, windows.features.shape[1]
        truth, stimulus = view.ticks(windows), view.stimulus(windows)
        total = np.zeros(truth.shape[:2])
        for row in np.unique(reading.subjects):
            rows, explained = reading.subjects == row, self.subjects[row].explained
            lagged = self.solution(row).lagged
            assert lagged is not None and explained is not None
            errors = np.square(truth[rows] - decoded[rows]) / (1 - explained)
            ratios = (truth[rows] ** 2 - errors - np.log1p(-explained)) / 2
            total[rows] = np.nansum(ratios / view.redundancy, -1) / view.overlap
            bins = lagged.evidence(reading.bins[rows], stimulus[rows], clock)
            total[rows] += bins.reshape(len(bins), -1, clock.stride).sum(-1)
        frames = rebin(total[..., None] / 2, clock.rate, clock.fps, n_frames)[..., 0]
        known = np.isfinite(windows.features).any(-1)
        known &= windows.valid_at(n_frames, clock.fps)
        return frames * known * np.float32(clock.rate / clock.fps)

    def solution(self, row: int) -> Solution:
        """Give a subject's own models, or else the pooled ones."""
        solution = self.subjects[row].solution or self.subjects[0].solution
        if solution is None:
            raise ValueError("The model was fitted with use_signals=False.")
        return solution

    # The steps below also serve the fit.

    def blank_reading(
        self, windows: Windows, subjects: np.ndarray, n_frames: int
    ) -> Reading:
        """Make a reading that says nothing."""
        n_epochs, n_windows, n_chans, _ = windows.shape
        n_ticks = n_bins = n_features = 0
        if view := self.features:
            n_windows = view.count_windows(windows, n_frames)
            n_ticks, n_features = view.clock.count_ticks(n_frames), len(view.mean)
            n_bins = n_ticks * view.clock.stride
        return Reading(
            subjects,
            np.full((n_epochs, n_windows), -1),
            np.ones((n_epochs, n_windows, n_chans), np.float32),
            np.zeros((n_epochs, n_windows, n_chans), np.float32),
            np.zeros((n_epochs, n_windows, self.n_coordinates), np.float32),
            np.full((n_epochs, n_windows, N_GLANCES, 2), np.nan, np.float32),
            np.zeros((n_epochs, n_bins, n_chans), np.float32),
            np.zeros((n_epochs, n_ticks, n_features), np.float32),
        )

    def scale(
        self,
        windows: Windows,
        subjects: np.ndarray,
        n_frames: int,
        given: Day | None = None,
    ) -> Signals:
        """Scale each subject's signals, and describe them for the experts."""
        scaled, rest = np.empty_like(windows.data), np.empty_like(windows.tail)
        day = Day(*np.empty((2, *windows.shape[:3]), np.float32))
        for row in np.unique(subjects):
            rows, scaling = subjects == row, self.subjects[row].scaling
            own = windows if rows.all() else windows[rows]
            day.gains[rows], day.shifts[rows] = found = given or scaling.day(own)
            scaled[rows] = scaling.apply(own, own.data, found)
            last = Day(*(part[:, -1:] for part in found))
            rest[rows] = scaling.apply(own, own.tail[:, None], last)[:, 0]
        valid, bins = scaled[windows.valid], np.empty((len(windows), 0, rest.shape[1]))
        if clock := self.clock:
            scaled[~windows.valid] = np.nan
            joined = np.concatenate([*scaled.swapaxes(0, 1), rest], -1).mT
            count = clock.count_ticks(n_frames) * clock.stride
            bins = np.nan_to_num(
                rebin(joined, clock.sfreq, clock.bin_rate, count, -clock.lead)
            )
        aspects = Aspects.of(valid, windows.info["sfreq"])
        return Signals(aspects, glances(valid), windows.valid, day, bins)

    def consult(
        self,
        row: int,
        x: Signals,
        folds: np.ndarray,
        fresh: dict[int, list[Solution]] | None = None,
    ) -> Outputs | None:
        """Ask the pooled models and a subject's own; those in ``fresh`` out of fold."""
        outputs = None
        for source in sorted({0, row}):
            if (solution := self.subjects[source].solution) is not None:
                solutions = (fresh or {}).get(source, [solution])
                found = consult(solutions, x, folds, self.clock)
                outputs = found if outputs is None else outputs.join(found)
        return outputs

    def maps(
        self, reading: Reading, cued: Windows | None, at: Places, ahead: bool
    ) -> np.ndarray:
        """Give the maps that add up to some windows' mask logits."""
        view, cues, others = self.masks, None, []
        assert view is not None
        if cued is not None and cued.mask_bank is not None:
            shown = cued.mask_bank[np.asarray(cued.mask_index)[at.start]]
            cues, others = view.project(shown), [shown - view.mean]
        coordinates = self.dynamics.predict(
            reading.coordinates, cues, at, reading.fits[at[:2]], ahead
        )
        change = np.tensordot(coordinates[:, : len(view.axes)], view.axes, 1)
        if others:
            change[at.step == 0] = others[0][at.step == 0]
        if self.spotlight:
            others += _spotlights(reading.positions, at, ahead, view.mean.shape)
        return stack_maps(view.mean, change, others)

    def slow_ticks(
        self, reading: Reading, cued: Windows | None, n_steps: int, ahead: bool
    ) -> np.ndarray:
        """Give what the windows' coordinates tell of the features."""
        view, at = self.features, reading.places(n_steps)
        assert view is not None
        cues = None if cued is None else view.coordinates(cued)[at.start]
        found = self.dynamics.predict(
            reading.coordinates, cues, at, reading.fits.ravel(), ahead
        )
        found = found[:, -len(view.axes) :].reshape(*reading.fits.shape, -1)
        return view.to_ticks(found, reading.ticks.shape[1])


def _spotlights(
    positions: np.ndarray, at: Places, ahead: bool, shape: tuple[int, ...]
) -> list[np.ndarray]:
    """Light the positions of the latest window that may be read, and of all so far."""
    latest = at.window - (ahead & (at.step > 0))
    back = np.arange(at.step.max() + 1)
    earlier = latest[:, None] - back
    inside = earlier >= at.start[1][:, None]
    gathered = positions[at.epoch[:, None], earlier.clip(0)]
    gathered[~inside] = np.nan
    every = light(gathered.reshape(len(latest), -1, 2), shape)
    every /= inside.sum(1)[:, None, None, None]
    return [*light(gathered[:, 0], shape).swapaxes(0, 1), *every.swapaxes(0, 1)]
