"""A step's description as an ONNX graph. Every tensor is float32, batch x width."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, checker, helper, numpy_helper

import pwlnn
from pwlnn.numerics.activations import activation_named
from pwlnn.numerics.network import Network
from pwlnn.numerics.step import Kernel, Layers, Node, Schedule, Slopes, Value, Within

# The newest pair that ONNX Runtime 1.6, the oldest on a Jetson, can load.
IR_VERSION, OPSET = 7, 13
OPERATORS = {
    "add": "Add", "sub": "Sub", "mul": "Mul", "truediv": "Div", "lt": "Less", "gt": "Greater", "eq": "Equal",
    "and": "And", "min": "Min", "max": "Max", "choose": "Where", "logistic": "Sigmoid",
}  # fmt: skip


def onnx_graph(name: str, inputs: Sequence[Value], **outputs: Value) -> bytes:
    """The checked file."""
    printer = _Printer()
    names = {}
    for output, value in outputs.items():
        tensor = printer.tensor(value)
        taken = tensor in names or any(tensor == one.data for one in inputs)
        names[printer.op("Identity", tensor) if taken else tensor] = output
    for node in printer.nodes:
        node.input[:] = [names.get(one, one) for one in node.input]
        node.output[:] = [names.get(one, one) for one in node.output]
    ports = (
        [
            helper.make_tensor_value_info(port, TensorProto.FLOAT, ["batch", value.width])
            for port, value in side
        ]
        for side in ([(one.data, one) for one in inputs], outputs.items())
    )
    return checked_model(helper.make_graph(printer.nodes, name, next(ports), next(ports), printer.constants))


def checked_model(graph: Any) -> bytes:
    model = helper.make_model(
        graph,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="pwlnn",
        producer_version=pwlnn.__version__,
    )
    checker.check_model(model)
    return model.SerializeToString()


class _Printer:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._made: dict[Any, Any] = {}

    def tensor(self, node: Node) -> str:
        if node not in self._made:
            self._made[node] = self._new(node, *map(self.tensor, node.operands))
        return self._made[node]

    def op(self, kind: str, *operands: Any, results: int = 1, **attributes: Any) -> Any:
        """Add a node, unless the same one is there. Numbers and arrays among `operands` become constants."""
        names = [one if isinstance(one, str) else self._constant(one) for one in operands]
        key = (kind, *names, *map(str, attributes.items()))
        if key not in self._made:
            self._made[key] = [f"{kind.lower()}{len(self.nodes)}_{i}" for i in range(results)]
            self.nodes.append(helper.make_node(kind, names, self._made[key], **attributes))
        return self._made[key] if results > 1 else self._made[key][0]

    def _constant(self, values: Any, dtype: type = np.float32) -> str:
        array: Any = np.array(values, dtype=dtype)
        key = (dtype, array.shape, array.tobytes())
        if key not in self._made:
            self._made[key] = f"constant{len(self.constants)}"
            self.constants.append(numpy_helper.from_array(array, self._made[key]))
        return self._made[key]

    def _new(self, node: Node, *operands: str) -> str:
        match node.op:
            case "given":
                return node.data
            case "constant":
                return self._constant(node.data)
            case "named" | "flush":
                return operands[0]
            case "number":
                return self.op("Cast", *operands, to=TensorProto.FLOAT)
            case "clip":
                return self.op("Min", self.op("Max", *operands[:2]), operands[2])
            case "join":
                return self.op("Concat", *operands, axis=1)
            case "part":
                return self.op("Split", *operands, results=node.operands[0].width, axis=1)[node.data]
            case "columns":
                source, zero = operands[0], node.operands[0].width
                if None in node.data:
                    source = self.op("Pad", source, self._constant([0, 0, 0, 1], np.int64))
                places = [zero if column is None else column for column in node.data]
                return self.op("Gather", source, self._constant(places, np.int64), axis=1)
            case "weigh":
                return self.op("Gemm", operands[0], node.data.T, operands[1])
            case "kernel":
                return self._kernel(node.data[0], *operands)
        return self.op(OPERATORS[node.op], *operands)

    def _kernel(self, kernel: Kernel, x: str) -> str:
        match kernel:
            case Layers(net):
                # Even a bypass of zeros stays: it carries NaN past activations that would turn it into a number.
                y = self.op("Gemm", x, net.bypass.T, net.output_bias)
                return self.op("Gemm", self._neurons(net, x), net.output_weights.T, y) if net.neurons else y
            case Slopes(net):
                products = np.einsum("oj,ji->joi", net.output_weights, net.hidden_weights)
                slopes = self._neurons(net, x, slopes=True)
                return self.op("Gemm", slopes, products.reshape(net.neurons, -1), net.bypass.ravel())
            case Schedule(knots, rows):
                # Each knot's row is weighted by a hat function, so that nothing cancels.
                rates, size = 1.0 / np.diff(knots), len(knots)
                ramps = self.op("Gemm", x, [np.r_[0.0, rates]], np.r_[1.0, -knots[:-1] * rates])
                hats = self.op("MatMul", self.op("Clip", ramps, 0.0, 1.0), np.eye(size) - np.eye(size, k=-1))
                return self.op("MatMul", hats, rows)
            case Within(directions, shift):
                near = self.op("Less", self.op("Abs", self.op("Gemm", x, directions.T, shift)), 1.0)
                return self.op("ReduceMin", self.op("Cast", near, to=TensorProto.FLOAT), axes=[1])

    def _neurons(self, network: Network, x: str, slopes: bool = False) -> str:
        """The neurons' values or slopes, by their `Activation`'s ONNX forms."""
        activation, h = activation_named(network.activation), ""
        for chain in (activation.onnx, activation.onnx_slope)[: 1 + slopes]:
            z = self.op("Gemm", x, network.hidden_weights.T, network.hidden_bias)
            for kind, *arguments in chain:
                z = self.op(str(kind), *(z if one == "z" else h if one == "h" else one for one in arguments))
            h = z
        return h
