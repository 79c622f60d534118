"""What `design` does while another process identifies the plant: it loads what the later stages will need."""

from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

import numpy as np

import pwlnn
from pwlnn.errors import PwlnnError
from pwlnn.identification.networks.sensitivity import Setup
from pwlnn.identification.networks.shooting import ShootingProblem, settle
from pwlnn.models.model import Input, Output
from pwlnn.numerics.compiled import compilation_announced
from pwlnn.numerics.lanes import NARROW, padded_zeros
from pwlnn.signals.data import Data


def preload(logs: Sequence[Data], predictive: bool) -> None:
    from pwlnn.report.page import template

    names = ["pwlnn.targets.bundle", "pwlnn.storage"] + ["scipy.signal"] * (logs[0].r is not None)
    for name in names + ["scipy.optimize"] * (predictive or len(logs[0].inputs) > 1):
        import_module(name)
    template()
    if compilation_announced():  # Then the later kernels are missing too. The other process finds them kept.
        compile_networks()
        _compile_tuning(predictive)


def compile_networks() -> None:
    """The kernels that train a network, which the search reaches only after those of its plants."""
    rows, weights = np.zeros(8), np.zeros(2)
    setup = Setup(
        exogenous=padded_zeros(8, NARROW), feedback=padded_zeros(1, NARROW), lags=np.array([1]), target=rows,
        weight=rows, gains=np.zeros((8, 3)), c0=1.0, c1=1.0, segments=np.array([[0, 8]]), features=2, seen=1,
        neurons=0, activation=0, scale=1.0, low=-1.0, high=1.0,
    )  # fmt: skip
    problem = ShootingProblem.of(setup, weights, rows)
    problem.cost(weights, np.inf)
    settle(problem, weights, 0)
    problem.normal_equations(weights)


def _compile_tuning(predictive: bool) -> None:
    from pwlnn.targets.linear_model import linear_model

    lag = pwlnn.ProcessModel([1.0], [10.0, 1.0], delay=2.0)
    model = linear_model(lag, 1.0, (Input("u", "", -1.0, 1.0),), (Output("y", "", -1.0, 1.0),))
    with suppress(PwlnnError):
        controller = pwlnn.tune_mpc(model) if predictive else pwlnn.tune_pid(lag, dt=1.0)
        controller.step(0.0, 0.0)
        pwlnn.simulate_loop(model, controller, [0.0, 0.1])
