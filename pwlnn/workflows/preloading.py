"""What `design` does while another process identifies the plant: it loads what the later stages will need."""

from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

import pwlnn
from pwlnn.errors import PwlnnError
from pwlnn.models.model import Input, Output
from pwlnn.numerics.compiled import compilation_announced
from pwlnn.signals.data import Data


def preload(logs: Sequence[Data], predictive: bool) -> None:
    from pwlnn.report.page import template
    from pwlnn.targets.linear_model import linear_model

    names = ["pwlnn.targets.bundle", "pwlnn.storage"] + ["scipy.signal"] * (logs[0].r is not None)
    for name in names + ["scipy.optimize"] * (predictive or len(logs[0].inputs) > 1):
        import_module(name)
    template()
    if compilation_announced():  # Then the kernels of tuning are missing too, and a lag has them compiled.
        lag = pwlnn.ProcessModel([1.0], [10.0, 1.0], delay=2.0)
        model = linear_model(lag, 1.0, (Input("u", "", -1.0, 1.0),), (Output("y", "", -1.0, 1.0),))
        with suppress(PwlnnError):
            if predictive:
                pwlnn.tune_mpc(model)
            else:
                pwlnn.simulate_loop(model, pwlnn.tune_pid(lag, dt=1.0), [0.0, 0.1])
