"""`simulate_loop` and `simulate_loops`: from what the user asks for to a scenario for the simulator."""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pwlnn.arrays import Matrix, Vector, as_columns
from pwlnn.controllers.loop_run import UNSETTLED, LoopRun
from pwlnn.controllers.multiloop import Multiloop
from pwlnn.controllers.protocol import Controller
from pwlnn.controllers.simulator import Scenario, simulate
from pwlnn.errors import OptionError
from pwlnn.models.protocol import connect
from pwlnn.signals.wiring import Range

STAIRS = np.array([0.0, 0.25, 0.5, 0.75, 1.0, 0.875, 0.625, 0.375, 0.125])
"""The levels of the standard test, as shares of the range of set points."""
SHORTEST_DWELL, LONGEST_TEST = 40, 400_000
"""In samples. Between these, each level is held for half as long again until the loop's `late_error` is `CALM`."""
CALM = 0.01
LARGEST_LOAD = 0.05
"""Of the standard test, as a share of the input's range in the data."""
MAX_SAMPLES = 20_000_000


def simulate_loop(
    plant: Any,
    pid: Controller,
    setpoint: ArrayLike | None = None,
    *,
    levels: ArrayLike | None = None,
    dwell: float | None = None,
    load: ArrayLike | None = None,
    noise: float = 0.0,
    quantisation: float = 0.0,
    y0: float | None = None,
    seed: int = 0,
    ahead: bool = False,
) -> LoopRun:
    """Run `pid` at its own period on a model, a plant of `pwlnn.plants`, or what else `tune_pid` takes.

    Args:
        setpoint: One value per sample of the controller. A single number is a step that lasts until the loop
            has settled. None is the standard test: steps up and down the controller's range, with a load
            step at each level.
        levels: Set points for the standard test to visit instead of its own.
        dwell: The seconds that a single step, or each level of the test, lasts.
        load: Added to the input; for a reference plant, its own disturbance. One value per sample, or a
            number, which is on throughout, or in the standard test for the middle third of each level.
        noise: The standard deviation of white sensor noise.
        quantisation: The sensor's resolution.
        y0: The output at which the loop rests before the run. By default it is the first of several set
            points, and for a single step, the middle or an end of the controller's range.
        ahead: Tell a predictive controller the coming set points.
    """
    if dwell is not None and not 0 < dwell < math.inf:
        raise OptionError(f"The dwell is {dwell}. Give seconds, above 0.")
    if setpoint is not None and levels is not None:
        raise OptionError("Give either set points or the levels of a test, not both.")
    rig = _Rig(plant, [pid], ahead)
    if len(rig.wiring.outputs) > 1:
        raise OptionError("This controller has several outputs. Run it with simulate_loops.")
    loads = None if load is None else as_columns(load, "load", width=1, finite=True)[:, 0]
    if setpoint is None:
        if loads is not None and len(loads) > 1:
            raise OptionError("A load for each sample needs a set point for each sample. Give both.")
        start, targets, loads = rig.standard_test(levels, None if loads is None else loads[0], y0, dwell)
    else:
        targets = as_columns(setpoint, "setpoint", width=1, finite=True)[:, 0]
        loads = np.zeros(1) if loads is None else loads
        _common_length(targets, loads)
        start = float(targets[0]) if y0 is None else y0
        if len(targets) == len(loads) == 1:
            start = rig.start_of_step(start) if y0 is None else y0
            targets, loads = rig.stretched(start, targets, loads, dwell)
    return rig.run([start], targets[:, None], loads[:, None], None, noise, quantisation, seed)[0]


def simulate_loops(
    plant: Any,
    pids: Sequence[Controller] | Controller,
    setpoints: ArrayLike,
    *,
    load: ArrayLike | None = None,
    d: ArrayLike | None = None,
    noise: ArrayLike = 0.0,
    quantisation: float = 0.0,
    y0: ArrayLike | None = None,
    seed: int = 0,
    ahead: bool = False,
) -> tuple[LoopRun, ...]:
    """Run several loops together, and return the run of each. The arguments are as for `simulate_loop`.

    `setpoints` and `load` are samples x loops, and `d` is samples x the model's measured disturbances. A single
    row holds throughout. `y0` has a value for each loop, and `noise` may have.

    For one predictive controller, `load` has a column for each actuator. Run i shows its actuator i and its
    output i, or the last of either.
    """
    rig = _Rig(plant, pids if isinstance(pids, Sequence) else [pids], ahead)
    loops, moved = len(rig.wiring.outputs), len(rig.wiring.actuators)
    targets = as_columns(setpoints, "setpoints", width=loops, finite=True)
    loads = as_columns(np.zeros(moved) if load is None else load, "load", width=moved, finite=True)
    if d is not None and not rig.plant.disturbances:
        raise OptionError("This plant has no measured disturbances. Leave d out.")
    measured = None if d is None else as_columns(d, "d", width=len(rig.plant.disturbances), finite=True)
    start = targets if y0 is None else as_columns(y0, "y0", width=loops, finite=True)
    _common_length(start[:1], targets)
    return rig.run(start[0], targets, loads, measured, noise, quantisation, seed)


