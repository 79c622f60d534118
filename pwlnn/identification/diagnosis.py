"""Why a log cannot give a model, and what to watch for in one that can. The same evidence decides both."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pwlnn.arrays import Mask, Matrix, Vector
from pwlnn.errors import DataError, IdentificationError, OptionError
from pwlnn.identification import parameters as p
from pwlnn.identification.experiment import BETTER_EXPERIMENT, LEAST_ROWS, Experiment
from pwlnn.identification.likelihood import Fit, Likelihood
from pwlnn.identification.moves import leading, linear_moves, noise_moves
from pwlnn.identification.networks.shape import Shape
from pwlnn.identification.options import MOST_FIXED_WEIGHTS, Choices
from pwlnn.identification.record import EXACT, MANY_MOVES, Record
from pwlnn.identification.selection import FINISH, NEAR, Selection, select
from pwlnn.identification.starts import longest_delay
from pwlnn.signals import quality

LEAST_OWN = 0.1
"""The share of an input's spread that the other inputs must not explain."""
COPY_SHIFT = 20
"""A copy of an input that comes up to so many rows earlier or later could pass for a dead time."""
LAW_LAGS, FEEDBACK_SHARE, EXACT_SHARE = 4, 0.05, 0.999
"""Of what an input's own past leaves open, the output's last few values explain this share under a controller,
and this share if nothing but the controller ever moved it."""
STILL = 0.01
"""An input that mostly moves by less than this share of its spread holds still between steps."""
PLAIN = 12.0
"""A gain of so many standard deviations needs no comparison with a model that has no input."""
DECISIVE = 14.0
"""How far the inputs must lower the criterion, over all outputs together: odds of about a thousand to one."""


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """The checks for the output number `output`. Each raises with the cause and what to log next."""

    experiment: Experiment
    output: int

    @property
    def name(self) -> str:
        return self.experiment.outputs[self.output].name

    @property
    def record(self) -> Record:
        return self.experiment.records[self.output]

    @property
    def setpoint_moves(self) -> bool:
        setpoints = [log.r[:, self.output] for log in self.experiment.logs if log.r is not None]
        return any(np.nanmax(r) > np.nanmin(r) for r in setpoints if np.isfinite(r).any())

    def check_room(self, choices: Choices) -> None:
        """Refuse lags or neurons, fixed by the user, that leave too few rows to fit."""
        shape = Shape(*choices.lags((1,), ((1,),) * len(self.record.u)), 0.0, 0.0, choices.neurons or 0)
        if shape.size > MOST_FIXED_WEIGHTS:
            raise OptionError(
                f"These lags and neurons make {shape.size} weights, and the limit is {MOST_FIXED_WEIGHTS}. Give fewer."
            )
        rows = sum(int(self.record.known[piece][shape.reach :].sum()) for piece in self.record.pieces)
        needed = max(LEAST_ROWS // 2, 3 * (len(shape.terms) + 1 + shape.memory), 2 * shape.neurons)
        if rows < needed:
            raise DataError(
                f"In {self.experiment.source}, {rows} rows are left for these lags and neurons, and they need "
                f"{needed}. Log for longer, or give fewer or shorter lags."
            )

    def in_closed_loop(self, record: Record) -> bool:
        """Whether a controller moved an input. Refuse if nothing else did: the likeliest model is then its inverse."""
        closed = moved = self.setpoint_moves
        for signal, u in zip(self.experiment.inputs, record.u, strict=True):
            rows = np.concatenate(
                [np.arange(piece.start + 4 * LAW_LAGS, piece.stop) for piece in record.pieces]
            )
            own = np.array([u[rows - lag] for lag in range(4 * LAW_LAGS + 1)]).T
            free = ((own[:, :LAW_LAGS] > u.min()) & (own[:, :LAW_LAGS] < u.max())).all(axis=1) & record.known[
                rows
            ]
            moves = np.abs(np.diff(own[:, : LAW_LAGS + 1])).max(axis=1, initial=0.0)
            if np.count_nonzero(moves[free]) < max(LEAST_ROWS, len(rows) // 5):
                continue
            y = np.array([record.y[rows - lag] for lag in range(LAW_LAGS)]).T
            rounding = (quality.quantisation(u) or 0.0) ** 2 / 12
            if not moved and _is_law(own, y, free, rounding):
                raise self._shows_controller(signal.name)
            calm = free & (moves <= np.quantile(moves[free], 0.9))
            before, after = (
                unexplained(own[calm, 0], each[calm])
                for each in (own[:, 1:], np.hstack([own[:, 1:], y[:, 1:]]))
            )
            closed |= after < (1 - FEEDBACK_SHARE) * before
        return closed

    def earlier(self, selection: Selection) -> Fit | None:
        """A fit in which an input acts within the same sample, if that is far likelier. Refuse if it acts sooner still.

        A controller answers the output at once too, but against the plant's sign, and never in steps alone.
        """
        best, likelihood = selection.best, Likelihood(selection.best.record)
        stepped = np.median(np.abs(np.diff(best.record.u)), axis=1) < STILL
        starts = np.array([likelihood.with_gains(plant) for plant in leading(best)])
        signs = np.sign(p.paths(best.plant)[:, p.GAIN])
        starts = starts[((np.sign(p.paths(starts)[..., p.GAIN]) != -signs) | stepped).all(axis=1)]
        if not len(starts):
            return None
        fit = likelihood.fit(likelihood.ranked(starts)[0], FINISH)
        lags = np.array([p.lag(fit.plant, index) for index in range(len(signs))])
        index = int(np.nanargmin(lags))
        dispersion = Selection.of([fit, best]).dispersion
        turned = (np.sign(p.paths(fit.plant)[:, p.GAIN]) == -signs) & ~stepped
        if (
            lags[index] > 0.9
            or turned.any()
            or fit.evidence.criterion(dispersion) > best.evidence.criterion(dispersion) - NEAR
        ):
            return None
        actuator = self.experiment.inputs[index].name
        if (
            not stepped[index]
            and np.median(np.abs(fit.trace.errors)) < best.record.noise / 2
            and best.record.input_facts[index, 2] < 0.1
        ):
            raise self._shows_controller(actuator)
        # A lead that quick lags take back is none: smoothing a log to a longer period gives that.
        rates = np.exp(fit.plant[p.LAGS + 1 : p.PAIRS])
        if lags[index] + np.sum(1 / np.expm1(rates[rates > 0.5])) < -0.5:
            own = sliding_window_view(np.diff(best.record.u[index]), 4 * LAW_LAGS)
            if unexplained(own[:, -1], own[:, :-1]) < FEEDBACK_SHARE * own.var():
                return None  # So smooth an input foretells itself, and a lead is as good as a zero.
            raise IdentificationError(
                f"In {self.experiment.source}, {self.name} moves about {1 - lags[index]:.0f} samples before {actuator} "
                f"does, so {actuator} was logged late, or is no cause of {self.name}. The true dead time is then "
                "unknown. Log the command as it is sent, on the same clock as the measurement."
            )
        plant = fit.plant.copy()
        plant[p.EARLIEST], p.paths(plant)[:, p.DELAY] = 0.0, np.log1p(lags.clip(0.05))
        return likelihood.fit(plant, FINISH)

    def check_explained(self, selection: Selection, jobs: int | None) -> float:
        """How far the inputs lower the criterion. Refuse an output that its own drift and noise explain as well."""
        best = selection.best
        if math.isfinite(selection.scores[0]) and _is_plain(selection):
            return math.inf
        alone = best.plant.copy()
        alone[p.INPUTS :], alone[[p.LOAD, p.MOTION]] = (
            np.nan,
            np.maximum(alone[[p.LOAD, p.MOTION]], math.log(best.record.noise)),
        )
        rivals = select(
            [best.likelihood.fit(alone, FINISH)], linear_moves() + noise_moves(), jobs, events=False
        )
        lead = min(fit.evidence.criterion(selection.dispersion) for fit in rivals.fits) - selection.scores[0]
        if lead > 0:
            return float(lead)
        raise self.unexplained()

    def unexplained(self) -> IdentificationError:
        inputs = " or ".join(signal.name for signal in self.experiment.inputs)
        reasons = [quality.excitation(u) for u in self.record.u]
        start = f"No model explains {self.name} from {inputs} in {self.experiment.source}: "
        if all(reason.weak for reason in reasons):
            return IdentificationError(
                f"{start}{inputs} {reasons[0].reason}, which shows no dynamics: {self.name} might as well have "
                f"drifted so by itself. {BETTER_EXPERIMENT}"
            )
        return IdentificationError(
            f"{start}its own drift and noise explain it as well. Check that these are the right columns and that "
            f"the sensor works. Then move {inputs} enough to move {self.name} well beyond its noise. "
            + BETTER_EXPERIMENT
        )

    def check_delays(self, fit: Fit) -> None:
        """Refuse a dead time that ran into the search's limit: the true one may be any longer."""
        limit = longest_delay(fit.record)
        for index in p.used_inputs(fit.plant).tolist():
            if p.slot(index, p.DELAY) in fit.free and limit < p.lag(fit.plant, index) < len(fit.record):
                raise IdentificationError(
                    f"In {self.experiment.source}, {self.name} seems to answer {self.experiment.inputs[index].name} "
                    f"after over {limit * self.experiment.dt:.4g} s, the longest dead time that this log can show. "
                    "Log for longer, or give a longer `model_dt=` or the `delay=`."
                )

    def _shows_controller(self, actuator: str) -> IdentificationError:
        return IdentificationError(
            f"In {self.experiment.source}, {actuator} follows {self.name} sample by sample, as under a controller "
            "whose set point never moves. Such a log shows the controller and not the plant. Log again while you "
            "step the set point, or in manual mode. If the plant itself answers within the same sample, give "
            "`delay=0`."
        )


def check_independent(experiment: Experiment) -> None:
    """Refuse inputs that move together: any share of their joint effect could be given to either."""
    u = experiment.records[0].u
    reach = min(COPY_SHIFT, u.shape[1] // 10)
    for index in range(1, len(u)):
        target = u[index, reach : u.shape[1] - reach] - u[index, reach : u.shape[1] - reach].mean()
        spread = np.linalg.pinv(np.atleast_2d(np.cov(u[:index])), hermitian=True)
        shared = (
            u[:index, start : start + len(target)] @ target / len(target) for start in range(2 * reach + 1)
        )
        if max(one @ spread @ one for one in shared) > (1 - LEAST_OWN**2) * target.var():
            name, *others = (experiment.inputs[i].name for i in (index, *range(index)))
            raise DataError(
                f"In {experiment.source}, {name} moves together with {' and '.join(others)}, so their effects "
                f"cannot be told apart. Leave {name} out, or log again and step each input on its own."
            )


def _is_plain(selection: Selection) -> bool:
    """Whether a gain is beyond doubt."""
    best, many = selection.best, selection.best.record.moves > MANY_MOVES
    if many and all(quality.excitation(u).weak for u in best.record.u):
        return False  # Any smooth drift is some function of one sweep, however sure the gain then seems.
    own = np.isin(best.free, [p.slot(index, p.GAIN) for index in range(len(best.record.u))])
    precision = best.information / selection.dispersion + np.diag(best.likelihood.priors[best.free, 1] ** -2)
    deviations = np.sqrt(np.abs(np.diag(np.linalg.pinv(precision))))[own]
    return bool((np.abs(np.tanh(best.plant[best.free[own]])) > PLAIN * deviations).any())


def _is_law(own: Matrix, y: Matrix, free: Mask, rounding: float) -> bool:
    """Whether the input, `own[:, 0]`, follows from its own past and the output's, as far as its limits allow."""
    columns = np.column_stack([own[:, 1:], y, np.ones(len(y))])
    law = columns @ np.linalg.lstsq(columns[free], own[free, 0], rcond=None)[0]
    unlimited = ((own[:, 1:LAW_LAGS] > own.min()) & (own[:, 1:LAW_LAGS] < own.max())).all(axis=1) & (
        free | np.roll(free, 1)
    )
    left = np.mean((own[:, 0] - law.clip(own.min(), own.max()))[unlimited] ** 2)
    before = unexplained(own[free, 0], own[free, 1:])
    return bool(left < min((1 - EXACT_SHARE) * before + 2 * rounding, before / 2) and before > EXACT**2)


def unexplained(target: Vector, regressors: Matrix) -> float:
    """The mean square that least squares with a constant leaves."""
    target, regressors = target - target.mean(), regressors - regressors.mean(axis=0)
    return float(np.mean((target - regressors @ np.linalg.lstsq(regressors, target, rcond=None)[0]) ** 2))
