"""What is in a log, and whether it is fit for identification."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any

import numpy as np

from pwlnn.arrays import Vector
from pwlnn.errors import DataError
from pwlnn.results import Result, shell_line, table
from pwlnn.signals import quality
from pwlnn.signals.data import HUGE, check_period, finite
from pwlnn.signals.log import Names, listed, to_data
from pwlnn.signals.reading.recording import LoggedColumn, Recording, check_filled, open_recording
from pwlnn.signals.reading.sheet import counted
from pwlnn.signals.roles import Roles, guess_roles
from pwlnn.signals.timing import piece_starts, roundest

FEW_SAMPLES = 100


@dataclass(frozen=True)
class SignalFacts:
    """One signal, over its finite values as read. `dt` is the median step; `noise` is a deviation."""

    column: int
    unit: str
    samples: int
    first: float
    last: float
    min: float
    max: float
    dt: float | None
    quantisation: float | None
    noise: float
    saturation: tuple[float | None, float | None]
    spikes: int
    excitation: quality.Excitation


@dataclass(frozen=True, repr=False)
class Inspection(Result):
    """A log as read, before any resampling. Each role has the signals given, or else a guess.

    `traces` has each signal's times and values, and `gaps` the times at which the log breaks off and resumes.
    With no period, times are row numbers.
    """

    source: str
    rows: int
    time: str | None
    dt: float | None
    gaps: tuple[tuple[float, float], ...]
    signals: dict[str, SignalFacts]
    traces: dict[str, tuple[Vector, Vector]]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    disturbances: tuple[str, ...]
    reference: tuple[str, ...]
    modes: tuple[str, ...]
    command: str | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    def summary(self) -> dict[str, Any]:
        plain = {name: value for name, value in vars(self).items() if name != "traces"}
        return plain | {"signals": {name: asdict(facts) for name, facts in self.signals.items()}}

    def __str__(self) -> str:
        period = "period unknown" if self.dt is None else f"every {self.dt:.6g} s"
        time = "" if self.time is None else f', time in "{self.time}"'
        rows = [
            [f.column, name, f.unit, f.samples, f.min, f.max, f.quantisation, f.noise, self._remarks(name)]
            for name, f in self.signals.items()
        ]
        gaps = counted(len(self.gaps), "gap")
        return "\n".join(
            [
                f"{self.source}: {counted(self.rows, 'row')}, {period}{time}, {gaps}",
                "",
                table(rows, ["#", "signal", "unit", "samples", "min", "max", "quantum", "noise", "remarks"]),
                *(["", *self.notes] if self.notes else []),
                *(["", "Next (check that -u names the inputs and -y the outputs):"] if self.command else []),
                *([f"  {self.command}"] if self.command else []),
            ]
        )

    def _remarks(self, name: str) -> str:
        facts = self.signals[name]
        remarks = []
        if name in self.inputs:
            remarks.append(f"input: {facts.excitation.reason}")
        elif facts.min == facts.max:
            remarks.append("constant")
        elif name in self.outputs:
            remarks.append("output")
        remarks += ["disturbance"] * (name in self.disturbances) + ["set point"] * (name in self.reference)
        remarks += ["mode"] * (name in self.modes)
        if facts.dt and self.dt and abs(facts.dt / self.dt - 1) > 0.05:
            remarks.append(f"every {facts.dt:.6g} s")
        remarks += [f"saturates at {level:.4g}" for level in facts.saturation if level is not None]
        return "; ".join(remarks + [counted(facts.spikes, "spike")] * (facts.spikes > 0))


def inspect_log(
    source: Any,
    inputs: Names = (),
    outputs: Names = (),
    *,
    disturbances: Names | None = None,
    reference: Names | None = None,
    time: str | int | None = None,
    time_unit: str | None = None,
    dt: float | None = None,
) -> Inspection:
    """Describe every signal in a file or data frame. Without `inputs` and `outputs`, they are guessed.

    In its summary, a signal has its `column` and `unit`; the `samples`, `first`, `last`, `min` and `max` of its
    finite values; and its `dt`, `quantisation`, `noise`, `saturation`, `spikes` and `excitation`.
    """
    given = [listed(side) for side in (inputs, outputs, disturbances, reference)]
    recording = open_recording(source, time=time, time_unit=time_unit, signals=tuple(chain(*given)))
    warnings = [
        f'The column "{c.column.label}" {c.column.doubt}.' for c in recording.channels if c.column.doubt
    ]
    channels = _by_name([c for c in recording.channels if c.column.known.any() and not c.column.doubt])
    if not channels:
        cause = warnings[0] if warnings else "Check that this is the log."
        raise DataError(f"{recording.source} has no signal that can be read as numbers. {cause}")

    steps = _median_steps(channels)
    peers = {name: sum(abs(s - step) <= 0.02 * step for s in steps.values()) for name, step in steps.items()}
    main = max(steps, key=lambda name: (peers[name], channels[name].column.known.sum()))  # The usual rate.
    clock = channels[main].clock
    known = dt is not None or not clock.question
    scale = 1.0 if dt is None or np.isnan(steps[main]) else check_period(dt) / steps[main]
    if not known and np.isfinite(steps[main]):
        scale = 1 / steps[main]
    signals = {name: _facts(c, steps[name] * scale if known else np.nan) for name, c in channels.items()}

    u, y, d, r = (_names(side, recording, channels) for side in given)
    chosen = Roles(u, y, d, r)
    held = {name: quality.stepped_share(c.values) for name, c in channels.items()}
    at = np.sort(finite(channels[main].times[channels[main].column.known]))
    at = at if len(at) else np.zeros(1)
    pieces = (
        piece_starts(at, clock.restarts, steps[main]) if np.isfinite(steps[main]) else np.zeros(1, np.int64)
    )
    roles = guess_roles(_values_at(at, channels), pieces, held, chosen)
    u, y, d, r = roles.inputs, roles.outputs, roles.disturbances, roles.reference

    def spelling(name: str) -> str:
        return _spelling(channels[name], recording)

    warnings += [] if chosen.inputs and chosen.outputs else _doubts(roles, spelling)
    warnings += [] if known else [clock.question]
    notes = [*recording.notes, *clock.notes]
    if known and u and y:
        try:
            numbers = [[signals[name].column for name in side] for side in (u, y, d, r)]
            notes = list(to_data(recording, *numbers, dt=dt).notes)
        except DataError as error:
            warnings.append(str(error))
    options = {"--time": time, "--time-unit": time_unit, "--dt": dt}
    if not known:
        options |= {"--time-unit": "UNIT"} if "`time_unit=" in clock.question else {"--dt": "SECONDS"}
    times = np.sort(finite(clock.times))
    starts = piece_starts(times, clock.restarts, steps[main])[1:].tolist() if np.isfinite(steps[main]) else []
    return Inspection(
        recording.source,
        recording.rows,
        clock.name or None,
        dt or signals[main].dt,
        tuple((float(times[i - 1] * scale), float(times[i] * scale)) for i in starts),
        signals,
        {name: (channel.times * scale, channel.values) for name, channel in channels.items()},
        u,
        y,
        d,
        r,
        roles.modes,
        _design_command(source, spelling, {"-u": u, "-y": y, "-d": d, "-r": r}, options),
        tuple(notes),
        (*warnings, *_fitness(signals, u, y)),
    )


def _names(
    wanted: list[str | int], recording: Recording, channels: dict[str, LoggedColumn]
) -> tuple[str, ...]:
    """The keys in `channels` of the signals that the user chose."""
    found = [recording.channel(name) for name in wanted]
    for channel in found:
        check_filled(channel.column, recording.source)
    return tuple(name for channel in found for name in channels if channels[name] is channel)


def _by_name(channels: list[LoggedColumn]) -> dict[str, LoggedColumn]:
    """Each under its name or, where two share one, under its whole title or with its column number."""
    labels, titles = ([getattr(c.column, key) for c in channels] for key in ("label", "title"))
    named = {}
    for label, title, channel in zip(labels, titles, channels, strict=True):
        unique = title if titles.count(title) == 1 else f"{label} #{channel.column.number}"
        named[label if labels.count(label) == 1 else unique] = channel
    return named


def _median_steps(channels: dict[str, LoggedColumn]) -> dict[str, float]:
    """Each signal's step. Those with a value in every row of one clock share it."""
    found: dict[str | int, float] = {}
    steps = {}
    for name, channel in channels.items():
        key = id(channel.clock) if channel.rows is None and channel.column.known.all() else name
        if key not in found:
            found[key] = _median_step(np.sort(finite(channel.times[channel.column.known])))
        steps[name] = found[key]
    return steps


