"""Python, ONNX and C give the same results. The graphs are driven by their documented names."""

import ctypes
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from device_models import plant_model, random_network, scheduled_pid, with_observers
from device_tools import STRICT, need, succeed
from hypothesis import given, settings
from hypothesis import strategies as st

import pwlnn
from pwlnn.edge.graphs import Bundle
from pwlnn.models.observer import predict
from pwlnn.numerics.activations import ACTIVATIONS
from pwlnn.targets.onnx_graphs import controller_graphs, model_graphs
from pwlnn.targets.subject import Subject

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the region")

PLANTS = {
    **{name: {"activation": name} for name in ACTIVATIONS},
    "linear": {"neurons": 0},
    "no output lags": {"poles": ()},
    "input lag 0": {"u_lags": (0, 1)},
    "long delay": {"u_lags": (120, 125)},
    "three inputs, two outputs": {"inputs": 3, "outputs": 2},
    "large offset": {"middle": 101325.0, "width": 10.0, "poles": (0.995,)},
    "slow integrator": {"poles": (1.0,), "speed": 1e-4},
    "slow integrator, large offset": {"middle": 101325.0, "width": 10.0, "poles": (1.0,), "speed": 1e-4},
    "integrator with a lag": {"poles": (1.0, 0.99), "speed": 1e-5},
    "four slow poles": {"poles": (0.999, 0.99, 0.98, 0.9)},
    "five slow poles": {"poles": (0.99, 0.985, 0.98, 0.97, 0.95), "neurons": 0},
    "slow and fast poles": {"poles": (0.998, 0.99, 0.97 + 0.1j, 0.97 - 0.1j, 0.3, -0.2), "neurons": 0},
}


class Graph:
    def __init__(self, source):
        self.session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
        self.state = np.zeros((1, self.session.get_inputs()[-1].shape[1]), np.float32)

    def __call__(self, *outputs, **feeds):
        return self.session.run(
            outputs, {name: np.array(x, np.float32, ndmin=2) for name, x in feeds.items()}
        )

    def step(self, output, **feeds):
        result, self.state = self(output, "next_state", state=self.state, **feeds)
        return result[0]


class Library:
    """A bundle's C code, with room for its structs."""

    def __init__(self, folder):
        need("cc")
        succeed(
            "cc",
            "-std=c99",
            "-O2",
            *STRICT,
            "-shared",
            "-fPIC",
            "-o",
            "step.so",
            "c/pwlnn_step.c",
            "-lm",
            cwd=folder,
        )
        self.c = ctypes.CDLL(str(folder / "step.so"))
        self.c.pwlnn_pid_step.restype = ctypes.c_float
        self.model, self.pid = ctypes.create_string_buffer(8192), ctypes.create_string_buffer(256)

    def call(self, name, *arguments):
        def passed(one):
            if isinstance(one, np.ndarray):
                return one.ctypes.data_as(ctypes.c_void_p)
            return ctypes.c_float(one) if isinstance(one, float | np.floating) else one

        return getattr(self.c, f"pwlnn_{name}")(*map(passed, arguments))


def single(values):
    return np.array(values, np.float32, ndmin=1)


def width_of(model):
    return model.outputs[0].high - model.outputs[0].low


