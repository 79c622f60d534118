"""Joining the estimate of each output into one model, in the user's units."""

import math
from dataclasses import replace

import numpy as np

import pwlnn
from pwlnn.arrays import Matrix
from pwlnn.identification import parameters as p
from pwlnn.identification.cautions import cautions
from pwlnn.identification.estimate import FOLDS, Equations, Estimate
from pwlnn.identification.experiment import Experiment
from pwlnn.identification.misfit import RATES, unmodelled
from pwlnn.identification.networks.pieces import fitted_pieces
from pwlnn.identification.options import IdentifyOptions
from pwlnn.identification.ridges import input_dead_zone
from pwlnn.identification.weights import Weights
from pwlnn.models.equation import Equation
from pwlnn.models.lags import Lags
from pwlnn.models.model import Block, HeldOut, Input, Model, Origin, Output, Unmodelled
from pwlnn.models.region import Region
from pwlnn.models.scores import fit_percent
from pwlnn.numerics.activations import activation_named
from pwlnn.numerics.network import Network
from pwlnn.signals.data import runs

PIECES_OF_A_DRAW = 16


def assemble(experiment: Experiment, estimates: list[Estimate], options: IdentifyOptions) -> Model:
    equation = _equation(experiment, [one.likeliest for one in estimates])
    draws = zip(*_with_one_activation(estimates, equation.network.activation), strict=True)
    alternatives = tuple(
        _equation(
            experiment,
            [replace(one.likeliest, weights=weights) for one, weights in zip(estimates, draw, strict=True)],
        )
        for draw in draws
    )
    alternatives = tuple(sorted(alternatives, key=lambda one: (one.lags.y, one.lags.u)))
    shares = [
        [
            unmodelled(one.surprises, part.copy(), one.record.pace, one.dispersion)
            for part in one.contributions.T
        ]
        for one in estimates
    ]
    origin = Origin(
        pwlnn.__version__,
        tuple(log.source for log in experiment.logs),
        len(estimates[0].record),
        str(options.effort).strip().lower(),
        int(options.seed),
        options.fixed,
        _blocks(experiment, estimates[0]),
        experiment.notes,
    )
    model = Model(
        equation,
        experiment.dt,
        tuple(_input(experiment, index, estimates) for index in range(len(experiment.inputs))),
        tuple(_output(experiment, index, one) for index, one in enumerate(estimates)),
        _region(experiment, equation.lags),
        alternatives,
        _equation(experiment, [one.linear for one in estimates]),
        (),
        tuple(
            _held_out(abs(float(scale)), one) for scale, one in zip(experiment.scale, estimates, strict=False)
        ),
        origin,
        Unmodelled(RATES / experiment.dt, np.array(shares)),
        tuple(one.observer for one in estimates),
    )
    return replace(model, warnings=experiment.warnings + cautions(model, estimates))


def _with_one_activation(estimates: list[Estimate], activation: str) -> list[list[Weights]]:
    """Each output's draws. They are joined into equations, so smooth ones are cut up if any other is kinked."""
    if len({draw.activation for one in estimates for draw in one.draws if len(draw.output)}) < 2:
        return [one.draws for one in estimates]

    def cut(one: Estimate, draw: Weights) -> Weights:
        if draw.activation == activation or not len(draw.output):
            return draw
        phi = draw.regressors(one.record, one.record.y)
        return fitted_pieces(draw, phi, activation_named(activation), PIECES_OF_A_DRAW * len(draw.output))

    return [[cut(one, draw) for draw in one.draws] for one in estimates]


