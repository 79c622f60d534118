"""Any description gives, in each target, what NumPy gives for the same arithmetic."""

import ctypes

import numpy as np
from device_tools import STRICT, need, succeed

from pwlnn.edge.graphs import open_session
from pwlnn.numerics.step import given, joined
from pwlnn.targets.c_printer import CPrinter, render
from pwlnn.targets.onnx_printer import onnx_graph

MIX = np.array([[0.0, -1.0, 0.0], [1.0, 0.0, -0.5], [0.0, 0.0, 0.0]])
ROW = np.array([0.0, -2.0, 1.0])
BOTH = [
    lambda a, b: a - b,
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: a / (b * b + 1.0),
    lambda a, b: a - ROW,
    lambda a, b: a * ROW,
]
PAIRS = [
    *((one, one) for one in BOTH),
    (lambda a, b: a.at_most(b), np.minimum),
    (lambda a, b: a.at_least(b), np.maximum),
    (lambda a, b: a.clip(-1.0, b * b), lambda a, b: np.clip(a, -1, b * b)),
    (lambda a, b: ((a < b) & (a > 0.3)).choose(a, 2.0), lambda a, b: np.where((a < b) & (a > 0.3), a, 2)),
    (lambda a, b: a.weighed(MIX, b), lambda a, b: MIX @ a + b),
    (lambda a, b: a.weighed(MIX), lambda a, b: MIX @ a),
    (lambda a, b: joined([a, b]).columns([4, None, 0]), lambda a, b: np.array([b[1], 0, a[0]])),
    (lambda a, b: a * b.parts()[1], lambda a, b: a * b[1]),
]


def test_random_arithmetic_agrees_with_numpy(tmp_path):
    need("cc")
    rng, x, start = np.random.default_rng(0), given("x", 3), np.array([0.75, -1.25, 0.5])
    results = []
    for _ in range(60):
        made = [(x, start)]
        for _ in range(5):
            (a, a_is), (b, b_is) = made[-1], made[rng.integers(len(made))]
            described, computed = PAIRS[rng.integers(len(PAIRS))]
            made.append((described(a, b), computed(a_is, b_is)))
        results.append(made[-1])
    y, expected = joined([value for value, _ in results]), np.hstack([numbers for _, numbers in results])

    single = start.astype(np.float32)
    (in_onnx,) = open_session(onnx_graph("any", [x], y=y)).run(None, {"x": single[None]})
    np.testing.assert_allclose(in_onnx[0], expected, rtol=1e-5, atol=1e-6)

    printer = CPrinter()
    body = printer.body({x: ["x[0]", "x[1]", "x[2]"]}, {y: [f"y[{i}]" for i in range(y.width)]})
    blank = {"model": None, "loops": (), "functions": (), "kernels": ()}
    (tmp_path / "any_step.h").touch()
    (tmp_path / "any.c").write_text(
        render("step.c", prefix="any", network=True, ops=printer.ops, bodies={"network": body}, **blank)
    )
    succeed("cc", *STRICT, "-shared", "-fPIC", "-o", "any.so", "any.c", cwd=tmp_path)
    in_c = np.empty(y.width, np.float32)
    ctypes.CDLL(str(tmp_path / "any.so")).any_predict(single.ctypes, in_c.ctypes)
    np.testing.assert_allclose(in_c, expected, rtol=1e-5, atol=1e-6)
