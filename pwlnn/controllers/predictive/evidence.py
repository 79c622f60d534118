"""A predictive controller with its evidence: margins, the loop around the whole model, and what it gains."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pwlnn.arrays import Matrix, Vector
from pwlnn.controllers.closed_loop import simulate_loops
from pwlnn.controllers.loop_run import LoopRuns
from pwlnn.controllers.margins import Margins, frequencies, margins
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.predictive.mpc import MPC
from pwlnn.controllers.predictive.rehearsal import dwell_for, stages
from pwlnn.models.process import Processes, from_arx
from pwlnn.models.spread import mean_tangents
from pwlnn.results import Result

LOAD = 0.05
"""Of the standard test, as a share of each input's range in the data."""
CLEAR_GAIN = 0.8
"""An IAE under this share of the PID's is worth a word."""


@dataclass(frozen=True, eq=False)
class Test:
    """Stages of one length, as rows: the set points, the measured disturbances, and the loads at the actuators."""

    start: Vector
    setpoints: Matrix
    d: Matrix
    loads: Matrix
    seconds: float

    @classmethod
    def standard(cls, mpc: MPC, seconds: float | None = None, load: float | None = None) -> "Test":
        """From rest, a step and back of each set point, each measured disturbance and each load in turn."""
        predictor, moved, start = mpc.predictor, len(mpc.limits), mpc.points[0]
        outputs, steps = predictor.outputs, stages(mpc)
        # Towards the limit that leaves the actuator most room to answer.
        room = start[predictor.places[outputs:][:moved]] - np.mean(mpc.limits, axis=1)
        sizes = (
            np.copysign(LOAD * predictor.span[outputs:][:moved], room)
            if load is None
            else np.full(moved, load)
        )
        loads = np.kron(np.diag(sizes), [[1], [0]])[: 2 * moved * bool(sizes.any())]
        levels = np.vstack([start, steps, np.tile(start, (len(loads), 1))])
        return cls(
            start[:outputs], levels[:, :outputs], levels[:, predictor.places[outputs + moved :]],
            np.vstack([np.zeros((1 + len(steps), moved)), loads]),
            seconds or dwell_for(mpc.horizon, mpc.settling) * mpc.dt,
        )  # fmt: skip

    def signals(self, dt: float) -> tuple[Matrix, Matrix | None, Matrix]:
        """The set points, the disturbances if there are any, and the loads, with a row for every period `dt`."""
        rows = np.arange(len(self.loads)).repeat(max(round(self.seconds / dt), 1))
        return self.setpoints[rows], self.d[rows] if self.d.size else None, self.loads[rows]

    def run(self, plant: Any, mpc: MPC, **options: Any) -> LoopRuns:
        """The options are those of `simulate_loops`."""
        r, d, loads = self.signals(mpc.dt)
        return LoopRuns(simulate_loops(plant, mpc, r, d=d, load=loads, y0=self.start, **options))


@dataclass(frozen=True)
class Gain:
    """The predictive controller's IAE over that of PID loops, on the model, with each output scaled by its range."""

    follow: float
    ahead: float
    load: float

    def __str__(self) -> str:
        return (
            f"{self.follow:.0%} of the PID's IAE after steps of set points and measured disturbances, "
            f"{self.ahead:.0%} if the set points are known ahead, and {self.load:.0%} after load steps"
        )

    @property
    def advice(self) -> str:
        if min(self.follow, self.ahead, self.load) >= CLEAR_GAIN:
            then = " That is too little to be worth its cost: leave `controller='mpc'` out."
        else:
            then = " Take the PID if loads matter most." * (self.load * CLEAR_GAIN > 1)
        return f"On the model, the predictive controller has {self}.{then}"


