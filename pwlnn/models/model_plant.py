"""An identified model, or one of its draws, as a `Plant`."""

import math
from typing import NamedTuple

import numpy as np

from pwlnn.arrays import Indices, Matrix, Vector
from pwlnn.errors import OptionError
from pwlnn.models.arx import resting, tangents
from pwlnn.models.equation import Equation, Packed, advance
from pwlnn.models.equilibria import Equilibria, nearest_equilibrium, trace_equilibria
from pwlnn.models.levels import sampled_levels
from pwlnn.models.loop import Loop, algebraic_loop_note, held_inputs, wired
from pwlnn.models.model import Model
from pwlnn.models.process import Processes, from_arx
from pwlnn.models.protocol import Plant, connect
from pwlnn.numerics.methods import compiled_method
from pwlnn.signals.wiring import Range, Wiring

MOSTLY_INSIDE = 0.9
"""A run with less than this share inside the model's data gets a warning."""


class ModelMotion(NamedTuple):
    """`u` and `y` are all of the model's signals at its own period, from the rest in row 0 up to `row`.

    The controller's period is `steps` of the model's. The model gets the mean input over each of its periods.
    Between its samples, the sensor reads the line to the sample that would follow if the input stayed `applied`.
    """

    equation: Packed
    sources: Indices
    targets: Indices
    steps: float
    u: Matrix
    y: Matrix
    row: Indices
    applied: Vector
    scratch: Matrix

    @compiled_method
    def measure(self, k: int, y: Vector) -> None:
        row, position = self.row[0], 1 + k * self.steps
        while row + 1 < position + 1e-7:
            row += 1
            for i in range(len(self.sources)):
                self.u[row, self.sources[i]] = self.applied[i]
            advance(self.equation, self.u, self.y, row, row + 1, self.scratch)
        self.row[0], share = row, position - row
        if share > 1e-7:
            advance(self.equation, self.u, self.y, row + 1, row + 2, self.scratch)
        for i in range(len(y)):
            y[i] = self.y[row, self.targets[i]]
            if share > 1e-7:
                y[i] += share * (self.y[row + 1, self.targets[i]] - y[i])

    @compiled_method
    def advance(self, k: int, u: Matrix, loads: Matrix) -> None:
        share = 1 + k * self.steps - self.row[0]
        for i in range(len(self.sources)):
            self.u[self.row[0], self.sources[i]] += (u[k, i] + loads[k, i] - self.applied[i]) * (1 - share)
            self.applied[i] = u[k, i] + loads[k, i]


