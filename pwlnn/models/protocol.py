"""What the simulator and the margins need to know about a plant, for any number of signals."""

from collections.abc import Sequence
from functools import singledispatch
from typing import Any, Protocol

from pwlnn.arrays import Matrix, Vector
from pwlnn.models.model import Input
from pwlnn.models.process import Processes
from pwlnn.signals.data import Signal
from pwlnn.signals.wiring import Range, Wiring


class Motion(Protocol):
    """A plant's state with all that it takes to step it: a named tuple, with `compiled_method`s."""

    def measure(self, k: int, y: Vector) -> None:
        """Write the outputs at sample `k` into `y`."""

    def advance(self, k: int, u: Matrix, loads: Matrix) -> None:
        """Go on to the next sample. `u` and `loads` are samples x inputs, and are known up to row `k`."""


class Plant(Protocol):
    """A plant as one controller sees it: the signals that it is wired to, at its period.

    `inputs` are its actuators and then the measured disturbances, which usually rest at `disturbances`.
    """

    inputs: Sequence[Input]
    outputs: Sequence[Signal]
    disturbances: Sequence[float] = ()
    steps: float = 1.0
    """The plant's own steps in a sample of the controller."""
    origin: float = 0.0
    """Where the first output rests, if there is no range of `setpoints`."""
    load: float | None = None
    """The load for a test, if the plant has one of its own. Other loads are added to the inputs."""
    notes: tuple[str, ...] = ()

    @property
    def setpoints(self) -> Range | None:
        """The first output's usual range."""
        return None

    def equilibrium(self, y: Vector, d: Vector) -> tuple[Vector, Any]:
        """The inputs and the state at which the outputs rest at `y`, and the disturbances at `d`."""

    def start(self, u: Vector, state: Any, samples: int) -> Motion:
        """From that equilibrium, for so many samples."""

    def linearized(self, u: Vector, state: Any) -> Processes:
        """The Jacobians there, from the actuators to the outputs, at the controller's period."""

    def review(self, motion: Any) -> tuple[bool, tuple[str, ...]]:
        """Whether a finished run met bounds that the true plant does not have, and what to warn of."""
        return False, ()


@singledispatch
def connect(system: Any, wiring: Wiring, dt: float) -> Plant:
    """`system` as a `Plant`. The module of each kind of plant registers its own way."""
    raise NotImplementedError
