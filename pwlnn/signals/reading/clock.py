"""From a column of times to seconds that only go forward: the unit, wraps, restarts and stray stamps."""

from dataclasses import dataclass, replace

import numpy as np

from pwlnn.arrays import Mask, Vector
from pwlnn.signals.data import HUGE, finite
from pwlnn.signals.reading.names import stated_time_unit, words
from pwlnn.signals.reading.sheet import Column, counted
from pwlnn.signals.reading.stamps import DAY, Stamps

RESTART_GAP = 10  # Periods that are put between two runs.
# Where counters of 16, 24, 31 and 32 bits wrap, the last also when printed in larger units.
_WRAPS = (2.0**16, 2.0**24, 2.0**31, 2.0**32, 2**32 / 1e3, 2**32 / 1e6, DAY, 1e3 * DAY)
_UNIT_NAMES = {1e-9: "ns", 1e-6: "us", 1e-3: "ms", 1.0: "s", 60.0: "min", 3600.0: "h", DAY: "days"}
_LEAP = 1.7  # A step this many times the longest ordinary one is a stray time, a gap or a restart.
_EPOCH = (9e8, 2.6e9)  # Seconds from 1970 to 1998 and to 2052.
_EXCEL_DAYS, _MATLAB_DAYS = (25_000, 75_000), (720_000, 770_000)  # From about 1970 to 2105.


@dataclass(frozen=True)
class LogClock:
    """The time of each row in seconds, NaN where it has none.

    A run that follows a restart is moved on by `shifts`, to begin at the time in `restarts`. While there
    is a `question` for the user, the times have the right pattern but not the right scale.
    """

    name: str
    times: Vector
    restarts: tuple[float, ...] = ()
    question: str = ""
    notes: tuple[str, ...] = ()
    shifts: Vector | None = None

    @property
    def span(self) -> float:
        known = finite(self.times)
        return float(np.ptp(known)) if len(known) else 0.0

    def scaled(self, seconds: float) -> "LogClock":
        if seconds == 1:
            return self
        # 300 / 1000 is the number nearest to 0.3, which 300 * 0.001 need not be.
        over, under = (seconds, 1) if seconds > 1 else (1, float(f"{1 / seconds:.15g}"))
        restarts = tuple(time * over / under for time in self.restarts)
        shifts = None if self.shifts is None else self.shifts * over / under
        return replace(self, times=self.times * over / under, restarts=restarts, shifts=shifts)

    def noting(self, note: str) -> "LogClock":
        return replace(self, notes=(*self.notes, note))


def usual_step(times: Vector) -> float:
    """The median step between distinct times, or NaN if there is none. A long log is only sampled."""
    if len(times) > 100_000:
        some = np.abs(times[1::97] - times[:-1:97])
        if np.mean(some > 0) > 0.99:
            return float(np.median(some[some > 0]))
    steps = np.abs(np.diff(finite(times)))
    return float(np.median(steps[steps > 0])) if steps.any() else np.nan


def numeric_clock(
    column: Column, unit: float | None, period: float | None, rough: LogClock | None
) -> LogClock:
    """The clock in a column of numbers.

    Its `unit` is the user's; failing that, what the header states, what a `rough` clock beside it or an
    expected `period` shows, or what the numbers themselves show.
    """
    clock = unroll(column.label, column.numbers, () if column.dated else _WRAPS)
    unit = 1.0 if column.dated else unit or stated_time_unit(column)
    if unit:
        return clock.scaled(unit)
    times = finite(clock.times)
    step = usual_step(times)
    if np.isnan(step):
        return clock
    unit, reason = _evident_unit(column, times, step, period, rough)
    if unit is None:
        return replace(
            clock,
            question=f'The unit of the time column "{column.label}" is not stated, and whole numbers in '
            f"steps of {step:g} may be seconds, ms or us. Give `time_unit=` (us, ms, s, min or h) or `dt=`.",
        )
    note = f'The time column "{column.label}" states no unit: took it as {reason}.'
    return clock.scaled(unit).noting(note)


def stamp_clock(name: str, stamps: Stamps, unit: float | None, has_fraction: bool) -> LogClock:
    """The clock in a column of dates or times of day."""
    clocks = [unroll(name, reading, stamps.cycles) for reading in stamps.readings]
    if stamps.short and not has_fraction and unit is None:
        return replace(
            clocks[0],
            question=f'Times such as 12:30 in "{name}" may be hours and minutes, or minutes and seconds. '
            "Give the unit of the last field: `time_unit='min'` or `time_unit='s'`.",
        )
    if stamps.short or len(clocks) == 1:
        return clocks[0].scaled(60.0 if stamps.short and unit in (60.0, 3600.0) else 1.0)

    # A wrong order of day and month tears the log at midnight. That settles it, unless all steps are days.
    def pattern(clock: LogClock) -> Vector:
        steps = np.diff(clock.times[np.isfinite(clock.times)])
        return np.where(np.abs(steps) > 10 * usual_step(clock.times), np.inf, steps)

    def tears(clock: LogClock) -> int:
        return int(np.isinf(pattern(clock)).sum() + np.isnan(clock.times).sum()) + len(clock.restarts)

    best = min(clocks, key=tears)
    rivals = [clock for clock in clocks if tears(clock) == tears(best)]
    if all(np.array_equal(pattern(rival), pattern(best)) for rival in rivals):
        return best
    return replace(
        best,
        question=f'The dates in "{name}" may be day first or month first, and the period depends on it. '
        "Save them year first (2024-01-31), or give `dt=`.",
    )


