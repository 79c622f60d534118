"""`identify` on plants whose equations are known. Expected values come from those equations."""

import signal
import subprocess
import sys

import joblib
import numpy as np
import pytest
from design_logs import QUICK, lagged, plant_log, stairs
from scipy.signal import lfilter

import pwlnn
from pwlnn.plants import PH, VALVE


def identify(u, y, noise=0.0, dt=1.0, **options):
    y = y + noise * np.nanstd(y, axis=0) * np.random.default_rng(5).standard_normal(np.shape(y))
    return pwlnn.identify(pwlnn.Data(u, y, dt), **(QUICK | options))


def lag(u, pole, delay=1):
    return lfilter(np.append(np.zeros(delay), 1 - pole), [1, -pole], u)


def steps(rows, seed):
    return stairs(rows, seed) / 5 - 1


def fit_on_new_input(model, plant, rows=1500):
    u = np.column_stack([steps(rows, 90 + i) for i in range(len(model.inputs))]).squeeze()
    return min(
        scores.model.fit for scores in pwlnn.validate(model, pwlnn.Data(u, plant(u))).free_run.values()
    )


def under_control(setpoints, disturbance):
    rng, state, integral, load, rows = np.random.default_rng(0), np.zeros(2), 0.0, 0.0, []
    for setpoint in setpoints:
        y = state[1] + 0.01 * rng.standard_normal()
        integral += 0.15 * (setpoint - y)
        u, load = 2 * (setpoint - y) + integral, 0.98 * load + disturbance * rng.standard_normal()
        state = np.array([0.9 * state[0] + 0.1 * (u + load), 0.7 * state[1] + 0.3 * state[0]])
        rows.append((u, y))
    return np.transpose(rows)


def test_a_linear_plant_gives_its_own_arx_model():
    u = steps(800, 0)
    model = identify(u, lfilter([0, 0, 0.1, 0.05], [1, -1.5, 0.7], u))
    assert (model.lags, model.network.neurons) == (pwlnn.Lags([1, 2], [2, 3]), 0)
    assert model.network.bypass[0] == pytest.approx([1.5, -0.7, 0.1, 0.05], abs=1e-5)


def test_sensor_noise_does_not_bias_the_pole_or_the_gain():
    u = steps(3000, 1)
    local = pwlnn.linearize(identify(u, lag(u, 0.95), noise=0.3), y=0.0)
    assert (max(abs(local.poles)), local.gain) == pytest.approx((0.95, 1.0), rel=0.03)


def test_a_large_offset_costs_nothing():
    u = steps(800, 2)
    assert pwlnn.linearize(identify(1e4 + u, 101325 + 5 * lag(u, 0.9), 0.01), y=101325).gain == pytest.approx(
        5, rel=0.02
    )


def test_each_input_gets_its_own_long_delay():
    u = np.random.default_rng(0).normal(size=(2500, 2))
    model = identify(u, lag(u[:, 0], 0.7, 137) - lag(u[:, 1], 0.7, 4), noise=0.02)
    strongest = [
        lags[np.abs(model.network.bypass[0, model.lags.terms[:, 0] == i + 1]).argmax()]
        for i, lags in enumerate(model.lags.u)
    ]
    assert strongest == [137, 4]


@pytest.mark.parametrize("shape", [np.square, lambda u: np.sign(u) * np.maximum(abs(u) - 0.3, 0)])
def test_neurons_follow_a_nonlinear_plant_under_a_new_input(shape):
    u = steps(1500, 3)
    model = identify(u, lag(shape(u), 0.8), noise=0.02, effort="normal")
    assert model.network.activation == "sls"
    assert model.held_out[0].rmse < 0.4 * model.held_out[0].linear_rmse
    assert fit_on_new_input(model, lambda u: lag(shape(u), 0.8)) > 95


def test_several_outputs_share_one_model():
    def plant(u):
        return np.column_stack([lag(u[:, 0] + 0.5 * u[:, 1], 0.9), lag(np.tanh(2 * u[:, 1]), 0.7, 3)])

    u = np.column_stack([steps(2500, 4), steps(2500, 5)])
    model = identify(u, plant(u), noise=0.01)
    assert fit_on_new_input(model, plant) > 95
    for other in model.alternatives:
        assert np.abs(other.free_run(u, plant(u)[:5]) - plant(u)).mean() < 0.05


def test_an_integrator_gets_a_pole_at_exactly_one():
    def plant(u):
        return 0.01 * np.cumsum(lag(u, 0.8, 2))

    u = steps(2000, 6)
    model = identify(u, plant(u), noise=0.002)
    assert model.outputs[0].integrating
    assert model.network.bypass[0, : len(model.lags.y[0])].sum() == pytest.approx(1, abs=1e-12)
    assert fit_on_new_input(model, plant) > 90


