"""Putting the rows of a log on an even grid: inputs held, outputs interpolated, and gaps kept as gaps."""

from dataclasses import dataclass

import numpy as np

from pwlnn.arrays import Indices, Mask, Vector
from pwlnn.errors import DataError
from pwlnn.signals.data import MAX_SAMPLES
from pwlnn.signals.interpolation import NEAR, average, hold, interpolate
from pwlnn.signals.reading.clock import LogClock, usual_step
from pwlnn.signals.reading.sheet import counted
from pwlnn.signals.timing import Rhythm, find_rhythm, piece_starts, roundest

_OVERLOAD = 9e37  # SCPI instruments write infinity as 9.9e37, and others as the largest float.
_BRIDGE = 2.5  # Steps over which an output is interpolated: one row that was never logged.


@dataclass(frozen=True)
class Grid:
    """Samples every `dt`, with one row of NaN for each gap. `uneven` if the log kept no period."""

    t: Vector
    columns: list[Vector]
    dt: float
    uneven: bool
    notes: list[str]


def put_on_grid(
    clock: LogClock, columns: list[Vector], names: list[str], needed: int, held: int, source: str
) -> Grid:
    """Grid the `columns`, NaN where blank, that were logged by `clock`.

    The first `held` keep their value between rows, and the rest are outputs. The log has a gap wherever one
    of the first `needed` is unknown.
    """
    inputs, outputs = names[:held], names[held:]
    times, columns, notes = _in_order(clock.times, [_without_overloads(column) for column in columns])
    notes, restarts = [*clock.notes, *notes], clock.restarts
    if len(times) < 2:
        raise DataError(
            f"{source} has samples at only one time. Give a longer log, or name its time with `time=`."
        )
    known = [np.isfinite(column) for column in columns]
    step = usual_step(times)
    slow = [times[mask] for mask in known[held:] if _is_sparse(mask)]
    lead = max(slow, key=usual_step) if slow else times
    starts = piece_starts(times, restarts, usual_step(lead) if slow else step)
    rhythm = None if slow else find_rhythm(times, starts, step)
    if rhythm is not None:
        grid, firsts = _keep_rows(times, columns, starts, rhythm, held, source)
    else:
        measured = max(known[held:], key=np.count_nonzero)
        lead = times[measured] if not slow and measured.mean() > 0.5 and measured.sum() > 2 else lead
        grid, firsts = _resample_rows(times, columns, starts, lead, restarts, held, source)

    for name, mask in zip(outputs, known[held:], strict=True):
        if not mask.all() and not _is_sparse(mask):
            notes.append(
                f"{name} has no value in {counted(int((~mask).sum()), 'row')}: those are not measured."
            )
    for name, mask in zip(inputs, known, strict=False):
        if not mask.all():
            notes.append(f"{name} has no value in {counted(int((~mask).sum()), 'row')}: held its last value.")
    if len(starts) > 1:
        gaps = len(starts) - 1 - len(restarts)
        causes = [
            counted(count, noun)
            for count, noun in ((gaps, "long gap"), (len(restarts), "restart"))
            if count > 0
        ]
        notes.append(
            f"Split the log at {' and '.join(causes)}; the first is after {times[starts[1] - 1]:.10g} s."
        )
    t, gridded, lost = _compress_gaps(grid.t, grid.columns, firsts, needed)
    if lost:
        notes.append(f"Dropped {counted(lost, 'sample')} where an input is unknown; the log splits there.")
    return Grid(t, gridded, grid.dt, grid.uneven, notes + grid.notes)


def _without_overloads(column: Vector) -> Vector:
    if np.fmax.reduce(column) < _OVERLOAD and np.fmin.reduce(column) > -_OVERLOAD:
        return column
    return np.where(np.abs(column) < _OVERLOAD, column, np.nan)