def unroll(name: str, raw: Vector, cycles: tuple[float, ...]) -> LogClock:
    """Carry `raw` over each wrap and restart. Rows that are merely out of order keep their times."""
    if _is_steady(raw):
        return LogClock(name, raw)
    usable = np.abs(raw) < HUGE
    rows = np.flatnonzero(usable)
    notes = []
    if (np.diff(raw[rows]) < 0).sum() > 4 * (np.diff(raw[rows]) > 0).sum():
        rows = rows[::-1]
        notes.append("The newest row comes first: read the log from its end.")
    t = raw[rows]
    steps = np.diff(t)
    if not (steps > 0).any():
        return LogClock(name, np.where(usable, raw, np.nan))
    step = float(np.median(steps[steps > 0]))
    # No ordinary step is longer than this.
    near = 3 * max(step, float(np.quantile(np.abs(steps), 0.9, method="lower")))

    carry = np.zeros(len(steps))
    for cycle in cycles:
        reach = cycle / 2 if cycles[0] == DAY == cycle else near
        wraps = (steps < -cycle / 2) & (steps + cycle > 0) & (steps + cycle <= reach) & (carry == 0)
        carry[wraps] = cycle
    if carry.any():
        t = t + np.concatenate([[0], np.cumsum(carry)])
        notes.append(
            f'Carried "{name}" over {counted(int(np.count_nonzero(carry)), "wrap")} (midnight or overflow).'
        )

    restarts: list[float] = []
    shifts = np.zeros(len(raw))
    if (np.diff(t) < 0).mean() < 0.2:  # With more, the rows are shuffled and nothing can be told from steps.
        stray = _strays(t, step, near)
        rows, t = rows[~stray], t[~stray]
        steps = np.diff(t)
        back = steps < -_LEAP * near
        shifts[rows[1:]] = np.cumsum(np.where(back, RESTART_GAP * step - steps, 0))
        t = t + shifts[rows]
        restarts = t[1:][back].tolist()
    times = np.full(len(raw), np.nan)
    times[rows] = t
    if late := int((np.diff(t) < 0).sum()):
        notes.append(f"Moved {counted(late, 'row')} into time order.")
    return LogClock(name, times, tuple(restarts), notes=tuple(notes), shifts=shifts if restarts else None)


def _is_steady(raw: Vector) -> bool:
    """Whether the times only rise, with no leap that could be a stray. A few may be missing."""
    if len(raw) < 2 or not -HUGE < np.fmin.reduce(raw) < np.fmax.reduce(raw) < HUGE:
        return False
    steps = np.diff(finite(raw))
    return bool(steps.max() < 100 * steps.min())


def _strays(t: Vector, step: float, near: float) -> Mask:
    """Up to three rows in a row whose times belong neither with those before nor with those after."""
    steps = np.diff(t)
    jumps = np.flatnonzero(np.abs(steps) > _LEAP * near)
    edges = np.concatenate([[0], jumps + 1, [len(t)]])
    before, after = np.concatenate([[np.nan], steps[jumps]]), np.concatenate([steps[jumps], [np.nan]])
    far_end = np.isnan(before + after) & (np.fmax(before, after) > 1000 * step)
    lengths = np.diff(edges)
    stray = np.repeat((lengths <= 3) & ((before < 0) | (after < 0) | far_end), lengths)
    return stray if stray.mean() < 0.3 else np.zeros_like(stray)


def _evident_unit(
    column: Column, times: Vector, step: float, period: float | None, rough: LogClock | None
) -> tuple[float | None, str]:
    """The unit of `times` in seconds, if anything shows it, and the words for the note."""
    if rough is not None and not rough.question and rough.span > 4 * usual_step(rough.times):
        for unit, name in _UNIT_NAMES.items():
            if 0.8 < np.ptp(times) * unit / rough.span < 1.25:
                return unit, f'{name}, to agree with "{rough.name}"'
    start, whole = times.min(), not (times[:100] % 1).any() and bool((times == np.rint(times)).all())
    said = set(words(column.title))
    for unit in (1.0, 1e-3, 1e-6, 1e-9):
        # A counter passes through these values too, but in steps that no slow log would take.
        slow = not whole or step * unit <= 60 or step * unit in (120, 300, 600, 900, 1800, 3600)
        if _EPOCH[0] < start * unit < _EPOCH[1] and (slow or said & {"epoch", "unix", "utc"}):
            return unit, f"{_UNIT_NAMES[unit]} since 1970"
    if not whole and any(low < start < high for low, high in (_EXCEL_DAYS, _MATLAB_DAYS)):
        # Days, unless the step is a round number as it stands and no round number of seconds.
        in_seconds = step * DAY
        clean = (
            abs(in_seconds / float(f"{in_seconds:.2g}") - 1) < 2e-3
            or abs(in_seconds - round(in_seconds)) < 0.01
        )
        if step < 1 and (
            said & {"date", "datetime"} or (clean and abs(step / float(f"{step:.2g}") - 1) > 1e-3)
        ):
            return DAY, "days, as spreadsheets count them"
    if not whole:
        return 1.0, "seconds"
    ratios = {unit: (period or 0) / (step * unit) for unit in (1.0, 1e-3, 1e-6)}
    for unit, ratio in ratios.items():
        if abs(ratio - 1) < 0.1:
            return unit, f"{_UNIT_NAMES[unit]}, which gives the expected period"
    if step < 10 and abs(times[0]) <= max(10, 2 * step) and np.mean(np.diff(times) == step) >= 0.9:
        return 1.0, "seconds"
    for unit, ratio in ratios.items():
        if 1.5 < ratio < 65 and abs(ratio / round(ratio) - 1) < 0.02:
            return unit, f"{_UNIT_NAMES[unit]}, which gives a whole fraction of the expected period"
    return None, ""
