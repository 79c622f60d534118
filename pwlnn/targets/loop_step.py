"""What the targets need to know of a controller with one loop, whatever its law."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

from pwlnn.controllers.single_loop import SingleLoop
from pwlnn.errors import OptionError
from pwlnn.numerics.step import Move, Node, Value, given
from pwlnn.signals.wiring import Range

LIMITS = ("low", "high")
"""The fields of every state that hold the actuator's limits."""


@dataclass(frozen=True)
class LoopStep:
    """`move` takes the set point, the measurement, the last state and the disturbances.

    `start` has the state's fields, and what a reset makes each: "u", "measurement", "d0" and so on, or for None, 0.
    `gain` is the most that a change of the measurement is multiplied by. `ranges` say where the measurement and then
    each disturbance lie, for a bundle without a model. A target may keep the `trims` in its state, as factors of 1.
    """

    move: Callable[[Value, Value, Mapping[str, Value], Sequence[Value]], Move]
    start: dict[str, str | None]
    gain: float
    integral_time: float
    ranges: list[Range]
    multiply_adds: int
    floats: int
    constants: int
    formula: str
    trims: tuple[str, ...] = ()


@singledispatch
def loop_step(controller: Any) -> LoopStep:
    raise OptionError(f"Cannot export a {type(controller).__name__} as a controller. Give a PID or an MPC.")


@loop_step.register
def _(controller: SingleLoop) -> LoopStep:
    start, (low, high) = controller.STATE | dict.fromkeys(LIMITS), controller.limits or (-1.0, 1.0)
    move = controller.exported(given("r"), given("y"), {name: given(name) for name in start})
    ops = [node.op for node in _nodes(*move.state.values(), move.sound)]
    gain = abs(controller.summary()["kp"])
    half = (high - low) / gain / 2
    return LoopStep(
        move=lambda setpoint, measurement, last, _: controller.exported(setpoint, measurement, last),
        start=start,
        gain=gain,
        integral_time=controller.integral_time,
        ranges=[controller.setpoints or (-half, half)],
        multiply_adds=sum(op not in ("given", "named", "constant") for op in ops),
        floats=len(start) + 1,
        constants=ops.count("constant"),
        formula=controller.kind,
    )


def _nodes(*results: Node) -> set[Node]:
    return set(results).union(*(_nodes(*node.operands) for node in results))