def test_drift_does_not_make_a_stable_plant_an_integrator():
    u = steps(600, 7)
    model = identify(u, lag(u, 0.8) + np.linspace(0, 0.2, 600), noise=0.02)
    assert not model.outputs[0].integrating
    assert pwlnn.linearize(model, y=0.1).gain == pytest.approx(1, rel=0.15)


def test_an_overflow_becomes_a_clamp():
    u, y = steps(2000, 8), np.zeros(2000)
    for k in range(1, 2000):
        y[k] = min(0.95 * y[k - 1] + 0.1 * u[k - 1], 0.5)
    model = identify(u, y, noise=0.01)
    assert model.outputs[0].saturates == (False, True)
    assert model.equation.high[0] == pytest.approx(0.5, abs=0.02)


def test_no_lag_spans_a_gap_or_two_logs():
    # Each piece starts far from where the last one ended, and not at rest: one spanning lag would spoil the fit.
    pieces = [
        (u[40:], lag(u, 0.9, 3)[40:]) for u in (steps(200, seed) + 3 * (-1) ** seed for seed in range(4))
    ]
    gapped = pwlnn.Data(*(np.concatenate([a, [np.nan], b]) for a, b in zip(*pieces[:2], strict=True)))
    model = pwlnn.identify(
        [gapped, *(pwlnn.Data(*piece) for piece in pieces[2:])], na=1, nb=1, delay=3, **QUICK
    )
    assert model.network.bypass[0] == pytest.approx([0.9, 0.1], abs=1e-6)


def test_spikes_and_missing_or_quantised_samples_do_no_harm():
    u = steps(1500, 9)
    y = np.round(lag(u, 0.9) / 0.02) * 0.02
    y[100::200], y[50::97] = 30.0, np.nan
    model = identify(u, y)
    assert "7 isolated spikes" in " ".join(model.origin.notes)
    assert fit_on_new_input(model, lambda u: lag(u, 0.9)) > 98


def test_a_log_in_closed_loop_gives_the_plant():
    model = identify(*under_control(np.repeat(np.random.default_rng(1).uniform(-1, 1, 30), 100), 0.02))
    assert fit_on_new_input(model, lambda u: lag(lag(u, 0.9), 0.7)) > 85


def test_a_constant_set_point_is_refused_and_not_taken_for_the_plant():
    with pytest.raises(pwlnn.IdentificationError, match="shows the controller"):
        identify(*under_control(np.zeros(2000), 0.05))


def test_heavy_oversampling_lengthens_the_period_and_later_runs_honour_it():
    u = np.repeat(steps(1200, 10), 50)
    y = lag(u, 0.9995)
    model = identify(u, y, dt=0.01)
    assert model.dt >= 0.05
    assert "oversampled" in " ".join(model.origin.notes)
    assert model.simulate(pwlnn.Data(u, y, 0.01)) == pytest.approx(y, abs=0.01)
    assert identify(u[:9000], y[:9000], dt=0.01, model_dt=0.03).dt == 0.03


def test_one_sinusoid_gives_a_linear_model_a_warning_and_a_spread_of_delays():
    u = np.sin(np.arange(900) / 48)
    model = identify(u, 2 + lag(lag(u, 0.994), 0.93) - 2 * 0.994 ** np.arange(900), noise=0.03)
    assert model.network.neurons == 0
    assert "single sinusoid" in model.warnings[0]
    assert np.ptp([other.lags.u[0][0] for other in model.alternatives]) >= 3


@pytest.mark.parametrize("activation", ["sls", "relu", "tanh", "sigmoid", "gaussian"])
def test_what_the_user_fixes_is_honoured(activation):
    lags = pwlnn.Lags(y=[1, 3], u=[2, 5])
    model = pwlnn.identify(plant_log(shape=np.sqrt), lags=lags, neurons=3, activation=activation, **QUICK)
    assert (model.lags, model.network.neurons, model.network.activation) == (lags, 3, activation)
    assert model.held_out[0].fit > 80


@pytest.mark.parametrize(
    ("options", "check"),
    [
        ({"na": 3}, lambda lags: lags.y == ((1, 2, 3),)),
        ({"na": 0, "nb": 40}, lambda lags: lags.y == ((),) and len(lags.u[0]) == 40),
        ({"delay": 1}, lambda lags: lags.u[0][0] == 1),
    ],
)
def test_orders_can_be_fixed_one_at_a_time(options, check):
    assert check(pwlnn.identify(plant_log(shape=np.sqrt), **options, **QUICK).lags)


