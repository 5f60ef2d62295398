"""Find a study's recordings, and open them through MNE-BIDS."""

import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import mne
from mne_bids import BIDSPath, find_matching_paths, read_raw_bids

from ...data.identity import label_key
from ...remarks import warn
from ..markers import as_list

_DATATYPES = ["eeg", "meg", "ieeg", "nirs"]
_SIDE_FILES = (".json", ".tsv", ".eeg", ".vmrk", ".fdt", ".lock")
_EXTENSIONS = (".vhdr", ".edf", ".bdf", ".set", ".fif", ".con", ".sqd", ".snirf")
_FOLDERS = (".ds", ".mefd")
# Of optional files, and of the events, which are read anew.
_OF_NO_CONCERN = (
    "participants.tsv",
    "Unable to map the following column",
    "Did not find any",
    "annotation(s) that were",
    "HED annotations",
    "stim_type",
    "'boundary' events",
)


def find_recordings(root: Path, wanted: dict[str, Any]) -> list[BIDSPath]:
    """List the recordings with the wanted ``task``, ``subject`` and so on."""
    if not root.is_dir():
        raise FileNotFoundError(f"The BIDS folder {root} does not exist.")
    paths = find_matching_paths(root, datatypes=_DATATYPES, ignore_nosub=True)
    paths = [
        path
        for path in paths
        if (path.suffix == "events" and path.extension == ".tsv")
        or (path.suffix == path.datatype and path.extension not in _SIDE_FILES)
    ]
    if not paths:
        raise FileNotFoundError(
            f"{root} has no recording of the types {_DATATYPES} in a folder sub-*. "
            "Give the folder that holds dataset_description.json."
        )
    for entity, labels in wanted.items():
        if labels is not None:
            paths = _select(paths, entity, as_list(labels), root)
    if len(datatypes := sorted({path.datatype for path in paths})) > 1:
        raise ValueError(f"The task was recorded as {datatypes}. Choose a datatype.")
    recordings = [
        path
        for path in paths
        if (path.extension or "").lower() in (*_EXTENSIONS, *_FOLDERS)
        and int(path.split or 1) == 1  # MNE follows a split file to its end
    ]
    _check_complete(paths, recordings)
    return sorted(recordings, key=lambda path: path.basename)


def _select(
    paths: list[BIDSPath], entity: str, labels: list[Any], root: Path
) -> list[BIDSPath]:
    def key(label: Any) -> str:
        return label_key(str(label).rpartition("-")[2])  # a label holds no hyphen

    present = sorted({getattr(path, entity) for path in paths} - {None})
    chosen, missing = set(), []
    for label in labels:
        alike = (
            [label]
            if label in present
            else [p for p in present if key(p) == key(label)]
        )
        chosen.update(alike)
        missing += [] if alike else [label]
    if missing or not labels:
        more = " and more" * (len(present) > 20)
        raise FileNotFoundError(
            f"{root} has no recording for the {entity} {missing}. With the other "
            f"choices, it has {present[:20]}{more}."
        )
    return [path for path in paths if getattr(path, entity) in chosen]


def _check_complete(paths: list[BIDSPath], recordings: list[BIDSPath]) -> None:
    """Refuse to lose a recording in silence, or to read one twice."""
    for name, count in Counter(map(name_of, recordings)).items():
        if count > 1:
            raise ValueError(f"{name} is there in {count} formats. Keep one.")
    entities = [set(path.entities.items()) for path in recordings]
    for path in paths:
        # An events file may serve several recordings, whose names add to its own.
        own = {item for item in path.entities.items() if item[1] is not None}
        own -= {("split", path.split)}
        if not any(own <= other for other in entities):
            raise FileNotFoundError(
                f"The recording {path.directory / name_of(path)}_{path.datatype}.* is "
                "missing, or is in no format that MNE-BIDS reads. In a DataLad data "
                "set, fetch it; or else leave it out with subjects, sessions or runs."
            )


def name_of(path: BIDSPath) -> str:
    """Give a recording's entities, as in its file's name."""
    return path.basename.rpartition("_")[0]


def find_events(path: BIDSPath) -> Path:
    """Give the events file that applies to a recording."""
    file = path.find_matching_sidecar("events", ".tsv", on_error="ignore")
    # MNE-BIDS would lend a recording that has no run the events of one that has.
    entities = set(file.name.split("_")[:-1]) if file else set()
    if not (file and file.is_file() and entities <= set(name_of(path).split("_"))):
        raise FileNotFoundError(
            f"The events file {path.directory / name_of(path)}_events.tsv is missing."
        )
    return file


def read_recording(path: BIDSPath) -> tuple[mne.io.BaseRaw, mne.Annotations]:
    """Open a recording, and give the markers in its own file too.

    MNE-BIDS replaces those by the events file, which often lacks the pauses.
    """
    options = {"allow_maxshield": True} if path.extension == ".fif" else {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        try:
            own = mne.io.read_raw(path.fpath, verbose="error", **options).annotations
            raw = read_raw_bids(path, on_ch_mismatch="reorder", verbose="warning")
        except OSError as error:
            raise type(error)(f"Reading {path.fpath}: {error}") from error
        except KeyError as error:
            raise ValueError(
                f"MNE-BIDS finds no column {error} in its channels.tsv or another of "
                "its side files."
            ) from error
        except (ValueError, IndexError, RuntimeError) as error:
            raise ValueError(
                "MNE-BIDS cannot read it, or match it with its channels.tsv and other "
                f"side files: {error}"
            ) from error
    for warning in caught:
        text = str(warning.message)
        if "has no 'name' column" in text:  # the bad channels would be read
            raise ValueError(text.partition(";")[0] + ".")
        if warning.category is RuntimeWarning and not any(
            part in text for part in _OF_NO_CONCERN
        ):
            warn(text)
    return raw, own