def _equation(experiment: Experiment, parts: list[Equations]) -> Equation:
    """One equation for all outputs: the neurons and the bypass of each see only its own lags."""
    outputs, each = len(parts), [part.weights for part in parts]
    terms = [
        [(signal + outputs - 1 if signal else index, lag) for signal, lag in one.terms.tolist()]
        for index, one in enumerate(each)
    ]
    used = sorted({term for own in terms for term in own})
    per_signal = [[lag for signal, lag in used if signal == place] for place in range(len(experiment.scale))]
    lags, column = Lags(per_signal[:outputs], per_signal[outputs:]), {term: i for i, term in enumerate(used)}
    scale = experiment.scale[lags.terms[:, 0]]

    hidden, output, bypass = [], [], []
    for index, (weights, own) in enumerate(zip(each, terms, strict=True)):
        # From this output's [1, scaled phi] to the model's [1, phi - center].
        place, at = (
            np.zeros((len(own) + 1, len(used) + 1)),
            np.array([column[term] for term in own], dtype=int),
        )
        place[0, 0], place[1 + np.arange(len(own)), 1 + at] = 1.0, 1 / scale[at]
        hidden.append(weights.hidden @ place)
        output.append(np.outer(np.eye(outputs)[index], experiment.scale[index] * weights.output))
        bypass.append(experiment.scale[index] * weights.bypass @ place)

    w, linear = np.vstack(hidden), np.array(bypass)
    network = Network(
        activation=next((one.activation for one in each if len(one.output)), each[0].activation),
        center=experiment.center[lags.terms[:, 0]],
        hidden_weights=w[:, 1:].copy(),
        hidden_bias=w[:, 0].copy(),
        output_weights=np.hstack(output),
        output_bias=experiment.center[:outputs] + linear[:, 0],
        bypass=linear[:, 1:].copy(),
    )
    clamps: Matrix = (
        experiment.center[:outputs] + experiment.scale[:outputs] * np.array([part.clamp for part in parts]).T
    )
    return Equation(lags, network, *np.sort(clamps, axis=0))


def _input(experiment: Experiment, index: int, estimates: list[Estimate]) -> Input:
    """With the backlash and the dead zone that any output shows."""
    signal, place = experiment.inputs[index], len(estimates) + index
    center, scale = float(experiment.center[place]), float(experiment.scale[place])
    for one in (one for one in estimates if index < len(p.paths(one.plant))):
        path = p.paths(one.plant)[index]
        if np.isfinite(path[p.BACKLASH]):
            signal = replace(signal, backlash=abs(scale) * math.exp(path[p.BACKLASH]))
        if np.isfinite(path[p.DEAD_WIDTH]) and np.isnan(path[p.DEAD_SLOPE]):
            low, high = np.sort(center + scale * input_dead_zone(path, one.record.input_facts[index]))
            signal = replace(signal, dead_zone=(float(low), float(high)) if low < high else None)
    return signal


def _output(experiment: Experiment, index: int, one: Estimate) -> Output:
    scale, plant = float(experiment.scale[index]), one.plant
    below, above = one.likeliest.saturates
    output = replace(
        experiment.outputs[index],
        noise=abs(scale) * one.noise * experiment.slowed**0.5,
        integrating=bool(plant[p.INTEGRATORS]),
        saturates=(below, above) if scale > 0 else (above, below),
        sliding=abs(scale) * one.sliding / experiment.dt,
    )
    if np.isnan(plant[p.FRICTION]):
        return output
    first = p.used_inputs(plant)[0]
    gain = (
        p.SMALL
        * math.sinh(plant[p.slot(first, p.GAIN)])
        / float(experiment.scale[len(experiment.outputs) + first])
    )
    return replace(output, friction=abs(math.exp(plant[p.FRICTION]) / gain))


def _region(experiment: Experiment, lags: Lags) -> Region:
    """Around the rows whose lags lie within their piece, or around all if there are few of those."""
    record, y = experiment.records[0], np.column_stack([record.y for record in experiment.records])
    rows = np.concatenate(
        [np.arange(piece.start + lags.longest * bool(piece.start), piece.stop) for piece in record.pieces]
    )
    phi = lags.regressors(record.u.T, y, rows[:: 1 + len(rows) // 200_000])
    phi *= experiment.scale[lags.terms[:, 0]]
    phi += experiment.center[lags.terms[:, 0]]
    return replace(Region.around(phi), rows=len(rows))


def _held_out(scale: float, one: Estimate) -> HeldOut:
    rows = np.isfinite(one.held_out).all(axis=0)
    y, (ours, linear) = one.record.y[rows], one.held_out[:, rows]
    rmse, linear_rmse = (scale * float(np.sqrt(np.mean(errors**2))) for errors in (ours, linear))
    return HeldOut(rmse, fit_percent(y, ours), linear_rmse, fit_percent(y, linear))


def _blocks(experiment: Experiment, one: Estimate) -> tuple[Block, ...]:
    """Where in the logs each fold's held-out rows lie."""
    t = np.concatenate([piece.t for piece in experiment.pieces])[one.record.rows]
    log = np.concatenate([np.full(len(piece.t), piece.log) for piece in experiment.pieces])[one.record.rows]
    spans = sorted(
        (span.start, span.stop - 1, fold) for fold in range(FOLDS) for span in runs(one.folds == fold)
    )
    return tuple(Block(int(log[first]), float(t[first]), float(t[last]), fold) for first, last, fold in spans)
