"""The base of a new controller with one actuator and one measurement. Its own module is all that it needs."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from pwlnn.arrays import Vector
from pwlnn.controllers.protocol import Controller
from pwlnn.numerics.step import Move, Value
from pwlnn.signals.data import Signal
from pwlnn.signals.wiring import Range, Wiring


@dataclass(frozen=True, kw_only=True)
class SingleLoop(Controller):
    """A subclass is a frozen dataclass with a `kind`, a `STATE`, a `law`, its `feedback` and its `exported` step.

    Its fields are saved under the name of its kind. Those here mean what they do for a PID.
    """

    kind: ClassVar[str] = ""
    STATE: ClassVar[dict[str, str | None]] = {"u": "u"}
    """The state's fields in order, and what a reset makes each: "u", "measurement" or, for None, 0. One is "u"."""
    disturbances: ClassVar[tuple[Signal, ...]] = ()

    dt: float = 1.0
    limits: Range | None = None
    limits_assumed: bool = False
    input: Signal = field(default=Signal("u"))
    output: Signal = field(default=Signal("y"))
    held: dict[str, float] = field(default_factory=dict)
    setpoints: Range | None = None
    tuned_on: str | None = None
    warnings: tuple[str, ...] = ()

    def exported(self, setpoint: Value, measurement: Value, last: Mapping[str, Value]) -> Move:
        """The `law` for every target. `last` has the `STATE`, and the actuator's limits as "low" and "high"."""
        raise NotImplementedError

    @property
    def integral_time(self) -> float:
        """The seconds in which it repeats its first answer to an error, if it does. Fault rules wait for that."""
        return 0.0

    @property
    def wiring(self) -> Wiring:
        limits = self.limits or (-math.inf, math.inf)
        return Wiring((self.input,), (self.output,), (limits,), (self.setpoints,), self.held)

    def with_limits(self, low: float, high: float) -> "SingleLoop":
        return replace(self, limits=(float(low), float(high)), limits_assumed=False)

    def start_state(self, u: Vector, y: Vector, d: Vector) -> Vector:
        levels = {"u": np.clip(u[0], *self.wiring.limits[0]), "measurement": y[0], None: 0.0}
        return np.array([levels[source] for source in self.STATE.values()], dtype=np.float64)

    def typical_gain(self, y: float) -> float:
        return self.feedback(np.array([[y]])).realisation(self.dt)[3].item()

    def summary(self) -> dict[str, Any]:
        """`kp` and `ki` are those of a PI with the same first answer, by which a device's fault rules go."""
        kp = self.typical_gain(float(np.mean(self.setpoints or 0.0)))
        return asdict(self) | {"kind": self.kind, "kp": kp, "ki": 0.0}
