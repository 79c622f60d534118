"""A plant model: its equation, and what is known about where and how well it holds."""

import hashlib
import warnings
from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pwlnn.arrays import Indices, Mask, Matrix, Vector, as_columns, check_shape
from pwlnn.errors import DataError, PwlnnWarning
from pwlnn.models.arrangement import arranged
from pwlnn.models.equation import Equation
from pwlnn.models.lags import Lags, spell
from pwlnn.models.observer import Observer
from pwlnn.models.playback import AT_REST, play, rows_needed
from pwlnn.models.region import Region
from pwlnn.numerics.network import Network
from pwlnn.results import Result, table
from pwlnn.signals.data import Data, Signal

Role: TypeAlias = Literal["actuator", "disturbance"]

OUTSIDE = 0.02
"""The share of a run outside the training region at which it is reported."""


@dataclass(frozen=True)
class Input(Signal):
    """An input, with its range in the training data. A disturbance is measured, but no controller moves it.

    `backlash` is the play that the log shows, which the equation leaves out. The equation has the `dead_zone`.
    """

    low: float = 0.0
    high: float = 1.0
    role: Role = "actuator"
    backlash: float = 0.0
    dead_zone: tuple[float, float] | None = None


@dataclass(frozen=True)
class Output(Signal):
    """An output, with its range in the training data and the standard deviation of its sensor noise.

    An `integrating` output has a pole at exactly 1: its level does not enter its own increment.
    `saturates` says, for the low and the high clamp, whether the data shows a real saturation there.
    A run that touches any other clamp has left the model's region.
    `friction` is as much of the first input that acts on it as dry friction takes away. Over `sliding` units a
    second, the model and all its alternatives slide.
    """

    low: float = 0.0
    high: float = 1.0
    noise: float = 0.0
    integrating: bool = False
    saturates: tuple[bool, bool] = (False, False)
    friction: float = 0.0
    sliding: float = 0.0


@dataclass(frozen=True)
class HeldOut:
    """One output's scores in blocks that were held out of a fit and predicted from the inputs, beside linear ARX."""

    rmse: float
    fit: float
    linear_rmse: float
    linear_fit: float


@dataclass(frozen=True, eq=False)
class Unmodelled:
    """How far the plant's frequency response may lie from that of any of the model's alternatives, for all that
    their structures miss. `shares` (outputs x inputs x `frequencies`, in rad/s) are shares of the response."""

    frequencies: Vector
    shares: Matrix

    def at(self, omega: Vector, output: int, source: int) -> Vector:
        return np.interp(omega, self.frequencies, self.shares[output, source])


@dataclass(frozen=True)
class Block:
    """The time from `start` to `stop` in log number `log`, which the fold `fold` held out."""

    log: int
    start: float
    stop: float
    fold: int


