"""A PID controller: its settings, and one running loop. `law.py` has its equations."""

import math
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from pwlnn.arrays import Matrix, Vector
from pwlnn.controllers.blocks.description import OWN_FILTER, Filter, Terms
from pwlnn.controllers.blocks.installation import Installation
from pwlnn.controllers.pid.feedforward import Feedforward
from pwlnn.controllers.pid.forms import GAINS, describe_gains, in_all_forms
from pwlnn.controllers.pid.law import (
    DISTURBANCES_AT,
    MOTION_AT,
    NOTCH_AT,
    ON_ACTUATOR,
    ON_DISTURBANCE,
    ON_MEASUREMENT,
    STATE,
    Law,
    step_law,
)
from pwlnn.controllers.pid.linear import Gains
from pwlnn.controllers.pid.notch import Notch
from pwlnn.errors import OptionError
from pwlnn.results import Result, spelled
from pwlnn.signals.data import Signal
from pwlnn.signals.wiring import Wiring, checked_range

if TYPE_CHECKING:
    from control import TransferFunction

Gain: TypeAlias = float | tuple[float, ...]
"""One value, or one for each knot."""

Settings = TypeVar("Settings", bound="PIDSettings")

_NOTHING = np.zeros(0)


@dataclass(frozen=True, repr=False)
class PIDSettings(Result):
    """`kp + ki/s + kd s/(1 + tf s)`, with times in seconds, to be stepped every `dt` seconds.

    A schedule has `knots` and each gain as a tuple, one value per knot. The knots are values of the measurement,
    unless `schedule_on` names the input or one of the `disturbances`, which are those that `step` takes as `d`.
    The gains of a reverse-acting loop are negative. `dt` is 0 for a design in continuous time.
    The share `setpoint_weight` of a set-point step acts at once, and the rest follows with a time constant of
    `setpoint_lag` times kp/ki. A lag above 1 serves loops that overshoot even with a weight of 0.
    `limits_assumed` says that `limits` are the input's range in a log, and not the actuator's own.
    `rate_limit` is in input units per second. The tuning holds for set points within `setpoints`, with
    the other inputs at `held` or, for those named in `anywhere`, wherever they were in the log, on the model
    whose fingerprint is `tuned_on`. By that model's uncertainty, the true
    loop's Ms stays under `ms_95` with 95% probability, anywhere in that range.
    The measurement passes the `notch`, without which the gains may be unstable.
    Loops that were checked while running together have the same `group`.
    `block` is someone else's PID block that the gains are for. It is not saved.
    """

    kp: Gain
    ki: Gain = 0.0
    kd: Gain = 0.0
    tf: Gain = 0.0
    dt: float = 0.0
    knots: tuple[float, ...] = ()
    setpoint_weight: float = 1.0
    setpoint_lag: float = 1.0
    limits: tuple[float, float] | None = None
    limits_assumed: bool = False
    rate_limit: float | None = None
    input: Signal = field(default=Signal("u"))
    output: Signal = field(default=Signal("y"))
    held: dict[str, float] = field(default_factory=dict)
    setpoints: tuple[float, float] | None = None
    tuned_on: str | None = None
    warnings: tuple[str, ...] = ()
    ms_95: float | None = None
    schedule_on: str | None = None
    disturbances: tuple[Signal, ...] = ()
    feedforward: Feedforward | None = None
    group: str | None = None
    anywhere: tuple[str, ...] = ()
    notch: Notch | None = None
    block: Installation | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        knots = tuple(map(float, self.knots))
        if len(knots) == 1 or not (np.isfinite(knots).all() and (np.diff(knots) > 0).all()):
            raise OptionError(f"The knots are {knots}. Give two or more in rising order, or none.")
        object.__setattr__(self, "knots", knots)
        for name in GAINS:
            values = np.asarray(getattr(self, name), dtype=np.float64).ravel()
            if values.size not in (1, len(knots) or 1) or not np.isfinite(values).all():
                raise OptionError(f"{name} is {values}. Give one finite number, or one for each knot.")
            gain = tuple(np.resize(values, len(knots)).tolist()) if knots else values.item()
            object.__setattr__(self, name, gain)
        for name in ("limits", "setpoints"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, checked_range(getattr(self, name), name))
        kp, ki, _, tf = self.table.T
        if (np.min([kp, ki]) < 0 < np.max([kp, ki])) or (kp + ki == 0).any():
            raise OptionError("kp and ki must have one sign throughout, and must not both be 0.")
        if (tf < 0).any() or not 0 <= self.dt < math.inf:
            raise OptionError(f"tf is {self.tf} and dt is {self.dt}. Give times in seconds, not below 0.")
        if not 0 <= self.setpoint_weight <= 1:
            raise OptionError(f"The set-point weight is {self.setpoint_weight}. Give a number from 0 to 1.")
        if not 1 <= self.setpoint_lag < math.inf:
            raise OptionError(
                f"The set-point lag is {self.setpoint_lag}. Give a multiple of kp/ki, 1 or more."
            )
        if self.rate_limit is not None and not 0 < self.rate_limit < math.inf:
            raise OptionError(f"The rate limit is {self.rate_limit}. Give input units per second, above 0.")
        names = [signal.name for signal in self.sources]
        if self.schedule_on not in (None, *names):
            raise OptionError(f'Cannot schedule on "{self.schedule_on}". Choose from {", ".join(names)}.')
        if self.notch and not 0 < self.notch.frequency * self.dt < math.pi:
            raise OptionError(
                "A notch needs a period `dt` with over two samples in each cycle of its frequency."
            )
        if self.feedforward and len(self.feedforward.reach) != len(self.disturbances):
            raise OptionError(
                "The feedforward is for another number of disturbances than the controller has."
            )

    @property
    def sources(self) -> tuple[Signal, ...]:
        """The signals that a schedule could follow."""
        return (self.output, self.input, *self.disturbances)

    @property
    def source(self) -> int:
        """`ON_MEASUREMENT`, `ON_ACTUATOR`, or `ON_DISTURBANCE` plus the disturbance's number."""
        return [signal.name for signal in self.sources].index(self.schedule_on or self.output.name)

    @property
    def schedule_signal(self) -> Signal:
        return self.sources[self.source]

    @property
    def fed_forward(self) -> list[str]:
        """What is fed forward, in words."""
        return self.feedforward.sources([one.name for one in self.disturbances]) if self.feedforward else []

    @property
    def scheduled(self) -> bool:
        return bool(self.knots)

    @property
    def table(self) -> Matrix:
        """kp, ki, kd and tf, one row per knot. A fixed controller has one row."""
        return np.column_stack([self.kp, self.ki, self.kd, self.tf])

    def with_table(self: Settings, table: Matrix) -> Settings:
        kp, ki, kd, tf = table.T
        return replace(self, kp=kp, ki=ki, kd=kd, tf=tf)

    @property
    def filters(self) -> Filter:
        """The derivative filters that its law allows."""
        return self.block.block.filter(self.dt) if self.block else OWN_FILTER

    @property
    def kind(self) -> str:
        """Such as "scheduled PI"."""
        return f"{'scheduled' if self.knots else 'fixed'} {'PID' if np.any(self.kd) else 'PI'}"

    @property
    def terms(self) -> Terms:
        """The controller in the units of its block."""
        assert self.block is not None
        return self.block.terms(self.table[0], self.setpoint_weight, self.dt, self.limits)

    @property
    def settings(self) -> dict[str, Any] | None:
        """What to type into the block, under its own names."""
        return {name: value for name, value, _ in self.block.settings(self.terms)} if self.block else None

    @cached_property
    def law(self) -> Law:
        if self.dt == 0:
            raise OptionError("This controller is in continuous time, so it cannot step. Tune it with dt=.")
        low, high = self.limits or (-math.inf, math.inf)
        max_move = (self.rate_limit or math.inf) * self.dt
        knots = np.array(self.knots or [0.0])
        numbers = (self.dt, self.setpoint_weight, low, high, max_move, self.setpoint_lag)
        plain = Law(knots, self.table, *map(float, numbers))  # type: ignore[arg-type]
        plain = plain._replace(notch=self.notch.coefficients(self.dt)) if self.notch else plain
        if not (self.feedforward or self.disturbances):
            return plain._replace(source=self.source)
        count = len(self.disturbances)
        forward = self.feedforward or Feedforward(((0.0,) * (4 + 3 * count),), reach=((-1e30, 1e30),) * count)
        return plain._replace(
            source=self.source, forward_knots=np.array(forward.knots or [0.0], dtype=np.float64),
            forward=forward.table, top_change=float(forward.top_speed * self.dt),
            reach=np.array(forward.reach, dtype=np.float64).reshape(count, 2),
        )  # fmt: skip

    @property
    def wiring(self) -> Wiring:
        limits = self.limits or (-math.inf, math.inf)
        return Wiring((self.input,), (self.output,), (limits,), (self.setpoints,), self.held)

    def start_state(self, u: ArrayLike, y: ArrayLike, d: ArrayLike = ()) -> Vector:
        """The state of a loop that rests at the input `u`, moved within the limits, and the output `y`."""
        u, y = min(max(np.ravel(u)[0], self.law.low), self.law.high), np.ravel(y)[0]
        state = np.r_[u, 0.0, 0.0, y, y, u, np.zeros(self._further_states)].astype(np.float64)
        state[DISTURBANCES_AT::2] = np.clip(self._measured(d), *self.law.reach.T)
        return state

    @property
    def _further_states(self) -> int:
        count = DISTURBANCES_AT - len(STATE) + 2 * len(self.disturbances)
        return count if self.feedforward or self.disturbances or self.notch else 0

    def _measured(self, d: ArrayLike) -> Vector:
        """A value for each disturbance. Feedforward can do without them, but a schedule on one cannot."""
        if not self.disturbances:
            return _NOTHING
        values = np.array(d, dtype=np.float64).ravel()
        if not len(values) and self.source < ON_DISTURBANCE:
            return np.full(len(self.disturbances), math.nan)
        if len(values) != len(self.disturbances):
            names = ", ".join(signal.name for signal in self.disturbances)
            raise OptionError(f"This controller reads {names}. Give one value for each as d.")
        return np.where(np.isfinite(values), values, math.nan)

    def typical_gain(self, y: float) -> float:
        return float(self.gains_at(y if self.source == ON_MEASUREMENT else float(np.mean(self.law.knots)))[0])

    def feedback(self, y: Matrix, inputs: Matrix | None = None) -> Gains:
        if self.source == ON_MEASUREMENT or not self.knots:
            return Gains(self.gains_at(y[:, 0]), self.notch)
        if inputs is None or inputs.shape[1] < self.source:
            raise OptionError(f"The gains follow {self.schedule_on}, which this plant does not have.")
        return Gains(self.gains_at(inputs[:, self.source - ON_ACTUATOR]), self.notch)

    def gains_at(self, y: float | Vector) -> Matrix:
        """kp, ki, kd and tf where the `schedule_signal` is `y`, along the last axis."""
        return np.stack([np.interp(y, self.knots or [0.0], gain) for gain in self.table.T], axis=-1)

    def at(self: Settings, y: float) -> Settings:
        """The fixed controller that the schedule is where its signal is `y`."""
        kp, ki, kd, tf = self.gains_at(y)
        return replace(self, kp=kp, ki=ki, kd=kd, tf=tf, knots=())

    def with_limits(self: Settings, low: float, high: float) -> Settings:
        """This controller with the actuator's real limits."""
        return replace(self, limits=(low, high), limits_assumed=False)

    def stand_in(self: Settings, model_dt: float) -> Settings:
        """This controller, slowed to a quarter of a model's period if it is faster: the model cannot tell."""
        dt = max(self.dt, model_dt / 4)
        tf = np.maximum(np.subtract(self.tf, dt - self.dt), 0.0).tolist()
        return replace(self, dt=dt, tf=tf) if dt > self.dt else self

    def to_control(self, y: float | None = None) -> "TransferFunction":
        """The feedback law as a python-control transfer function. A schedule needs its signal's value `y`."""
        import control

        if self.knots and y is None:
            raise OptionError("A schedule has other gains at each output. Say where: to_control(y=...).")
        kp, ki, kd, tf = self.gains_at(y or 0.0)
        s = control.tf([1, -1], [self.dt, 0], self.dt) if self.dt else control.tf("s")
        law = control.tf([kp], [1], self.dt)
        if ki:
            law += ki / s
        if kd:
            law += control.tf(kd * s.num[0][0], np.polyadd(s.den[0][0], tf * s.num[0][0]), self.dt)
        return law * control.tf(*self.notch.polynomials(self.dt), self.dt) if self.notch else law

    def summary(self) -> dict[str, Any]:
        plain = ("dt", "knots", *GAINS, "setpoint_weight", "limits", "limits_assumed", "rate_limit", "held")
        return {
            "kind": self.kind,
            "input": self.input.name,
            "output": self.output.name,
            **{name: getattr(self, name) for name in (*plain, "setpoint_lag", "setpoints", "warnings")},
            "forms": [in_all_forms(row) for row in self.table],
            "schedule_on": self.schedule_signal.name if self.knots else None,
            "notch": self.notch and asdict(self.notch),
            "anywhere": self.anywhere,
            "disturbances": [signal.name for signal in self.disturbances],
            "feedforward": self.feedforward and asdict(self.feedforward),
            "block": self.block and self.block.block.name,
            "settings": self.settings,
        }

    def __str__(self) -> str:
        period = f"every {self.dt:.4g} s" if self.dt else "in continuous time"
        facts = [f"set-point weight {self.setpoint_weight:.2g}"]
        if self.setpoint_lag != 1:
            facts[0] += f", set point filtered by (1 + Ti s)/(1 + {self.setpoint_lag:.3g} Ti s)"
        if self.setpoints:
            facts.append("set points {} to {}".format(*spelled(self.setpoints)))
        if self.limits:
            assumed = " (assumed from the log)" if self.limits_assumed else ""
            facts.append("limits {} to {}".format(*spelled(self.limits)) + assumed)
        if self.rate_limit:
            facts.append(f"at most {self.rate_limit:.4g} per second")
        facts += [
            f"{name} held at {value:.4g}" for name, value in self.held.items() if name not in self.anywhere
        ]
        if self.anywhere:
            facts.append(f"{', '.join(self.anywhere)} anywhere in the log's range")
        if self.notch:
            facts.append(f"the gains need the measurement to pass {self.notch}")
        if self.fed_forward:
            facts.append(f"feedforward of {', '.join(self.fed_forward)}")
        title = f"{self.kind[0].upper()}{self.kind[1:]}: {self.input.label} controls {self.output.label}"
        gains = describe_gains(self.table, self.knots, self.input, self.output, self.schedule_signal)
        return f"{title}, {period}\n{'; '.join(facts)}\n\n{self.block.describe(self.terms) if self.block else gains}"


