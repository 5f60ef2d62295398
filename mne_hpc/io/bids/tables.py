"""Read an events file as text, and refuse what MNE-BIDS would misread."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from ...remarks import log

_NOTHING = ("n/a", "nan", "NaN")
_OPTIONAL = {"trialtype": "trial_type", "stimfile": "stim_file"}


def read_events(file: Path) -> pd.DataFrame:
    """Give the rows that have an onset, indexed by line, with "" for n/a.

    MNE-BIDS's annotations will not do: they lose ``sample``, ``value`` and each row
    whose ``trial_type`` is n/a.
    """
    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise ValueError("It is not UTF-8, as BIDS requires. Save it so.") from error
    rows = {k: line.split("\t") for k, line in enumerate(lines, 1) if line}
    header = rows.pop(min(rows)) if rows else []
    _check_shape(header, rows)
    table = pd.DataFrame([*rows.values()], [*rows], list(map(str.strip, header)), str)
    table = table.loc[:, table.columns != ""]
    for column in table.columns[table.columns.duplicated()]:
        raise ValueError(f"It has the column {column!r} twice.")
    for column in table:  # BIDS quotes a text that holds special characters
        table[column] = (
            table[column].str.strip().str.replace(r'^"(.*)"$', r"\1", regex=True)
        )
    table = table.mask(table.isin(_NOTHING), "")
    timed = numbers(table, "onset").notna()
    if lost := table.index[~timed & (table != "").any(axis=1)].tolist():
        log(f"{len(lost)} rows have no onset and are passed over, from line {lost[0]}.")
    return table[timed]


def _check_shape(header: list[str], rows: dict[int, list[str]]) -> None:
    """Name the line or the column at which MNE-BIDS would fail."""
    for column in ("onset", "duration"):
        if column not in header:
            raise ValueError(
                f"It has no column {column!r}. Split at tabs, its header is {header}."
            )
    for column in {"description", "ch_names"}.intersection(header):
        raise ValueError(f"MNE-BIDS cannot read a column {column!r}. Rename it.")
    # Under another spelling, a column's artefacts and cuts would pass unseen.
    for name in map(str.strip, header):
        meant = re.sub(r"[\W_]", "", name).lower()
        if (column := _OPTIONAL.get(meant, name)) not in map(str.strip, header):
            raise ValueError(f"It has a column {name!r}. BIDS spells it {column!r}.")
    onset, duration = header.index("onset"), header.index("duration")
    for line, cells in rows.items():
        if len(cells) != len(header):
            raise ValueError(
                f"Line {line} has {len(cells)} cells, and the header {len(header)}. "
                "Put tabs between them, and n/a for what is missing."
            )
        if cells[onset].strip() not in ("", *_NOTHING) and not cells[duration].strip():
            raise ValueError(f"In line {line}, duration is empty. Write n/a.")


def numbers(table: pd.DataFrame, column: str) -> pd.Series:
    """Read a column of numbers, with NaN for n/a."""
    require_column(table, column)
    values = pd.to_numeric(table[column], errors="coerce").astype(float)
    for line, cell in table[column][
        ~np.isfinite(values) & (table[column] != "")
    ].items():
        raise ValueError(
            f"In line {line}, {column} is {cell!r}. Write a number with a decimal "
            "point, or n/a."
        )
    return values


def require_column(table: pd.DataFrame, column: str) -> None:
    """Refuse a table that lacks a column."""
    if column not in table:
        raise ValueError(
            f"It has no column {column!r}. Its columns are {list(table.columns)}."
        )