def _in_order(times: Vector, columns: list[Vector]) -> tuple[Vector, list[Vector], list[str]]:
    """Sort the rows and join those of one time. Where two give the same signal, the later stands."""
    notes = []
    if not (timed := ~np.isnan(times)).all():
        times, columns = times[timed], [column[timed] for column in columns]
        notes.append(f"Dropped {counted(len(timed) - len(times), 'row')} with a missing or stray time.")
    if (times[1:] > times[:-1]).all():
        return times, columns, notes
    order = np.argsort(times, kind="stable")
    times, columns = times[order], [column[order] for column in columns]
    new = np.diff(times, prepend=-np.inf) > 0
    slot = np.cumsum(new) - 1
    joined = [np.full(new.sum(), np.nan) for _ in columns]
    repeats = 0
    for target, column in zip(joined, columns, strict=True):
        rows = np.flatnonzero(np.isfinite(column))
        last = rows[np.diff(slot[rows], append=-1) != 0]
        target[slot[last]] = column[last]
        repeats = max(repeats, len(rows) - len(last))
    if repeats:
        notes.append(f"Dropped {counted(repeats, 'row')} whose time comes again.")
    return times[new], joined, notes


def _is_sparse(known: Mask) -> bool:
    """Whether a signal has a slower rate than the rows, rather than values missing here and there."""
    count = int(np.count_nonzero(known))
    return count >= 3 and int(np.count_nonzero(known[1:] & known[:-1])) < (count - 1) / 4


def _layout(lengths: Vector, dt: float, source: str) -> tuple[Indices, int]:
    """For pieces of these lengths, where each starts, and how many samples they make."""
    if not lengths.sum() <= MAX_SAMPLES:
        raise DataError(
            f"{source} would have {lengths.sum():.3g} samples at its period of {dt:.6g} s, and the limit is "
            f"{MAX_SAMPLES:,}. Check its time column, or give `dt=`."
        )
    counts = lengths.astype(np.int64)
    return np.cumsum(counts) - counts, int(counts.sum())


def _keep_rows(
    times: Vector, columns: list[Vector], starts: Indices, rhythm: Rhythm, inputs: int, source: str
) -> tuple[Grid, Indices]:
    """Each row is one sample."""
    ends = np.append(starts[1:], len(times)) - 1
    firsts, count = _layout(rhythm.slots[ends] + 1.0, rhythm.dt, source)
    t, gridded, notes = rhythm.grid, list(columns), []
    moved = np.zeros(1) if rhythm.exact else np.abs(times - rhythm.grid)
    far = np.flatnonzero(moved > NEAR * rhythm.dt)
    absent = count - len(times)
    if absent or len(far):
        at = rhythm.slots + np.repeat(firsts, ends - starts + 1)
        logged = np.zeros(count, dtype=bool)
        logged[at] = True
        skipped = np.flatnonzero(~logged)
        t, *gridded = (_scattered(values, logged) for values in (rhythm.grid, *columns))
        t[skipped] = np.interp(skipped, at, rhythm.grid)
        redo = np.union1d(skipped, at[far])
        for target, column in zip(gridded[inputs:], columns[inputs:], strict=True):
            between = interpolate(t[redo], times, column, _BRIDGE * rhythm.dt, rhythm.dt)
            was_blank = logged[redo] & np.isnan(target[redo])
            target[redo] = np.where(np.isnan(between) | was_blank, target[redo], between)
    if absent:
        notes.append(
            f"Filled {counted(absent, 'sample')} that the log skips: inputs held, lone outputs interpolated."
        )
    if rhythm.wander:
        notes.append(f"The steps vary a little: took each row as one sample of {rhythm.dt:.6g} s.")
    elif not rhythm.exact:
        count = int((moved > 1e-3 * rhythm.dt).sum())
        notes.append(f"Jitter: moved {counted(count, 'row')} onto the grid, by at most {moved.max():.2g} s.")
    for j in range(inputs):
        if len(blank := np.flatnonzero(np.isnan(gridded[j]))):
            held = hold(t[blank], t, gridded[j], t[firsts], rhythm.dt)
            gridded[j] = gridded[j].copy()
            gridded[j][blank] = held
    return Grid(t, gridded, rhythm.dt, False, notes), firsts


