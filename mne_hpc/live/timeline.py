"""Put time-stamped samples on a regular grid, so that none is ever shifted."""

import numpy as np

_FOLLOW = 2.0  # seconds in which the grid follows a drifting clock
_LONGEST_GAP, _LONGEST_STEP_BACK = 10.0, 1.0  # seconds; then the grid starts anew
_MOST_JITTER = 0.02  # seconds
_RATE_SECONDS, _RATE_ERROR, _HOLE = 4.0, 0.02, 0.25


class Timeline:
    """The time of the next sample, and how far timestamps usually stray from theirs.

    Parameters
    ----------
    sfreq : float
        The declared rate in Hz.
    """

    def __init__(self, sfreq: float) -> None:
        self.sfreq, self.jitter = sfreq, 0.0
        self.next: float | None = None
        self.catching_up = False
        self.trial: list[np.ndarray] | None = []

    def place(
        self, samples: np.ndarray, stamps: np.ndarray
    ) -> list[tuple[np.ndarray, float, bool]]:
        """Give runs of samples, with NaN for those that were lost.

        Each run comes with the time of its first sample, and with whether it follows
        the one before. After a long gap or a reset of the clock it does not.
        """
        self._check_rate(stamps)
        runs = []
        while len(stamps):
            tolerance = max(0.75 / self.sfreq, 5 * self.jitter)
            late = np.inf if self.next is None else stamps[0] - self.next
            follows = -_LONGEST_STEP_BACK < late < _LONGEST_GAP
            if self.next is None or not follows:
                self.next, late = float(stamps[0]), 0.0
            if late < -tolerance and self.catching_up:
                # Another NaN would keep the grid ahead of chunks of one sample.
                count = round(-late * self.sfreq)
                samples, stamps = samples[:, count:], stamps[count:]
                continue
            self.catching_up = late < -tolerance
            if abs(late) > tolerance:
                self.jitter = min(self.jitter + tolerance / 40, _MOST_JITTER)
                count = round(late * self.sfreq)
                if count < 0:  # their places are taken, and were filled too early
                    samples, stamps = samples[:, 1 - count :], stamps[1 - count :]
                runs.append(
                    (np.full((len(samples), max(count, 1)), np.nan), self.next, True)
                )
                self.next += max(count, 1) / self.sfreq
                continue
            strays = stamps - self.next - np.arange(len(stamps)) / self.sfreq
            count = int(np.argmax(np.append(abs(strays) > tolerance, True)))
            runs.append((samples[:, :count], self.next, follows))
            share = min(1, count / self.sfreq / _FOLLOW)
            self.next += count / self.sfreq + share * strays[:count].mean()
            usual = min(abs(strays[:count]).mean(), _MOST_JITTER)
            self.jitter += share * (usual - self.jitter)
            samples, stamps = samples[:, count:], stamps[count:]
        return runs

    def _check_rate(self, stamps: np.ndarray) -> None:
        """Count the samples of the first few unbroken seconds."""
        if self.trial is None or not len(stamps):
            return
        self.trial.append(stamps)
        every = np.concatenate(self.trial)
        holes = np.flatnonzero(abs(np.diff(every)) > _HOLE + 2 / self.sfreq)
        self.trial = [every := every[holes.max(initial=-1) + 1 :]]
        if every[-1] - every[0] >= _RATE_SECONDS:
            self.trial = None
            # The median over half seconds, so that a short gap is not taken for a rate.
            step = max(1, len(every) // 8)
            rate = step / np.median(every[step:] - every[:-step])
            if abs(rate / self.sfreq - 1) > _RATE_ERROR + 4 * self.jitter:
                raise ValueError(
                    f"The stream declares a sampling rate of {self.sfreq:g} Hz, but "
                    f"its timestamps show {rate:.4g} Hz."
                )
