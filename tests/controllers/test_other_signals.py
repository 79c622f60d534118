"""Schedules on any signal, feedforward, and loops that run together."""

import pickle
from dataclasses import replace

import control
import numpy as np
import pytest
from known_models import equation, hammerstein, integrator, logged, two_by_two
from pid_cases import SHAFT, WIDE, heat_cool, shaft, tuned, two_gains
from predictive_cases import disturbed

import pwlnn
from pwlnn import PID, ExportError, Lags, OptionError, TuningError, simulate_loop, simulate_loops
from pwlnn.controllers.frequency import Transients
from pwlnn.controllers.margins import closed_loop_poles
from pwlnn.controllers.pid.feedforward import Feedforward
from pwlnn.controllers.pid.notch import Notch
from pwlnn.models.process import from_system
from pwlnn.signals.data import Signal

Z = np.exp(1j * np.geomspace(1e-4, np.pi, 3000))


def ms(pid, at, gain):
    """Around y[k] = 0.9 y[k-1] + 0.1 gain u[k-3]."""
    return np.abs(1 / (1 + pid.to_control(at)(Z) * 0.1 * gain / (Z**3 - 0.9 * Z**2))).max()


def test_the_gains_follow_the_disturbance_that_the_plant_follows():
    pid = tuned(two_gains())
    assert (pid.schedule_on, pid.anywhere) == ("d", ("d",))
    assert [ms(pid, 1.0, 1), ms(pid, 9.0, 4)] == pytest.approx([1.4, 1.4], abs=0.1)
    with pytest.raises(OptionError, match="reads d"):
        pid.step(1.0, 1.0)


def test_an_input_that_is_not_held_may_be_anywhere():
    model = two_gains("actuator")
    free, held = (
        tuned(model, loop="u1:y1", fixed=True, setpoints=(3, 8)),
        pwlnn.tune_pid(model, hold={"u2": 1.0}),
    )
    assert ms(free, 0.0, 4) < 1.41 < 5 < ms(held, 5.0, 4)
    assert ms(held, 5.0, 1) == pytest.approx(1.4, abs=0.01) and not held.anywhere


def test_heating_and_cooling_get_gains_that_follow_the_actuator():
    pid = tuned(heat_cool())
    assert pid.schedule_on == "u1"
    assert all(ms(pid, u, 1 if u < 5 else 4) < 1.42 for u in (0.5, 2, 4, 6, 8, 9.5))
    assert ms(pid, 1.0, 1) > 1.35
    on_measurement = tuned(heat_cool(), schedule_on="y1")
    assert all(ms(on_measurement, y, 4) < 1.42 for y in (7.0, 10.0, 14.0))  # There it may heat or cool.


def test_a_set_point_that_cooling_held_in_the_log_may_need_heating():
    model = hammerstein([0, 5, 10], [0, 5, 25])
    pid, fixed = (pwlnn.tune_pid(model, (1, 4), fixed=fixed) for fixed in (False, True))
    assert pid.schedule_on == "u1" and ms(pid, 1.0, 1) > 1.35 and ms(pid, 5.5, 4) < 1.42
    assert ms(fixed, 0.0, 4) < 1.42


@pytest.mark.parametrize(
    ("options", "message"),
    [({"schedule_on": "flow"}, "Choose from y1, u1, d"), ({"schedule_on": "d", "fixed": True}, "fixed")],
)
def test_a_schedule_that_cannot_be_had_is_refused(options, message):
    with pytest.raises(OptionError, match=message):
        pwlnn.tune_pid(heat_cool(), **options)


def test_a_gain_whose_sign_follows_another_input_is_refused():
    model = two_gains("actuator")
    network = replace(model.network, output_weights=-model.network.output_weights)
    flipped = logged(replace(model.equation, network=network))
    with pytest.raises(TuningError, match="sign"):
        pwlnn.tune_pid(flipped, loop="u1:y1")


def test_a_disturbance_that_the_actuator_can_outrun_is_nearly_cancelled():
    model, d = disturbed(), np.repeat([2.0, 6.0], [10, 200])
    pid = pwlnn.tune_pid(model, limits=WIDE)
    table = pid.feedforward.table
    assert table[0, 4] == pytest.approx(-0.5, rel=0.03)  # y rests at 2 u + d.
    with_it, without = (
        simulate_loops(model, [one], 12.0, d=d)[0] for one in (pid, replace(pid, feedforward=None))
    )
    assert (
        with_it.iae < 0.5 * without.iae and np.abs(with_it.y - 12).max() < 0.5 * np.abs(without.y - 12).max()
    )


