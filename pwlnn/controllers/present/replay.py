"""A log's own set points and upsets, under any controller.

The model gets the logged input, and a controller adds whatever load keeps it on the logged measurement. What
is then left between the two counts as noise. With that load and noise, the logged input gives the logged
measurement exactly, even if the plant integrates or is unstable.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy  # Its parts load on first use.

from pwlnn.arrays import Matrix, Vector
from pwlnn.controllers.loop_run import LoopRun
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.in_block import as_run
from pwlnn.controllers.present.history import History
from pwlnn.controllers.protocol import Controller
from pwlnn.controllers.simulator import Scenario, simulate_from
from pwlnn.models.model import Model
from pwlnn.models.protocol import connect


@dataclass(frozen=True, eq=False)
class Upsets:
    """The `load` at the input and the `noise` at the output, every `dt` seconds. The model starts at `y0`."""

    model: Model
    history: History
    dt: float
    y0: float
    load: Vector
    noise: Vector
    response_time: float

    @property
    def swing(self) -> float:
        """The load's range, without what is too quick for the loop to tell from noise."""
        smooth = scipy.ndimage.uniform_filter1d(self.load, max(round(self.response_time / self.dt), 1))
        return float(np.ptp(smooth))

    def under(self, pid: PID) -> LoopRun:
        """The run's `y` is what the sensor would have shown."""
        controller, history = as_run(pid, self.model.dt), self.history
        r = _sampled(history.r, history.dt, controller.dt, history, held=True)
        load, noise = (_sampled(one, self.dt, controller.dt, history) for one in (self.load, self.noise))
        y, u = _run(self.model, controller, history, self.y0, r, load, noise, history.u[0])
        return LoopRun(controller, pid.input, pid.output, float(history.y[0]), r, load, y + noise, u)


def find_upsets(model: Model, pid: PID, history: History) -> Upsets:
    """`pid` is one that holds the model."""
    model = unclamped(model)
    free = replace(pid, setpoint_weight=1.0, setpoint_lag=1.0, limits=None, rate_limit=None, block=None)
    free = free.stand_in(model.dt)
    measured = _sampled(history.y, history.dt, free.dt, history)
    moves = _sampled(history.u - history.u[0], history.dt, free.dt, history, held=True)
    y0 = float(np.clip(history.y[0], *(pid.setpoints or (-np.inf, np.inf))))
    y, u = _run(model, free, history, y0, measured, moves, np.zeros(len(moves)))
    kp, ki = np.abs(pid.table[:, :2]).mean(axis=0)
    return Upsets(model, history, free.dt, y0, u - history.u[0], measured - y, kp / ki)


def _sampled(values: Matrix, old: float, new: float, history: History, held: bool = False) -> Matrix:
    """From the period `old` to `new`, for as long as the history lasts."""
    at = np.arange(int((len(history.y) - 1) * history.dt / new + 1e-6) + 1) * new / old
    if held:
        return values[np.minimum(at + 1e-6, len(values) - 1).astype(np.int64)]
    return np.interp(at, np.arange(len(values)), values)


def _run(
    model: Model, controller: Controller, history: History, y0: float, r: Vector, load: Vector, noise: Vector,
    u0: float | None = None,
) -> tuple[Vector, Vector]:  # fmt: skip
    plant = connect(model, controller.wiring, controller.dt)
    d = _sampled(history.d, history.dt, controller.dt, history, held=True)
    if d.shape[1] != len(plant.disturbances):
        d = np.array([plant.disturbances], dtype=np.float64)
    loads = np.zeros((len(r), len(plant.inputs)))
    loads[:, 0] = load
    scenario = Scenario(np.ascontiguousarray(r[:, None]), loads, np.ascontiguousarray(noise[:, None]), 0.0)
    start = None if u0 is None else controller.start_state(np.array([u0]), history.y[:1], d[0])
    level = np.array([y0])
    y, u, _ = simulate_from(plant, controller, level, *plant.equilibrium(level, d[0]), d, scenario, start)
    return y[:, 0], u[:, 0]


def unclamped(model: Model) -> Model:
    """Other gains may let an output wander further than it did in the log."""
    equation, saturates = model.equation, np.array([output.saturates for output in model.outputs]).T
    low, high = [equation.low, equation.high] + np.outer([-10, 10], equation.high - equation.low) * ~saturates
    return replace(model, equation=replace(equation, low=low, high=high))
