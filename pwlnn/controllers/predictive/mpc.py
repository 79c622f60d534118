"""A predictive controller: its settings, and one running loop."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from pwlnn.arrays import Matrix, Vector, check_shape
from pwlnn.controllers.predictive.horizon import CHECKS, LONGEST, MOVES, SHORTEST, Horizon
from pwlnn.controllers.predictive.law import FARTHEST, HISTORY, Law, step_law
from pwlnn.controllers.predictive.layout import Layout, Work
from pwlnn.controllers.predictive.linear import LinearLaw, Locals
from pwlnn.controllers.predictive.predictor import Predictor
from pwlnn.controllers.predictive.solver import Programme
from pwlnn.errors import OptionError
from pwlnn.models.equilibria import nearest_equilibrium
from pwlnn.models.model import Model
from pwlnn.numerics.activations import activation_named
from pwlnn.numerics.lanes import padded_zeros, round_up
from pwlnn.results import Result, spelled, table
from pwlnn.signals.data import Signal
from pwlnn.signals.wiring import Range, Wiring, checked_range

Settings = TypeVar("Settings", bound="MPCSettings")
Limit = tuple[float | None, float | None]
"""An output's lowest and highest value. Either may be open."""


@dataclass(frozen=True, eq=False, repr=False)
class MPCSettings(Result):
    """A plan on `model`, `horizon` samples ahead, made every `dt` seconds.

    `limits` and `rate_limit` (units per second) have an entry for each actuator, and `setpoints`, `weights` and
    `output_limits` one for each output. `limits_assumed` says that the limits are the inputs' ranges in a log.
    `effort`, `stray` and the observer's `gains` are those of `law`, `spare` is that of `Horizon.penalties`, and
    `blur` that of `predictor`.
    The tuning holds at the model's levels `points`, with the other inputs at `held`. On the true plant, Ms stays
    under `ms_95` with a probability of 95%.
    """

    model: Model
    horizon: int
    effort: float
    gains: Matrix
    points: Matrix
    limits: tuple[Range, ...]
    setpoints: tuple[Range, ...]
    weights: tuple[float, ...]
    rate_limit: tuple[float | None, ...]
    output_limits: tuple[Limit, ...]
    spare: Matrix
    stray: float
    blur: float
    limits_assumed: bool = False
    held: dict[str, float] = field(default_factory=dict)
    ms_95: float | None = None
    warnings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        predictor = self.predictor
        outputs, moved = predictor.outputs, len(predictor.moved)
        object.__setattr__(self, "limits", tuple(checked_range(one, "limits") for one in self.limits))
        object.__setattr__(
            self, "setpoints", tuple(checked_range(one, "set points") for one in self.setpoints)
        )
        check_shape(self.gains, (outputs * (predictor.memory + 1), outputs), "the observer's gains")
        check_shape(self.points, (len(self.points) or 1, len(predictor.origin)), "points")
        check_shape(self.spare, (moved, self.spare.size // max(moved, 1)), "spare")
        if {len(self.limits), len(self.rate_limit)} != {moved} or {
            len(one) for one in (self.setpoints, self.weights, self.output_limits)
        } != {outputs}:
            raise OptionError(f"The controller needs settings for {moved} actuators and {outputs} outputs.")
        if not SHORTEST <= self.horizon - predictor.depth <= LONGEST:
            least, most = predictor.depth + SHORTEST, predictor.depth + LONGEST
            raise OptionError(f"The horizon is {self.horizon}. Give from {least} to {most} samples.")
        positive = (
            self.effort,
            self.stray,
            max(self.weights),
            *(one for one in self.rate_limit if one is not None),
        )
        if not all(0 < one < math.inf for one in positive) or min(self.weights) < 0:
            raise OptionError("The effort, the stray, the rate limits and some weight must be above 0.")
        if not (self.bounds[0] < self.bounds[1]).all():
            raise OptionError(f"The output limits are {self.output_limits}. Give the lower first.")

    kind = "MPC"

    @property
    def dt(self) -> float:
        return self.model.dt

    @property
    def tuned_on(self) -> str:
        return self.model.fingerprint

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.model, self.held, self.blur)

    @cached_property
    def shape(self) -> Horizon:
        return Horizon(self.horizon, self.predictor.depth)

    @property
    def inputs(self) -> tuple[Signal, ...]:
        """The actuators, in the order of the commands."""
        return tuple(Signal(one.name, one.unit) for one in self.predictor.actuators)

    @property
    def outputs(self) -> tuple[Signal, ...]:
        return tuple(Signal(one.name, one.unit) for one in self.model.outputs)

    @property
    def disturbances(self) -> tuple[Signal, ...]:
        return tuple(Signal(one.name, one.unit) for one in self.predictor.disturbances)

    @property
    def bounds(self) -> Matrix:
        """The outputs' lowest values, and their highest. Open ones are infinite."""
        given = np.array(self.output_limits, dtype=np.float64).T
        return np.where(np.isnan(given), [[-math.inf], [math.inf]], given)

    @property
    def wiring(self) -> Wiring:
        return Wiring(self.inputs, self.outputs, self.limits, self.setpoints, self.held)

    @cached_property
    def layout(self) -> Layout:
        outputs, moved = self.predictor.outputs, len(self.limits)
        past = len(self.predictor.span) * self.predictor.depth
        sizes = [0, *[moved] * 5, moved * MOVES, outputs, outputs, outputs * HISTORY, past, 1, 1]
        return Layout(*np.cumsum(sizes).tolist())

    @property
    def law(self) -> Law:
        """With room of its own to work in, so that loops on other threads do not share it."""
        predictor, shape, moved = self.predictor, self.shape, len(self.limits)
        outputs, depth, size, span = predictor.outputs, predictor.depth, moved * MOVES, predictor.span
        arrays = {name: np.ascontiguousarray(array) for name, array in predictor.arrays.items()}
        neurons = len(arrays["bias"])
        for name in ("weights", "bias", "lift", "hidden", "sharpness"):
            arrays[name] = padded_zeros(*arrays[name].shape[:-1], round_up(neurons, 8))
            arrays[name][..., :neurons] = predictor.arrays[name]
        rows = np.eye(size)
        if any(self.rate_limit):
            rows = np.vstack([rows, np.kron(np.eye(moved), np.diff(np.eye(MOVES), axis=0))])
        limited = np.flatnonzero(np.isfinite(self.bounds).any(axis=0)).tolist()
        signals, lags = predictor.terms.T
        first = int(lags[(signals >= outputs) & (signals < outputs + moved)].min(initial=depth))
        checks = np.array([(o, k) for o in limited for k in shape.checks(first)], dtype=np.int64).reshape(
            -1, 2
        )
        floor, ceiling = ((self.bounds - predictor.middle[:outputs]) / span[:outputs]).clip(
            -FARTHEST, FARTHEST
        )
        most = np.array([one or math.inf for one in self.rate_limit]) * self.dt / span[outputs:][:moved]
        penalty, homing = shape.penalties(self.effort, self.spare)
        columns = depth + self.horizon + 1
        work = Work(
            track=np.zeros((len(span), columns)),
            inside=np.zeros((len(span), columns)),
            effects=padded_zeros(outputs * columns, size),
            goal=np.zeros((outputs, self.horizon + 1)),
            x=np.zeros(len(lags)),
            excess=np.zeros(len(lags)),
            neurons=padded_zeros(3, len(arrays["bias"])),
            base=np.zeros(outputs),
            qp=Programme.blank(size, len(rows), len(checks)),
        )
        return Law(
            at=self.layout, activation=activation_named(self.model.network.activation).code, depth=depth,
            rounds=size + len(rows) + CHECKS * len(limited), effort=float(self.effort), stray=float(self.stray),
            middle=predictor.middle, span=span, terms=predictor.terms, **arrays,
            gains=np.array(self.gains, order="C"), importance=np.square(self.weights, dtype=np.float64),
            basis=np.ascontiguousarray(np.vstack([np.zeros((depth, MOVES)), shape.basis])), gaps=shape.gaps * 1.0,
            carried=shape.carried,
            bend=shape.bend, penalty=np.ascontiguousarray(penalty), homing=np.ascontiguousarray(homing), rows=rows,
            max_move=most.clip(max=FARTHEST), checks=checks, floor=floor.copy(), ceiling=ceiling.copy(), work=work,
        )  # fmt: skip

    def start_state(self, u: Vector, y: Vector, d: Vector) -> Vector:
        """The state of a loop that rests at these levels, with the inputs moved within the limits."""
        predictor, (low, high) = self.predictor, np.transpose(self.limits)
        u, zeros = np.clip(u, low, high), np.zeros(predictor.outputs)
        level, rest = np.split((np.concatenate([y, u, d]) - predictor.middle) / predictor.span, [len(zeros)])
        inputs, past = rest[: len(u)], np.append(zeros, rest).repeat(predictor.depth)
        plan, setpoints = inputs.repeat(MOVES), level.repeat(HISTORY)
        return np.concatenate([u, low, high, inputs, inputs, plan, level, zeros, setpoints, past, [1, 0]])

    def linear_law(self, levels: Matrix) -> LinearLaw:
        """The law for small changes around each row of the model's `levels`."""
        local = Locals(self.predictor, self.predictor.tangents(levels))
        return LinearLaw(
            local.planned(self.shape, np.square(self.weights), self.effort, self.spare), self.gains
        )

    @cached_property
    def settling(self) -> float:
        """The loop's slowest time constant on its own model, in samples. Infinite if it is unstable."""
        return self.linear_law(self.points).settling

    def feedback(self, y: Matrix, inputs: Matrix | None = None) -> LinearLaw:
        """Around the rest that is nearest to each row, with the disturbances as at the first of `points`."""
        predictor, levels = self.predictor, []
        usual = {
            int(place): self.points[0, place]
            for place in predictor.places[predictor.outputs + len(self.limits) :]
        }
        for row in y:
            start = self.points[
                np.abs((self.points[:, : len(row)] - row) / predictor.span[: len(row)]).sum(1).argmin()
            ]
            fixed = predictor.fixed | usual | dict(list(enumerate(row))[: len(self.limits)])
            levels.append(
                [*nearest_equilibrium(self.model, self.model.equation, fixed, start[None]), start][0]
            )
        return self.linear_law(np.array(levels))

    def typical_gain(self, y: float) -> float:
        return float(self.linear_law(self.points[:1]).realisation(self.dt)[3][0, 0, 0])

    def with_limits(self: Settings, low: ArrayLike, high: ArrayLike) -> Settings:
        """This controller with the real limits of its actuators: one for all, or one for each."""
        ends = (np.broadcast_to(end, len(self.limits)).tolist() for end in (low, high))
        return replace(self, limits=tuple(zip(*ends, strict=True)), limits_assumed=False)

    def summary(self) -> dict[str, Any]:
        plain = (
            "kind", "dt", "horizon", "effort", "limits", "limits_assumed", "rate_limit", "setpoints", "weights",
            "output_limits", "held", "ms_95", "warnings",
        )  # fmt: skip
        sides = ("inputs", "outputs", "disturbances")
        names = {side: [one.name for one in getattr(self, side)] for side in sides}
        return {name: getattr(self, name) for name in plain} | names | {"moves": self.shape.knots}

    @property
    def rows(self) -> list[list[str]]:
        """Each signal, its role and its settings, in words."""
        rows = []
        for one, limits, rate in zip(self.inputs, self.limits, self.rate_limit, strict=True):
            text = (
                "limits {} to {}".format(*spelled(limits)) + " (assumed from the log)" * self.limits_assumed
            )
            rows.append([one.label, "moved", text + (f"; at most {rate:.4g} per second" if rate else "")])
        for one, ends, weight, limit in zip(
            self.outputs, self.setpoints, self.weights, self.output_limits, strict=True
        ):
            facts = ["set points {} to {}".format(*spelled(ends)) if weight else "no set point"]
            facts += [f"weight {weight:.3g}"] * (weight not in (0, 1))
            sides = zip(("above", "below"), limit, strict=True)
            facts += [f"kept {side} {end:.6g}" for side, end in sides if end is not None]
            rows.append([one.label, "controlled" if weight else "watched", "; ".join(facts)])
        rows += [[one.label, "read", "fed forward"] for one in self.disturbances]
        return rows + [[name, "held", f"at {value:.4g}"] for name, value in self.held.items()]

    @property
    def plan(self) -> str:
        seconds = self.horizon * self.dt
        return f"Every {self.dt:.4g} s, it plans {MOVES} moves for the next {self.horizon} samples ({seconds:.4g} s)."

    def __str__(self) -> str:
        return f"MPC. {self.plan}\n{table(self.rows)}"


class MPC(MPCSettings):
    """`MPCSettings`, which never change, and the `state` of one running loop, which `reset` and `step` do.

    Signals are arrays in the order of `inputs`, `outputs` and `disturbances`. A single one may be a number.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.state: Vector = np.full(self.layout.size, math.nan)
        """Laid out as `layout` says. It is NaN until the first sample, and is not saved."""

    @cached_property
    def _running(self) -> Law:
        return self.law

    @property
    def failures(self) -> int:
        """The samples on end in which no plan was found, and the commands were held."""
        return int(np.nan_to_num(self.state[self.layout.failures]))

    def reset(self, u: ArrayLike, y: ArrayLike, d: ArrayLike = ()) -> None:
        """Start without a bump from the present inputs, outputs and measured disturbances."""
        levels = _row(u, "u", self.inputs), _row(y, "y", self.outputs), _row(d, "d", self.disturbances)
        if not np.isfinite(np.concatenate(levels)).all():
            raise OptionError(f"Cannot start from u = {u!r}, y = {y!r} and d = {d!r}. Give finite numbers.")
        self.state[:] = self.start_state(*levels)

    def step(
        self, setpoint: ArrayLike, measurement: ArrayLike, d: ArrayLike = (), ahead: ArrayLike | None = None
    ) -> Vector:
        """The inputs to apply until the next sample. Without a `reset`, the loop starts from u = 0.

        `ahead` has the coming set points, a row for each period from the next on. Its last row is taken to last.
        """
        outputs = self.model.outputs
        r, y = _row(setpoint, "setpoint", outputs)[None], _row(measurement, "measurement", outputs)
        d, moved = _row(d, "d", self.predictor.measured), len(self.limits)
        if ahead is not None and (coming := np.atleast_1d(np.asarray(ahead))[: self.horizon]).size:
            if coming.size != len(coming) * len(y):
                raise OptionError(f"ahead has the shape {np.shape(ahead)}. Give rows of {len(y)} set points.")
            r = np.vstack([r, coming.reshape(-1, len(y))], dtype=np.float64)
        if math.isnan(self.state[0]):
            if not np.isfinite(np.append(y, d)).all():
                return np.clip(np.zeros(moved), *np.transpose(self.limits))
            self.state[:] = self.start_state(np.zeros(moved), y, d)
        step_law(self._running, self.state, np.ascontiguousarray(r), y, d)
        return self.state[:moved].copy()


def _row(values: ArrayLike | None, name: str, signals: Any) -> Vector:
    row = np.array(() if values is None else values, dtype=np.float64).ravel()
    if len(row) != len(signals):
        raise OptionError(f"{name} has {len(row)} values, and this controller takes {len(signals)}.")
    return row
