from dataclasses import replace

import control
import numpy as np
import pytest
from known_models import CURVE, equation, hammerstein, hammerstein_equation, logged, two_by_two

import pwlnn
from pwlnn import PID, Lags, ProcessModel, Signal, simulate_loop, simulate_loops
from pwlnn.controllers.margins import closed_loop_poles, frequencies, margins
from pwlnn.controllers.multiloop import Multiloop
from pwlnn.controllers.simulator import Scenario, simulate
from pwlnn.models.model import Input, Model, Output
from pwlnn.models.model_plant import ModelPlant
from pwlnn.models.process import from_arx
from pwlnn.models.protocol import connect
from pwlnn.models.region import Region
from pwlnn.plants import TANK, VALVE

PI = PID(0.3, 0.04, dt=1.0, limits=(0, 10), setpoints=(2, 28))


def test_the_compiled_loop_is_the_plain_one():
    pid = PID((0.8, 0.2), (0.1, 0.03), 0.3, 0.5, 1.0, (2, 28), 0.5, limits=(0, 10), rate_limit=0.4)
    setpoints, loads = np.repeat([5.0, 31.0, 12.0], 100), np.repeat([0.0, -0.5], 150)
    run = simulate_loop(hammerstein(*CURVE), pid, setpoints, load=loads, quantisation=0.25, y0=7.0)
    y, sent = [7.0], [4.0] * 2
    pid.reset(u=4.0, y=7.0)
    for r, load in zip(setpoints, loads, strict=True):
        sent.append(pid.step(r, round(y[-1] * 4) / 4) + load)
        y.append(0.9 * y[-1] + 0.1 * np.interp(sent[-3], *CURVE))
    assert run.y == pytest.approx(y[:-1], abs=1e-6)
    assert run.u == pytest.approx(sent[2:] - loads, abs=1e-6)


@pytest.mark.parametrize("dt", [0.1, 0.4, 1.0, 1.7, 3.0])
def test_a_controller_runs_at_its_own_period(dt):
    pid, setpoints = PID(0.5, 0.06, dt=dt), np.full(round(150 / dt), 12.0)
    run = simulate_loop(hammerstein([0, 10], [0, 20]), pid, setpoints, y0=8.0)
    exact = simulate_loop(ProcessModel(2, [-1 / np.log(0.9), 1], 2.0), pid, setpoints, y0=8.0)
    assert run.y == pytest.approx(exact.y, abs=0.012)
    assert run.u == pytest.approx(exact.u, abs=0.012)


def test_a_reference_plant_runs_at_the_controllers_period():
    pid = PID(1.0, 0.02, dt=0.7, limits=TANK.limits)
    run = simulate_loop(TANK, pid, np.full(200, 25.0), y0=20.0)
    assert run.y == pytest.approx(replace(TANK, dt=0.7).simulate(run.u, 20.0))


def test_the_measures_match_those_of_a_second_order_loop():
    # An integral controller on a first-order lag gives a damping of 0.5 at 1 rad/s.
    run = simulate_loop(ProcessModel(1, [1, 1]), PID(0.0, 1.0, dt=0.002), np.full(15_000, -2.0), y0=0.0)
    assert run.overshoot == pytest.approx(100 * np.exp(-np.pi / np.sqrt(3)), abs=0.02)
    assert run.settling_time == pytest.approx(8.08, abs=0.02)
    assert run.iae == pytest.approx(2 * 1.713, rel=2e-3)
    assert run.travel > 2 and not run.warnings


def test_the_standard_test_covers_the_range_with_loads_and_settles():
    run = simulate_loop(hammerstein(*CURVE), PI)
    assert (run.y0, run.setpoint.max(), len(run.steps)) == (2, 28, 8)
    assert np.mean(run.load != 0) == pytest.approx(1 / 3) and run.settling_time < np.inf


def test_levels_and_dwell_shape_the_test():
    run = simulate_loop(VALVE, PID(0.5, 0.02, dt=1.0), levels=[30, 50], dwell=300, y0=20.0)
    assert run.setpoint.tolist() == [30] * 300 + [50] * 300
    assert run.load.tolist() == ([0] * 100 + [-5] * 100 + [0] * 100) * 2


