"""The data of one output as the likelihood sees it: scaled, in pieces, with what each row is worth."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from pwlnn.arrays import Indices, Mask, Matrix, Vector, filled
from pwlnn.signals import quality

MISSING = 1e8
"""The variance of a row with no measurement, beside 1 for the whole signal."""
EXACT = 1e-5
"""No sensor is taken to be more exact than this share of its signal: the filter would lose its digits."""
CHANCE_RUN = 8
"""A converter may repeat a value so often by chance, even if noise dithers it."""
STRETCHES = 4
"""A record that is too long is cut down to this many stretches."""
MANY_MOVES = 12.0
"""With fewer moves of an input, a model can follow each one by itself."""
FINEST = 0.01
"""No sensor is trusted beyond this share of a usual move in one sample. A fit would chase what no loop can feel."""


@dataclass(frozen=True, eq=False)
class Record:
    """Pieces of logs laid end to end between the rows `edges`, with each signal at zero mean and unit variance.

    `u` has a row for each input. `y` has its missing measurements interpolated. `blur` is the variance that a
    row has beyond the sensor's own, and `floor` the least standard deviation that the sensor can have.
    `pace` is the rate, per sample, at which the output mostly moves: priors on dynamics are given in that unit.
    `rows` are the places of these rows in the whole experiment, and `zeros` each input's own 0.
    A `centred` output is a model's error: it has no level of its own to estimate.
    """

    u: Matrix
    y: Vector
    blur: Vector
    edges: Indices
    floor: float
    pace: float
    rows: Indices
    zeros: Vector
    centred: bool = False

    @classmethod
    def join(cls, pieces: list[tuple[Matrix, Vector]], zeros: Vector) -> "Record":
        """The record of scaled (inputs, output) pieces, each of which has some measurements."""
        measured = np.concatenate([y for _, y in pieces])
        y = np.concatenate([filled(y) for _, y in pieces])
        edges = np.cumsum([0, *(len(y) for _, y in pieces)])
        quantum = quality.quantisation(measured) or 0.0
        blur = np.where(np.isnan(measured), MISSING, _staleness(measured, quantum))
        u = np.ascontiguousarray(np.vstack([u for u, _ in pieces]).T)
        floor = max(quantum / 12**0.5, FINEST * float(np.std(np.delete(np.diff(y), edges[1:-1] - 1))), EXACT)
        return cls(u, y, blur, edges, floor, _pace(y), np.arange(len(y)), zeros)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def pieces(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.edges.tolist())]

    @cached_property
    def known(self) -> Mask:
        return self.blur < MISSING

    @cached_property
    def noise(self) -> float:
        """A first estimate of the sensor's noise."""
        return max(quality.noise(self.y[self.blur == 0]), self.floor)

    @cached_property
    def piece_length(self) -> float:
        """The length of the piece around a typical row."""
        lengths = np.diff(self.edges)
        return float(lengths @ lengths / lengths.sum())

    @cached_property
    def input_facts(self) -> Matrix:
        """For each input: its least and its greatest value, the mean square of its moves, and its 0."""
        moves = np.delete(np.diff(self.u), self.edges[1:-1] - 1, axis=1)
        return np.column_stack(
            [self.u.min(axis=1), self.u.max(axis=1), np.sum(moves**2, axis=1) / len(self), self.zeros]
        )

    @cached_property
    def span(self) -> tuple[float, float]:
        """The output's least and greatest value."""
        return float(self.y.min()), float(self.y.max())

    @cached_property
    def top_speed(self) -> float:
        """The output's, per sample, over a span in which noise counts little."""
        span = math.ceil(1 / self.pace / 16)
        return float(np.abs(self.y[span:] - self.y[:-span]).max() / span)

    @cached_property
    def moves(self) -> float:
        """How many moves of equal size the least active input makes in effect, on the time scale of the pace."""
        width = max(round(1 / self.pace / 8), 1)
        sizes = np.abs(np.diff(self.u[:, ::width]))
        return float(np.min(sizes.sum(axis=1) ** 2 / (np.sum(sizes**2, axis=1) + 1e-300)))

    def without(self, rows: Indices) -> "Record":
        """The same record with no measurements at `rows`."""
        blur = self.blur.copy()
        blur[rows] = MISSING
        return replace(self, blur=blur)

    def thinned(self, most: int) -> "Record":
        """At most `most` rows: of each part of the record, the stretch in which the signals move most."""
        if len(self) <= most:
            return self
        length, kept = most // STRETCHES, np.zeros(len(self), bool)
        for part in np.array_split(np.arange(len(self)), STRETCHES):
            starts = np.linspace(part[0], part[-1] + 1 - length, 4 * len(part) // length).astype(int)
            spreads = [
                self.u[:, s : s + length].std(axis=1).sum() * self.y[s : s + length].std() for s in starts
            ]
            start = starts[np.argmax(spreads)]
            kept[start : start + length] = True
        rows = np.flatnonzero(kept)
        firsts = np.flatnonzero((np.diff(rows, prepend=-2) > 1) | np.isin(rows, self.edges))
        u, edges = np.ascontiguousarray(self.u[:, rows]), np.append(firsts, len(rows))
        return replace(self, u=u, y=self.y[rows], blur=self.blur[rows], edges=edges, rows=self.rows[rows])


def _pace(y: Vector) -> float:
    """One over the lag at which the autocorrelation has halved."""
    alike = np.fft.irfft(np.abs(np.fft.rfft(y - y.mean(), 1 << (2 * len(y)).bit_length())) ** 2)[1 : len(y)]
    return 1 / (2 + int(np.argmax(alike <= alike[0] / 2)))


def _staleness(y: Vector, quantum: float) -> Vector:
    """The variance of each row that only repeats the one before, where a historian or a slow sensor holds values.

    The rows of a run share one error, which may be as large as the jump that ends the run. A converter repeats
    values too, but then mostly moves on by one `quantum`, and its error is the rounding.
    """
    y = filled(y)
    fresh = np.flatnonzero(np.diff(y, prepend=np.inf))
    lengths, jumps = np.diff(fresh, append=len(y)), np.abs(np.diff(y[fresh]))
    held = lengths[:-1] > 1
    if not held.any() or (usual := np.median(jumps[held])) < 1.5 * quantum:
        return np.repeat(np.maximum(lengths - CHANCE_RUN, 0) * quantum**2 / 12, lengths)
    variances = np.repeat((lengths - 1) * np.append(jumps, usual) ** 2 / 3, lengths)
    variances[fresh] = 0.0
    return variances