@dataclass(frozen=True, eq=False, repr=False)
class MPCTuning(Result):
    """`mpc` and what speaks for it, which is computed when it is first asked for. `bound` is that on Ms and Mt."""

    mpc: MPC
    bound: float

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.mpc.warnings

    @cached_property
    def processes(self) -> Processes:
        mpc, model = self.mpc, self.mpc.model
        coefficients = mean_tangents(model, model.equation, mpc.points)
        return from_arx(model.lags, coefficients, model.dt, mpc.predictor.moved, range(len(model.outputs)))

    @cached_property
    def omega(self) -> Vector:
        return frequencies(self.processes, 400)

    @cached_property
    def margins(self) -> Margins:
        """The worst of any loop at any operating point, opened at its sensor, while no limit is met."""
        with np.errstate(all="ignore"):
            return margins(self.processes, self.mpc.linear_law(self.mpc.points), self.omega)

    @property
    def sensitivities(self) -> Any:
        """Points x frequencies x outputs: the diagonal of (I + P C)^-1."""
        loop = self.processes.response(self.omega) @ self.mpc.linear_law(self.mpc.points).response(
            self.omega, self.mpc.dt
        )
        return np.einsum("pfii->pfi", np.linalg.inv(np.eye(loop.shape[2]) + loop))

    @cached_property
    def run(self) -> LoopRuns:
        """The standard test on the model."""
        return Test.standard(self.mpc).run(self.mpc.model, self.mpc)

    def gain_over(self, pids: Sequence[PID]) -> Gain:
        """Against loops that hold every output, in the standard test with stages long enough for both."""
        mpc, model = self.mpc, self.mpc.model
        slowest = max((abs(kp / ki) for pid in pids for kp, ki in pid.table[:, :2] if ki), default=0.0)
        test = Test.standard(mpc, dwell_for(mpc.horizon, max(mpc.settling, 2 * slowest / mpc.dt)) * mpc.dt)
        loops = [pid.stand_in(model.dt) for pid in pids]
        targets = [[one.name for one in mpc.outputs].index(pid.output.name) for pid in pids]
        sources = [[one.name for one in mpc.inputs].index(pid.input.name) for pid in pids]
        r, d, loads = test.signals(loops[0].dt)
        theirs = simulate_loops(
            model, loops, r[:, targets], d=d, load=loads[:, sources], y0=test.start[targets]
        )
        loaded = np.arange(len(test.loads)) >= test.loads.any(axis=1).argmax()
        counted = loaded & np.isin((np.cumsum(loaded) - 1) // 2, sources)
        spans = {one.name: one.high - one.low for one in model.outputs}

        def iae(runs: Any) -> Vector:
            errors = sum(np.abs(run.setpoint - run.y) / spans[run.output.name] for run in runs)
            each = np.reshape(errors, (len(loaded), -1)).mean(axis=1)
            return np.array([each[~loaded].sum(), each[counted].sum()]) + 1e-300

        plain, told = (
            iae(test.run(model, mpc, ahead=ahead).outputs) / iae(theirs) for ahead in (False, True)
        )
        return Gain(float(plain[0]), float(told[0]), float(plain[1]))

    @property
    def headline(self) -> str:
        sure = f"; with 95% probability, the true Ms is under {self.mpc.ms_95:.2f}" if self.mpc.ms_95 else ""
        return f"{self.margins}{sure}\n{self.response}"

    @property
    def response(self) -> str:
        runs = [run for run in self.run.outputs if run.steps]
        overshoot, seconds = (
            max((getattr(run, name) for run in runs), default=0.0) for name in ("overshoot", "settling_time")
        )
        settling = f"settle within {seconds:.4g} s" if seconds < np.inf else "do not all settle"
        return f"On the model, set-point steps overshoot by at most {overshoot:.1f}% and {settling}."

    def summary(self) -> dict[str, Any]:
        return self.mpc.summary() | {"margins": asdict(self.margins), "closed_loop": self.run.summary()}

    def __str__(self) -> str:
        return f"{self.mpc}\n\n{self.headline}"