@pytest.mark.parametrize(
    "output",
    [
        lambda rng: rng.normal(size=800),
        lambda rng: np.cumsum(rng.normal(size=800)),
        lambda rng: np.exp(-np.arange(800) / 200) + 0.01 * rng.normal(size=800),
        lambda rng: np.sin(np.arange(800) / 40) + 0.02 * rng.normal(size=800),
    ],
    ids=["noise", "random walk", "cooling down", "daily cycle"],
)
def test_an_unrelated_output_is_refused(output):
    with pytest.raises(pwlnn.IdentificationError, match="No model explains y from u"):
        identify(steps(800, 11), output(np.random.default_rng(2)))


@pytest.mark.parametrize(
    ("u", "y", "options", "message"),
    [
        (np.ones(200), np.arange(200.0), {}, "input u never moves"),
        (steps(200, 0), np.full(200, 3.0), {}, "output y never moves"),
        (steps(20, 0), steps(20, 1), {}, "20 usable rows"),
        (steps(200, 0), np.full(200, np.nan), {}, "output y has no numbers"),
        (steps(200, 0), steps(200, 1), {"delay": 195}, "left for these lags"),
        (steps(200, 0), steps(200, 1), {"effort": "huge"}, "no effort"),
        (steps(200, 0), steps(200, 1), {"neurons": -1}, "neurons is -1"),
        (steps(200, 0), steps(200, 1), {"nb": [1, 2]}, "2 values for 1 inputs"),
        (steps(200, 0), steps(200, 1), {"model_dt": 0.1}, "or a longer one"),
        (steps(200, 0), steps(200, 1), {"lags": pwlnn.Lags([1], [1]), "na": 2}, "one or the other"),
    ],
)
def test_bad_input_names_its_cause(u, y, options, message):
    with pytest.raises(pwlnn.PwlnnError, match=message):
        pwlnn.identify(pwlnn.Data(u, y), **options)


def test_far_outside_its_data_a_model_stays_bounded_and_says_so():
    u = stairs(1000, 12)
    model = identify(u, lagged(u**2), noise=0.01)
    with pytest.warns(pwlnn.PwlnnWarning, match="outside the region"):
        y = model.simulate(1000 * u, np.full(10, 50.0))
    assert np.abs(y).max() < 22 * np.ptp(lagged(u**2))


def test_threads_and_a_dask_cluster_give_the_same_model():
    distributed = pytest.importorskip("distributed")
    log = plant_log(300, shape=np.square)
    options = {"effort": "quick", "na": 1, "nb": 1, "delay": 2, "neurons": 3}
    alone, threads = (pwlnn.identify(log, jobs=jobs, **options).fingerprint for jobs in (1, 2))
    cluster = distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster), joblib.parallel_config(backend="dask"):
        remote = pwlnn.identify(log, **options).fingerprint
    assert alone == threads == remote != pwlnn.identify(log, seed=1, **options).fingerprint


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process")
def test_ctrl_c_ends_every_thread():
    program = """if True:
        import signal, threading, pwlnn
        from pwlnn.numerics.parallel import run_tasks, stop_if_abandoned
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ended = threading.Semaphore(0)
        def endless(_):
            print("started", flush=True)
            try:
                while True:
                    stop_if_abandoned()
            finally:
                ended.release()
        try:
            run_tasks(endless, range(2), 2)
        except KeyboardInterrupt:
            print(ended.acquire(timeout=30) and ended.acquire(timeout=30))
    """
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as process:
        assert (process.stdout.readline() + process.stdout.readline()).count("started") == 2
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0].strip() == "True"


def test_inputs_that_move_together_are_refused():
    u = steps(600, 13)
    with pytest.raises(pwlnn.DataError, match="u2 moves together with u1"):
        identify(np.column_stack([u, 3 - u / 2]), lag(u, 0.9))


@pytest.mark.parametrize("load", [0.0, 0.3])
def test_a_thermostat_gives_the_plant(load):
    loads, u, y = (
        load * np.repeat(np.random.default_rng(0).uniform(-1, 1, 15), 200),
        np.zeros(3000),
        np.zeros(3000),
    )
    for k in range(3, 3000):
        y[k] = 0.95 * y[k - 1] + 0.05 * (u[k - 3] + loads[k])
        u[k] = 1 if y[k] < 0.48 else 0 if y[k] > 0.52 else u[k - 1]
    # Under a thermostat the input never rests, so it shows the slope after a switch, and hardly the static gain.
    local = pwlnn.linearize(identify(u, y, noise=0.02), y=0.5).to_control()
    assert local(np.exp(0.3j)) == pytest.approx(0.05 * np.exp(-0.9j) / (1 - 0.95 * np.exp(-0.3j)), rel=0.1)


