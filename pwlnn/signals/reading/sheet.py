"""A table as it was saved, whatever the format, and the limits on its size."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pwlnn.arrays import Indices, Mask, Vector
from pwlnn.errors import DataError
from pwlnn.signals.data import MAX_SAMPLES

MAX_BYTES = 500_000_000  # Of a file, unpacked.
MAX_COLUMNS = 1_000
MAX_CELLS = 50_000_000


@dataclass(frozen=True)
class Column:
    """One column: `values` if it holds numbers (NaN where a row has none), and `cells` if it was text.

    `title` is the whole header, `name` is that less its unit, and `number` counts from 1. `remarks` are the
    other header cells above it. `doubt` says why the numbers cannot be trusted. `dated` values are seconds
    taken from date-times.
    """

    number: int
    title: str
    name: str
    unit: str
    values: Vector | None
    cells: Any = None
    remarks: tuple[str, ...] = ()
    doubt: str = ""
    dated: bool = False

    @property
    def label(self) -> str:
        return self.name or f"column {self.number}"

    @property
    def numbers(self) -> Vector:
        """The values of a column that is known to have them."""
        assert self.values is not None
        return self.values

    @cached_property
    def known(self) -> Mask:
        return np.isfinite(self.numbers)


@dataclass(frozen=True)
class Sheet:
    """Columns of equal length, and the `settings` written around them.

    `restarts` are the rows under a repeated header. In a table of text, `lines` are the rows' line numbers,
    and `unread` the lines with values that gave no row.
    """

    source: str
    columns: tuple[Column, ...]
    rows: int
    settings: tuple[str, ...] = ()
    restarts: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()
    unread: tuple[int, ...] = ()
    lines: Indices | tuple[()] = ()


def check_size(source: str, *, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    """Refuse a table past the limits, before it is built."""
    for count, limit, what in (
        (size, MAX_BYTES, "bytes"),
        (columns, MAX_COLUMNS, "columns"),
        (rows, MAX_SAMPLES, "rows"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise DataError(
                f"{source} has more than the limit of {limit:,} {what}. "
                "Save only the signals and the stretch of time that you need."
            )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def line_note(before: str, noun: str, after: str, lines: Indices | list[int]) -> list[str]:
    """A note that counts `lines` and gives the first few, or no note if there are none."""
    if not len(lines):
        return []
    places = ", ".join(str(line) for line in lines[:3]) + (", ..." if len(lines) > 3 else "")
    return [f"{before} {counted(len(lines), noun)}{after} (line{'s' * (len(lines) > 1)} {places})."]