def _median_step(times: Vector) -> float:
    steps = np.diff(times)
    if not steps.any():
        return np.nan
    step = float(np.median(steps[steps > 0]))
    return roundest(step, 1e-9 * step + 2 * float(np.spacing(np.abs(times).max())))


def _facts(channel: LoggedColumn, step: float) -> SignalFacts:
    values = finite(channel.values)
    tame = np.clip(values, -HUGE, HUGE)
    return SignalFacts(
        channel.column.number,
        channel.column.unit,
        len(values),
        first=float(values[0]),
        last=float(values[-1]),
        min=float(values.min()),
        max=float(values.max()),
        dt=float(f"{step:.15g}") if np.isfinite(step) else None,
        quantisation=quality.quantisation(tame),
        noise=quality.noise(tame),
        saturation=quality.saturation(tame),
        spikes=int(quality.spikes(tame).sum()),
        excitation=quality.excitation(tame),
    )


def _values_at(at: Vector, channels: dict[str, LoggedColumn]) -> dict[str, Vector]:
    """Each signal's latest value `at` these times, without its wildest values."""
    aligned = {}
    for name, channel in channels.items():
        values = channel.values
        if not (channel.column.known.all() and np.array_equal(channel.times, at)):
            rows = np.flatnonzero(channel.column.known)
            rows = rows[np.argsort(channel.times[rows], kind="stable")]
            values = values[rows[np.maximum(np.searchsorted(channel.times[rows], at, side="right") - 1, 0)]]
        low, high = np.quantile(
            np.clip(values[:: 1 + len(values) // 10_000], -HUGE, HUGE), [0.005, 0.995], method="nearest"
        )
        reach = high - low or HUGE
        aligned[name] = np.clip(values, low - reach, high + reach)
    return aligned


def _doubts(roles: Roles, spelling: Callable[[str], str]) -> list[str]:
    doubts = []
    if not roles.explained:
        doubts.append("No signal's past explains another's here, so the inputs and outputs are only a guess.")
    if roles.rivals:
        rivals = (shell_line(["-u", spelling(u), "-y", spelling(y)]) for u, y in roles.rivals)
        doubts.append(f"It is unclear which signals you mean. These fit about as well: {'; '.join(rivals)}")
    return doubts


def _spelling(channel: LoggedColumn, recording: Recording) -> str:
    """What chooses `channel` on a command line. Shells differ on how to quote all but plain names."""
    column = channel.column
    plain = [column.name] if re.fullmatch(r"\w[\w .\[\]-]*", column.name) else []
    for spelling in (*plain, str(column.number)):
        with suppress(DataError):  # Several columns have that name.
            if recording.channel(spelling) is channel:
                return spelling
    return f"column {column.number}"


def _fitness(signals: dict[str, SignalFacts], inputs: tuple[str, ...], outputs: tuple[str, ...]) -> list[str]:
    warnings = [
        f"The input {name} {signals[name].excitation.reason}, which shows little of the plant. "
        "For a model to trust, log steps to several levels, each held until the output settles."
        for name in inputs
        if signals[name].excitation.weak
    ]
    for name in outputs:
        facts = signals[name]
        if facts.samples < FEW_SAMPLES:
            warnings.append(
                f"{name} has only {counted(facts.samples, 'sample')}. Log several hundred or more."
            )
        elif facts.max - facts.min < 10 * (facts.quantisation or 0):
            warnings.append(f"{name} moves by fewer than 10 steps of its sensor. Drive the plant harder.")
        warnings += [
            f"{name} saturates at {level:.4g}, and no model sees past that. Keep set points away from it."
            for level in facts.saturation
            if level is not None
        ]
    return warnings


def _design_command(
    source: Any,
    spelling: Callable[[str], str],
    roles: dict[str, tuple[str, ...]],
    options: dict[str, Any],
) -> str | None:
    if not (roles["-u"] and roles["-y"] and isinstance(source, str | os.PathLike)):
        return None
    path = os.fspath(source)
    parts = ["pwlnn", "design", os.path.join(os.curdir, path) if path.startswith("-") else path]
    parts += [part for flag, names in roles.items() for name in names for part in (flag, spelling(name))]
    parts += [part for flag, value in options.items() if value is not None for part in (flag, value)]
    return shell_line([*parts, "-o", "out"])
