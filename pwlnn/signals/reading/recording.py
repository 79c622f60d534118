"""Which columns of a sheet are time, which are signals, and which clock each signal follows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pwlnn.arrays import Indices, Vector
from pwlnn.errors import DataError, OptionError
from pwlnn.signals.data import finite, middle
from pwlnn.signals.reading.clock import RESTART_GAP, LogClock, numeric_clock, stamp_clock, usual_step
from pwlnn.signals.reading.events import find_events
from pwlnn.signals.reading.formats import open_sheet
from pwlnn.signals.reading.long_form import find_tags, split_by_tag
from pwlnn.signals.reading.names import find, names_time, seconds_per, split_unit
from pwlnn.signals.reading.settings import stated_period
from pwlnn.signals.reading.sheet import Column, Sheet, counted
from pwlnn.signals.reading.stamps import DAY, read_stamps
from pwlnn.signals.reading.strings import matches
from pwlnn.signals.reading.time_columns import (
    fractions,
    holds_stamps,
    is_chosen,
    is_counter,
    rises,
    side_by_side,
    summed_time,
    time_columns,
)
from pwlnn.signals.timing import join_bursts, piece_starts, spread_stamps


@dataclass(frozen=True)
class LoggedColumn:
    """A signal. Its values belong to the `rows` of `clock`, or to all of them."""

    column: Column
    clock: LogClock
    rows: Indices | None = None

    @property
    def values(self) -> Vector:
        return self.column.numbers

    @property
    def times(self) -> Vector:
        return self.clock.times if self.rows is None else self.clock.times[self.rows]


@dataclass(frozen=True)
class Recording:
    """The signals of a log, and its `others` columns. Without `timed`, the clocks only count rows."""

    source: str
    rows: int
    channels: tuple[LoggedColumn, ...]
    others: tuple[Column, ...]
    timed: bool
    notes: tuple[str, ...]

    def channel(self, wanted: str | int) -> LoggedColumn:
        """The signal with this name or column number."""
        columns = sorted([*(c.column for c in self.channels), *self.others], key=lambda c: c.number)
        column = _check_numeric(find(columns, wanted, self.source), self.source)
        for channel in self.channels:
            if channel.column is column:
                return channel
        raise DataError(
            f'{self.source}: column {column.number}, "{column.label}", is the time or a row counter. '
            f"Choose a signal: {', '.join(channel.column.label for channel in self.channels[:60])}."
        )


def _check_numeric(column: Column, source: str) -> Column:
    """Refuse a column that the user chose, if it has no numbers that can be trusted."""
    place = f'{source}: the column "{column.label}"'
    if column.doubt:
        raise DataError(f"{place} {column.doubt}.")
    if column.values is None:
        example = str(column.cells.drop_null()[0])[:40] if column.cells.null_count < len(column.cells) else ""
        raise DataError(f'{place} is not numeric: it holds text such as "{example}". Choose another column.')
    return column


def check_filled(column: Column, source: str) -> Vector:
    """The values of a column that the user chose, which must have some."""
    if not _check_numeric(column, source).known.any():
        raise DataError(f'{source}: the column "{column.label}" has no numbers. Choose another column.')
    return column.numbers


def open_recording(
    source: Any,
    *,
    time: str | int | None = None,
    time_unit: str | None = None,
    expected_dt: float | None = None,
    signals: tuple[str | int, ...] = (),
) -> Recording:
    """Read `source`. The columns in `signals` are known not to be the time."""
    unit = None if time_unit is None else seconds_per(time_unit)
    if time_unit is not None and unit is None:
        raise OptionError(f'The time unit "{time_unit}" is unknown. Give us, ms, s, min or h.')
    sheet = open_sheet(source)
    period, statement = stated_period(sheet.settings, unit)
    tags = find_tags(sheet)
    parts: list[Column] = []
    if time is not None:
        timers = [find(sheet.columns, time, sheet.source)]
    elif not any(map(holds_stamps, sheet.columns)) and (summed := summed_time(sheet)):
        timers, parts = [summed[0]], summed[1]
    else:
        timers = time_columns(sheet, signals, period is not None, tags is not None)
    for stamps in (column for column in timers if column.values is None):
        parts += [column for column, _ in fractions(sheet, stamps)]
    groups = side_by_side(sheet, timers[0]) if timers and time is None else []
    taken = {column.number for column in (*timers, *parts, *groups)}
    columns = [c for c in sheet.columns if c.number not in taken and _is_signal(c, sheet, signals, tags)]

    if groups:
        clocks = {c.number: _clock(sheet, [c], unit, period or expected_dt) for c in groups}
        to_left = [max((n for n in clocks if n < c.number), default=min(clocks)) for c in columns]
        channels = tuple(LoggedColumn(column, clocks[n]) for column, n in zip(columns, to_left, strict=True))
    else:
        clock = (
            _clock(sheet, timers, unit, period or expected_dt)
            if timers
            else _counting_clock(sheet, period, statement)
        )
        if timers and tags is not None and (long := split_by_tag(sheet, tags, columns, clock)):
            clock, tagged, note = long
            channels = tuple(LoggedColumn(column, clock, rows) for column, rows in tagged)
            return Recording(sheet.source, sheet.rows, channels, (), True, (*sheet.notes, note))
        clock = _spread(clock, columns)
        channels = tuple(LoggedColumn(column, clock) for column in columns)
        channels += _events(sheet, timers[0], clock) if timers else ()
    numbers = {column.number for column in columns}
    others = tuple(column for column in sheet.columns if column.number not in numbers)
    return Recording(sheet.source, sheet.rows, channels, others, bool(timers or period), sheet.notes)


def _events(sheet: Sheet, timer: Column, clock: LogClock) -> tuple[LoggedColumn, ...]:
    """The signals in lines around the table. They share its time, if that neither wraps nor restarts."""
    if timer.values is None or not (found := list(find_events(sheet.settings, timer.values))):
        return ()
    both = np.isfinite(clock.times) & timer.known & (timer.values != 0)
    seconds = clock.times[both] / timer.values[both]
    if not len(seconds) or not np.allclose(seconds, seconds[0]):
        return ()
    return tuple(
        LoggedColumn(
            Column(number, title, *split_unit(title), values), replace(clock, times=times).scaled(seconds[0])
        )
        for number, (title, times, values) in enumerate(found, len(sheet.columns) + 1)
    )


def _is_signal(column: Column, sheet: Sheet, chosen: tuple[str | int, ...], tags: Column | None) -> bool:
    """Counters and second clocks are no signals, unless the user says so."""
    if column.values is None or column.dated:
        return False
    if is_chosen(column, chosen) or str(column.number) in map(str, chosen):
        return True
    return not (is_counter(column, sheet) or (names_time(column.name) and rises(column, tags is not None)))


def _clock(sheet: Sheet, timers: list[Column], unit: float | None, period: float | None) -> LogClock:
    """A device's own counter is finer than the stamps beside it, so it is the clock if the two agree."""
    stamps = [column for column in timers if holds_stamps(column)]
    if not stamps:
        clock = numeric_clock(_check_numeric(timers[0], sheet.source), unit, period, None)
        guessed = not names_time(timers[0].name) and not timers[0].unit
        return clock.noting(f'Took "{clock.name}" as the time.') if guessed and not clock.notes else clock
    rough, parts = _stamps_clock(sheet, stamps, unit)
    if timers[0] is stamps[0] or timers[0].number in parts:
        return rough
    clock = numeric_clock(_check_numeric(timers[0], sheet.source), unit, period, rough)
    if rough.question or not rough.span:
        return clock
    tick = usual_step(rough.times)
    slack = 0.6 if clock.restarts else 0.25  # A counter does not run while its device restarts.
    agree = abs(clock.span - rough.span) <= slack * rough.span + tick
    finer = usual_step(clock.times) <= 1.5 * tick
    return clock if agree and finer and not clock.question else rough


