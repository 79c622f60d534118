"""Logs made ready for identification: checked, on one period, without spikes, and scaled."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pwlnn.arrays import Matrix, Vector
from pwlnn.errors import DataError, OptionError
from pwlnn.identification.period import oversampling
from pwlnn.identification.record import Record
from pwlnn.models.arrangement import arranged, as_logs
from pwlnn.models.model import Input, Output, Role
from pwlnn.signals import quality
from pwlnn.signals.data import Data, runs
from pwlnn.signals.resampling import SAME_PERIOD

LEAST_ROWS = 50
LEAST_PIECE = 12
"""Pieces between gaps that are shorter than this are left out."""
MOST_SIGNALS = 32
DIGITS = 2.0**26
REPEAT_ROWS = 32
_MIX = np.uint64(0x9E3779B97F4A7C15)
BETTER_EXPERIMENT = (
    "Step it to several levels across the working range, and hold each for a different time: "
    "some briefly, some until the output settles."
)


class Piece(NamedTuple):
    """Rows of log number `log` with no gap in the inputs, in the user's units."""

    log: int
    t: Vector
    u: Matrix
    y: Matrix


@dataclass(frozen=True, eq=False)
class Experiment:
    """`center` and `scale` are the mean and standard deviation of each output, then of each input.

    A search is not smooth in its data, so the records are made the same for any unit, offset, sign or order of logs:
    `scale` has the sign of the signal's first large swing, the `pieces` are sorted, and the last digits are dropped.

    `slowed` is the model's period over that of the logs.
    """

    logs: list[Data]
    pieces: list[Piece]
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    center: Vector
    scale: Vector
    slowed: float
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    @classmethod
    def prepare(cls, data: Data | Sequence[Data], model_dt: float | None, may_slow: bool) -> "Experiment":
        logs = as_logs(data)
        roles: list[Role] = ["actuator"] * len(logs[0].inputs)
        roles += ["disturbance"] * len(logs[0].disturbances)
        logs = [arranged(log, (*logs[0].inputs, *logs[0].disturbances), logs[0].outputs) for log in logs]
        if max(len(logs[0].inputs), len(logs[0].outputs)) > MOST_SIGNALS:
            raise DataError(f"A model takes up to {MOST_SIGNALS} inputs and as many outputs. Choose fewer.")
        logs, repeated = _without_repeats(logs)
        _pieces(logs)
        logs = [_without_spikes(log) for log in logs]
        dt = max(log.dt for log in logs)
        if model_dt is not None and not dt * (1 - SAME_PERIOD) <= model_dt < np.inf:
            raise OptionError(
                f"The model's period is {model_dt:g} s. Give the log's, {dt:g} s, or a longer one."
            )
        logs = [log.resample(dt) for log in logs]
        notes = [note if len(logs) == 1 else f"{log.source}: {note}" for log in logs for note in log.notes]
        notes += [f"{repeated} rows were given more than once, and count once."] * bool(repeated)
        if model_dt is None and may_slow and (factor := oversampling(logs)) > 1:
            model_dt = float(f"{factor * dt:.12g}")
            notes.append(
                f"The log is heavily oversampled, so the model's period is {model_dt:g} s, {factor} times the "
                "log's. --model-dt sets another."
            )
        if model_dt is not None:
            logs = [log.resample(model_dt) for log in logs]

        pieces = sorted(_pieces(logs), key=lambda piece: (-len(piece.t), np.nanstd(piece.y[:, 0])))
        u, y = _signals(pieces)
        if lost := sum(len(log.u[rows]) for log in logs for rows in log.pieces()) - u.shape[1]:
            notes.append(f"{lost} rows between gaps were left out: too few together, or with no output.")
        inputs = tuple(
            Input(signal.name, signal.unit, float(values.min()), float(values.max()), role)
            for signal, values, role in zip(logs[0].inputs, u, roles, strict=True)
        )
        outputs = tuple(
            Output(signal.name, signal.unit, float(np.nanmin(values)), float(np.nanmax(values)))
            for signal, values in zip(logs[0].outputs, y, strict=True)
        )
        warnings = tuple(
            f"{signal.name} {excitation.reason}, which shows little of the plant's delay and of how it changes "
            f"over the range. {BETTER_EXPERIMENT}"
            for signal, excitation in zip(inputs, map(quality.excitation, u), strict=True)
            if excitation.weak
        )
        center, scale = (
            np.array([moment(values) for values in (*y, *u)]) for moment in (np.nanmean, np.nanstd)
        )
        swings = (np.nan_to_num(values - middle) for values, middle in zip((*y, *u), center, strict=True))
        scale *= [
            np.sign(swing[np.argmax(np.abs(swing) > size / 2)])
            for swing, size in zip(swings, scale, strict=True)
        ]
        return cls(logs, pieces, inputs, outputs, center, scale, logs[0].dt / dt, tuple(notes), warnings)

    @property
    def dt(self) -> float:
        return self.logs[0].dt

    @property
    def rows(self) -> int:
        return sum(len(piece.t) for piece in self.pieces)

    @property
    def source(self) -> str:
        return _source(self.logs)

    @cached_property
    def records(self) -> list[Record]:
        """The scaled data of each output."""
        return [self._record(output) for output in range(len(self.outputs))]

    def _record(self, output: int) -> Record:
        center, scale = self.center[len(self.outputs) :], self.scale[len(self.outputs) :]
        pieces: list[tuple[Matrix, Vector]] = [
            (
                _rounded((u - center) / scale),
                _rounded((y[:, output] - self.center[output]) / self.scale[output]),
            )
            for _, _, u, y in self.pieces
        ]
        return Record.join(pieces, _rounded(-center / scale))

    def saturation(self, output: int) -> tuple[float, float]:
        """The scaled levels, below and above, at which the output stays while the inputs move on, or NaN.

        Samples must pile up there. Staying at an extreme under a constant input is only a plant at rest.
        """
        record, levels = self.records[output], list[float]()
        band = min(6 * record.noise, 0.3) + 1e-3
        for sign in (-1, 1):
            depth = np.max(sign * record.y) - sign * record.y
            there, u = depth <= band, record.u.T[depth <= band]
            piled = there.sum() >= max(0.01 * len(there), 8, 3 * np.sum(depth <= 2 * band) / 4)
            moving = np.median(np.abs(u - np.median(u, axis=0)), axis=0).max() > 0.05
            levels.append(float(np.median(record.y[there])) if piled and moving else np.nan)
        return levels[0], levels[1]


