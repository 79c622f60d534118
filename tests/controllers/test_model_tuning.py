"""Tuning for nonlinear models whose true local models are known."""

from dataclasses import replace

import control
import numpy as np
import pytest
from known_models import (
    CURVE,
    bistable,
    equation,
    hammerstein,
    hammerstein_equation,
    integrator,
    logged,
    two_by_two,
)  # fmt: skip

import pwlnn
from pwlnn import Lags, TuningError, tune_pid
from pwlnn.controllers.pid.loops import tune_loops
from pwlnn.models.model import Unmodelled
from pwlnn.models.region import Region
from pwlnn.plants import VALVE


def first_order(gain, lag=3, pole=0.9):
    return control.tf([gain * (1 - pole)], [1, -pole] + [0] * (lag - 1), 1.0)


def peak(plant, controller):
    """The greater of Ms and Mt, or infinity if the loop is unstable."""
    z = np.exp(1j * np.geomspace(1e-4, np.pi, 1000))
    loop = plant(z) * controller(z)
    if np.abs(control.feedback(plant * controller).poles()).max() >= 1:
        return np.inf
    return (np.maximum(np.abs(loop), 1) / np.abs(1 + loop)).max()


def true_peaks(pid, sign=1):
    y = np.linspace(*pid.setpoints, 83)
    gains = sign * np.diff(CURVE[1])[np.searchsorted(CURVE[1], sign * y) - 1]
    return np.array([peak(first_order(gain), pid.to_control(at)) for gain, at in zip(gains, y, strict=True)])


@pytest.fixture(scope="module")
def valve():
    return hammerstein(*CURVE)


@pytest.fixture(scope="module")
def tuning(valve):
    return pwlnn.tune(valve, (2, 28), limits=(0, 10))


def test_a_schedule_holds_the_bound_between_its_knots_and_uses_it(tuning):
    peaks = true_peaks(tuning.pid)
    assert len(tuning.pid.knots) == 7
    assert peaks.max() < 1.402 and np.median(peaks) > 1.33
    assert np.all(np.diff(tuning.pid.kp) < 0)


def test_the_best_fixed_controller_is_beside_it(tuning):
    assert not tuning.fixed.scheduled and true_peaks(tuning.fixed).max() == pytest.approx(1.4, abs=0.004)
    assert tuning.run.iae < 0.85 * tuning.fixed_run.iae and "Scheduling pays" in str(tuning)
    assert tuning.run.overshoot < 10
    listed = {(entry.method, entry.pid.kind) for entry in tuning.comparison.entries}
    assert {("optimal", "fixed PID"), ("optimal", "fixed PI"), ("amigo", "scheduled PID")} <= listed


def test_a_reverse_acting_plant_gets_negative_gains():
    pid = tune_pid(hammerstein(CURVE[0], -CURVE[1]), derivative=False)
    assert max(pid.kp) < 0 and true_peaks(pid, -1).max() < 1.402


def test_defaults_come_from_the_data_and_are_marked(valve):
    pid = tune_pid(valve, derivative=False)
    assert (pid.limits, pid.limits_assumed, pid.dt, pid.tuned_on) == ((0, 10), True, 1, valve.fingerprint)
    assert 0.2 < pid.setpoints[0] < 3 and 27 < pid.setpoints[1] < 31.5


def test_a_nearly_linear_plant_gets_fixed_gains():
    tuning = pwlnn.tune(hammerstein([0, 5, 10], [0, 10, 20.3]))
    assert not tuning.pid.scheduled and "does not pay" in tuning.verdict


def test_a_local_model_gets_the_gains_of_its_transfer_function(valve):
    pid = tune_pid(pwlnn.linearize(valve, u=4.5), derivative=False)
    assert pid.table == pytest.approx(tune_pid(first_order(3.0), derivative=False).table, rel=0.02)


def sensitivity(plant, controller):
    z = np.exp(1j * np.geomspace(1e-4, np.pi, 1000))
    return np.inf if peak(plant, controller) == np.inf else np.abs(1 / (1 + plant(z) * controller(z))).max()


@pytest.mark.parametrize(("late", "holds"), [(2, False), (3, True)])
def test_the_loop_holds_on_all_but_one_in_twenty_alternatives_and_says_how_well(late, holds):
    others = [hammerstein_equation([0, 10], [0, 20], lag=16 if n < late else 3) for n in range(40)]
    pid = tune_pid(hammerstein([0, 10], [0, 20], alternatives=others))
    ms = sensitivity(first_order(2, 16), pid.to_control())
    assert ms < 1.83 if holds else ms == np.inf
    assert pid.ms_95 == pytest.approx(ms if holds else 1.4, abs=0.02)


