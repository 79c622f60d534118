"""A model with an inner loop closed, on which the outer loop of a cascade is tuned like any other.

Fixed gains make the law a difference equation, D u = R r - C y. So the actuator's last value becomes one more
output, clamped at its limits, and the inner set point takes its place among the inputs. The old regressors are
then linear in the new ones, which carries the network, its draws and the region of the data over exactly.
"""

from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.polynomial import Polynomial

from pwlnn.arrays import Matrix, Vector
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.stability import check_stable
from pwlnn.errors import ExportError, OptionError, TuningError
from pwlnn.models.arx import resting
from pwlnn.models.equation import Equation
from pwlnn.models.lags import Lags
from pwlnn.models.levels import sampled_levels
from pwlnn.models.loop import wired
from pwlnn.models.model import Input, Model, Output, Unmodelled
from pwlnn.models.region import Region


def with_inner_loop(model: Model, inner: PID) -> Model:
    """The plant as the outer loop of a cascade sees it: `inner` runs, and its set point is the input.

    `inner` has fixed gains, no feedforward, no rate limit and the model's period. The model's uncertainty
    carries over, so the outer loop has an `ms_95`.
    """
    if not (isinstance(model, Model) and isinstance(inner, PID) and len(model.outputs) > 1):
        raise OptionError(
            "A cascade needs a model with the inner and the outer output, and the inner loop's PID."
        )
    if (
        inner.knots
        or inner.feedforward
        or inner.rate_limit
        or not np.isclose(inner.dt, model.dt)
        or not inner.ki
    ):
        raise OptionError(
            "The inner loop must be linear, with integral action, at the model's period. Tune it with `fixed=True` "
            "and `feedforward=False`, and without `rate_limit=` or `tune(dt=)`."
        )
    try:
        check_stable(model, inner)
    except ExportError as error:
        raise TuningError(str(error)) from None
    (source,), (target,) = wired(model, inner.wiring)
    actuator, sensor, outputs = model.inputs[source], model.outputs[target], len(model.outputs)
    levels = sampled_levels(model)
    levels = np.insert(levels, outputs, levels[:, outputs + source], axis=1)
    levels[:, outputs + 1 + source] = levels[:, target]

    def closed(equation: Equation) -> Equation:
        net, (lags, law, old) = equation.network, _regressors(equation.lags, inner, source, target)
        center = resting(lags, levels.mean(axis=0))
        moved = old @ center - net.center
        network = replace(
            net, center=center, hidden_weights=net.hidden_weights @ old,
            hidden_bias=net.hidden_bias + net.hidden_weights @ moved, bypass=np.vstack([net.bypass @ old, law]),
            output_weights=np.pad(net.output_weights, ((0, 1), (0, 0))),
            output_bias=np.append(net.output_bias + net.bypass @ moved, law @ center), training=None,
        )  # fmt: skip
        low, high = inner.limits or (actuator.low, actuator.high)
        return Equation(lags, network, np.append(equation.low, low), np.append(equation.high, high))

    equation, region = closed(model.equation), model.region
    old, center = _regressors(model.lags, inner, source, target)[2], equation.network.center
    moved = region.directions @ (old @ center - region.center)
    samples = resting(equation.lags, levels)
    setpoint = Input(f"{sensor.name} set point", sensor.unit, *(inner.setpoints or (sensor.low, sensor.high)))
    last = Output(f"last {actuator.name}", actuator.unit, actuator.low, actuator.high, saturates=(True, True))
    return Model(
        equation, model.dt, (*model.inputs[:source], setpoint, *model.inputs[source + 1 :]), (*model.outputs, last),
        Region(center, region.directions @ old, region.low - moved, region.high - moved, samples, region.rows),
        tuple(map(closed, model.alternatives)), warnings=model.warnings + inner.warnings,
        unmodelled=model.unmodelled and _through_inner(model.unmodelled, source, target),
    )  # fmt: skip


def _through_inner(missed: Unmodelled, source: int, target: int) -> Unmodelled:
    """From the inner set point, an output answers as its own response over the inner one's, so both errors add."""
    shares = np.pad(missed.shares, ((0, 1), (0, 0), (0, 0)))
    shares[:, source] += missed.shares[target, source]
    return Unmodelled(missed.frequencies, shares)


def _difference_equation(pid: PID) -> tuple[Vector, Vector, Vector]:
    """D, R and C, in rising powers of 1/z, with D starting at 1."""
    (kp, ki, kd, tf), s, one = pid.table[0].tolist(), Polynomial([1, -1]) / pid.dt, Polynomial([1])
    derivative, lag = 1 + tf * s if kd else one, pid.setpoint_lag * kp / ki
    top, bottom = map(Polynomial, pid.notch.polynomials(pid.dt)) if pid.notch else (one, one)
    if pid.setpoint_lag == 1:
        reference, held_back = pid.setpoint_weight * kp * s + ki, one
    else:
        reference, held_back = (kp * s + ki) * (1 + pid.setpoint_weight * lag * s), 1 + lag * s
    factors = (
        (s, derivative, bottom, held_back),
        (reference, derivative, bottom),
        ((kp * s + ki) * derivative + kd * s * s, top, held_back),
    )
    d, r, c = (reduce(Polynomial.__mul__, each).coef for each in factors)
    return d / d[0], r / d[0], c / d[0]


def _regressors(lags: Lags, pid: PID, source: int, target: int) -> tuple[Lags, Vector, Matrix]:
    """The new lags, and as rows over their regressors: the actuator's last value, and each old regressor."""
    (d, r, c), outputs = _difference_equation(pid), len(lags.y)
    late = int(0 in lags.u[source])  # As in any loop, an input that would act at once comes a sample later.
    y = [{*own, *range(1, len(c) + 1)} if o == target else {*own} for o, own in enumerate(lags.y)]
    y.append({*range(1, len(d)), *(lag + late - 1 for lag in lags.u[source])} - {0})
    u = [range(1, len(r) + 1) if i == source else own for i, own in enumerate(lags.u)]
    new = Lags([sorted(own) for own in y], [list(own) for own in u])
    unit = dict(zip(map(tuple, new.terms.tolist()), np.eye(len(new.terms)), strict=True))
    sums = ((outputs, -d[1:]), (outputs + 1 + source, r), (target, -c))
    law = np.sum(
        [weight * unit[signal, j + 1] for signal, each in sums for j, weight in enumerate(each)], axis=0
    )
    old = [
        unit.get((outputs, lag + late - 1), law)
        if signal == outputs + source
        else unit[signal + (signal >= outputs), lag]
        for signal, lag in lags.terms.tolist()
    ]
    return new, law, np.array(old)
