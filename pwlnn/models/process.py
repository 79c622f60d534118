"""Linear processes, in the one form that margins, rules and the optimiser work on:

    x' = A x + sum_j B_j u[sources[j]](t - delays[j]),    y = C x

where x' is the derivative if `dt` is 0, and the next sample otherwise. Dead time stays exact, and no
polynomial is formed: at a short period its coefficients would lose the poles.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import expm, matrix_balance
from scipy.linalg.lapack import zgees

from pwlnn.arrays import Indices, Matrix, Response, Vector
from pwlnn.errors import OptionError
from pwlnn.models.arx import INTEGRATOR, eigenvalues, transition
from pwlnn.models.lags import Lags


@dataclass(frozen=True, init=False)
class ProcessModel:
    """The transfer function `num(s)/den(s) exp(-delay s)`, with the highest powers of s first."""

    num: tuple[float, ...]
    den: tuple[float, ...]
    delay: float

    def __init__(self, num: ArrayLike, den: ArrayLike, delay: float = 0.0) -> None:
        for name, values in (("num", num), ("den", den)):
            try:
                coefficients = np.trim_zeros(np.array(values, dtype=np.float64).ravel(), "f")
            except (TypeError, ValueError):
                coefficients = np.empty(0)
            if not (len(coefficients) and np.isfinite(coefficients).all()):
                raise OptionError(f"{name} is {values!r}. Give finite coefficients that are not all 0.")
            object.__setattr__(self, name, tuple(coefficients.tolist()))
        if len(self.num) > len(self.den):
            raise OptionError("num has a higher degree than den, which no real process has. Add its lags.")
        if not 0 <= delay < math.inf:
            raise OptionError(f"The delay is {delay}. Give seconds, not below 0.")
        object.__setattr__(self, "delay", float(delay))


@dataclass(frozen=True, eq=False)
class Processes:
    """Processes that share a structure. The first axis of `a` and of `b` (states x taps) runs over them.

    `delays` are in seconds, in rising order, and whole periods if the processes are sampled.
    `c` is a vector for a single loop, and outputs x states for any number of inputs and outputs.
    """

    a: Matrix
    b: Matrix
    c: Vector
    delays: Vector
    dt: float
    sources: Indices = field(default_factory=lambda: np.zeros(1, np.int64))

    def __post_init__(self) -> None:
        object.__setattr__(self, "sources", np.zeros(len(self.delays), np.int64) + self.sources)

    def __len__(self) -> int:
        return len(self.a)

    def __getitem__(self, chosen: Any) -> "Processes":
        chosen = np.atleast_1d(np.arange(len(self))[chosen])
        return replace(self, a=self.a[chosen], b=self.b[chosen])

    @cached_property
    def poles(self) -> Response:
        """Processes x poles, in the s-plane."""
        return s_plane(eigenvalues(self.a) if self.dt else np.linalg.eigvals(self.a), self.dt)

    @property
    def lags(self) -> NDArray[np.int64]:
        return np.rint(self.delays / self.dt).astype(np.int64)

    @property
    def inputs(self) -> int:
        return int(self.sources.max()) + 1

    def response(self, omega: Vector) -> Response:
        """Processes x frequencies, which are in rad/s, and x outputs x inputs unless it is a single loop."""
        (count, order, _), c = self.b.shape, np.atleast_2d(self.c)
        z = np.exp(1j * omega * self.dt) if self.dt else 1j * omega
        # In Schur's form, C (z - A)^-1 takes one substitution, which NumPy does for all frequencies at once.
        forms = (zgees(lambda _: 0, a) for a in self.a)
        upper, basis = map(np.array, zip(*((form[0], form[3]) for form in forms), strict=True))
        seen = np.empty((count, order, len(c), len(z)), np.complex128)
        first, flat = (c @ basis).swapaxes(1, 2), seen.reshape(count, order, -1)
        for k in range(order):
            seen[:, k] = (upper[:, None, :k, k] @ flat[:, :k]).reshape(count, len(c), -1) + first[
                :, k, :, None
            ]
            seen[:, k] /= z - upper[:, k, k, None, None]
        drive, late = self.b.swapaxes(1, 2) @ basis.conj(), np.exp(-1j * np.outer(self.delays, omega))
        each = [
            np.einsum("ptof,tf->pfo", (drive[:, own] @ flat).reshape(count, -1, len(c), len(z)), late[own])
            for own in self.sources == np.arange(self.inputs)[:, None]
        ]
        return each[0][..., 0] if self.c.ndim == 1 else np.stack(each, axis=-1)

    @property
    def balance(self) -> Matrix:
        """Rosenbrock's system matrix at s = 0. At rest, it takes (x, -u) to (0, -y)."""
        (count, order, _), c = self.b.shape, np.atleast_2d(self.c)
        system = np.zeros((count, order + len(c), order + self.inputs))
        system[:, :order, :order] = np.eye(order) * bool(self.dt) - self.a
        system[:, :order, order:] = self.b @ np.eye(self.inputs)[self.sources]
        system[:, order:, :order] = -c
        return system

    @cached_property
    def direction(self) -> Vector:
        """The sign that integral action must have: that of the numerator at s = 0, and 0 if it has none.

        It is the sign of a stable process's gain, and does not flip when a slow pole crosses zero.
        """
        return np.linalg.slogdet(self.balance)[0]

    def continuous(self) -> "Processes":
        """The processes that give these samples behind a hold, by the trapezoidal rule.

        Unlike the matrix logarithm, the rule takes any stable pole to a stable one.
        """
        if not self.dt:
            return self
        unit = np.eye(self.a.shape[1])
        inverse = 2 / self.dt * np.linalg.inv(self.a + unit * (1 + INTEGRATOR))
        return replace(self, a=inverse @ (self.a - unit), b=inverse @ self.b, dt=0.0)

    def sampled(self, dt: float) -> "Processes":
        """The processes as a controller with the period `dt` and a zero-order hold sees them."""
        if self.dt and math.isclose(dt / self.dt, round(dt / self.dt), rel_tol=1e-9):
            return self._every(round(dt / self.dt), dt)
        source = self.continuous()
        count, order, width = source.b.shape
        joined = np.zeros((count, order + width, order + width))
        joined[:, :order] = np.concatenate([source.a, source.b], axis=2)
        whole = expm(joined * dt)[:, :order]
        lags = np.floor(source.delays / dt + 1e-9).astype(int)
        late = np.round(source.delays / dt - lags, 9)
        # A delay that ends inside a period shares its effect between two samples.
        early = whole[:, :, order:].copy()
        for share in np.unique(late[late > 0]):
            early[:, :, late == share] = expm(joined * dt * (1 - share))[:, :order, order:][
                ..., late == share
            ]
        columns = np.concatenate([early, (whole[:, :, order:] - early)[:, :, late > 0]], axis=2)
        taps = lags * self.inputs + self.sources
        return self._joined(whole[:, :, :order], columns, np.append(taps, taps[late > 0] + self.inputs), dt)

    def _every(self, samples: int, dt: float) -> "Processes":
        """Exactly these processes, with the input held for that many samples."""
        columns = [self.b]
        for _ in range(samples - 1):
            columns.append(self.a @ columns[-1])
        lags = (self.lags + np.arange(samples)[:, None]) // samples
        a = np.linalg.matrix_power(self.a, samples)
        return self._joined(
            a, np.concatenate(columns, axis=2), (lags * self.inputs + self.sources).ravel(), dt
        )

    def _joined(self, a: Matrix, columns: Matrix, taps: NDArray, dt: float) -> "Processes":
        """The columns of one tap, which is `lag * inputs + source`, are added up."""
        used, place = np.unique(taps, return_inverse=True)
        (lags, sources), b = divmod(used, self.inputs), columns @ np.eye(len(used))[place]
        return Processes(np.ascontiguousarray(a), b, self.c, lags * dt, dt, sources)

    def later(self, seconds: float) -> "Processes":
        """These processes with so much more dead time, rounded up to whole periods."""
        return replace(
            self, delays=self.delays + (math.ceil(seconds / self.dt) * self.dt if self.dt else seconds)
        )