def test_alternatives_with_a_spare_mode_that_rings_up_are_no_reason_to_refuse():
    # The same lag, times a pair of poles outside the unit circle that zeros all but cancel.
    poles, zeros = (np.poly(radius * np.exp([2j, -2j])).real for radius in (1.01, 1.0099))
    spare = equation(Lags([1, 2, 3], [3, 4, 5]), [*-np.polymul([1, -0.9], poles)[1:], *0.2 * zeros])
    plain = hammerstein([0, 10], [0, 20])
    pid = tune_pid(replace(plain, alternatives=(plain.equation, spare)))
    assert pid.table == pytest.approx(tune_pid(plain).table, rel=0.02)


def test_a_plant_that_the_log_leaves_too_uncertain_is_refused_for_that():
    # An unstable pole needs a quick loop, and the alternative's dead time forbids one.
    quick, late = (equation(Lags([1], [lag]), [1.03, 0.1], -0.5, clamp=(-20, 20)) for lag in (1, 12))
    model = replace(hammerstein([0, 10], [-20, 20], lag=1), equation=quick, alternatives=(late,))
    with pytest.raises(TuningError, match=r"too uncertain.*steps of u1"):
        tune_pid(pwlnn.linearize(model, y=0.0))


@pytest.mark.parametrize(("share", "binds"), [(0.05, False), (0.9, True)])
def test_ms_95_covers_every_plant_within_what_is_unmodelled(share, binds):
    unmodelled = Unmodelled(np.array([0.02, 0.2]), np.array([[[0.05, share]]]))
    tuning = pwlnn.tune(replace(hammerstein([0, 10], [0, 20]), unmodelled=unmodelled))
    z = np.exp(1j * (omega := np.geomspace(1e-3, np.pi, 2000)))
    loop = first_order(2)(z) * tuning.pid.to_control()(z)
    turns = np.exp(1j * np.linspace(0, 2 * np.pi, 200))[:, None]
    worst = np.abs(1 / (1 + loop * (1 + np.interp(omega, [0.02, 0.2], [0.05, share]) * turns))).max()
    assert tuning.pid.ms_95 == pytest.approx(worst, rel=0.01) and worst < 1.83
    assert ("uncertainty limits the gains" in tuning.headline) == binds == (tuning.margins.ms < 1.39)


def test_the_logs_noise_limits_the_gain():
    model = hammerstein([0, 10], [0, 10], pole=0.95, lag=1, noise=0.2)
    run = pwlnn.simulate_loop(model, tune_pid(model), np.full(20_000, 5.0), noise=0.2)
    assert run.u.std() == pytest.approx(0.03 * 10, rel=0.04)


def test_an_integrator_is_tuned_once_for_every_level():
    pid = tune_pid(integrator())
    assert not pid.scheduled
    assert peak(control.tf(0.05, [1, -1, 0, 0], 1.0), pid.to_control()) == pytest.approx(1.4, abs=0.003)


def test_the_unstable_branch_of_a_fold_can_be_held():
    model = bistable()
    run = pwlnn.simulate_loop(model, tune_pid(model, (2, 6)), 4.0, y0=2.0)
    assert (run.y[-1], run.u[-1]) == pytest.approx((4.0, 5.5), abs=0.02)


@pytest.mark.parametrize("dt", [0.25, 2.0, 2.5])
def test_a_controller_with_its_own_period_holds_the_bound_on_the_continuous_plant(dt):
    pid = tune_pid(hammerstein([0, 10], [0, 20], lag=11), dt=dt)
    plant = control.c2d(control.tf(2, [-1 / np.log(0.9), 1]), dt) * control.tf(
        1, [1] + [0] * round(10 / dt), dt
    )
    assert pid.dt == dt and peak(plant, pid.to_control()) == pytest.approx(1.4, abs=0.01)


def test_a_controller_far_faster_than_a_slow_model_is_still_tested_to_the_end():
    tuning = pwlnn.tune(hammerstein([0, 10], [0, 20], pole=0.99, lag=40), dt=0.005)
    assert tuning.pid.dt == 0.005 and 100 < tuning.run.settling_time < 2000


def test_an_input_without_lag_is_delayed_and_that_is_said():
    pid = tune_pid(hammerstein([0, 10], [0, 20], lag=0), derivative=False)
    assert "delayed by one sample" in pid.warnings[0]
    assert peak(first_order(2, 1), pid.to_control()) == pytest.approx(1.4, abs=0.003)


def test_a_rule_is_applied_at_every_knot(valve):
    pid = tune_pid(valve, (2, 28), method="simc", derivative=False)
    assert pid.kp[-1] == pytest.approx(-1 / np.log(0.9) / (2 * 2.5) / 5.25, rel=0.08)
    assert pid.kp[0] > 2.5 * pid.kp[-1]
    assert tune_pid(valve, (2, 28), method="simc", derivative=False, fixed=True).kp == pid.kp[-1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"setpoints": (5, 50)}, "outside the data"),
        ({"setpoints": (5, 25), "limits": (0, 5)}, r"out of the actuator's reach: it needs u1 = 8\.6"),
        ({"limits": (20, 30)}, "No set point is within the actuator's reach"),
    ],
)
def test_set_points_that_cannot_be_held_are_refused(valve, options, cause):
    with pytest.raises(TuningError, match=cause):
        tune_pid(valve, **options)