def _stamps_clock(sheet: Sheet, stamps: list[Column], unit: float | None) -> tuple[LogClock, list[int]]:
    """The clock in date-times, or in a date and a time of day; and the columns that add parts of a second."""
    texts = [c for c in sheet.columns if c.values is None and holds_stamps(c)]
    timed = [
        c for c in (*stamps, *texts) if (usual_step(c.numbers) < DAY if c.dated else _share(c, ":") > 0.5)
    ]
    main = next((c for c in timed if c.dated or _share(c, r"(^|\D)0?0:00:00$") < 1), stamps[0])
    if main.values is not None:
        return numeric_clock(main, None, None, None), []
    has_date = _share(main, r"\d[-/.].+[-/.]\d|[A-Za-z]{3}.* \d+:") > 0.5
    dates = (
        None if has_date else next((c.cells for c in texts if c is not main and _share(c, ":") == 0), None)
    )
    read = read_stamps(main.cells, dates)
    has_fraction = _share(main, r":\d\d[.,]\d") > 0
    parts = [] if has_fraction else fractions(sheet, main)
    if parts:
        rest = sum(column.numbers * size for column, size in parts)
        read = replace(read, readings=tuple(np.round(reading + rest, 9) for reading in read.readings))
    return stamp_clock(main.label, read, unit, has_fraction), [column.number for column, _ in parts]


