"""Few neurons, the same answer however a log is given, and plants beyond a few lags and a curve."""

import numpy as np
import pytest
from scipy.signal import butter, lfilter

import pwlnn
from pwlnn.identification.chords import RestingModels, at_rest
from pwlnn.identification.weights import Weights
from pwlnn.numerics.activations import activation_named
from pwlnn.plants import CSTR, PH, TANK


def noisy(y, share, seed=0):
    return y + share * y.std() * np.random.default_rng(seed).standard_normal(len(y))


def free_run_error(model, u, y):
    return pwlnn.validate(model, pwlnn.Data(u, y), init=60).free_run["y"].model.rmse / y.std()


@pytest.mark.parametrize(
    ("plant", "neurons", "tolerance"), [(TANK, None, 0.1), (PH, None, 0.12), (CSTR, None, 0.1), (PH, 16, 0.2)]
)
def test_few_neurons_hold_the_static_gain_everywhere_in_the_range(plant, neurons, tolerance):
    model = pwlnn.identify(plant.log(4000, 1), neurons=neurons, jobs=1)
    assert model.network.neurons == neurons if neurons else model.network.neurons <= 32
    levels = np.linspace(*plant.setpoints, 25)
    gains = [pwlnn.linearize(model, y=y).gain for y in levels]
    assert gains == pytest.approx([plant.gain(y) for y in levels], rel=tolerance)


@pytest.mark.parametrize("activation", ["sls", "relu"])
@pytest.mark.parametrize("seed", range(4))
def test_chords_have_the_gain_and_the_pole_of_a_smooth_network_with_no_slivers(seed, activation):
    a, b, c, d = np.random.default_rng(seed).uniform([0.8, 0.1, 0.02, 0.5], [0.95, 0.2, 0.08, 1.2])
    # y = a y1 + b u1 + c tanh(d u1) - c tanh(y1) / 2
    smooth = Weights(
        np.array([[0, 1], [1, 1]]), np.array([0, a, b]), np.array([[0, 0, d], [0, 1, 0]]), np.array([c, -c / 2]), "tanh"
    )  # fmt: skip
    y = np.linspace(-2, 2, 500)
    chords = RestingModels.of(smooth, np.column_stack([y, 2 * y])).network(32, activation_named(activation))
    rest = at_rest(chords, np.column_stack([y, 2 * y]))[25:-25]
    _, pole, drive = chords.slopes(rest).T
    true_pole, true_drive = a - c / 2 / np.cosh(rest[:, 1]) ** 2, b + c * d / np.cosh(d * rest[:, 2]) ** 2
    assert drive / (1 - pole) == pytest.approx(true_drive / (1 - true_pole), rel=0.04)
    assert 1 - pole == pytest.approx(1 - true_pole, rel=0.05)


def test_units_offsets_signs_and_the_order_of_logs_change_nothing():
    logs = [CSTR.log(700, seed) for seed in range(2)]
    other = [pwlnn.Data(3 - 0.37 * log.u, 32 - 1.8 * log.y, log.dt) for log in logs[::-1]]
    model, turned = (pwlnn.identify(each, effort="quick", jobs=1) for each in (logs, other))
    assert model.network.neurons
    for y in (0.07, 0.11):
        ours, theirs = pwlnn.linearize(model, y=y), pwlnn.linearize(turned, y=32 - 1.8 * y)
        assert theirs.gain == pytest.approx(ours.gain * 1.8 / 0.37, rel=1e-3)
        assert theirs.time_constants[0] == pytest.approx(ours.time_constants[0], rel=1e-3)


def test_a_few_steps_show_a_curve_after_the_dynamics():
    u = np.repeat([0.0, 1.0, 0.3, 0.8, 0.1], 150)
    y = np.exp(2 * lfilter([0, 0, 0.03], [1, -0.97], u))
    model = pwlnn.identify(pwlnn.Data(u, noisy(y, 0.005)), jobs=1)
    for level in (1.6, 6.0):
        local = pwlnn.linearize(model, y=level)
        assert local.gain == pytest.approx(2 * level, rel=0.1)
        assert local.time_constants[0] == pytest.approx(-1 / np.log(0.97), rel=0.1)


def test_a_filter_a_curve_and_a_filter_are_fitted_to_the_noise():
    def plant(u):
        inner = lfilter(*butter(2, 0.25), np.append(0, u[:-1]))
        return lfilter(*butter(2, 0.1), np.minimum(inner, 0.2) + 0.1 * inner)

    u, fresh = np.random.default_rng(0).standard_normal((2, 2500))
    model = pwlnn.identify(pwlnn.Data(u, noisy(plant(u), 0.005)), effort="quick", jobs=1)
    assert free_run_error(model, fresh, plant(fresh)) < 0.005
    assert model.network.neurons <= 64


def test_many_lightly_damped_modes_are_found_and_run_from_noisy_outputs():
    poles = np.exp(np.array([0.25, 0.45, 0.7, 1.1, 1.6, 2.2]) * (-0.01 + 1j))

    def plant(u):
        modes = (
            lfilter([0, 1], [1, -pole], u).imag * sign for pole, sign in zip(poles, [1, -1] * 3, strict=True)
        )
        return sum(modes)[500:]

    u, fresh = np.random.default_rng(1).standard_normal((2, 2000))
    model = pwlnn.identify(pwlnn.Data(u[500:], noisy(plant(u), 0.01)), effort="quick", jobs=1)
    assert free_run_error(model, fresh[500:], noisy(plant(fresh), 0.01, 1)) < 0.02
    found = np.roots([-1, *model.network.bypass[0, : len(model.lags.y[0])]])
    assert np.abs(found - poles[:, None]).min(axis=1).max() < 1e-3
