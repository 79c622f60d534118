"""A step's description as C99 that reads as if written by hand.

Each column is written out alone, so that zeros, ones and unused columns cost nothing. A `named` value is a
variable, and a kernel is a function from the template of its name.
"""

import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import ArrayLike, NDArray

import pwlnn
from pwlnn.numerics.activations import activation_named
from pwlnn.numerics.network import Network
from pwlnn.numerics.step import ARITHMETIC, Condition, Node, Value

LANES = 4
"""The C code takes neurons this many at a time, which compilers turn into vector instructions."""
COLUMNS, ATOM = 112, 6
INFIX = {
    "and": ("&&", 1), "eq": ("==", 2), "lt": ("<", 2), "gt": (">", 2),
    "add": ("+", 3), "sub": ("-", 3), "mul": ("*", 4), "truediv": ("/", 4),
}  # fmt: skip
FORMS = {
    "min": ("{0} < {1} ? {0} : {1}", 0), "max": ("{0} > {1} ? {0} : {1}", 0), "choose": ("{} ? {} : {}", 0),
    "number": ("{} ? 1.0f : 0.0f", 0), "clip": ("clip({}, {}, {})", ATOM), "flush": ("flush({})", ATOM),
    "logistic": ("1.0f / (1.0f + expf(-({})))", 4),
}  # fmt: skip


class Code(NamedTuple):
    """An expression, and how tightly its outermost operator binds."""

    text: str
    rank: int = ATOM


Scalar: TypeAlias = Code | float


class CPrinter:
    """Prints the functions' bodies of one file. `kernels` and `ops` say what must be defined before them."""

    def __init__(self) -> None:
        self.kernels: list[str] = []
        self.ops: set[str] = set()

    def body(
        self,
        known: Mapping[Value, Sequence[str]],
        results: Mapping[Value, Sequence[str]],
        leave: tuple[Condition, Value] | None = None,
    ) -> str:
        """Statements that read the `known` values from those C names, and assign the `results` to theirs.

        With `leave`, they return that value as soon as its condition is false.
        """
        self._columns: dict[tuple[Node, int], Scalar] = {
            (value, i): Code(name) for value, names in known.items() for i, name in enumerate(names)
        }
        self._statements: list[tuple[int, int, str, str]] = []
        if leave:
            test, held = (_text(self._column(node, 0)) for node in leave)
            self._statements.append((leave[0].order, 0, "", f"if (!({test}))\n    return {held};"))
        stores: dict[str, str] = {}
        for value, names in results.items():
            for i, name in enumerate(names):
                text = _text(self._column(value, i))
                assert stores.keys().isdisjoint(re.split(r"[ (),]", text)), (
                    f"{text} reads what was overwritten"
                )
                stores[name] = text
        lines, said = [], {""}
        for _, _, comment, statement in sorted(self._statements):
            lines += [*["", f"/* {comment} */"] * (comment not in said), *statement.split("\n")]
            said.add(comment)
        lines += [f"{name} = {text};" for name, text in stores.items()]
        return textwrap.indent("\n".join(map(_wrapped, lines)), "    ").lstrip("\n")

    def _column(self, node: Node, i: int) -> Scalar:
        key = node, i if node.width > 1 else 0
        if key not in self._columns:
            self.ops.add(node.op)
            self._columns[key] = self._new(*key)
        return self._columns[key]

    def _new(self, node: Node, i: int) -> Scalar:
        operands, data = node.operands, node.data
        match node.op:
            case "constant":
                return float(data[i])
            case "columns" | "part":
                column = data if node.op == "part" else data[i]
                return 0.0 if column is None else self._column(operands[0], column)
            case "join":
                return self._column(*[(one, j) for one in operands for j in range(one.width)][i])
            case "weigh":
                used = np.flatnonzero(data[i]).tolist()
                products = [_infix("mul", abs(float(data[i, j])), self._column(operands[0], j)) for j in used]
                terms = zip(("add" if data[i, j] > 0 else "sub" for j in used), products, strict=True)
                return reduce(
                    lambda total, term: _infix(term[0], total, term[1]), terms, self._column(operands[1], i)
                )
            case "named":
                value, name = self._column(operands[0], i), data[0] + str(i) * (node.width > 1)
                if isinstance(value, float) or (node.width > 1 and " " not in value.text):
                    return value
                self._statements.append((node.order, i, data[1], f"const float {name} = {value.text};"))
                return Code(name)
            case "kernel":
                self._call(node)
                return self._columns[node, i]
        values = [self._column(one, i) for one in operands]
        if node.op in INFIX:
            return _infix(node.op, *values)
        form, rank = FORMS[node.op]
        return Code(form.format(*(_text(one, rank < ATOM) for one in values)), rank)

    def _call(self, node: Node) -> None:
        (kernel, result), (x,) = node.data, node.operands
        kind = type(kernel).__name__.lower()
        function = kind + str(sum(f"void {kind}" in text for text in self.kernels) or "")
        self.kernels.append(render(f"{kind}.c", function=function, **vars(kernel)))
        values = ", ".join(_text(self._column(x.operands[0], j)) for j in range(x.width))
        call = f"const float {x.data[0]}[{x.width}] = {{{values}}};\nfloat {result}[{node.width}];"
        self._statements.append((node.order, 0, "", f"{call}\n{function}({x.data[0]}, {result});"))
        self._columns |= {(node, j): Code(f"{result}[{j}]") for j in range(node.width)}


