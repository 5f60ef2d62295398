"""Find the annotations that start and stop the stimuli."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import mne
import numpy as np
import pandas as pd

from ..data.identity import label_key
from ..data.marks import without_type
from ..data.sources import is_picture, is_video
from ..stimuli.frames import video_duration

Stimuli = str | Path | Mapping[Any, Any]

_NO_ONSET = (
    r"(?i)(?:^|[^a-z])(?:resp|button|press|key|click|answer|rating|feedback|fix|stop|"
    r"offset|end$)"
)


def read_notes(raw: mne.io.BaseRaw) -> pd.DataFrame:
    """Tabulate the annotations, in samples from the first of the data."""
    notes, sfreq = raw.annotations, raw.info["sfreq"]
    onsets = (notes.onset - raw.first_time) * sfreq
    # EEGLAB puts a boundary half-way between two samples; it belongs to the later.
    starts = np.floor(onsets + 0.501).astype(int)
    return pd.DataFrame(
        {
            "start": starts,
            "length": np.round(np.nan_to_num(notes.duration) * sfreq).astype(int),
            "description": pd.Series(list(notes.description), dtype=str),
            "stim_file": [str(extra.get("stim_file", "")) for extra in notes.extras],
        }
    )


def match_markers(
    keys: Iterable[Any], names: Iterable[str], argument: str, on_missing: str
) -> dict[str, Any]:
    """Map the names of markers to the keys that mean them, however each is padded."""
    names, missing = sorted(set(names) - {""}), []
    found: dict[str, Any] = {}
    # Exact spellings come last, and so win.
    for key in sorted(keys, key=lambda key: key in names):
        matches = _spelt_alike(key, names)
        for name in matches:
            if name in found and key != name:
                raise ValueError(
                    f"Both {found[name]!r} and {key!r} stand for {name!r}."
                )
            found[name] = key
        missing += [] if matches else [key]
    if missing and on_missing != "ignore":
        message = (
            f"No annotation matches {missing} in {argument}. Their descriptions are "
            f"{names[:20]}. If that is as it should be, pass on_missing='ignore'."
        )
        if on_missing == "raise":
            raise ValueError(message)
        warnings.warn(message, stacklevel=4)
    return found


def _spelt_alike(key: Any, names: list[str]) -> list[str]:
    def plain(text: Any) -> str:
        return label_key("".join(label_key(text).split()))

    if same := [name for name in names if plain(name) == plain(key)]:
        # Names that differ in case or in their zeros alone may be different markers.
        exact = [name for name in same if name.split() == str(key).split()]
        return exact or same
    bare = plain(without_type(str(key)))
    wanted = {bare, f"s{bare}"} if bare.isdigit() else {bare}
    typed = without_type(str(key)) != str(key).strip()
    alike = [
        name
        for name in names
        if plain(without_type(name)) in wanted and not (typed and "/" in name)
    ]
    if len(set(map(plain, alike))) > 1:
        raise ValueError(f"{key!r} may stand for any of {alike}. Spell it in full.")
    return alike


def find_stimuli(
    notes: pd.DataFrame, stimuli: Stimuli, raw: mne.io.BaseRaw, on_missing: str
) -> pd.DataFrame:
    """Give the annotations at which a ``stimulus`` starts.

    ``whole`` is the samples that its file lasts, or NaN if it is no video file.
    """
    names = dict.fromkeys([*notes["description"], *notes["stim_file"]])
    if isinstance(stimuli, Mapping):
        keys = match_markers(stimuli, names, "stimuli", on_missing)
        files = {name: str(stimuli[key]) for name, key in keys.items()}
    else:
        folder = _Folder(Path(stimuli).expanduser().absolute())
        files = {name: file for name in names if (file := folder.find(name))}
    if not files:
        raise ValueError(
            f"No annotation names a stimulus in {stimuli}. Their descriptions are "
            f"{sorted(set(notes['description']))[:10]}."
        )
    lengths = {
        file: video_duration(file) * raw.info["sfreq"]
        for file in set(files.values())
        if os.path.isfile(os.path.expanduser(file)) and not is_picture(file)
    }
    described = notes["description"].isin(list(files))
    named = notes["description"].where(described, notes["stim_file"]).map(files)
    rows = notes.assign(stimulus=named, described=described).dropna(subset="stimulus")
    rows["whole"] = rows["stimulus"].map(lengths).astype(float)
    # Markers often last one sample, which says nothing of the stimulus.
    rows.loc[rows["length"] <= 1, "length"] = 0
    return _keep_onsets(rows, raw.n_times).drop_duplicates(["start", "stimulus"])


def _keep_onsets(rows: pd.DataFrame, n_samples: int) -> pd.DataFrame:
    """Drop the cues and responses whose rows repeat the ``stim_file`` of an onset."""
    aside = rows["description"].str.contains(_NO_ONSET) & ~rows["described"]
    rows = rows if aside.all() else rows[~aside]
    kinds = rows.groupby(["description", rows["length"] > 0]).ngroup()
    room = np.diff(rows["start"], append=n_samples) >= rows["whole"]
    # Of a trial's rows, the onset is the one whose duration suits the file best.
    misfits = abs(rows["length"] - rows["whole"]).fillna(1.0 * (rows["length"] == 0))
    misfits = misfits.where(~rows["described"], -1)
    lost = pd.Series(False, rows.index)
    trials = (rows["stimulus"] != rows["stimulus"].shift()).cumsum()
    for _, trial in rows[kinds.groupby(trials).transform("nunique") > 1].groupby(
        trials
    ):
        onset = trial.loc[misfits[trial.index].idxmin()]
        after = trial["start"] >= onset["start"] + onset["whole"]
        timed = trial["length"] > 0
        again = (trial["length"] == onset["length"]) & (
            timed | after & room[trial.index]
        )
        lost[trial.index] = (kinds[trial.index] != kinds[onset.name]) & ~again
    # A crop may have left a response without its onset, so whole kinds of rows go.
    return rows[rows["described"] | (lost.groupby(kinds).transform("mean") < 0.5)]


class _Folder:
    """Look up the files that annotations name, as any system may have spelt them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._listing: dict[str, list[Path]] = {}

    def find(self, name: str) -> str | None:
        bare = without_type(name).replace("\\", "/")
        for spelling in (name, bare):
            if os.path.isfile(self.path / spelling):
                return str(self.path / spelling)
        if not (is_picture(bare) or is_video(bare)):
            return None
        if not self._listing:
            for file in self.path.rglob("*"):
                key = file.relative_to(self.path).as_posix().casefold()
                self._listing.setdefault(key, []).append(file)
        key = bare.casefold()
        within = key.removeprefix(f"{self.path.name.casefold()}/")
        files = self._listing.get(key) or self._listing.get(within, [])
        if len(files) != 1:
            raise FileNotFoundError(
                f"An annotation names {self.path / bare}, which does not exist."
            )
        return str(files[0])
