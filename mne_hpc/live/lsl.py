"""Read signals and markers from Lab Streaming Layer, and publish predictions on it."""

import time
import uuid
from contextlib import suppress
from typing import Any, Self

import mne
import numpy as np

from .sources import Chunk

_VOLTS = {
    **dict.fromkeys(["v", "volt", "volts"], 1.0),
    **dict.fromkeys(["mv", "millivolt", "millivolts"], 1e-3),
    **dict.fromkeys(["uv", "μv", "microv", "microvolt", "microvolts"], 1e-6),
    **dict.fromkeys(["nv", "nanovolt", "nanovolts"], 1e-9),
}
_PATIENCE = 1.0  # seconds of silence after which a stream is sought again


def import_lsl() -> Any:
    """Give MNE-LSL's bindings."""
    try:
        from mne_lsl import lsl
    except ImportError as error:
        raise ImportError('LSL needs MNE-LSL: pip install "mne-hpc[live]"') from error
    return lsl


class LSLStream:
    """A stream of signals, and perhaps one of markers, on one clock.

    A stream that is lost is sought again by its name. This is a context manager.

    Parameters
    ----------
    name : str
        The name of the stream of signals.
    markers : str | None
        The name of the stream of markers. They are text, numbers, or one channel for
        each kind, as MNE-LSL's player sends a recording's annotations.
    units : str | None
        ``"V"``, ``"mV"``, ``"uV"`` or ``"nV"``, for all channels. Default: what each
        declares, or else volts.
    timeout : float
        Seconds to wait for a stream, and for samples, before ``ConnectionError``. After
        that error, :meth:`pull` may be called again.

    Attributes
    ----------
    info : mne.Info
        The channels. Set its ``"bads"`` before making a decoder.
    """

    real_time = True

    def __init__(
        self,
        name: str,
        markers: str | None = None,
        units: str | None = None,
        timeout: float = 10.0,
    ) -> None:
        self.name, self.units, self.timeout = name, units, timeout
        self._markers = None if markers is None else _Inlet(markers, timeout)
        self._signals = _Inlet(name, timeout)
        description = self._signals.description
        if not description.sfreq or description.dtype == "string":
            raise ValueError(
                f"The stream {name!r} has no sampling rate. Is it of markers?"
            )
        if not all(description.get_channel_names() or [None]):
            raise ValueError(f"The stream {name!r} does not name its channels.")
        self.info: mne.Info = description.get_channel_info()
        self._factors(description)

    def pull(self) -> Chunk:
        """Wait for samples, and give them in volts, with the markers so far."""
        deadline = time.monotonic() + self.timeout
        while not len((pulled := self._signals.pull(0.01))[1]):
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"The stream {self.name!r} has sent nothing for {self.timeout:g} s."
                )
        (samples, stamps), description = pulled, self._signals.description
        names = description.get_channel_names() or []
        if (
            sorted(names) != sorted(self.info.ch_names)
            or description.sfreq != self.info["sfreq"]
        ):
            raise ValueError(
                f"The stream {self.name!r} came back with other channels or another "
                "rate."
            )
        samples = (samples * self._factors(description)).T
        order = [names.index(name) for name in self.info.ch_names]
        return Chunk(samples[order], stamps, self._pull_markers())

    def close(self) -> None:
        """Leave the streams."""
        for inlet in filter(None, (self._signals, self._markers)):
            inlet.close()

    def __enter__(self) -> Self:
        """Give the stream."""
        return self

    def __exit__(self, *error: object) -> None:
        """Close it."""
        self.close()

    def _factors(self, description: Any) -> np.ndarray:
        if self.units is not None and self.units.casefold() not in _VOLTS:
            raise ValueError(f"units must be V, mV, uV or nV, got {self.units!r}.")
        declared = description.get_channel_units() or [None] * description.n_channels
        return np.array([_factor(self.units or unit or "V") for unit in declared])

    def _pull_markers(self) -> list[tuple[str, float]]:
        if self._markers is None:
            return []
        rows, stamps = self._markers.pull(0.0)
        description, markers = self._markers.description, []
        for row, stamp in zip(rows, stamps, strict=True):
            if description.dtype == "string":
                markers.append((row[0], stamp))
            elif description.n_channels == 1 and description.stype != "annotations":
                markers.append((f"{row[0]:.15g}", stamp))
            else:
                names = description.get_channel_names() or list(
                    map(str, range(len(row)))
                )
                markers += [(names[k], stamp) for k in np.flatnonzero(row)]
        return markers


def _factor(unit: str) -> float:
    """Read a unit's name, or the power of ten that MNE-LSL writes in its place."""
    with suppress(ValueError):
        return 10.0 ** int(unit)
    return _VOLTS.get(unit.strip().casefold(), 1.0)


class _Inlet:
    """An inlet that finds its stream again."""

    def __init__(self, name: str, timeout: float) -> None:
        self.name, self.heard = name, 0.0
        self.inlet: Any = None
        self.description: Any = None
        self._seek(timeout)
        if self.inlet is None:
            others = sorted(stream.name for stream in import_lsl().resolve_streams(0.5))
            raise ConnectionError(
                f"There is no stream named {name!r}; there are {others}."
            )

    def pull(self, timeout: float) -> tuple[Any, np.ndarray]:
        """Give what comes within ``timeout`` seconds."""
        if self.inlet is not None:
            try:
                samples, stamps = self.inlet.pull_chunk(timeout)
            except RuntimeError:  # MNE-LSL's error for a lost stream
                self.inlet = None
            else:
                if len(stamps):
                    self.heard = time.monotonic()
                    return samples.copy(), stamps.copy()  # the inlet reuses its buffers
        else:
            time.sleep(timeout)
        # LSL does not always report a loss, so silence is reason enough to look.
        if time.monotonic() > self.heard + _PATIENCE:
            self._seek(0.02 + 20 * timeout)
        return [], np.empty(0)

    def close(self) -> None:
        self.inlet = None

    def _seek(self, timeout: float) -> None:
        """Connect to the stream of this name, unless it is the present one."""
        lsl = import_lsl()
        found = lsl.resolve_streams(timeout, name=self.name)
        present = self.inlet and self.description.uid
        if found and present not in [stream.uid for stream in found]:
            with suppress(RuntimeError, TimeoutError):  # it has gone again
                inlet = lsl.StreamInlet(
                    found[0], recover=False, processing_flags=["clocksync"]
                )
                inlet.open_stream(5)
                inlet.time_correction(5)  # or else the first pull would wait for it
                self.description, self.inlet = inlet.get_sinfo(5), inlet
        self.heard = time.monotonic()


class Outlet:
    """A stream of predictions, each stamped with the time of its frame.

    Its channels are the features or the pixels, row by row, then ``valid`` and
    ``error``.
    """

    def __init__(self, name: str, channels: list[str], rate: float) -> None:
        lsl, channels = import_lsl(), [*channels, "valid", "error"]
        description = lsl.StreamInfo(
            name, "predictions", len(channels), rate, "float32", uuid.uuid4().hex
        )
        description.set_channel_names(channels)
        description.set_channel_types("misc")
        self.outlet = lsl.StreamOutlet(description)

    def send(self, update: Any, stamps: np.ndarray) -> None:
        """Publish an update."""
        values = update.predicted.reshape(len(stamps), -1)
        rows = np.column_stack([values, update.valid, update.error]).astype(np.float32)
        for row, stamp in zip(rows, stamps, strict=True):
            self.outlet.push_sample(row, float(stamp))
