"""Which columns of a sheet tell the time."""

import re
from dataclasses import replace

import numpy as np

from pwlnn.arrays import Vector
from pwlnn.signals.data import HUGE, finite, middle
from pwlnn.signals.reading.cells import Kind, kind
from pwlnn.signals.reading.names import fold, names_counter, names_time, seconds_per, stated_time_unit, words
from pwlnn.signals.reading.sheet import Column, Sheet


def is_chosen(column: Column, signals: tuple[str | int, ...]) -> bool:
    return any(fold(str(name)) in (fold(column.label), fold(column.title)) for name in signals)


def holds_stamps(column: Column) -> bool:
    if column.values is not None:
        return column.dated
    cells = column.cells.drop_null()
    some = cells[len(cells) // 2 :][:20].to_pylist()
    return sum(kind(cell) is Kind.STAMP for cell in some) > len(some) / 2


def _steps(column: Column) -> Vector:
    """Steps from the middle of the column, which are enough to tell what it is."""
    some = middle(column.numbers)
    return np.diff(np.clip(some if np.isfinite(some).all() else middle(finite(column.numbers)), -HUGE, HUGE))


def rises(column: Column, tagged: bool = False) -> bool:
    """Whether the column goes one way, as time does, but for a few restarts."""
    steps = _steps(column)
    up, down = (steps > 0).sum(), (steps < 0).sum()
    return bool(up + down > 0 and min(up, down) <= (0.35 if tagged else 0.15) * (up + down))


def _ticks(column: Column) -> bool:
    """Whether the column rises in every row by much the same step."""
    steps = _steps(column)
    if len(steps) < 2 or np.count_nonzero(column.known) <= len(column.known) / 5:
        return False
    step = np.median(steps)
    return bool(
        step > 0 and np.mean(np.abs(steps - step) <= 0.5 * step) >= 0.9 and np.mean(steps > 0) >= 0.95
    )


def _ticks_by_turns(column: Column) -> bool:
    """Whether the column ticks once rows of the same time, from different tags, are taken as one."""
    return bool((_steps(column) >= 0).all()) and _ticks(replace(column, values=np.unique(column.numbers)))


def _stands_still(stamps: Column) -> bool:
    if stamps.values is not None:
        return not _steps(stamps).any()
    return len(set(stamps.cells[:1000].to_pylist())) < 2


def is_counter(column: Column, sheet: Sheet) -> bool:
    if column.values is None or names_time(column.name) or stated_time_unit(column) or not _ticks(column):
        return False
    if (column.numbers[column.known] % 1).any():
        return False
    by_one = column.number == 1 and np.median(_steps(column)) == 1
    if not column.name:  # Among named columns, this is the index that pandas writes.
        return bool(by_one) and any(other.name for other in sheet.columns)
    return names_counter(column.name) or bool(by_one and column.name != "T")


def time_columns(
    sheet: Sheet, signals: tuple[str | int, ...], has_period: bool, tagged: bool
) -> list[Column]:
    """The columns that tell the time, best first."""
    columns = [column for column in sheet.columns if not is_chosen(column, signals)]
    numeric = [c for c in columns if c.values is not None and not c.dated and c.known.any()]
    named = [c for c in numeric if names_time(c.name) or (c.name == "T" and stated_time_unit(c))]
    rising = sorted(
        (c for c in named if rises(c, tagged)), key=lambda c: (not _ticks(c), len(words(c.name)) > 2)
    )
    if has_period:  # Then a time of 0, 1, 2 with no unit counts samples.
        rising = [c for c in rising if stated_time_unit(c) or (_steps(c) != 1).any()]
        named = rising
    stamps = sorted(filter(holds_stamps, columns), key=_stands_still)
    if rising or stamps:
        return [*rising[:1], *stamps]
    # Rows in no order, or a single row.
    plain = [c for c in named if words(c.name)[:1] in (["time"], ["timestamp"], ["t"])]
    if shuffled := [c for c in plain if len(np.unique(c.numbers)) > 0.9 * sheet.rows or tagged]:
        return shuffled[:1]
    # With no name to go by: a column that ticks, unless it counts rows beside a better clock.
    for position, column in enumerate(numeric):
        if is_counter(column, sheet) or str(column.number) in map(str, signals):
            continue
        timelike = stated_time_unit(column) if column.unit else position == 0 or not column.name
        counts = not column.unit and not (_steps(column) != 1).any()
        later = any(_ticks(other) for other in numeric[position + 1 : position + 2])
        if counts and (has_period or later):
            continue
        ticks = _ticks(column) or (tagged and position == 0 and _ticks_by_turns(column))
        if timelike and ticks and len(sheet.columns) > 1:
            return [column]
    return []


def side_by_side(sheet: Sheet, first: Column) -> list[Column]:
    """The time columns of a sheet in which each is the time of the signals to its right."""

    def stem(column: Column) -> str:
        return re.sub(r"[\d\W_]+", "", column.name.casefold())

    def like_first(column: Column, signal: Column) -> bool:
        own = bool(stem(signal)) and stem(signal) in words(column.name) and names_time(column.name)
        alike = own or stem(column) == stem(first) != ""
        return alike and (holds_stamps(column) or (column.values is not None and rises(column)))

    pairs = zip(sheet.columns, sheet.columns[1:], strict=False)
    found = [c for c, signal in pairs if signal.values is not None and c.name and like_first(c, signal)]
    return found if len(found) > 1 and found[1].number > found[0].number + 1 else []


def fractions(sheet: Sheet, coarse: Column, unit: float = 1.0) -> list[tuple[Column, float]]:
    """The columns that count what is left of each `unit` of `coarse`, with their own units.

    They are the rest of `hour, minute, second`, of `sec, nanosec`, or the `ms` beside a time of day.
    """
    found = []
    stated = [
        (column, stated_time_unit(column) or np.inf) for column in sheet.columns if column.values is not None
    ]
    for column, size in sorted(stated, key=lambda pair: -pair[1]):
        *stem, last = words(column.name) or [""]
        kin = stem in ([], words(coarse.name)[:-1]) and seconds_per(last)
        values = finite(column.numbers) if kin and size < unit else np.empty(0)
        if len(values) and values.min() >= 0 and values.max() * size < unit:
            found.append((column, size))
            unit = size
    return found


def summed_time(sheet: Sheet) -> tuple[Column, list[Column]] | None:
    """The seconds of a time that is spread over several columns of numbers, and those columns."""
    whole = [c for c in sheet.columns if c.values is not None and names_time(c.name) and not c.dated]
    for coarse in sorted(whole, key=lambda column: -(stated_time_unit(column) or 0)):
        unit = stated_time_unit(coarse)
        if unit and unit <= 3600 and (parts := fractions(sheet, coarse, unit)):
            if (coarse.numbers[coarse.known] % 1).any():
                continue
            seconds = coarse.numbers * unit + sum(column.numbers * size for column, size in parts)
            return replace(coarse, unit="s", values=seconds), [column for column, _ in parts]
    return None