def test_many_output_lags_fit_a_short_log():
    assert len(pwlnn.identify(plant_log(), na=60, neurons=0, **QUICK).lags.y[0]) == 60


@pytest.mark.parametrize("every", [2, 4])
@pytest.mark.parametrize("integrating", [False, True])
def test_an_output_that_is_measured_less_often_than_the_input(tmp_path, every, integrating):
    def plant(u):
        return 0.01 * np.cumsum(lag(u, 0.8)) if integrating else lag(u, 0.9, 3)

    u = steps(1500, 14)
    model = identify(u, np.where(np.arange(1500) % every, np.nan, plant(u)), noise=0.005)
    pwlnn.save(model, tmp_path / "model.json")
    assert pwlnn.load(tmp_path / "model.json").outputs[0].integrating == integrating
    assert fit_on_new_input(model, plant) > 85


@pytest.mark.parametrize(("before", "delay"), [(2, 5), (10, 32)])
def test_one_step_from_rest_gives_the_gain_and_the_delay(before, delay):
    u = 1.0 * (np.arange(100) >= before)
    local = pwlnn.linearize(identify(u, 2 * lag(u, 0.9, delay), noise=0.005), y=1.0)
    assert local.gain == pytest.approx(2, rel=0.05)
    assert local.delay == pytest.approx(delay - 1, abs=2)


def test_a_proportional_controller_is_not_taken_for_the_plant_when_the_log_is_rounded():
    loads, u, y = lag(steps(1500, 15), 0.95), np.zeros(1500), np.zeros(1500)
    for k in range(3, 1500):
        y[k] = 0.95 * y[k - 1] + 0.1 * (u[k - 3] + loads[k])
        u[k] = np.round(-1.5 * y[k], 2)
    with pytest.raises(pwlnn.IdentificationError, match="shows the controller"):
        identify(u, y, na=2)


def test_an_input_without_effect_gets_no_controller_and_each_output_its_own_dynamics():
    u = np.column_stack([steps(1500, 16), steps(1500, 17)])
    model = identify(u, np.column_stack([lag(u[:, 0], 0.95, 8), lag(u.sum(axis=1), 0.5)]), noise=0.03)
    with pytest.raises(pwlnn.TuningError, match="u2 hardly moves y1"):
        pwlnn.tune_pid(model, loop="u2:y1")
    curves = [pwlnn.static_curve(model, loop) for loop in ("u1:y1", "u1:y2")]
    found = [curve.own(curve.points[0])[name] for curve in curves for name in ("tau", "delay")]
    assert found == pytest.approx([-1 / np.log(0.95), 7, -1 / np.log(0.5), 0], rel=0.1, abs=1)


@pytest.mark.parametrize("before", [1, 5, 30])
def test_a_drifting_step_test_keeps_the_sign_and_the_gain(before):
    u = 50.0 * (np.arange(900) >= before)
    y = 22 + 0.78 * lag(lag(u, 0.9933, 3), 0.93) - 1.5 * (np.arange(900) / 900) ** 2
    model = identify(u, np.round(y / 0.32) * 0.32)
    assert pwlnn.linearize(model, y=45.0).gain == pytest.approx(0.78, rel=0.08)


@pytest.mark.parametrize(("plant", "seed"), [(PH, 0), (PH, 1), (VALVE, 0)])
def test_a_periodic_staircase_does_not_pass_for_a_long_delay(plant, seed):
    assert pwlnn.identify(plant.log(1000, seed), **QUICK).lags.longest < 20


def test_a_delay_that_outlasts_the_steps_is_found():
    u = np.repeat(np.random.default_rng(1).uniform(-1, 1, 14), 150)[:2000]
    assert identify(u, lag(u, 0.98, 200), noise=0.03, neurons=0).lags.u[0][0] == pytest.approx(200, abs=10)


def test_outputs_that_are_searched_side_by_side_give_the_same_model_and_the_same_refusal():
    u, noise = steps(600, 0), np.random.default_rng(0).standard_normal((600, 2))
    y = np.column_stack([lag(np.tanh(2 * u), 0.8), lag(u, 0.5, 3)])
    assert len({identify(u, y, noise=0.01, jobs=jobs).fingerprint for jobs in (1, 2, 5)}) == 1
    with pytest.raises(pwlnn.IdentificationError, match="explains y1"):
        identify(u, noise, jobs=2)