def steps_in_turn(
    plant: Any, loops: Sequence[Any], dwell: float | None, load: float, **options: Any
) -> tuple[LoopRun, ...]:
    """From the middle of their ranges, each loop's set point makes a step and comes back.

    Each stage lasts `dwell` seconds, or until the loops settle. The options are those of `simulate_loops`.
    """
    low, high = np.transpose([one.wiring.setpoints[0] for one in loops])
    stages = (low + high) / 2 + np.kron(np.diag((high - low) / 8), [[1], [0]])

    def run(samples: int, **how: Any) -> tuple[LoopRun, ...]:
        setpoints, loads = stages.repeat(samples, axis=0), np.full((1, len(loops)), load)
        return simulate_loops(plant, loops, setpoints, load=loads, y0=stages[-1:], **how)

    samples = _samples(dwell, loops[0].dt) if dwell else SHORTEST_DWELL
    while not dwell and samples * len(stages) < LONGEST_TEST / 2:
        if max(one.late_error for one in run(samples)) < CALM:
            break
        samples *= 2
    return run(samples, **options)


def _common_length(*signals: Matrix) -> int:
    lengths = list(map(len, signals))
    if 0 in lengths or len(set(lengths) - {1}) > 1:
        raise OptionError(f"The signals have {lengths} samples. Give each one value, or one per sample.")
    return max(lengths)


