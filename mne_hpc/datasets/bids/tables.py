"""Read an events file as text, and refuse what MNE-BIDS would misread."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd

_NOTHING = ("n/a", "nan", "NaN")


def read_events(file: Path) -> pd.DataFrame:
    """Give the rows that have an onset, indexed by line, with "" for n/a.

    MNE-BIDS's annotations will not do: they lose ``sample``, ``value`` and each row
    whose ``trial_type`` is n/a.
    """
    try:
        cells = pd.read_csv(
            file,
            sep="\t",
            header=None,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            quoting=csv.QUOTE_NONE,
            encoding="utf-8-sig",
        )
    except UnicodeDecodeError as error:
        raise ValueError("It is not UTF-8, as BIDS requires. Save it so.") from error
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise ValueError(
            "It is no table with a header in line 1 and tabs between the cells: "
            f"{str(error).strip()}"
        ) from error
    cells.index += 1
    header = cells.iloc[0].tolist()
    for column in ("onset", "duration"):
        if column not in header:
            raise ValueError(
                f"It has no column {column!r}. Split at tabs, line 1 holds {header}."
            )
    table = cells.iloc[1:].set_axis([name.strip() for name in header], axis=1)
    table = table.loc[:, table.columns != ""]
    for column in table.columns[table.columns.duplicated()]:
        raise ValueError(f"It has the column {column!r} twice.")
    for column in table:  # BIDS quotes a text that holds special characters
        table[column] = (
            table[column].str.strip().str.replace(r'^"(.*)"$', r"\1", regex=True)
        )
    table = table.mask(table.isin(_NOTHING), "")
    return table[np.isfinite(numbers(table, "onset"))]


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