def _rounded(values: Matrix) -> Matrix:
    return np.round(values * DIGITS) / DIGITS


def _source(logs: list[Data]) -> str:
    return ", ".join(dict.fromkeys(log.source for log in logs))


def _pieces(logs: list[Data]) -> list[Piece]:
    """The usable pieces, each from its first measurements to its last. Raises if they cannot give a model."""
    pieces = []
    for number, log in enumerate(logs):
        for rows in log.pieces():
            known = np.isfinite(log.y[rows])
            if known.sum(axis=0).min() >= LEAST_PIECE // 2:
                measured = rows.start + np.flatnonzero(known.any(axis=1))
                if measured[-1] + 1 - measured[0] >= LEAST_PIECE:
                    span = slice(measured[0], measured[-1] + 1)
                    pieces.append(Piece(number, log.t[span], log.u[span], log.y[span]))
    usable = int(np.min(sum(np.isfinite(piece.y).sum(axis=0) for piece in pieces)))
    if usable < LEAST_ROWS:
        for index, signal in enumerate(logs[0].outputs):
            if all(np.isnan(log.y[:, index]).all() for log in logs):
                raise DataError(
                    f"The output {signal.name} has no numbers in {_source(logs)}. Choose another column."
                )
        raise DataError(
            f"There are {usable} usable rows at a period of {logs[0].dt:g} s in {_source(logs)}, and a model needs "
            f"at least {LEAST_ROWS}, with {LEAST_PIECE} or more between gaps. "
            + (
                "A row without its output does not count. "
                if any(np.isnan(log.y).any() for log in logs)
                else ""
            )
            + "Log for longer, or more often."
        )
    u, y = _signals(pieces)
    for signal, values in zip(logs[0].inputs, u, strict=True):
        if _is_constant(values):
            raise DataError(
                f"The input {signal.name} never moves in {_source(logs)} (it is {values[0]:g} wherever the output "
                f"is known), so its effect cannot be seen. {BETTER_EXPERIMENT} If it was stepped from rest just as "
                "the log began, add a first row with its earlier value."
            )
    for signal, values in zip(logs[0].outputs, y, strict=True):
        if _is_constant(values):
            raise DataError(
                f"The output {signal.name} never moves in {_source(logs)} (it is always {np.nanmax(values):g}). "
                "Check that the sensor works and that this is its column, then repeat with larger input steps."
            )
    for signal, values in zip(logs[0].inputs + logs[0].outputs, (*u, *y), strict=True):
        if not (np.nanmax(np.abs(values)) < 1e30 and np.nanmax(values) - np.nanmin(values) > 1e-30):
            raise DataError(
                f"{signal.name} in {_source(logs)} goes beyond 1e30 or moves by less than 1e-30. "
                "Blank the values that mark a fault, or use another unit."
            )
    return pieces