def _infix(op: str, left: Scalar, right: Scalar) -> Scalar:
    if isinstance(left, float) and isinstance(right, float) and op in ARITHMETIC:
        return ARITHMETIC[op](left, right)
    if op in ("add", "sub") and isinstance(right, float) and right <= 0:
        return _infix("add" if op == "sub" else "sub", left, -right) if right else left
    if (op, left) in (("add", 0.0), ("mul", 1.0)):
        return right
    if (op, left) == ("sub", 0.0):
        return Code(f"-{_text(right, 4)}" if _text(right, 4)[0] != "-" else f"-({_text(right)})", 4)
    sign, rank = INFIX[op]
    return Code(f"{_text(left, rank)} {sign} {_text(right, rank + 1)}", rank)


def _text(value: Scalar, least: int = 0) -> str:
    """In brackets, if it binds less tightly than `least`."""
    text, rank = Code(_number(value)) if isinstance(value, float) else value
    return text if rank >= least else f"({text})"


def _wrapped(line: str) -> str:
    """A long line, broken between the elements of an array, or else between the terms of a sum."""
    if len(line) > COLUMNS and line.endswith("};"):
        return line.replace("{", "{\n    ").replace(", ", ",\n    ").replace("};", "\n};")
    rows = [""]
    for term in re.split(r"(?= [-+] [^()]*(?:\(|;))", line):
        rows += ["   "] * (len(rows[-1] + term) > COLUMNS and bool(rows[-1]))
        rows[-1] += term
    return "\n".join(rows)


def render(template: str, **values: Any) -> str:
    return _templates().get_template(f"{template}.jinja").render(values)


def _blocks(network: Network) -> NDArray:
    """The weights in blocks of `LANES` neurons: bias, input weights and output weights, lane by lane."""
    rows = np.column_stack([network.hidden_bias, network.hidden_weights, network.output_weights.T])
    return np.pad(rows, ((0, -len(rows) % LANES), (0, 0))).reshape(-1, LANES, rows.shape[1]).swapaxes(1, 2)


def _number(value: float) -> str:
    """The shortest literal that gives the nearest float."""
    text = str(np.float32(value))
    return {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}.get(text, text + "f")


def _initialiser(values: ArrayLike, literal: Callable[[float], str] = _number) -> str:
    def nested(array: NDArray, indent: str) -> str:
        if array.ndim == 1:
            items = ", ".join(map(literal, array))
            return "{" + (items if len(items) < 96 else f"\n{indent} ".join(textwrap.wrap(items, 96))) + "}"
        rows = [nested(row, indent + "    ") for row in array]
        together = max(1, 96 // (max(map(len, rows)) + 2))
        lines = (", ".join(rows[i : i + together]) for i in range(0, len(rows), together))
        return "{\n" + "".join(f"{indent}    {line},\n" for line in lines) + indent + "}"

    return nested(np.asarray(values, dtype=np.float64), "")


def _comment(text: object) -> str:
    """A user's text, unable to end a block comment, open one, or form a trigraph."""
    printable = "".join(character if character.isprintable() else " " for character in str(text))
    return re.sub(r"(\*(?=/)|/(?=\*)|\?(?=\?))", r"\1 ", printable)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("pwlnn.targets"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        optimized=False,  # Each template is rendered too few times to repay it.
    )
    templates.filters |= {
        "number": _number,
        "blocks": _blocks,
        "activation": activation_named,
        "initialiser": _initialiser,
        "integers": lambda values: _initialiser(values, "{:.0f}".format),
        "comment": _comment,
        "word": lambda text: re.sub(r"\W", "_", text, flags=re.ASCII),
    }
    templates.globals |= {"version": pwlnn.__version__, "LANES": LANES}
    return templates