def s_plane(poles: NDArray, dt: float) -> Response:
    """Poles of a system with the period `dt`, which may be 0, as rates in 1/s."""
    poles = poles.astype(np.complex128)
    return np.asarray(np.log(np.where(np.abs(poles) < 1e-30, 1e-30, poles)) / dt if dt else poles)


def from_arx(
    lags: Lags, coefficients: Matrix, dt: float, source: int | Sequence[int], target: int | Sequence[int]
) -> Processes:
    """From the input `source` to the output `target`, or lists of them, in each of `coefficients`.

    Those are ... x outputs x terms. An input with lag 0 would close an algebraic loop, so it is delayed by
    one sample.
    """
    coefficients = coefficients.reshape(-1, *coefficients.shape[-2:])
    a, heads = transition(lags, coefficients)
    c = np.eye(a.shape[1])[heads[np.asarray(target)]]
    # Other outputs that never reach these would only add poles and delays that are no part of the loop.
    seen: Any = np.atleast_2d(c).any(axis=0)
    feeds = np.abs(a).max(axis=0) > 0
    while (more := feeds[seen].any(axis=0) & ~seen).any():
        seen |= more
    acting = coefficients[:, seen[heads]].any(axis=(0, 1))
    taps: list[tuple[Any, int, Any]] = []
    for place, index in enumerate(np.ravel(source).tolist()):
        own = np.flatnonzero((lags.terms[:, 0] == len(lags.y) + index) & acting)
        ages = lags.terms[own, 1] - (0 not in lags.u[index])
        taps += zip(ages, [place] * len(own), own, strict=True) if len(own) else [(0, place, -1)]
    delays, sources, terms = np.array(sorted(taps)).T
    b = np.zeros((*a.shape[:2], len(taps)))
    b[:, heads] = coefficients[:, :, terms] * (terms >= 0)
    return Processes(a[:, seen][:, :, seen], b[:, seen], c[..., seen], delays * float(dt), float(dt), sources)