def _signals(pieces: list[Piece]) -> tuple[Matrix, Matrix]:
    """Inputs and outputs, one signal a row."""
    return np.vstack([piece.u for piece in pieces]).T, np.vstack([piece.y for piece in pieces]).T


def _is_constant(values: Vector) -> bool:
    low, high = np.nanmin(values), np.nanmax(values)
    return bool(high - low <= 1e-13 * abs(high))


def _without_spikes(log: Data) -> Data:
    spikes = np.column_stack([quality.spikes(values) for values in log.y.T])
    notes = [
        f"{count} isolated spike{'s' * (count > 1)} in {signal.name} taken as missing."
        for signal, count in zip(log.outputs, spikes.sum(axis=0).tolist(), strict=True)
        if count
    ]
    cleaned = copy(log)
    cleaned.y, cleaned.notes = np.where(spikes, np.nan, log.y), (*log.notes, *notes)
    return cleaned


def _without_repeats(logs: list[Data]) -> tuple[list[Data], int]:
    """The same rows again are no further evidence, whether a file is named twice or two exports overlap.

    A row is a repeat if it lies in a run of rows that came before, in which an output keeps changing. Those of
    earlier logs become gaps. Within one log, only a run that starts with its first row counts: a test without noise
    may well repeat itself.
    """
    seen, kept, count = np.zeros(0, np.uint64), [], 0
    for log in logs:
        values = np.ascontiguousarray(np.hstack([log.u, log.y]) + 0.0)
        mixed = (values.view(np.uint64) * (2 * np.arange(values.shape[1], dtype=np.uint64) + _MIX)).sum(
            axis=1
        )
        keys = (
            np.convolve(mixed ^ mixed >> np.uint64(29), np.full(REPEAT_ROWS, _MIX).cumprod(), "valid")
            if len(log) >= REPEAT_ROWS
            else mixed[:0]
        )
        again = np.isin(keys, seen)
        for start in 1 + np.flatnonzero(keys[1:] == keys[:1]):
            if (
                np.array_equal(
                    keys[start:][: start - REPEAT_ROWS], keys[: len(keys) - start][: start - REPEAT_ROWS]
                )
                and start > LEAST_ROWS
            ):
                again[start:] |= keys[start:] == keys[: len(keys) - start]
                break
        gap = np.zeros(len(log), bool)
        for span in runs(again):
            rows = slice(span.start, span.stop + REPEAT_ROWS - 1)
            gap[rows] |= quality.noise(log.y[rows, 0]) > 0 and len(np.unique(log.y[rows], axis=0)) > 2
        seen, count, log = np.append(seen, keys), count + int(gap.sum()), copy(log)
        log.u = np.where(gap[:, None], np.nan, log.u) if gap.any() else log.u
        kept += [log] * (not gap.all())
    return kept, count
