"""What the predictive law works on: the layout of its state, its numbers, and its room for one step."""

from typing import NamedTuple

from pwlnn.arrays import Indices, Matrix, Vector
from pwlnn.controllers.predictive.solver import Programme
from pwlnn.numerics.compiled import source_stamp

source_stamp(__name__)


class Layout(NamedTuple):
    """Where each part of the state starts. `u`, `low` and `high` are in the user's units, and may be overwritten.

    `first` holds the inputs at the reset, `past` is signals x depth, oldest first, and `setpoints` is
    outputs x `HISTORY`, newest first. While `fresh` is 1, the load is still to be set so that the past is at rest.
    """

    u: int
    low: int
    high: int
    first: int
    dwelt: int
    plan: int
    level: int
    load: int
    setpoints: int
    past: int
    fresh: int
    failures: int
    size: int


class Work(NamedTuple):
    """Room for one step. `track` is signals x samples, with the present in the column `depth`.

    `inside` has the part of the inputs' tracks that is within the data, and `effects` the derivatives of each
    output's track by the knots. `neurons` has the rows `bias + lift level`, the values and the slopes.
    """

    track: Matrix
    inside: Matrix
    effects: Matrix
    goal: Matrix
    x: Vector
    excess: Vector
    neurons: Matrix
    base: Vector
    qp: Programme


class Numbers(NamedTuple):
    """A controller as kernels and printers take it. Neurons are padded with zeros to whole vectors.

    `gains` has a row for each output and age, then for each load. `basis` starts `depth` samples ago. `rows` is
    the solver's C, `checks` has the output and the sample of each soft row, and `max_move` is scaled.
    """

    at: Layout
    activation: int
    depth: int
    rounds: int
    carried: int
    effort: float
    stray: float
    middle: Vector
    span: Vector
    terms: Indices
    offset: Vector
    leak: Matrix
    bypass: Matrix
    weights: Matrix
    bias: Vector
    lift: Matrix
    hidden: Matrix
    sharpness: Matrix
    below: Matrix
    above: Matrix
    leak_below: Matrix
    leak_above: Matrix
    edges: Matrix
    gains: Matrix
    importance: Vector
    basis: Matrix
    gaps: Vector
    bend: Vector
    penalty: Matrix
    homing: Matrix
    rows: Matrix
    max_move: Vector
    checks: Indices
    floor: Vector
    ceiling: Vector
    work: Work