def test_noise_is_seeded_and_leaves_the_controller_as_it_was():
    model = hammerstein(*CURVE)
    first, again, other = (simulate_loop(model, PI, np.full(99, 9.0), noise=0.1, seed=s).u for s in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert np.isnan(PI.state).all()


def test_a_loop_that_goes_wrong_says_so():
    wild = PID(9.0, 1.0, dt=1.0)
    assert "does not settle" in simulate_loop(ProcessModel(1, [1, 1], 1), wild, 1.0).warnings[-1]
    clamped = logged(hammerstein_equation([0, 10], [0, 20], clamp=(-5, 25)))
    assert "edge of the model" in simulate_loop(clamped, wild, 12.0).warnings[0]
    assert "is tuned for" in simulate_loop(hammerstein(*CURVE), PI, 30.0).warnings[0]


@pytest.mark.parametrize(
    "arguments",
    [
        {"setpoint": [5, np.nan]}, {"setpoint": []}, {"setpoint": [5, 6, 7], "load": [0, 1]}, {"noise": -1},
        {"y0": 1e6}, {"dwell": 1e12}, {"load": [0, 1]}, {"setpoint": 5, "levels": [5]},
    ],
)  # fmt: skip
def test_bad_scenarios_are_refused(arguments):
    with pytest.raises(pwlnn.PwlnnError):
        simulate_loop(hammerstein(*CURVE), PI, **arguments)


def crossed_pids():
    names = [{"input": Signal(u), "output": Signal(y)} for u, y in (("u2", "y2"), ("u1", "y1"))]
    return [PID(0.5, 0.1, 0.2, 1.0, dt=1.0, **names[0]), PID(0.4, 0.05, dt=1.0, **names[1])]


def coupled():
    """Two outputs that feed each other, with dead times of 2 and 4 samples, and the same in python-control."""
    bypass = np.array([[0.9, 0.03, 0.2, 0.05], [-0.04, 0.8, 0.08, 0.2]])
    a, b = np.zeros((6, 6)), np.zeros((6, 2))
    a[:2, [0, 1, 2, 5]], a[4, 3], a[5, 4], b[2, 0], b[3, 1] = bypass, 1, 1, 1, 1
    system = control.ss(a, b[:, ::-1], np.eye(2, 6)[::-1], 0, 1.0)  # In the order of `crossed_pids`.
    return logged(equation(Lags([[1], [1]], [[2], [4]]), bypass)), system


def test_two_loops_run_together_as_python_control_has_them():
    (model, system), pids = coupled(), crossed_pids()
    law = control.append(*(control.ss(pid.to_control()) for pid in pids))
    loads = np.repeat([[0.5, 0.0], [0.5, -1.0]], 60, axis=0)
    expected = control.forced_response(control.feedback(system, law), U=loads.T).outputs + np.c_[[4, 9]]
    for plant in (model, pwlnn.linearize(model), system):
        runs = simulate_loops(plant, pids, [4, 9], load=loads)
        assert np.array([run.y for run in runs]) == pytest.approx(expected, abs=1e-7)


def test_the_margins_of_two_loops_are_those_of_python_control():
    (model, system), loops, y = coupled(), Multiloop(tuple(crossed_pids())), np.array([4.0, 9.0])
    plant = connect(model, loops.wiring, 1.0)
    process = plant.linearized(*plant.equilibrium(y, np.empty(0)))
    law = control.append(*(control.ss(pid.to_control()) for pid in loops.loops))
    sensitivity = control.feedback(control.ss([], [], [], np.eye(2), 1.0), system * law)
    omega = frequencies(process, 600)
    found = margins(process, loops.feedback(y[None]), omega)
    assert found.stable and found.ms == pytest.approx(
        np.abs(sensitivity(np.exp(1j * omega)).diagonal()).max()
    )
    slowest = np.log(np.abs(sensitivity.poles()).max())
    assert closed_loop_poles(process, loops.feedback(y[None])).real.max() == pytest.approx(slowest)


@pytest.mark.parametrize("dt", [0.4, 3.0])
def test_sampling_several_inputs_is_sampling_each(dt):
    model, omega = coupled()[0], np.array([0.01, 0.3])
    whole = from_arx(model.lags, model.network.bypass, 1.0, [0, 1], [0, 1]).sampled(dt).response(omega)
    for i, o in np.ndindex(2, 2):
        one = from_arx(model.lags, model.network.bypass, 1.0, i, o).sampled(dt)
        assert whole[..., o, i] == pytest.approx(one.response(omega))


def disturbed():
    """y[k] = 0.9 y[k-1] + 0.2 u[k-1] - 0.1 d[k-2]."""
    model = logged(equation(Lags([1], [[1], [2]]), [0.9, 0.2, -0.1]))
    return replace(model, inputs=(model.inputs[0], replace(model.inputs[1], role="disturbance")))


def test_a_measured_disturbance_acts_on_the_plant_and_is_never_moved():
    model, d = disturbed(), np.repeat([2.0, 6.0], 150)
    (tuning,) = pwlnn.tune_loops(model, feedforward=False)
    (run,) = simulate_loops(model, [tuning.pid], 5.0, d=d)
    assert run.u[[0, -1]] == pytest.approx([3.5, 5.5]) and run.y[150:153] == pytest.approx([5, 5, 4.6])
    with pytest.raises(pwlnn.OptionError, match="is a disturbance"):
        pwlnn.tune_pid(model, loop="u2:y1")


def test_a_draw_of_a_model_starts_from_its_own_rest():
    model = hammerstein([0, 10], [0, 20], alternatives=[hammerstein_equation([0, 10], [0, 40], lag=5)])
    draw = ModelPlant(model, PI.wiring, 1.0, *model.alternatives)
    scenario = Scenario(np.full((30, 1), 12.0), *np.zeros((2, 30, 1)), 0.0)
    y, u, _ = simulate(draw, PI, np.array([12.0]), np.empty((1, 0)), scenario)
    assert y == pytest.approx(12) and u == pytest.approx(3)


@pytest.mark.parametrize("plant", [TANK, VALVE])
def test_a_reference_plant_gives_its_jacobians(plant):
    joined = connect(plant, PI.wiring, 0.7)
    process = joined.linearized(*joined.equilibrium(np.array([30.0]), np.empty(0)))
    assert process.response(np.array([1e-9])).item() == pytest.approx(plant.gain(30), rel=1e-5)


@pytest.mark.parametrize("poles", [(1.02,), (1, 0.7), (1, 1), (1, 1, 0.3), (1.03, 0.97)])
def test_plants_that_do_not_settle_alone_have_equilibria_loops_and_margins(poles):
    den, pid = np.poly(poles), PID(1.5, 0.02, 12.0 * (len(poles) > 1), 0.5, dt=1.0, setpoint_weight=0.0)
    gain = 0.01 if len(poles) > 1 else 0.1
    main = equation(Lags(range(1, len(den)), [2]), [*-den[1:], gain], -4 * gain)
    system = control.tf([gain], np.pad(den, (0, max(3 - len(den), 0))), 1.0)
    system *= control.tf([1] + [0] * max(len(den) - 3, 0), [1], 1.0)
    r, y, u = np.repeat(np.random.default_rng(0).uniform(0, 10, 20), 200), [0.0] * 3, [4.0] * 2
    for setpoint in r:
        u.append(pid.step(setpoint, y[-1]) + 4)
        y.append(-den[1:] @ y[: -len(den) : -1] + gain * (u[-2] - 4))
    u, y = np.c_[u[2:]], np.c_[y[2:-1]]
    model = Model(
        main, 1.0, (Input("u", "", u.min(), u.max()),), (Output("y", "", y.min(), y.max()),),
        Region.around(main.lags.regressors(u, y)),
    )  # fmt: skip

    curve = pwlnn.static_curve(model)
    assert curve.u[curve.supported] == pytest.approx(4 + den.sum() / gain * curve.y[curve.supported])
    assert np.ptp(curve.y[curve.supported]) > 8 and not curve.stable[curve.supported].any()
    assert curve.integrating[curve.supported].all() == (max(poles) == 1) and not curve.folds.size
    for plant in (model, pwlnn.linearize(model, y=5), system):
        assert simulate_loop(plant, pid, r, y0=0.0).y == pytest.approx(y[:, 0], abs=1e-6)
        assert simulate_loop(plant, pid, np.full(50, 7.0)).y == pytest.approx(7)
    assert simulate_loop(model, pid).late_error < 0.01
    joined = connect(model, pid.wiring, 1.0)
    process = joined.linearized(*joined.equilibrium(np.array([5.0]), np.empty(0)))
    found = margins(process, pid.feedback(np.zeros((1, 1))), omega := frequencies(process, 900))
    loop = system * pid.to_control()
    assert found.stable and found.ms == pytest.approx(1 / np.abs(1 + loop(np.exp(1j * omega))).min())
    for factor, holds in (
        (1.02 * found.gain_up, False),
        (0.98 * found.gain_up, True),
        (1.02 * found.gain_down, True),
    ):
        assert not factor or (np.abs(control.feedback(factor * loop).poles()).max() < 1) == holds


def test_each_loop_takes_its_own_limits_and_range():
    model, limits, setpoints = two_by_two(((0.3, 2.0), (1.0, 0.2))), [(0, 9), (-1, 12)], [(8, 14), (4, 7)]
    pids = [tuning.pid for tuning in pwlnn.tune_loops(model, setpoints, limits=np.array(limits))]
    assert [(pid.limits, pid.setpoints) for pid in pids] == [((-1, 12), (8, 14)), ((0, 9), (4, 7))]
    with pytest.raises(pwlnn.OptionError, match="one for each of u1, u2"):
        pwlnn.tune_loops(model, limits=[(0, 9)] * 3)