def test_set_points_that_the_log_only_passed_through_get_a_warning():
    u = np.repeat(np.tile([6.0, 10.0, 0.0, 0.0], 6), [300, 300, 15, 15] * 6)[:, None]
    model = logged(hammerstein_equation([0, 10], [0, 20], pole=0.95), u=u)
    assert not tune_pid(model, (12.5, 19)).warnings
    samples = model.region.samples
    dwelling = replace(model, region=Region.around(samples[samples[:, 1] > 0]))
    assert "passes through y1 = 10," in tune_pid(dwelling, (10, 19)).warnings[0]


def test_a_gain_that_changes_sign_is_refused_unless_the_limits_pick_a_side():
    hump = hammerstein([0, 6, 10], [0, 12, 4])
    for setpoints in (None, (5, 10)):
        with pytest.raises(TuningError, match="changes sign"):
            tune_pid(hump, setpoints)
    assert np.all(np.greater(tune_pid(hump, limits=(0, 5.5)).kp, 0))
    assert np.all(np.less(tune_pid(hump, limits=(6.5, 10)).kp, 0))


def test_a_dead_zone_that_the_model_gives_a_slight_slope_is_no_change_of_sign():
    pid = tune_pid(hammerstein([0, 3, 10], [0.1, 0, 14]), derivative=False)
    assert pid.setpoints[0] < 2 and pid.setpoints[1] > 13
    assert max(peak(first_order(2), pid.to_control(y)) for y in np.linspace(*pid.setpoints, 9)) < 1.402


def test_an_uncertain_sign_is_refused():
    model = hammerstein([0, 10], [0, 20], alternatives=[hammerstein_equation([0, 10], [20, 0])])
    for plant, setpoints in ((model, None), (model, (5, 15)), (pwlnn.linearize(model, y=10), None)):
        with pytest.raises(TuningError, match="sign of the gain is uncertain"):
            tune_pid(plant, setpoints)


def test_the_default_range_stops_short_of_a_saturation():
    model = logged(hammerstein_equation([0, 10], [0, 20], clamp=(-100, 15)), saturates=(False, True))
    assert 13 < tune_pid(model).setpoints[1] < 14.5


def test_a_default_range_leaves_out_an_end_that_no_controller_holds():
    # Above y = 19, the plant runs away faster than its dead time allows any PID to catch.
    runaway = equation(Lags([1], [6]), [0.9, 0.2], kinks=[(0, 19, 0.5), (0, 21, -0.9)])
    model = logged(runaway, 0, 10)
    with pytest.raises(TuningError):
        tune_pid(model, (5, 21), derivative=False)
    pid = tune_pid(model, derivative=False, limits=(0, 12))
    assert pid.setpoints[0] < 6 and 12 < pid.setpoints[1] < 19 and "so the range is" in pid.warnings[0]


def test_a_named_loop_is_tuned_with_the_other_input_held():
    model = two_by_two()
    pid = tune_pid(model, loop="u2:y2", hold={"u1": 3}, derivative=False)
    assert (pid.input.name, pid.output.name, pid.held) == ("u2", "y2", {"u1": 3})
    assert peak(first_order(1, 2, 0.8), pid.to_control()) == pytest.approx(1.4, abs=0.003)
    assert pwlnn.simulate_loop(model, pid, 6.0).u[-1] == pytest.approx(6 - 0.4 * 3, abs=0.02)
    for options, cause in (
        ({}, "Name one loop"),
        ({"loop": "u1:T"}, "no output"),
        ({"loop": "u1:y1", "hold": {"u2": 99}}, "outside"),
    ):
        with pytest.raises(pwlnn.OptionError, match=cause):
            tune_pid(model, **options)


def test_a_loop_does_not_take_its_dead_time_from_another_outputs_lags():
    model = logged(equation(Lags([[1], [1]], [[1, 9], [1]]), [[0.9, 0, 0, 0.2, 0], [0, 0.8, 0.1, 0, 0.2]]))
    ours, alone = tune_pid(model, loop="u1:y1", method="amigo"), tune_pid(first_order(2, 9), method="amigo")
    assert ours.table == pytest.approx(alone.table)
    assert ours.kp == pytest.approx((0.2 + 0.45 * -1 / np.log(0.9) / 8.5) / 2, rel=0.01)


