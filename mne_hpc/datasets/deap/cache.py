"""Keep a participant's trials on disk, so that large loads stay lazy and fast."""

import json
import warnings
from collections.abc import Callable
from contextlib import suppress

import mne
import pandas as pd

from ... import __version__
from ...files import atomic_path, cache_root
from ...hashing import digest

Trials = tuple[mne.io.BaseRaw, pd.DataFrame]


def cached_trials(key: list[object], read: Callable[[], Trials]) -> Trials:
    """Give what ``read`` does, with its warnings, from disk if that is possible."""
    stem = cache_root() / "deap" / digest(repr([__version__, *key]))[:32]
    signals, notes = stem.with_name(f"{stem.name}_raw.fif"), stem.with_suffix(".json")
    raw = None
    with suppress(Exception):  # absent, or damaged in any way
        stored = json.loads(notes.read_text())
        if signals.stat().st_size == stored["size"]:
            raw = mne.io.read_raw_fif(signals, verbose="error")
    if raw is None:
        with warnings.catch_warnings(record=True, action="always") as caught:
            raw, trials = read()
        stored = {
            "trials": trials.to_dict("list"),
            "warnings": [str(warning.message) for warning in caught],
        }
        try:
            stem.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic_path(signals) as temporary:
                raw.save(temporary, buffer_size_sec=10, overwrite=True, verbose="error")
            with atomic_path(notes) as temporary:
                temporary.write_text(
                    json.dumps(stored | {"size": signals.stat().st_size})
                )
            raw = mne.io.read_raw_fif(signals, verbose="error")
        except OSError as error:
            stored["warnings"].append(
                f"The cache in {stem.parent} cannot be written ({error.strerror}), so "
                "DEAP's trials stay in memory."
            )
    for message in stored["warnings"]:
        warnings.warn(message, stacklevel=3)
    return raw, pd.DataFrame(stored["trials"])
