"""One leg of the test: a cautious PID takes the plant to a new level, while steps are added to its commands.

The PID holds on the posterior, and keeps the plant safe for as long as the next fit may take. The steps have
their power around the loop's crossover, where a controller needs the model to be right. A leg goes only so far
beyond the data, and is shortened until it stays within the fence on the posterior's draws.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pwlnn.arrays import Vector
from pwlnn.controllers.closed_loop import simulate_loop
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.evidence import Tuning
from pwlnn.controllers.pid.tune import tune
from pwlnn.errors import OptionError, TuningError
from pwlnn.models.local import LocalModel, linearize
from pwlnn.models.model import Model
from pwlnn.models.spread import CREDIBLE
from pwlnn.signals.wiring import Range
from pwlnn.workflows.autotuning.brief import Brief

TRUST = 3.0
"""A leg may take either signal beyond the data by this many times the data's range."""
STEEPER = 2.2
"""Beyond the data, the gain may grow by this factor within the set points' range, though no draw has it so."""
BOLD = 2.0
"""The bound on Ms where the user's cannot be met yet."""
EAGER = 0.5
"""The least set-point weight. A test would rather overshoot a little than wait."""
ARRIVED = 0.1
"""The share of its step that a leg may leave."""
SHORTEST, RADIANS = 30, 3.0
"""A leg lasts so many periods at least, and so many radians at the crossover."""
HOLDS = (0.15, 1.5)
"""The added steps last between these, in radians at the crossover."""
SWING, HARDEST = 0.12, 0.2
"""They move the output by a share of the set points' range, or the actuator by a share of its own if that is less."""
SHORTER, TRIES, PLACES = 0.7, 8, 3


@dataclass(frozen=True, eq=False)
class Leg:
    """`pid` starts from the input `rest`, which holds `level`, and goes to `setpoint`. `steps` has one value for
    each period. The likeliest plant ends `expected` from where it started."""

    pid: PID
    rest: float
    level: float
    setpoint: float
    steps: Vector
    expected: float
    fence: Range


def plan_leg(
    brief: Brief, model: Model, level: float, aim: float, tuning: Tuning | None, random: np.random.Generator
) -> Leg:
    """From `level` towards `aim`, under the `tuning` for all the set points if there is one yet."""
    actuator, sensor = model.inputs[0], model.outputs[0]
    local, tuning = (local_near(model, level), tuning) if tuning else _cautious(brief, model, level, aim)
    low, high = np.clip(_trusted(actuator.low, actuator.high), *brief.limits).tolist()
    weight = max(tuning.pid.setpoint_weight, EAGER)
    pid = replace(tuning.pid.with_limits(low, high), setpoint_weight=weight, setpoint_lag=1.0)
    setpoint = float(np.clip(aim, *_trusted(sensor.low, sensor.high)))
    step = setpoint - level
    fence, draws = (
        brief.fence(level),
        [replace(local, lags=one.lags, coefficients=one.coefficients) for one in local.spread],
    )

    # The local plant rests at its own level, so its runs are moved to the true one.
    def run(plant: LocalModel, step: float, load: Vector) -> Vector:
        return (
            simulate_loop(plant, pid, np.full(len(load), local.y + step), load=load, y0=local.y).y - local.y
        )

    crossover = np.nan_to_num(tuning.margins.crossover * pid.dt, nan=1.0) or 1.0
    moved = simulate_loop(local, pid, local.y + step, y0=local.y).y - local.y
    reach = np.clip(moved[-1], min(step, 0), max(step, 0))
    arrival = int(np.argmax(np.sign(step) * (moved - (1 - ARRIVED) * reach) >= 0))
    steps = _steps(max(arrival, math.ceil(RADIANS / crossover), SHORTEST), crossover, random)
    steps *= min(HARDEST * brief.span, (high - low) / 4)
    steps *= min(SWING * brief.width / max(np.abs(run(local, 0.0, steps)).max(), 1e-300), 1.0)
    for _ in range(TRIES):
        load = np.append(steps, np.zeros(len(steps)))
        unseen = max(setpoint - sensor.high, sensor.low - setpoint, 0.0) / brief.width
        gains = np.where(local.lags.terms[:, 0] > 0, STEEPER ** min(unseen, 1.0), 1.0)
        steeper = replace(local, coefficients=local.coefficients * gains)
        runs = level + np.array([run(plant, step, load) for plant in (steeper, local, *draws)])
        inside = (runs.min(axis=1) >= fence[0]) & (runs.max(axis=1) <= fence[1])
        if inside[0] and inside[1:].mean() >= CREDIBLE:
            expected = float(run(local, step, 0 * steps)[-1])
            return Leg(
                pid,
                float(local.u),
                level,
                setpoint,
                np.repeat(steps, round(pid.dt / brief.dt)),
                expected,
                fence,
            )
        step, steps = SHORTER * step, SHORTER * steps
        setpoint = level + step
    raise TuningError(
        f"No move from {sensor.name} = {level:.4g} is sure to stay within the trip limits. Give wider ones, or "
        "start nearer to the middle of them."
    )


def _trusted(low: float, high: float) -> Range:
    return low - TRUST * (high - low), high + TRUST * (high - low)


def _locals(model: Model, level: float) -> Iterator[LocalModel]:
    """At `level`, and then ever nearer to the far end of the data: the plant may have started in a dead zone."""
    sensor = model.outputs[0]
    far = max(sensor.low, sensor.high, key=lambda end: abs(end - level))
    for y in np.linspace(level, far, PLACES, endpoint=False).tolist():
        with suppress(OptionError):
            if (local := linearize(model, y)).in_data:
                yield local
    yield linearize(model)


def local_near(model: Model, level: float) -> LocalModel:
    return next(_locals(model, level))


def _cautious(brief: Brief, model: Model, level: float, aim: float) -> tuple[LocalModel, Tuning]:
    """For all of the way that the data covers or, failing that, for where the plant is."""
    asked, sensor = brief.tuning, model.outputs[0]
    tuned = partial(tune, limits=brief.limits, dt=asked.dt, rate_limit=asked.rate_limit)
    margin = ARRIVED * (sensor.high - sensor.low)
    low, high = np.clip(sorted([level, aim]), sensor.low + margin, sensor.high - margin).tolist()
    if high - low > brief.width / 4:
        with suppress(TuningError):
            return local_near(model, level), tuned(model, (low, high), ms=asked.ms)
    refusals = []
    for local in _locals(model, level):
        for ms in sorted({asked.ms, max(BOLD, asked.ms)}):
            try:
                return local, tuned(local, ms=ms)
            except TuningError as refusal:
                refusals.append(refusal)
    raise refusals[0]


def _steps(count: int, crossover: float, random: np.random.Generator) -> Vector:
    """Of alternate sign, up to 1 high."""
    holds = np.ceil(np.exp(random.uniform(math.log(HOLDS[0]), math.log(HOLDS[1]), count)) / crossover).astype(
        int
    )
    heights = random.uniform(0.6, 1.0, count) * (-1.0) ** np.arange(count)
    return heights[np.searchsorted(np.cumsum(holds), np.arange(count), side="right")]