@pytest.mark.parametrize("model", [hammerstein([0, 10], [0, 20]), integrator()])
def test_a_ramp_is_followed_and_a_step_is_as_it_was(model):
    pid, middle = pwlnn.tune_pid(model, limits=WIDE), (model.outputs[0].low + model.outputs[0].high) / 2
    plain = pwlnn.tune_pid(model, limits=WIDE, feedforward=False)
    ramp = middle + 0.005 * np.arange(200)
    fed, lagging = (np.abs(ramp - simulate_loop(model, one, ramp).y)[-1] for one in (pid, plain))
    assert fed < 0.02 * 0.005 and lagging > 0.005
    assert (simulate_loop(model, pid).u == simulate_loop(model, plain).u).all()


def test_the_feedforward_is_the_documented_transfer_function():
    forward = Feedforward(((0.5, 2.0, 3.0, 1.5, -0.7, -1.2, 4.0),), top_speed=100.0, reach=((-100.0, 100.0),))
    pid = PID(1e-12, dt=0.5, disturbances=(Signal("d"),), feedforward=forward)
    time = np.arange(40) * 0.5
    r, d = np.r_[0.0, 1e-9 + 0 * time[1:]], np.sin(time)
    r[2:] += 1e-9 * np.cumsum(
        1.5 ** np.arange(38)
    )  # It never doubles its speed, so only the first change jumps.
    s = control.tf([1, -1], [0.5, 0], 0.5)
    rate = s / (1 + 1.5 * s)
    expected = control.forced_response(0.5 + 2 * rate + 3 * rate**2, time, r - r[1] * (time > 0)).outputs
    expected += control.forced_response((-0.7 - 1.2 * 4 * s) / (1 + 4 * s), time, d).outputs
    pid.reset(0.0, 0.0, [0.0])
    assert [pid.step(a, 0.0, [b]) for a, b in zip(r, d, strict=True)] == pytest.approx(expected, abs=1e-9)


def test_a_bad_or_wild_disturbance_does_bounded_harm():
    pid = tuned(heat_cool())
    pid.reset(3.0, 8.0, [5.0])
    assert [pid.step(8.0, 8.0, [bad]) for bad in (np.nan, np.inf, 5.0)] == [3.0] * 3
    wild = pid.step(8.0, 8.0, [1e30])
    pid.reset(3.0, 8.0, [5.0])
    assert wild == pid.step(8.0, 8.0, [15.0]) < 3.0


def test_new_gains_take_over_from_feedforward_without_a_bump():
    old = tuned(heat_cool())
    old.reset(7.0, 18.0, [5.0])
    old.step(18.0, 18.0, [5.2])
    new = replace(old, feedforward=None, ki=np.multiply(old.ki, 1e-9))
    new.take_over(old)
    assert new.step(18.0, 18.0, [5.2]) == pytest.approx(old.state[5], abs=0.02)


def test_a_resonance_gets_a_notch_that_keeps_the_bound_with_higher_gains():
    pid, plain = tuned(shaft()), tuned(shaft(), notch=False)
    plant = control.tf(SHAFT.sum(), SHAFT, 1)
    assert pid.notch.frequency == pytest.approx(0.2, rel=0.01) and pid.ki > 3 * plain.ki
    assert np.abs(1 / (1 + plant(Z) * pid.to_control()(Z))).max() == pytest.approx(1.4, abs=0.02)
    assert np.abs(control.feedback(plant * pid.to_control()).poles()).max() < 1
    assert plain.notch is tuned(shaft(), fixed=True).notch is tuned(heat_cool()).notch is None
    assert pwlnn.assess(shaft(), plain).margins.ms == pytest.approx(1.4, abs=0.02)


@pytest.mark.parametrize(("depth", "gain"), [(0.1, 0.1), (None, 1 / 1.4)])
def test_the_filter_in_the_law_and_in_the_poles_is_its_transfer_function(depth, gain):
    pid = PID(0.3, 0.2, 0.05, 0.02, dt=0.01, notch=Notch(20.0, 0.7, depth))
    assert abs(pid.notch.response(np.array([20.0]), 0.01)[0]) == pytest.approx(gain, rel=0.02)
    y = np.random.default_rng(0).normal(size=60)
    pid.reset(0.0, 0.0)
    expected = -control.forced_response(pid.to_control(), inputs=y).outputs
    assert [pid.step(0.0, value) for value in y] == pytest.approx(expected, abs=1e-8)
    plant = control.c2d(control.tf(1, [0.5, 1]), 0.01)
    poles = np.exp(0.01 * closed_loop_poles(from_system(plant)[0], pid.feedback(np.zeros((1, 1))))[0])
    expected = control.feedback(plant * pid.to_control()).poles()
    assert all(np.abs(expected - pole).min() < 1e-6 for pole in poles)


@pytest.mark.parametrize("model", [two_gains, shaft])
def test_it_is_saved_whole(model, tmp_path):
    pwlnn.save(pid := tuned(model()), tmp_path / "pid.json")
    assert pwlnn.load(tmp_path / "pid.json") == pid


