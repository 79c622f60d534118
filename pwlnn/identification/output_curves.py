"""A fitted plant whose gain or speed changes with its output, as the weights of a network: its `chords`."""

from collections.abc import Callable

import numpy as np

from pwlnn.arrays import Vector
from pwlnn.identification import parameters as p
from pwlnn.identification.chords import RestingModels
from pwlnn.identification.record import Record
from pwlnn.identification.weights import Weights


def resting_models(plant: Vector, record: Record, linear: Weights) -> Callable[[float], RestingModels]:
    """For any load. `linear` is the plant's equation in z at its usual speed."""
    y, z = p.output_curve(plant, record)
    lags_of, past = linear.lags_of(1 + len(record.u)), np.append(False, linear.terms[:, 0] == 0)
    own, *gains = linear.bypass @ lags_of
    speeds, way = p.speed(plant, z), np.array(gains) / (np.sum(np.square(gains)) + 1e-300)
    local = np.where(past, linear.bypass, np.outer(speeds / np.gradient(z, y), linear.bypass))
    damping = p.damping(plant, p.scales(plant, record))
    local[:, 1:3] -= np.outer(speeds - 1, [1 - own + damping, -damping])

    def under(load: float) -> RestingModels:
        rest = np.column_stack([y, np.outer((1 - own) * z - load, way)]) @ lags_of.T + np.eye(1, len(past))
        return RestingModels.through(linear, rest, local, record.y)

    return under
