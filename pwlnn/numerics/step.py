"""The description of an exported step: arithmetic on rows of float32, written once for every target.

A law is a Python function from `Value`s to `Value`s. Its operators compute nothing: they record what a printer
then writes as ONNX nodes or C statements, in the order and grouping written, since rounding depends on both.
A `Kernel` is an inner loop that each target does in its own way.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pwlnn.arrays import Matrix, Vector
from pwlnn.numerics.network import Network

Op: TypeAlias = Literal[
    "given", "constant", "named", "add", "sub", "mul", "truediv", "lt", "gt", "eq", "and", "min", "max",
    "clip", "choose", "number", "flush", "logistic", "columns", "part", "join", "weigh", "kernel",
]  # fmt: skip
ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "truediv": operator.truediv}
Operand: TypeAlias = "Value | ArrayLike"


@dataclass(frozen=True, eq=False)
class Node:
    """`op` of `operands`, in `width` columns. An operand with one column serves them all."""

    op: Op
    width: int
    operands: tuple["Node", ...] = ()
    data: Any = None
    order: int = field(default_factory=count().__next__)


class Condition(Node):
    def __and__(self, other: "Condition") -> "Condition":
        return Condition("and", *_together(self, other))

    def choose(self, if_true: Operand, if_false: Operand) -> "Value":
        return Value("choose", *_together(self, if_true, if_false))

    def number(self) -> "Value":
        """1 or 0."""
        return Value("number", self.width, (self,))


class Value(Node):
    def __add__(self, other: Operand) -> "Value":
        return self._with("add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self._with("sub", other)

    def __mul__(self, other: Operand) -> "Value":
        return self._with("mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        return self._with("truediv", other)

    def __lt__(self, other: Operand) -> Condition:
        return Condition("lt", *_together(self, other))

    def __gt__(self, other: Operand) -> Condition:
        return Condition("gt", *_together(self, other))

    def equals(self, other: Operand) -> Condition:
        return Condition("eq", *_together(self, other))

    def is_finite(self) -> Condition:
        return (self * 0.0).equals(0.0)

    def at_most(self, high: Operand) -> "Value":
        return Value("min", *_together(self, high))

    def at_least(self, low: Operand) -> "Value":
        return Value("max", *_together(self, low))

    def clip(self, low: Operand, high: Operand) -> "Value":
        """What NaN gives depends on the target."""
        return Value("clip", *_together(self, low, high))

    def flushed(self) -> "Value":
        """For a value that only decays: a target may make it 0 before it is subnormal, and slow."""
        return Value("flush", self.width, (self,))

    def logistic(self) -> "Value":
        return Value("logistic", self.width, (self,))

    def named(self, name: str, comment: str = "") -> "Value":
        """A variable of its own, in targets that people read."""
        return self if self.op == "constant" else Value("named", self.width, (self,), (name, comment))

    def columns(self, indices: Sequence[int | None]) -> "Value":
        """These columns. None gives 0."""
        return Value("columns", len(indices), (self,), list(indices))

    def parts(self) -> list["Value"]:
        """Each column alone."""
        if self.op == "constant":
            return [constant(one) for one in self.data]
        return [Value("part", 1, (self,), i) for i in range(self.width)] if self.width > 1 else [self]

    def weighed(self, weights: Matrix, plus: Operand = 0.0) -> "Value":
        """`weights @ self + plus`. A target may skip the weights that are 0."""
        rest = _node(plus)
        if self.op == rest.op == "constant":
            return constant(weights @ self.data + rest.data)
        return Value("weigh", len(weights), (self, rest), weights)

    def through(self, kernel: "Kernel", name: str) -> "Value":
        """What the kernel makes of this value, which must be `named`."""
        return Value("kernel", kernel.width, (self,), (kernel, name))

    def _with(self, op: Op, other: Operand) -> "Value":
        width, (_, second) = _together(self, other)
        if self.op == second.op == "constant":
            return constant(ARITHMETIC[op](self.data, second.data))
        if (
            second.op == "constant"
            and width == self.width
            and (second.data == (op not in ("add", "sub"))).all()
        ):
            return self
        return Value(op, width, (self, second))


def given(name: str, width: int = 1) -> Value:
    return Value("given", width, (), name)


def constant(values: ArrayLike) -> Value:
    row = np.ravel(values).astype(np.float64)
    return Value("constant", len(row), (), row)


def joined(parts: Sequence[Value]) -> Value:
    """`parts` side by side. None of them is a constant."""
    return parts[0] if len(parts) == 1 else Value("join", sum(part.width for part in parts), tuple(parts))


def _node(operand: Any) -> Node:
    return operand if isinstance(operand, Node) else constant(operand)


def _together(*operands: Any) -> tuple[int, tuple[Node, ...]]:
    nodes = tuple(map(_node, operands))
    return np.broadcast_shapes(*((node.width,) for node in nodes))[0], nodes


@dataclass(frozen=True, eq=False)
class Layers:
    """The network's outputs at centred inputs. NaN in gives NaN out."""

    network: Network
    width = property(lambda self: self.network.output_bias.size)


@dataclass(frozen=True, eq=False)
class Slopes:
    """The Jacobian of `Layers`, row by row."""

    network: Network
    width = property(lambda self: self.network.bypass.size)


@dataclass(frozen=True, eq=False)
class Schedule:
    """The `rows` at rising `knots`, interpolated at one number, and held beyond the ends."""

    knots: Vector
    rows: Matrix
    width = property(lambda self: self.rows.shape[1])


@dataclass(frozen=True, eq=False)
class Within:
    """1 if every element of `directions @ x + shift` lies between -1 and 1, and otherwise 0."""

    directions: Matrix
    shift: Vector
    width = 1


Kernel: TypeAlias = Layers | Slopes | Schedule | Within


@dataclass(frozen=True)
class Move:
    """One step of a controller. Unless it is `sound`, the state stays as it was and the command is `held`."""

    state: dict[str, Value]
    command: Value
    sound: Condition
    held: Value