def from_system(system: Any, loops: int = 1) -> tuple[Processes, tuple[str, ...]]:
    """A `ProcessModel` or a python-control system as one process for `loops`, and what had to be assumed."""
    if loops > 1:
        if np.shape(getattr(system, "D", 0)) != (loops, loops) or np.any(system.D) or system.dt is True:
            raise OptionError(
                f"{loops} loops need a model, or a python-control state space with {loops} inputs and outputs, "
                "D = 0 and a known dt."
            )
        a, b, c = (np.array(part, dtype=np.float64) for part in (system.A, system.B, system.C))
        return Processes(a[None], b[None], c, np.zeros(loops), float(system.dt or 0.0), np.arange(loops)), ()
    if isinstance(system, ProcessModel):
        return _from_polynomials(np.array(system.num), np.array(system.den), system.delay, 0.0)
    if not hasattr(system, "dt") or not (hasattr(system, "num") or hasattr(system, "A")):
        raise OptionError(
            f"Cannot tune for a {type(system).__name__}. Give a model, a local model, a ProcessModel, "
            "or a python-control transfer function or state space."
        )
    if not system.issiso():
        raise OptionError(
            "The system has several inputs or outputs. Give one loop, as system[output, input]."
        )
    if system.dt is True:
        raise OptionError("The system is discrete, but its period is not given. Set its dt in seconds.")
    dt = float(system.dt or 0.0)
    if hasattr(system, "A") and system.nstates and not np.any(system.D):
        a, b, c = (np.array(part, dtype=np.float64) for part in (system.A, system.B, system.C))
        return Processes(a[None], b[None], c[0], np.zeros(1), dt), ()
    import control

    ratio = control.tf(system)
    checked = ProcessModel(ratio.num[0][0], ratio.den[0][0])
    return _from_polynomials(np.array(checked.num), np.array(checked.den), 0.0, dt)


def _from_polynomials(num: Vector, den: Vector, delay: float, dt: float) -> tuple[Processes, tuple[str, ...]]:
    notes: tuple[str, ...] = ()
    first = len(den) - len(num)
    if dt:
        poles = np.trim_zeros(den, "b")
        lags = Lags(y=range(1, len(poles)), u=range(first, len(den)))
        if not first:
            notes = ("The output answers within the same sample, so the input is delayed by one sample.",)
        return from_arx(lags, np.append(-poles[1:], num)[None] / den[0], dt, 0, 0), notes
    if not first:
        rates = np.abs(np.append(np.roots(num), np.roots(den)))
        lag = 1e-3 / (max(rates.max(initial=0.0), 1 / delay if delay else 0.0) or 1.0)
        den = np.append(lag * den, 0.0) + np.append(0.0, den)
        notes = (f"The process has no lag at high frequencies, so one of {lag:.3g} s is added.",)
    order = len(den) - 1
    companion = np.vstack([-den[1:] / den[0], np.eye(order - 1, order)])
    a, (scale, _) = matrix_balance(companion, permute=False, separate=True)
    b, c = np.eye(order, 1) / scale[:, None], np.pad(num, (order - len(num), 0)) / den[0] * scale
    return Processes(a[None], b[None], c, np.array([delay]), 0.0), notes
