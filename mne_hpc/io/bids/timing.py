"""Place the rows of an events file in their recording."""

import mne
import numpy as np
import pandas as pd

from ...data.marks import is_bad, is_break
from ...remarks import log, warn
from ..markers import read_notes
from ..showings import SLACK
from .tables import numbers

_EXTRAS = {"stim_file": "", "stimulus": "", "role": "", "described": False}


def choose_onsets(
    table: pd.DataFrame,
    notes: pd.DataFrame,
    raw: mne.io.BaseRaw,
    own: mne.Annotations,
    timing: str,
) -> pd.Series:
    """Give each row's second in the recording, from ``onset`` or from ``sample``."""
    onsets, sfreq = notes["onset"], raw.info["sfreq"]
    if timing == "onset" or (timing == "auto" and "sample" not in table):
        return onsets
    samples = numbers(table, "sample")
    known, rate = samples.notna(), sfreq
    if onsets[known].nunique() > 1:
        slope = np.polyfit(onsets[known], samples[known], 1)[0]
        rate = slope if slope > 0 and abs(slope / sfreq - 1) > 0.01 else sfreq
    counted = (samples / rate).fillna(onsets)
    used = (notes["stimulus"] != "") | (notes["role"] != "")
    if timing == "sample":
        if rate != sfreq:
            raise ValueError(
                f"The column 'sample' counts at {rate:.0f} Hz and the recording at "
                f"{sfreq:g} Hz, so timing='sample' cannot be right."
            )
        for line in table.index[used & ~known]:
            raise ValueError(f"Line {line} of the events has no sample.")
        return counted
    gaps = (counted - onsets)[used]
    # MNE counts samples from the start of the acquisition, not of the file.
    if any(
        (abs(gaps - zero) <= SLACK + 1 / sfreq).all() for zero in (0, raw.first_time)
    ):
        return onsets
    line = abs(gaps).idxmax()
    conflict = (
        f"In line {line} of the events, onset is {onsets[line]:g} s and sample is "
        f"{counted[line]:g} s."
    )
    markers, near = own.onset - raw.first_time, 0.005 + 1.5 / sfreq
    hits = [_is_near(times[used], markers, near).mean() for times in (onsets, counted)]
    if max(hits) > 0.9 and min(hits) < max(hits):
        name = "onset" if hits[0] > hits[1] else "sample"
        log(f"{conflict} The recording's own markers agree with {name}, which is used.")
        return onsets if name == "onset" else counted
    if rate != sfreq or counted[used].max() * sfreq > raw.n_times + 1:
        warn(f"{conflict} The samples are not this file's, so onset is used.")
        return onsets
    raise ValueError(
        f"{conflict} The recording has no markers that tell which is right. Pass "
        "timing='onset' or timing='sample'."
    )


def annotate(raw: mne.io.BaseRaw, notes: pd.DataFrame, own: mne.Annotations) -> None:
    """Set the marked rows as annotations, with the recording's own cuts and artefacts.

    As annotations, they follow whatever the user's preprocessing does to time.
    """
    sfreq, end = raw.info["sfreq"], raw.n_times / raw.info["sfreq"]
    shown = notes["stimulus"] != ""
    # MNE would move such an onset to the first sample.
    for line in notes.index[shown & (notes["onset"] < -0.5 / sfreq)]:
        warn(
            f"The stimulus in line {line} starts before the recording, and is left out."
        )
        notes = notes.drop(line)
    late = notes["onset"] > end
    if (lost := (late & (notes["stimulus"] != "")).sum()) > 0:
        warn(
            f"{lost} of the stimuli start after the recording's end at {end:g} s, and "
            "are left out. Are the onsets in seconds, and is the file complete?"
        )
    notes = notes[~late]
    marks = pd.DataFrame(
        {
            "onset": own.onset - raw.first_time,
            "duration": own.duration,
            "description": pd.Series(list(own.description), dtype=str),
        }
    ).assign(**_EXTRAS)
    near = 1.5 / sfreq
    # The marker of "badminton.mp4" is no artefact.
    starts = notes["onset"][notes["stimulus"] != ""]
    bad = marks["description"].map(is_bad).astype(bool)
    bad &= marks["description"].str.match("(?i)(.*/)?bad(?![a-z])") | ~_is_near(
        marks["onset"], starts, near
    )
    cuts = marks[marks["description"].map(is_break).astype(bool)]
    listed = notes["description"].map(is_break).astype(bool) & (notes["stimulus"] == "")
    # A break that both tell of counts once, with the recording's length if it has one.
    twice = _is_near(cuts["onset"], notes["onset"][listed], near)
    cuts = cuts[~twice | (cuts["duration"] > near)]
    notes = notes[~(listed & _is_near(notes["onset"], cuts["onset"], near))]
    rows = pd.concat([notes, marks[bad], cuts])
    rows["onset"] = rows["onset"].mask(abs(rows["onset"]) < 0.5 / sfreq, 0)
    annotations = mne.Annotations(
        rows["onset"].to_numpy(float),
        rows["duration"].to_numpy(float),
        rows["description"].tolist(),
        extras=rows[list(_EXTRAS)].to_dict("records"),
    )
    raw.set_annotations(annotations, emit_warning=False, verbose="error")


def read_marked_notes(raw: mne.io.BaseRaw) -> pd.DataFrame:
    """Read those annotations back, with any that have been added since."""
    extras = raw.annotations.extras
    return read_notes(raw).assign(
        **{
            name: pd.Series([row.get(name, blank) for row in extras], dtype=type(blank))
            for name, blank in _EXTRAS.items()
        }
    )


def _is_near(
    times: pd.Series, others: pd.Series | np.ndarray, near: float
) -> np.ndarray:
    others = np.sort(np.asarray(others, float))
    seconds = times.to_numpy(float)
    return others.searchsorted(seconds + near) > others.searchsorted(seconds - near)