def _scattered(values: Vector, places: Mask) -> Vector:
    spread = np.full(len(places), np.nan)
    spread[places] = values
    return spread


def _resample_rows(
    times: Vector,
    columns: list[Vector],
    starts: Indices,
    lead: Vector,
    restarts: tuple[float, ...],
    inputs: int,
    source: str,
) -> tuple[Grid, Indices]:
    """Samples at the period, and in the phase, of the times `lead`."""
    step = usual_step(lead)
    lead_starts = piece_starts(lead, restarts, step)
    rhythm = find_rhythm(lead, lead_starts, step)
    inside = np.delete(np.diff(lead), lead_starts[1:] - 1)
    dt = rhythm.dt if rhythm else _uneven_period(inside if len(inside) else np.array([step]))
    begin, end = times[starts], times[np.append(starts[1:], len(times)) - 1]
    phase = lead[np.minimum(np.searchsorted(lead, begin), len(lead) - 1)]
    phase = np.where((phase < begin) | (phase > end), begin, phase)
    origin = phase - dt * np.floor((phase - begin) / dt + NEAR)
    firsts, count = _layout(np.floor((end - origin) / dt + NEAR) + 1, dt, source)
    lengths = np.diff(firsts, append=count)
    t = np.repeat(origin, lengths) + dt * (np.arange(count) - np.repeat(firsts, lengths))
    gridded = []
    for j, column in enumerate(columns):
        known = np.isfinite(column)
        own = usual_step(times[known])
        if j < inputs:
            # The middle of the period, so that a step logged a moment late is not a whole sample late.
            samples = hold(t + 0.499 * dt, times, column, begin, dt)
        else:
            reach = max(3.5 * dt, 2 * float(np.quantile(np.diff(lead), 0.9)))
            samples = interpolate(t, times, column, reach, dt)
        if own < dt / 1.5:  # A faster signal is averaged, or it would alias.
            mean = average(t, t + dt, times[known], column[known], own, centred=j >= inputs)
            samples = np.where(np.isnan(samples), np.nan, mean)
        gridded.append(samples)
    why = "The samples are uneven" if rhythm is None else "The signals have their own times"
    note = (
        f"{why}: resampled {counted(len(times), 'row')} to {counted(len(t), 'sample')}, every {dt:.6g} s "
        "(inputs held, outputs interpolated)."
    )
    return Grid(t, gridded, dt, rhythm is None, [note]), firsts


def _uneven_period(steps: Vector) -> float:
    """A period for uneven steps: that of most rows, if a few came between; else a round mean."""
    mean, median = float(steps.mean()), float(np.median(steps))
    if np.mean(np.abs(steps / median - 1) < 0.02) > 0.6 and mean < 1.2 * median:
        return roundest(median, 0.003 * median)
    return roundest(mean, max(min(3 * float(steps.std()) / np.sqrt(len(steps)), 0.05 * mean), 0.003 * mean))


def _compress_gaps(
    t: Vector, columns: list[Vector], firsts: Indices, inputs: int
) -> tuple[Vector, list[Vector], int]:
    """Keep the samples whose inputs are known, with a row of NaN at each break. Count the others."""
    known = np.logical_and.reduce([np.isfinite(column) for column in columns[:inputs]])
    if len(firsts) == 1 and known.all():
        return t, columns, 0
    kept = np.flatnonzero(known)
    breaks = np.flatnonzero((np.diff(kept) > 1) | np.isin(kept[1:], firsts)) + 1
    middles = (t[kept[breaks - 1]] + t[kept[breaks]]) / 2
    return (
        np.insert(t[kept], breaks, middles),
        [np.insert(column[kept], breaks, np.nan) for column in columns],
        len(t) - len(kept),
    )