class _Rig:
    """Controllers joined to whatever they control. The tests that it makes up are for the first loop."""

    def __init__(self, system: Any, loops: Sequence[Controller], ahead: bool = False) -> None:
        for one in loops or [None]:  # type: ignore[list-item]
            if not getattr(one, "law", None):
                raise OptionError(
                    f"Cannot run a {type(one).__name__} as a controller. Give what tune_pid returns."
                )
        self.controller = loops[0] if len(loops) == 1 else Multiloop(tuple(loops))
        self.loops, self.wiring, self.dt = loops, self.controller.wiring, self.controller.dt
        self.ahead = MAX_SAMPLES * ahead
        self.plant = connect(system, self.wiring, self.dt)
        self.usual = np.array([self.plant.disturbances], dtype=np.float64)
        plant, d = self.plant, self.usual[0]
        self.resting_input = cache(lambda y: plant.equilibrium(np.array([y]), d)[0][0])

    @cached_property
    def range(self) -> Range | None:
        return self.wiring.setpoints[0] or self.plant.setpoints

    def run(
        self, y0: ArrayLike, setpoints: Matrix, loads: Matrix, d: Matrix | None = None, noise: Any = 0.0,
        quantum: float = 0.0, seed: int = 0, review: bool = True,
    ) -> tuple[LoopRun, ...]:  # fmt: skip
        plant, start, d = self.plant, np.array(y0, dtype=np.float64), self.usual if d is None else d
        sizes = np.append(noise, quantum)
        if np.size(noise) not in (1, len(start)) or not np.all((sizes >= 0) & (sizes < math.inf)):
            raise OptionError(f"The noise is {noise} and the quantisation {quantum}. Give 0 or more.")
        samples = _common_length(setpoints, loads, d)
        if samples * plant.steps > MAX_SAMPLES:
            raise OptionError(f"The run takes over {MAX_SAMPLES:,} steps of the model. Make it shorter.")
        r, pushes = np.empty((samples, len(start))), np.zeros((samples, len(plant.inputs)))
        r[:], pushes[:, : loads.shape[1]] = setpoints, loads
        errors = (
            noise * np.random.default_rng(seed).standard_normal(r.shape)
            if np.any(noise)
            else np.zeros(r.shape)
        )
        scenario = Scenario(r, pushes, errors, float(quantum), self.ahead)
        y, u, motion = simulate(plant, self.controller, start, d, scenario)
        changes = [np.diff(part, axis=0).any(axis=1) for part in (r, pushes, d) if len(part) == samples]
        events = (
            tuple((np.flatnonzero(np.any(changes, axis=0)) + 1).tolist())
            if r.shape[1] + pushes.shape[1] > 2
            else ()
        )
        counts = (len(self.loops), len(self.wiring.actuators), len(start))
        clamped, notes = plant.review(motion) if review else (False, ())
        return tuple(
            LoopRun(
                self.loops[loop], plant.inputs[i], plant.outputs[o], float(start[o]), r[:, o], pushes[:, i],
                y[:, o], u[:, i], clamped, plant.notes + notes, self.wiring.setpoints[o], events,
            )
            for loop, i, o in ([min(run, count - 1) for count in counts] for run in range(max(counts)))
        )  # fmt: skip

    def start_of_step(self, target: float) -> float:
        if self.range is None:
            return self.plant.origin
        low, high = self.range
        return low if abs(target - (low + high) / 2) < 0.1 * (high - low) else (low + high) / 2

    def stretched(
        self, y0: float, targets: Vector, loads: Vector, seconds: float | None
    ) -> tuple[Vector, Vector]:
        """Each set point and load, held for `seconds` or until the loop settles, if it ever does."""
        if seconds:
            samples = _samples(seconds * len(targets), self.dt) // len(targets) or 1
            return np.repeat(targets, samples), np.repeat(loads, samples)
        ratio = max(self.plant.steps, 0.05)
        dwell = max(SHORTEST_DWELL, round(SHORTEST_DWELL / ratio))
        longest = int(LONGEST_TEST // len(targets) / ratio)
        best = (math.inf, dwell)
        while dwell <= max(longest, SHORTEST_DWELL):
            signals = np.repeat([targets, loads], dwell, axis=1)[..., None]
            late_error = self.run([y0], signals[0], signals[1], review=False)[0].late_error
            if late_error < 0.9 * best[0]:
                best = (late_error, dwell)
            # Where far more time has not helped, what is left is a limit cycle or an offset.
            if late_error < CALM or (dwell > 30 * best[1] and late_error < UNSETTLED):
                break
            dwell = round(1.5 * dwell)
        return np.repeat(targets, best[1]), np.repeat(loads, best[1])

    def standard_test(
        self, levels: ArrayLike | None, load: float | None, y0: float | None, dwell: float | None
    ) -> tuple[float, Vector, Vector]:
        """Where it starts, its set points and its loads."""
        stair = STAIRS[1] * (self.range[1] - self.range[0]) if self.range else 1.0
        if levels is None:
            start, *targets = (
                self.range[0] + STAIRS / STAIRS[1] * stair if self.range else self.plant.origin + np.arange(2)
            )
        else:
            targets = as_columns(levels, "levels", width=1, finite=True)[:, 0].tolist()
            if not targets:
                raise OptionError("There are no levels. Give one or more set points.")
            start = self.start_of_step(targets[0])
        start = start if y0 is None else y0
        loads = np.outer([self._load(level, stair) if load is None else load for level in targets], [0, 1, 0])
        if loads.any():
            return start, *self.stretched(start, np.repeat(targets, 3), loads.ravel(), dwell and dwell / 3)
        return start, *self.stretched(start, np.array(targets), loads[:, 0], dwell)

    def _load(self, level: float, stair: float) -> float:
        """A load that would move the output by about half a stair, and that the actuator has room to meet."""
        plant, actuator = self.plant, self.plant.inputs[0]
        if plant.load is not None:
            return plant.load
        if (span := actuator.high - actuator.low) == math.inf:
            return 0.5 * stair * self.controller.typical_gain(level)
        if self.range is None:
            return 0.0
        (low, high), limits = self.range, self.wiring.limits[0]
        ends = np.clip(np.clip(level, low, high) + np.array([-0.5, 0.0, 0.5]) * stair, low, high)
        below, here, above = map(self.resting_input, ends.tolist())
        size = min(abs(above - below) * stair / 2 / (ends[2] - ends[0]), LARGEST_LOAD * span)
        size = LARGEST_LOAD * span if size < 1e-6 * span else size  # An integrator rests at one input.
        floor, ceiling = max(limits[0], actuator.low), min(limits[1], actuator.high)
        return math.copysign(size, here - (floor + ceiling) / 2)


def sampled_profile(times: Vector, values: Vector, dt: float, last: float | None = None) -> Vector:
    """One set point per sample, from those that start at `times`.

    The final one lasts for `last` seconds: by default as long as the longest before it.
    """
    end = times[-1] - times[0] + (last or np.diff(times).max(initial=100 * dt))
    return values[
        np.searchsorted(times - times[0], (np.arange(_samples(end, dt)) + 1e-6) * dt, side="right") - 1
    ]


def _samples(seconds: float, dt: float) -> int:
    if not 0 < seconds / dt <= MAX_SAMPLES:
        raise OptionError(
            f"The run would have {seconds / dt:.3g} samples. Give it from 1 to {MAX_SAMPLES:,}."
        )
    return math.ceil(seconds / dt - 1e-9)