@dataclass(frozen=True)
class Origin:
    """How a model was made. `fixed` is what the user chose."""

    version: str
    sources: tuple[str, ...]
    rows: int
    effort: str
    seed: int
    fixed: dict[str, str]
    blocks: tuple[Block, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Model(Result):
    """A NARX model with the period `dt`, in seconds.

    `equation` is the likeliest plant, and `alternatives` are draws from the posterior, so their lags may differ.
    With `unmodelled`, they are the model's uncertainty. `observers` has one for each output, or none.
    `linear` is the linear ARX model that the scores are compared with.
    """

    equation: Equation
    dt: float
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    region: Region
    alternatives: tuple[Equation, ...] = ()
    linear: Equation | None = None
    warnings: tuple[str, ...] = ()
    held_out: tuple[HeldOut, ...] = ()
    origin: Origin | None = None
    unmodelled: Unmodelled | None = None
    observers: tuple[Observer, ...] = ()

    def __post_init__(self) -> None:
        if not 0 < self.dt < np.inf:
            raise DataError(f"the period is {self.dt}")
        for equation in filter(None, (self.equation, self.linear, *self.alternatives)):
            if (len(equation.lags.u), len(equation.lags.y)) != (len(self.inputs), len(self.outputs)):
                raise DataError("an equation's lags are not those of the model's inputs and outputs")
        counts = {len(self.held_out), len(self.observers)}
        if self.region.center.size != len(self.lags.terms) or not counts <= {0, len(self.outputs)}:
            raise DataError("the region, the scores or the observers belong to another equation")
        if self.unmodelled is not None:
            count = max(self.unmodelled.frequencies.size, 1)
            check_shape(self.unmodelled.frequencies, (count,), "the unmodelled frequencies")
            check_shape(
                self.unmodelled.shares, (len(self.outputs), len(self.inputs), count), "the unmodelled shares"
            )

    @property
    def lags(self) -> Lags:
        return self.equation.lags

    @property
    def network(self) -> Network:
        return self.equation.network

    @property
    def fingerprint(self) -> str:
        """A digest of the equation and the period, by which a controller knows its model."""
        digest = hashlib.sha256(repr((float(self.dt), self.network.activation)).encode())
        for part in (self.lags.terms, self.equation.packed.activation, *self.equation.arrays):
            digest.update(np.asarray(part, dtype="<f8").tobytes())
        return digest.hexdigest()[:16]

    def simulate(self, u: ArrayLike | Data, y_init: ArrayLike | None = None) -> Matrix:
        """The free run, one row per row of `u`. It continues from the first outputs `y_init` exactly as given.

        An array `u` has a row every `dt`. A `Data` may have any period, and brings its own first outputs.
        The result is 1-D if there is one output and `y_init` is not 2-D.
        Warns if the run leaves the region of the training data.
        """
        if isinstance(u, Data):
            y = self._simulate_log(u, y_init)
        elif y_init is None:
            raise DataError("Give y_init, the first outputs, for the free run to start from.")
        else:
            inputs = as_columns(u, "u", width=len(self.inputs), finite=True)
            start = self._first_outputs(y_init, len(inputs))
            if len(start) < self.lags.longest:
                _warn(AT_REST.format(given=len(start), needed=self.lags.longest))
            y = self.equation.free_run(inputs, start)
            self._warn_if_outside(inputs, y)
        return y[:, 0] if y.shape[1] == 1 and (y_init is None or np.ndim(y_init) < 2) else y

    def _simulate_log(self, log: Data, y_init: ArrayLike | None) -> Matrix:
        log = self.arranged(log)
        init = rows_needed(self.equation, self.dt, log)
        if y_init is not None:
            start = self._first_outputs(y_init, len(log))
            log.y, init = np.vstack([start, log.y[len(start) :]]), len(start)
        noise = np.array([output.noise for output in self.outputs])
        run = play(self.equation, self.dt, log, init, noise if y_init is None else None)
        for message in run.warnings:
            _warn(message)
        y = np.where(run.given[:, None] & np.isfinite(log.y), log.y, run.y)
        slow = Data(log.u, y, log.dt).resample(self.dt)
        self._warn_if_outside(slow.u, slow.y)
        return y

    def _first_outputs(self, y_init: ArrayLike, rows: int) -> Matrix:
        start = as_columns(y_init, "y_init", width=len(self.outputs), finite=True)
        if not 0 < len(start) <= rows:
            raise DataError(f"y_init has {len(start)} rows. Give the first 1 to {rows} outputs.")
        return start

    def _warn_if_outside(self, u: Matrix, y: Matrix) -> None:
        # An odd stride over about 500 rows: the check must not cost more than the run.
        share = 1 - self.inside(u, y, np.arange(0, len(u), len(u) // 500 | 1)).mean()
        if share > OUTSIDE:
            _warn(outside_warning(share))

    def inside(self, u: Matrix, y: Matrix, rows: Indices) -> Mask:
        """Whether the regressors at `rows` are in the region of the training data, or are not known."""
        parts = []
        for first in range(0, max(len(rows), 1), 20_000):
            phi = self.lags.regressors(u, y, rows[first : first + 20_000])
            parts.append(self.region.contains(phi) | np.isnan(phi).any(axis=1))
        return np.concatenate(parts)

    def arranged(self, log: Data) -> Data:
        """`log` with the model's signals, in the model's order."""
        return arranged(log, self.inputs, self.outputs)

    def to_control(self) -> Any:
        """The whole model as a discrete-time `control.NonlinearIOSystem`."""
        from pwlnn.models.nonlinear_system import nonlinear_system

        return nonlinear_system(self.equation, self.dt)

    @property
    def _arrow(self) -> str:
        return " -> ".join(", ".join(signal.label for signal in side) for side in (self.inputs, self.outputs))

    def summary(self) -> dict[str, Any]:
        return {
            "dt": self.dt,
            "inputs": [asdict(signal) for signal in self.inputs],
            "outputs": [asdict(signal) for signal in self.outputs],
            "lags": asdict(self.lags),
            "activation": self.network.activation,
            "neurons": self.network.neurons,
            "held_out": {o.name: asdict(s) for o, s in zip(self.outputs, self.held_out, strict=False)},
            "origin": self.origin and asdict(self.origin),
            "warnings": self.warnings,
        }

    def _lags_line(self, output: int) -> str:
        """The lags that one output's equation really uses."""
        net, (signals, lags) = self.network, self.lags.terms.T
        used = (net.bypass[output] != 0) | net.hidden_weights[net.output_weights[output] != 0].any(axis=0)
        parts = [
            f"{signal.name} {spell(lags[used & (signals == index)].tolist())}"
            for index, signal in enumerate((*self.outputs, *self.inputs))
            if used[signals == index].any()
        ]
        return f"Lags{f' for {self.outputs[output].name}' * (len(self.outputs) > 1)}: {'; '.join(parts)}"

    def __str__(self) -> str:
        neurons = self.network.neurons
        kind = f"NARX with {neurons} {self.network.activation} neurons" if neurons else "Linear ARX"
        lines = [
            f"Model {self._arrow}: {kind}, every {self.dt:.6g} s",
            *map(self._lags_line, range(len(self.outputs))),
            *(f"{output.name} integrates." for output in self.outputs if output.integrating),
        ]
        if self.held_out:
            rows = [
                [output.label, one.rmse, f"{one.fit:.1f}%", one.linear_rmse, f"{one.linear_fit:.1f}%"]
                for output, one in zip(self.outputs, self.held_out, strict=True)
            ]
            lines += ["", table(rows, ["Held-out free run", "RMSE", "Fit", "Linear ARX RMSE", "Fit"])]
        return "\n".join(lines)


def outside_warning(share: float) -> str:
    return (
        f"{share:.0%} of the samples are outside the region of the training data, where the model only "
        "extrapolates. Identify it again with a log that covers them."
    )


def _warn(message: str) -> None:
    warnings.warn(message, PwlnnWarning, stacklevel=4)