def test_a_tuning_can_be_sent_to_another_process():
    model = hammerstein([0, 10], [0, 20], alternatives=[hammerstein([0, 10], [0, 22]).equation])
    tuning = pwlnn.tune(model)
    assert str(pickle.loads(pickle.dumps(tuning))) == str(tuning)


def sensitivities(gains, pids):
    """The peak of each loop's sensitivity around `two_by_two`, with all closed."""
    z = control.tf([1, 0], [1], 1)
    rows = [
        [share * gain / (z * (z - 1 + share)) for gain in row]
        for share, row in zip((0.1, 0.2), gains, strict=True)
    ]
    order = [int(pid.input.name[1]) - 1 for pid in pids]
    loop = np.array(
        [[row[i](Z) * pid.to_control()(Z) for i, pid in zip(order, pids, strict=True)] for row in rows]
    )
    return np.abs(np.linalg.inv(np.eye(2) + loop.transpose(2, 0, 1))).max(axis=0).diagonal()


@pytest.mark.parametrize(
    "gains", [((1.0, 0.8), (0.8, 1.0)), ((1.0, 1.0), (-1.0, 1.1)), ((1.0, 0.0), (0.0, 1.0))]
)
def test_interacting_loops_are_tuned_to_the_bound_together(gains, tmp_path):
    model = two_by_two(gains)
    tunings = pwlnn.tune_loops(model, limits=WIDE)
    pids = [one.pid for one in tunings]
    peaks = sensitivities(gains, pids)
    assert 1.3 < peaks.max() < 1.41 and tunings[0].margins.ms >= peaks.max() - 0.01
    y = np.array([(one.low + one.high) / 2 for one in model.outputs])
    runs = simulate_loops(model, pids, np.tile(y + np.array([0.2, 0.0]), (3000, 1)), y0=[y])
    assert [run.y[-1] for run in runs] == pytest.approx(y + np.array([0.2, 0.0]), abs=1e-4)
    pwlnn.export(tmp_path / "with", model, pids)
    pwlnn.export(tmp_path / "without", pids)


@pytest.mark.parametrize(
    ("gains", "message"), [(((1, 2), (2, 1)), "unstable"), (((1, 1), (-1, 1.1)), "fight")]
)
def test_loops_that_were_tuned_apart_and_fight_are_not_exported(gains, message, tmp_path):
    model = two_by_two(gains)
    pids = [pwlnn.tune_pid(model, loop=loop) for loop in ("u1:y1", "u2:y2")]
    with pytest.raises(ExportError, match=message):
        pwlnn.export(tmp_path / "bundle", model, pids)
    with pytest.raises(ExportError, match="tuned apart"):
        pwlnn.export(tmp_path / "bundle", pids)
    assert not (tmp_path / "bundle").exists()


def test_a_loop_beside_an_integrating_one_is_tuned_with_it():
    main = equation(Lags([[1], [1]], [[2], [2]]), [[1, 0, 0.02, -0.02], [0, 0.9, -0.04, 0.1]])
    u = 5 + np.repeat(np.random.default_rng(0).uniform(-3, 3, (60, 1, 2)) * [[1], [-1]], 25, axis=1).reshape(
        -1, 2
    )
    model = logged(main, u=u)
    model = replace(model, outputs=(replace(model.outputs[0], integrating=True), model.outputs[1]))
    tunings, y = pwlnn.tune_loops(model, limits=WIDE), [(one.low + one.high) / 2 for one in model.outputs]
    runs = simulate_loops(model, [one.pid for one in tunings], [np.add(y, 0.1)] * 1000, y0=[y])
    assert [run.y[-1] for run in runs] == pytest.approx(np.add(y, 0.1), abs=1e-4)
    assert "needs another" not in str(tunings[1].warnings)
    assert "y1 integrates" in str(pwlnn.tune(model, loop="u2:y2").warnings)


def test_responses_from_frequencies_are_those_of_the_formula():
    omega = np.geomspace(1e-3, 1e3, 300)
    transients, s = Transients(omega), 1j * omega
    t = transients.times
    assert transients(1 / (s + 1) ** 2) == pytest.approx(t * np.exp(-t), abs=1e-3)
    assert transients.settling(1 / (s + 1) / s) == pytest.approx(1 - np.exp(-t), abs=2e-3)


@pytest.mark.parametrize("model", [shaft(), hammerstein([0, 10], [0, 20], lag=40), integrator()])
def test_the_load_iae_is_that_of_a_run(model):
    tuning = pwlnn.tune(model, limits=WIDE)
    run = simulate_loop(model, tuning.pid, np.full(8000, np.mean(tuning.pid.setpoints)), load=1e-3)
    assert tuning.entry.load_iae == pytest.approx(run.iae / 1e-3, rel=0.04)
