"""The value of a logged signal at times other than its own. NaN marks a row in which it has no value."""

import numpy as np

from pwlnn.arrays import Vector
from pwlnn.signals.resampling import snap, window_mean
from pwlnn.signals.timing import gap_limit

NEAR = 0.05  # Of a period: a sample this close to its place is left as it was measured.


def hold(at: Vector, times: Vector, column: Vector, begins: Vector, dt: float) -> Vector:
    """An input at the times `at`: its last value, or NaN where it is unknown. Pieces start at `begins`."""
    known = np.isfinite(column)
    if not known.any():
        return np.full(len(at), np.nan)
    own, values = times[known], column[known]
    steps = np.diff(own)
    last = np.searchsorted(own, at, side="right") - 1
    begin = begins[np.maximum(np.searchsorted(begins, at, side="right") - 1, 0)]
    until = np.where(last + 1 < len(own), own.take(last + 1, mode="clip"), times[-1] + dt)
    safe = (until - own[last] <= gap_limit(steps, dt)) | (at - own[last] < dt) | _on_change(steps, values, dt)
    return np.where((last >= 0) & (own[last] >= begin) & safe, values[last], np.nan)


def _on_change(steps: Vector, values: Vector, dt: float) -> bool:
    """Whether an input is logged only when it changes, and so holds for any time."""
    if len(steps) and np.mean(steps > 1.5 * dt) < 0.25:  # It is in most rows.
        return False
    periodic = len(values) > 50 and np.mean(np.abs(steps / np.median(steps) - 1) < 0.1) > 0.9
    return bool(not periodic and np.mean(np.diff(values, prepend=np.nan) == 0) < 0.1)


def interpolate(at: Vector, times: Vector, column: Vector, reach: float, dt: float) -> Vector:
    """An output at the times `at`, between measurements at most `reach` apart that have no blank between."""
    rows = np.flatnonzero(np.isfinite(column))
    if len(rows) == 0:
        return np.full(len(at), np.nan)
    own, values = times[rows], column[rows]
    after = np.searchsorted(own, at)
    left, right = np.maximum(after - 1, 0), np.minimum(after, len(own) - 1)
    nearest = np.where(at - own[left] <= own[right] - at, left, right)
    span = own[right] - own[left]
    bridged = (left < right) & (span <= np.where(rows[right] - rows[left] > 1, 1.5 * dt, reach))
    between = np.where(bridged, np.interp(at, own, values), np.nan)
    return np.where(np.abs(own[nearest] - at) <= NEAR * dt, values[nearest], between)


def average(
    start: Vector, stop: Vector, times: Vector, values: Vector, step: float, *, centred: bool
) -> Vector:
    """The mean of a signal over [start, stop) or, if `centred`, over as long a window around `start`."""
    edges = np.append(times, times[-1] + step)
    if centred:
        half = np.minimum((stop - start) / 2, np.minimum(start - times[0], times[-1] - start) + step / 2)
        start, stop = start + step / 2 - half, start + step / 2 + half
    first, last = (snap(np.interp(at, edges, np.arange(len(edges)))) for at in (start, stop))
    first = np.minimum(first, len(times) - 1)
    return window_mean(values[:, None], first, np.maximum(last, first + 1e-3))[:, 0]
