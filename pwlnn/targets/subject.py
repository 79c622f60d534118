"""What a bundle is made from: controllers, the signals that they are joined to, and a model if there is one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pwlnn.arrays import Vector
from pwlnn.controllers.predictive.mpc import MPC
from pwlnn.errors import ExportError, OptionError
from pwlnn.models.model import Input, Model, Output
from pwlnn.numerics.network import Network
from pwlnn.signals.data import Signal
from pwlnn.targets import pid_step  # noqa: F401  It registers the PID's step.
from pwlnn.targets.linear_model import linear_model
from pwlnn.targets.loop_step import LoopStep, loop_step


@dataclass(frozen=True)
class Loop:
    """`controller` moves the input number `input` to hold the output number `output`."""

    controller: Any
    step: LoopStep
    input: int
    output: int


@dataclass(frozen=True)
class Subject:
    """Only an `identified` model knows the plant's levels, so only that can be compared with a running plant.

    Without one, the signals' ranges are those of the controllers, and serve the test vectors.
    A static `network` stands alone, with its `classes` if it is a classifier's.
    """

    inputs: tuple[Input, ...] = ()
    outputs: tuple[Output, ...] = ()
    loops: tuple[Loop, ...] = ()
    model: Model | None = None
    identified: bool = False
    mpc: MPC | None = None
    network: Network | None = None
    classes: tuple[Any, Any] | None = None

    @classmethod
    def of(cls, plant: Any, controllers: Sequence[Any] = ()) -> "Subject":
        """`plant` is a model, a linear system, None, a network or a classifier."""
        if not isinstance(plant, Model) and isinstance(network := getattr(plant, "network", plant), Network):
            if controllers:
                raise OptionError(
                    "A network is no plant model. Give the model that the controller was tuned on, or none."
                )
            return cls(network=network, classes=getattr(plant, "classes", None))
        if is_controller(plant) or not (controllers or isinstance(plant, Model)):
            raise OptionError(
                f"Cannot take a {type(plant).__name__} {'as the model' if controllers else 'alone'}. Give a model, "
                "network or classifier, or controllers alone, or a model or linear system and then its controllers."
            )
        if mpc := next((one for one in controllers if isinstance(one, MPC)), None):
            if len(controllers) > 1:
                raise ExportError("An MPC moves every actuator, so it runs alone. Give just that controller.")
            plant = mpc.model if plant is None else plant
            if getattr(plant, "fingerprint", None) != mpc.tuned_on:
                raise ExportError(
                    "The MPC was tuned on another model. Give that model, or none: it has its own."
                )
            return cls(plant.inputs, plant.outputs, (), plant, True, mpc)
        return cls._of_loops(plant, [(one, loop_step(one)) for one in controllers])

    @classmethod
    def _of_loops(cls, plant: Any, steps: list[tuple[Any, LoopStep]]) -> "Subject":
        controllers = [one for one, _ in steps]
        if len({one.dt for one in controllers}) > 1:
            raise ExportError("The controllers have different periods. Tune them with one `tune(dt=)`.")
        if len({one.disturbances for one in controllers} - {()}) > 1:
            raise ExportError("The controllers read different disturbances. Tune them on one model.")
        model: Model | None
        if isinstance(plant, Model):
            inputs, outputs, model = plant.inputs, plant.outputs, plant
            if strangers := [one for one in controllers if one.tuned_on not in (None, plant.fingerprint)]:
                raise ExportError(
                    f"The controller of {strangers[0].output.name} was tuned on another model. "
                    "Give the model that it was tuned on, or tune it again on this one."
                )
        else:
            reading, read = max(steps, key=lambda pair: len(pair[0].disturbances))
            if reading.disturbances and plant is not None:
                raise ExportError("The controller reads disturbances. Export it with its model, or alone.")
            outputs = tuple(Output(one.output.name, one.output.unit, *step.ranges[0]) for one, step in steps)
            inputs = tuple(
                Input(one.input.name, one.input.unit, *one.limits or (-1.0, 1.0)) for one in controllers
            )
            inputs += tuple(
                Input(one.name, one.unit, *span, role="disturbance")
                for one, span in zip(reading.disturbances, read.ranges[1:], strict=True)
            )
            model = None if plant is None else linear_model(plant, reading.dt, inputs, outputs)
        loops = tuple(
            Loop(one, step, _index(one.input, inputs), _index(one.output, outputs)) for one, step in steps
        )
        if min(len({loop.input for loop in loops}), len({loop.output for loop in loops})) < len(loops):
            raise ExportError(
                "Two controllers share an input or an output. Give one controller for each pair."
            )
        return cls(inputs, outputs, loops, model, model is not None and model is plant)

    @property
    def controllers(self) -> list[Any]:
        """Those of the loops."""
        return [loop.controller for loop in self.loops]

    @property
    def start(self) -> dict[str, str | None]:
        """The state that each loop gets: the fields of all of them."""
        return {name: source for loop in self.loops for name, source in loop.step.start.items()}

    @property
    def measured(self) -> list[int]:
        """The inputs that the loops read as disturbances."""
        read = max((one.disturbances for one in self.controllers), key=len, default=())
        return [_index(signal, self.inputs) for signal in read]

    @property
    def resting_inputs(self) -> Vector:
        """Each input where the controllers' tuning held it, or else at the middle of its range."""
        held = {name: value for one in self.controllers for name, value in one.held.items()}
        return np.array([held.get(one.name, (one.low + one.high) / 2) for one in self.inputs])

    @property
    def feedthrough(self) -> bool:
        """Whether y[k] depends on u[k]. A loop must then delay the inputs by one sample."""
        return self.model is not None and any(0 in lags for lags in self.model.lags.u)

    def response_time(self, loop: Loop) -> float:
        """Seconds within which a live sensor must have shown a large move of the input, with room to spare."""
        dt, integral_time = loop.controller.dt, loop.step.integral_time
        # With no model, the controller shows the dead time: a loop with much of it has Ti near a quarter of it.
        wait = (
            (self.model.lags.longest + 50) * self.model.dt if self.model else max(5 * integral_time, 50 * dt)
        )
        return float(max(wait, 10 * dt, integral_time, 5.0))


def is_controller(value: Any) -> bool:
    return hasattr(value, "wiring")


def _index(signal: Signal, signals: Sequence[Signal]) -> int:
    names = [one.name for one in signals]
    if signal.name not in names and len(names) > 1:
        raise ExportError(
            f"The controller's signal \"{signal.name}\" is none of the model's: {', '.join(names)}. "
            "Tune it on this model, or name its input and output after the model's."
        )
    return names.index(signal.name) if len(names) > 1 else 0