class PID(PIDSettings):
    """`PIDSettings`, which never change, and the `state` of one running loop, which `reset` and `step` do.

    `d` holds the measured disturbances, in the order of `disturbances`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.state: Vector = np.full(len(STATE) + self._further_states, math.nan)
        """In the order of `STATE`. It is NaN until the first sample, and is not compared or saved."""

    def reset(self, u: float, y: float, d: ArrayLike = ()) -> None:
        """Start without a bump from the present input and output.

        A first set point other than `y` acts as any later set-point step does.
        """
        if not math.isfinite(u + y):
            raise OptionError(f"Cannot start from u = {u} and y = {y}. Give finite numbers.")
        self.state[:] = self.start_state(u, y, d)

    def step(self, setpoint: float, measurement: float, d: ArrayLike = ()) -> float:
        """The input to apply until the next sample. Without a `reset`, the loop starts from u = 0."""
        if math.isnan(self.state[0]):
            start = self.start_state(0.0, measurement, d)
            if not math.isfinite(measurement):
                return float(start[0])
            self.state[:] = start
        return step_law(self.law, self.state, float(setpoint), float(measurement), self._measured(d))

    def take_over(self, running: "PID") -> None:
        """Carry on from another controller without a bump: the integral absorbs the change of gains."""
        if self.disturbances != running.disturbances:
            raise OptionError("The controllers read other disturbances. Start this one with reset.")
        shared = min(len(self.state), len(running.state))
        self.state[:shared], self.state[shared:] = running.state[:shared], 0.0
        self.state[5] = np.clip(self.state[5], self.law.low, self.law.high)  # A bad sample repeats it.
        self.state[NOTCH_AT:DISTURBANCES_AT] *= bool(self.notch)
        if not math.isnan(self.state[4]):
            self.state[0] += running._beside_integral() - self._beside_integral()

    def _beside_integral(self) -> float:
        integral, slope, held_back, setpoint, y, _ = self.state[: len(STATE)]
        place = np.nan_to_num([y, integral, *self.state[DISTURBANCES_AT::2]][self.source])
        kp, _, kd, _ = self.gains_at(place)
        total = kp * (setpoint - y - (1 - self.setpoint_weight) * held_back) - kd * slope
        if self.notch:
            total += kp * self.state[NOTCH_AT + 1]
        if self.feedforward:
            row, speeds = self.feedforward.at(place), self.state[MOTION_AT + 1 : NOTCH_AT]
            total += row[1:3] @ speeds + row[5::3] @ self.state[DISTURBANCES_AT + 1 :: 2]
        return float(total)
