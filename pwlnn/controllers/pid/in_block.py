"""A PID's gains in someone else's block, as a `Controller`."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from pwlnn.arrays import Matrix, Vector
from pwlnn.controllers.blocks.law import BlockLaw
from pwlnn.controllers.closed_loop import CALM, simulate_loop
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.protocol import Controller, Feedback
from pwlnn.errors import OptionError
from pwlnn.models.model import Model
from pwlnn.signals.wiring import Wiring


@dataclass(frozen=True)
class InBlock:
    pid: PID

    @property
    def dt(self) -> float:
        return self.pid.dt

    @property
    def kind(self) -> str:
        return self.pid.kind

    @property
    def wiring(self) -> Wiring:
        return self.pid.wiring

    @property
    def law(self) -> BlockLaw:
        pid, own = self.pid, self.pid.law
        assert pid.block is not None
        block, reach = pid.block.block, pid.terms.reach * pid.block.measured_unit
        numbers = (*pid.table[0], pid.dt, pid.setpoint_weight, block.derivative_weight)
        return BlockLaw._make(
            [*map(float, (*numbers, own.low, own.high, own.max_move, reach)), block.at_limits]
        )

    def start_state(self, u: ArrayLike, y: ArrayLike, d: ArrayLike = ()) -> Vector:
        u, y = np.clip(np.ravel(u)[0], self.pid.law.low, self.pid.law.high), np.ravel(y)[0]
        return np.array([u, 0.0, y, y, u], dtype=np.float64)

    def typical_gain(self, y: float) -> float:
        return self.pid.typical_gain(y)

    def feedback(self, y: Matrix, inputs: Matrix | None = None) -> Feedback:
        return self.pid.feedback(y)


def arriving(pid: PID, model: Model) -> PID:
    """With a wider reach, if the block's own would keep the loop from its highest set point.

    The integral is lost whenever the error exceeds the reach, so weak gains may hover there for ever.
    """
    if pid.block and pid.block.block.reach < np.inf and pid.setpoints:
        (low, high), usual = pid.setpoints, pid.block.block.reach
        start = min(low, high - 2 * usual * pid.block.measured_unit)
        with suppress(OptionError):  # The model cannot rest that far below.
            for reach in usual * np.array([1, 1.5, 2, 3, 5, 10, 30]):
                wider = replace(pid, block=replace(pid.block, reach=float(reach)))
                if simulate_loop(model, as_run(wider, model.dt), high, y0=start).late_error < CALM:
                    return wider
    return pid


def as_run(pid: PID, model_dt: float) -> Controller:
    """What stands for `pid` in a test on a model: its gains in the law that will run them."""
    slowed = pid.stand_in(model_dt)
    return InBlock(slowed) if pid.block else slowed