def _spread(clock: LogClock, columns: list[Column]) -> LogClock:
    """Give rows times of their own, if many different samples share a stamp."""
    steps = np.abs(np.diff(finite(middle(clock.times))))
    # Most logs have few steps that are next to nothing beside their long ones.
    if len(steps) < 2 or np.mean(steps <= 0.1 * np.quantile(steps, 0.98, method="lower")) <= 0.1:
        return clock
    rows = np.flatnonzero(np.isfinite(clock.times))
    rows = rows[::-1] if clock.times[rows[0]] > clock.times[rows[-1]] else rows
    rows = rows[np.argsort(clock.times[rows], kind="stable")]
    times = clock.times[rows] if clock.restarts else join_bursts(clock.times[rows])
    shared = np.diff(times) == 0
    # A row that is logged twice, or one row for each signal, is not another sample.
    moving = np.zeros_like(shared)
    for values in (column.numbers[rows] for column in columns):
        moving |= (values[1:] < values[:-1]) | (values[1:] > values[:-1])
    if not 0.1 < shared.mean() < 1 or moving[shared].mean() <= 0.1 * moving[~shared].mean():
        return clock
    starts = piece_starts(times, clock.restarts, usual_step(times))
    spread = clock.times.copy()
    spread[rows] = spread_stamps(times, starts)
    restarts = tuple(spread[rows[np.minimum(np.searchsorted(times, clock.restarts), len(rows) - 1)]])
    note = f"{counted(int(shared.sum()), 'row')} came at the time of the row before: spread them evenly."
    return replace(clock, times=spread, restarts=restarts).noting(note)


def _share(column: Column, pattern: str) -> float:
    """The share of the column's first cells that have `pattern`."""
    some = column.cells[:200].drop_null()
    return matches(some, pattern).sum() / max(len(some), 1)


def _counting_clock(sheet: Sheet, period: float | None, statement: str) -> LogClock:
    counts = np.arange(sheet.rows, dtype=float)
    counts += RESTART_GAP * np.searchsorted(sheet.restarts, counts, side="right")
    clock = LogClock("", counts, tuple(counts[list(sheet.restarts)]))
    if period:
        return clock.scaled(period).noting(f'Took the period, {period:.6g} s, from "{statement}".')
    unclear = f' "{statement}" does not settle the period.' if statement else ""
    return replace(
        clock,
        question=f"Found no time column among {counted(len(sheet.columns), 'column')}.{unclear} "
        "Give the period in seconds with `dt=`, or name the time column with `time=`.",
    )