def test_loops_are_paired_by_relative_gain():
    tunings = tune_loops(two_by_two(((0.3, 2.0), (1.0, 0.2))))
    assert [(t.pid.input.name, t.pid.output.name) for t in tunings] == [("u2", "y1"), ("u1", "y2")]


def test_a_loop_that_only_its_local_models_hold_is_not_given():
    # The gain is 1 around each equilibrium, but any quick move of the input meets one of 200.
    kinks = equation(Lags([1], [2, 3]), [0.9, 0.1, 0.0], kinks=[(1, 0.0, 20.0), (1, 0.0, -20.0)])
    hidden, bias = np.array([[0.0, 1.0, -1.0], [0.0, -1.0, 1.0]]), np.array([-0.6, -0.6])
    jumpy = replace(kinks, network=replace(kinks.network, hidden_weights=hidden, hidden_bias=bias))
    u = 5 + 5 * np.sin(np.arange(6000) / 150)[:, None]
    with pytest.raises(TuningError, match="does not settle"):
        tune_pid(logged(jumpy, u=u), setpoint_weight=1, ms=2)


def test_fixed_gains_that_settle_are_taken_over_a_schedule_that_does_not():
    # Low in the range the gain at rest is small, but a quick move of the input meets a far larger one.
    plain = equation(Lags([1], [2, 3]), [0.9, 0.1, 0.0], kinks=[(1, 5, 0.9), (1, 0, 6.0), (1, 0, -6.0)])
    hidden = np.array([[0.0, 1.0, 0.0], [0.0, 1.0, -1.0], [0.0, -1.0, 1.0]])
    network = replace(plain.network, hidden_weights=hidden, hidden_bias=np.array([-5.0, -1.5, -1.5]))
    model = logged(replace(plain, network=network), u=5 + 5 * np.sin(np.arange(6000) / 150)[:, None])
    tuning = pwlnn.tune(model, (1, 40), derivative=False, setpoint_weight=1, ms=2)
    assert tuning.run.late_error < 0.05 and "did not settle" in tuning.warnings[0]
    assert (
        tuning.entry.load_iae <= pwlnn.tune(model, (1, 40), derivative=False, fixed=True, ms=2).entry.load_iae
    )


def test_the_whole_job_beats_the_best_single_pi_on_the_true_plant():
    model = pwlnn.identify(VALVE.log(4000), seed=0, effort="quick", jobs=1)
    pid = tune_pid(model, VALVE.setpoints, limits=VALVE.limits, derivative=False, ms=1.6, setpoint_weight=1)
    setpoints, loads = VALVE.scenario()
    assert pwlnn.simulate_loop(VALVE, pid, setpoints, load=loads, y0=10).iae < 0.72 * 7200
    for y in np.linspace(10, 70, 13):
        plant = control.c2d(control.tf(y * np.log(30) / 100, [160, 28, 1]), 1) * control.tf(
            1, [1, 0, 0, 0, 0], 1
        )
        assert peak(plant, pid.to_control(y)) < 2.0


def curved(random, u=(1.0, 0.0), y=(1.0, 0.0), error=0.0):
    """A noisy valve with draws. Each signal has a (scale, offset), and the fit has this relative `error`."""
    slopes, noise = np.geomspace(1, 5, 16), 0.03 * abs(y[0]) * (1 + error * random.normal())

    def one(error):
        gain, bend, lag = np.exp(error * random.normal(size=3))
        inputs, outputs = np.linspace(0, 10, 17), np.append(0, np.cumsum(gain * slopes**bend * 10 / 16))
        inputs, outputs = (
            (a * signal + b)[:: int(np.sign(u[0]))] for (a, b), signal in ((u, inputs), (y, outputs))
        )
        return hammerstein_equation(inputs, outputs, pole=0.95**lag, lag=4, clamp=(-1e9, 1e9))

    low, high = sorted(u[0] * np.array([0, 10]) + u[1])
    model = logged(
        one(error), low, high, alternatives=[one(0.02) for _ in range(20)], noise=noise, warm_up=400
    )
    pid = tune_pid(model, sorted(y[0] * np.array([2, 20]) + y[1]), limits=(low, high))
    return pid.kind, pid.gains_at(y[0] * np.linspace(2, 20, 19) + y[1])[:, :3] * y[0] / u[0]


@pytest.mark.parametrize("seed", range(4))
def test_units_and_signs_do_not_move_the_gains_and_a_slightly_other_fit_hardly_does(seed):
    random = np.random.default_rng(seed)
    kind, gains = curved(random)
    u, y = np.column_stack(
        [random.choice([-1, 1], 2) * 10 ** random.uniform(-2, 2, 2), random.normal(0, 50, 2)]
    )
    for (other_kind, others), share in ((curved(random, u, y), 0.02), (curved(random, error=0.01), 0.07)):
        assert other_kind == kind == "scheduled PID"
        assert others == pytest.approx(gains, rel=share)