def levels(model, steps):
    rng = np.random.default_rng(5)
    return single(np.repeat(rng.uniform(0, 100, (steps // 250, len(model.inputs))), 250, axis=0))


@pytest.mark.parametrize("name", PLANTS)
def test_the_free_run_agrees(name, tmp_path):
    model = plant_model(**PLANTS[name])
    pwlnn.export(tmp_path, model, scheduled_pid(model))
    u, warm = levels(model, 5000), max(model.lags.longest, 1)
    start = np.full((warm, len(model.outputs)), model.outputs[0].low + 0.25 * width_of(model))
    if "poles" in name:  # Such a plant magnifies the last bit of its first samples: start at rest.
        u[:warm] = 0.0
    expected = model.simulate(u, start)
    allowed = 1e-5 * width_of(model) + np.spacing(np.float32(expected.max()))

    library, y = Library(tmp_path), single(start[0])
    library.call("model_reset", library.model, u[0], y)
    for k in range(warm, len(u)):
        library.call("model_step", library.model, u[k], y, y)
        assert np.abs(y - expected[k]).max() <= allowed

    graph = Graph(tmp_path / "model.onnx")
    for k in range(len(u)):
        y = graph.step("y", u=u[k], y_prev=start[0] if k <= warm else y)
        if k < warm and "poles" in name:
            graph.state[0, 0] = np.nan
        assert k < warm or np.abs(y - expected[k]).max() <= allowed
    assert np.ptp(expected) > 0.02 * width_of(model)


@pytest.mark.parametrize(
    ("activation", "changes"),
    [
        ("sls", {}),
        ("relu", {"rate_limit": 4.0}),
        ("tanh", {"knots": (), "kp": 2, "ki": 0.1, "kd": 0, "tf": 0}),
    ],
)
def test_a_long_closed_loop_with_saturation_and_lost_samples_agrees(activation, changes, tmp_path):
    model, steps = plant_model(activation), 10_000
    pid = scheduled_pid(model, **changes)
    pwlnn.export(tmp_path, model, pid)
    rng = np.random.default_rng(0)
    setpoints = np.repeat(rng.uniform(10, 90, steps // 200), 200)
    faults = np.where(rng.random(steps) < 0.03, np.nan, 0.1 * rng.standard_normal(steps))

    def loop(plant, controller):
        """The plant gets each command one sample later, as its input u[k]."""
        rows = [(50.0, 50.0)]
        for setpoint, fault in zip(setpoints, faults, strict=True):
            y = plant(*rows[-1])
            rows.append((controller(setpoint, y + fault), y))
        return np.array(rows, dtype=float)

    past = np.full((2, model.lags.longest + 1), 50.0)

    def python_plant(u, y):
        past[:, :-1] = past[:, 1:]
        past[0, -1], past[1, -2] = u, y
        return model.simulate(past[0], past[1, :-1])[-1]

    pid.reset(50.0, 50.0)
    expected = loop(python_plant, pid.step)
    assert (expected[:, 0] == 10).sum() > 200
    assert (expected[:, 0] == 90).sum() > 200

    plant, controller = Graph(tmp_path / "model.onnx"), Graph(tmp_path / "controller.onnx")
    for _ in range(model.lags.longest):
        plant.step("y", u=50, y_prev=50)
    (controller.state,) = Graph(tmp_path / "reset.onnx")("state", u=50, measurement=50)
    in_onnx = loop(
        lambda u, y: plant.step("y", u=u, y_prev=y)[0],
        lambda r, y: controller.step("u", setpoint=r, measurement=y)[0],
    )

    library, result = Library(tmp_path), single(0)
    library.call("model_reset", library.model, single(50), single(50))
    library.call("pid_reset", library.pid, 0, 50.0, 50.0)

    def c_plant(u, y):
        library.call("model_step", library.model, single(u), single(y), result)
        return result[0]

    in_c = loop(c_plant, lambda r, y: library.call("pid_step", library.pid, r, y))
    for target in (in_onnx, in_c):
        error = (np.abs(target - expected).max(axis=0) / np.ptp(expected, axis=0)).max()
        print(f"Largest error: {error:.2g} of the range")
        assert error <= 1e-5


def test_an_integral_far_below_the_rounding_of_u_still_adds_up(tmp_path):
    model = plant_model(neurons=0)
    pwlnn.export(tmp_path, model, pwlnn.PID(kp=1.0, ki=1e-6, dt=1.0))
    controller, library = Graph(tmp_path / "controller.onnx"), Library(tmp_path)
    (controller.state,) = Graph(tmp_path / "reset.onnx")("state", u=80, measurement=50)
    library.call("pid_reset", library.pid, 0, 80.0, 50.0)
    for _ in range(2000):
        u = (
            controller.step("u", setpoint=51, measurement=50)[0],
            library.call("pid_step", library.pid, 51.0, 50.0),
        )
    assert u == pytest.approx((81.002, 81.002), abs=1e-5)


@given(st.lists(st.tuples(st.floats(width=32), st.floats(width=32)), min_size=1, max_size=20))
def test_no_input_takes_the_command_outside_its_limits(samples):
    pid = pwlnn.PID((1, 3), (0.1, 0.2), (2, 1), (1, 1), dt=1.0, knots=(0, 50), limits=(10, 90))
    controller, reset = map(Graph, controller_graphs(Subject.of(None, [pid])).values())
    (controller.state,) = reset("state", u=0, measurement=20)
    for setpoint, measurement in samples:
        assert 10 <= controller.step("u", setpoint=setpoint, measurement=measurement)[0] <= 90


@settings(max_examples=15)
@given(
    st.sampled_from(list(ACTIVATIONS)),
    st.lists(st.lists(st.integers(1, 6), max_size=3), min_size=1, max_size=2),
    st.lists(st.lists(st.integers(0, 6), min_size=1, max_size=3), min_size=1, max_size=2),
)
def test_with_any_lags_a_batch_gives_the_network_and_its_slopes(activation, y_lags, u_lags):
    lags, rng = pwlnn.Lags(y_lags, u_lags), np.random.default_rng(0)
    terms, outputs, inputs = len(lags.terms), len(y_lags), len(u_lags)
    network = random_network(activation, terms, outputs=outputs)
    u, y = (single(rng.normal(size=(9, 8, n))).astype(float) for n in (inputs, outputs))
    phi = np.array([lags.regressors(*one)[-1] for one in zip(u, y, strict=True)])
    base = plant_model(neurons=0, inputs=inputs, outputs=outputs, middle=0.0, width=4.0)
    equation = replace(base.equation, lags=lags, network=network)
    model = replace(base, equation=equation, region=type(base.region).around(phi[:5]), linear=None)

    step, local = map(Graph, model_graphs(model).values())
    state = np.full((9, step.state.size), np.nan)
    for k in range(1, 8):
        feeds = {"u": u[:, k], "y_prev": y[:, k - 1], "state": state}
        result, state = step("y", "next_state", **feeds)
    coefficients, offset, inside = local("coefficients", "offset", "inside", **feeds)

    def exact(x):
        return network.evaluate(x).clip(-4, 4)

    slopes = np.stack([(exact(phi + h) - exact(phi - h)) / 2e-6 for h in 1e-6 * np.eye(terms)], axis=-1)
    np.testing.assert_allclose(result, exact(phi), atol=1e-4)
    np.testing.assert_allclose(coefficients.reshape(slopes.shape), slopes, atol=1e-4)
    np.testing.assert_allclose(offset, exact(phi) - (slopes * phi[:, None]).sum(axis=2), atol=1e-4)
    assert list(inside[:, 0]) == list(model.region.contains(phi) & (np.abs(exact(phi)) < 4).all(axis=1))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_sample_gives_nan_until_it_leaves_the_lags(bad, tmp_path):
    pwlnn.export(tmp_path, model := plant_model(), scheduled_pid(model))
    graph, library, y = Graph(tmp_path / "model.onnx"), Library(tmp_path), single(0)
    library.call("model_reset", library.model, single(50), single(50))
    for k in range(10):
        measured = single(bad if k == 4 else 50)
        library.call("model_step", library.model, single(50), measured, y)
        assert np.isnan([*y, *graph.step("y", u=50, y_prev=measured)]).tolist() == 2 * [k in (4, 5)]


OBSERVED = {
    "mild": {},
    "two outputs": {"inputs": 3, "outputs": 2},
    "slow, large offset": {"poles": (0.99, 0.98, 0.9), "middle": 101325.0, "neurons": 0},
    "fast poles too": {"poles": (0.95, 0.3, 0.1, -0.2), "neurons": 0},
    "double integrator": {"poles": (1.0, 1.0, 0.8), "speed": 1e-6, "neurons": 0},
}


@pytest.mark.parametrize("name", OBSERVED)
def test_the_observer_agrees_and_sees_through_noise_and_a_load(name, tmp_path):
    model = with_observers(plant_model(**OBSERVED[name]))
    pwlnn.export(tmp_path, model, scheduled_pid(model))
    rng, warm, width = np.random.default_rng(0), model.lags.longest, width_of(model)
    u = single(50 + 30 * np.cos(np.arange(1500)[:, None] / 40 * np.arange(1, len(model.inputs) + 1)))
    start = np.full((warm, len(model.outputs)), model.outputs[0].low + width / 2)
    u[:warm] = u[warm]
    true = model.simulate(u + 5.0 * ("integrator" not in name), start)
    y = single(true + 0.003 * width * rng.standard_normal(true.shape))
    y[:warm], y[700:720] = start, np.nan
    expected = predict(model.equation, model.observers, u.astype(float), y.astype(float), start, 1)[0]

    graph, library, in_c = Graph(tmp_path / "model.onnx"), Library(tmp_path), np.empty_like(y)
    in_onnx = np.array([graph.step("y", u=u[k], y_prev=y[max(k - 1, 0)]) for k in range(len(u))])
    library.call("model_reset", library.model, u[0], y[0])
    for k in range(warm, len(u)):
        library.call("model_step", library.model, u[k], y[k - 1], in_c[k])
    for target in (in_onnx, in_c):
        assert np.abs(target - expected)[warm:].max() <= 1e-5 * width + np.spacing(y[0, 0])
        assert np.std((target - true)[300:700]) < 0.002 * width
    assert "selftest passed" in succeed("make", "-s", "selftest", cwd=tmp_path / "c")


def test_measurements_restart_an_observer_that_a_bad_input_has_spoilt(tmp_path):
    pwlnn.export(tmp_path, with_observers(plant_model()))
    graph = Graph(tmp_path / "model.onnx")
    y = [graph.step("y", u=np.nan if k == 20 else 50, y_prev=55)[0] for k in range(300)]
    assert np.isnan(y[20:30]).any() and y[-1] == pytest.approx(55, abs=0.01)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_static_network_agrees_and_passes_nan_on(activation, tmp_path):
    need("cc")
    network = random_network(activation, outputs=2, bypass=False, offset=1e4)
    pwlnn.export(tmp_path, network)
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    x = single(1e4 + np.random.default_rng(0).normal(size=(50, 5)))
    x[0, 2] = np.nan
    succeed("cc", "-O2", *STRICT, "-shared", "-fPIC", "-o", "step.so", "c/pwlnn_step.c", "-lm", cwd=tmp_path)
    in_c, predict = np.empty((50, 2), np.float32), ctypes.CDLL(str(tmp_path / "step.so")).pwlnn_predict
    for row, result in zip(x, in_c, strict=True):
        predict(row.ctypes.data_as(ctypes.c_void_p), result.ctypes.data_as(ctypes.c_void_p))
    for y in (in_c, *Graph(tmp_path / "model.onnx")("y", x=x)):
        assert np.isnan(y[0]).all()
        np.testing.assert_allclose(y[1:], network.predict(x[1:]), atol=2e-3, rtol=0)


def test_a_classifier_gives_the_probability_of_its_second_class(tmp_path):
    classifier = pwlnn.Classifier(random_network("relu"), ("cold", "hot"))
    pwlnn.export(tmp_path, classifier)
    x = np.random.default_rng(0).normal(size=(20, 5))
    (y,) = Graph(tmp_path / "model.onnx")("y", x=x)
    np.testing.assert_allclose(y[:, 0], classifier.predict_proba(x)[:, 1], atol=1e-5)


def test_an_integrator_leaves_a_clamp_that_float32_cannot_hold_from_the_exact_bound(tmp_path):
    model = plant_model(neurons=0, poles=(1.0,), speed=3e-4, middle=101325.0, width=10.0)
    bounds = {"low": np.array([101324.503]), "high": np.array([101325.497])}
    model = replace(model, equation=replace(model.equation, **bounds))
    pwlnn.export(tmp_path, model, scheduled_pid(model))
    u, y = single(np.repeat([100, 0, 100], 400))[:, None], single(101325)
    expected = model.simulate(u, np.repeat(y, 3))
    library, graph, in_onnx = Library(tmp_path), Bundle(tmp_path).model(u[0], y), y.copy()
    library.call("model_reset", library.model, u[0], y)
    for k in range(3, len(u)):
        library.call("model_step", library.model, u[k], y, y)
        in_onnx = graph.step(u[k], in_onnx)[0]
        assert np.abs(np.r_[y, in_onnx] - expected[k]).max() <= 0.51 * np.spacing(y[0])
    assert (expected.min(), expected.max()) == (101324.503, 101325.497)