class ModelPlant(Plant):
    """Its state at rest is the model's levels. `draw` stands in for the model's own equation."""

    def __init__(self, model: Model, wiring: Wiring, dt: float, draw: Equation | None = None) -> None:
        self.model, self.wiring, self.dt, self.equation = model, wiring, dt, draw or model.equation
        self.moved, self.targets = wired(model, wiring)
        measured = [i for i, signal in enumerate(model.inputs) if signal.role == "disturbance"]
        self.sources, self.steps = self.moved + measured, dt / model.dt
        self.held = held_inputs(model, wiring.held if len(model.inputs) > 1 else {}, self.moved)
        self.inputs = [model.inputs[i] for i in self.sources]
        self.outputs = [model.outputs[i] for i in self.targets]
        self.disturbances = [self.held[i] for i in measured]
        self.notes = tuple(
            algebraic_loop_note(Loop(model, source, target, self.held))
            for source, target in zip(self.moved, self.targets, strict=False)
            if 0 in self.equation.lags.u[source]
        )

    def _curve(self, others: Vector, d: Vector) -> Equilibria:
        """Where the first output can rest, with the others and the disturbances at these levels."""
        return trace_equilibria(self.model, self._fixed(others, d, 1))

    def _fixed(self, y: Vector, d: Vector, first: int) -> dict[int, float]:
        """The levels of the inputs that no loop moves, and of the outputs from number `first` on."""
        inputs = self.held | dict(zip(self.sources[len(self.moved) :], d.tolist(), strict=True))
        fixed = {len(self.model.outputs) + index: value for index, value in inputs.items()}
        return fixed | dict(zip(self.targets[first:], y.tolist(), strict=False))

    @property
    def setpoints(self) -> Range | None:
        middles = np.array([(one.low + one.high) / 2 for one in self.model.outputs])
        curve = self._curve(middles[self.targets[1:]], np.array(self.disturbances))
        held = curve.middle[curve.supported, self.targets[0]]
        return tuple(np.quantile(held, [0.1, 0.9])) if len(held) else None

    def equilibrium(self, y: Vector, d: Vector) -> tuple[Vector, Vector]:
        """Among several, it is one that the actuators can hold."""
        outputs, fixed = len(self.model.outputs), self._fixed(y[: len(self.moved)], d, 0)
        if len(self.moved) != len(self.targets):  # As many outputs as the actuators can set.
            found = nearest_equilibrium(self.model, self.equation, fixed, sampled_levels(self.model)[::50])
            found = found[np.argsort(np.abs(found[:, self.targets] - y).sum(axis=1).round(6), kind="stable")]
        else:
            curve = self._curve(y[1:], d)
            found = curve.crossings(self.targets[0], y[0], curve.real)
            if self.equation is not self.model.equation:
                found = nearest_equilibrium(self.model, self.equation, fixed, found)
        if not len(found):
            sensors = [self.model.outputs[i] for i in self.targets]
            place = ", ".join(f"{one.name} = {level:.4g}" for one, level in zip(sensors, y, strict=True))
            data = " and ".join(f"{one.low:.4g} to {one.high:.4g}" for one in sensors)
            raise OptionError(
                f"The model cannot rest at {place}, so the loop cannot start there. Start within its data, {data}."
            )
        limits = list(zip(self.moved, self.wiring.limits, strict=True))
        levels = max(found, key=lambda one: all(low <= one[outputs + i] <= high for i, (low, high) in limits))
        return levels[outputs:][self.sources], levels

    def start(self, u: Vector, state: Vector, samples: int) -> ModelMotion:
        packed, outputs = self.equation.packed, len(self.model.outputs)
        terms = packed.terms.copy()
        for source in self.sources:  # A lag of 0 would close an algebraic loop.
            terms[terms[:, 0] == outputs + source, 1] += 0 in self.equation.lags.u[source]
        rows = (math.ceil(samples * self.steps) + 3, 1)
        return ModelMotion(
            packed._replace(terms=terms), np.array(self.sources), np.array(self.targets), self.steps,
            np.tile(state[outputs:], rows), np.tile(state[:outputs], rows), np.ones(1, np.int64), u.copy(),
            packed.scratch(),
        )  # fmt: skip

    def linearized(self, u: Vector, state: Vector) -> Processes:
        lags = self.equation.lags
        coefficients = tangents(self.equation, resting(lags, state))
        return from_arx(lags, coefficients, self.model.dt, self.moved, self.targets).sampled(self.dt)

    def review(self, motion: ModelMotion) -> tuple[bool, tuple[str, ...]]:
        model, u, y = self.model, motion.u[:-2], motion.y[:-2]
        touched = np.column_stack([y.min(axis=0) <= self.equation.low, y.max(axis=0) >= self.equation.high])
        if np.any(touched & ~np.array([one.saturates for one in model.outputs])):
            return True, ("The loop ran to the edge of the model, so this run says nothing about the plant.",)
        inside = model.inside(u, y, np.linspace(0, len(y) - 1, min(len(y), 500)).astype(np.int64)).mean()
        note = f"For {1 - inside:.0%} of the run, the loop is outside the model's data."
        return False, (note,) if inside < MOSTLY_INSIDE else ()


connect.register(Model, ModelPlant)
