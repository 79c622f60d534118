"""The speed targets. Times are wall times of new processes, except for the free run and the threads."""

import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median

import control
import numpy as np

import pwlnn
from pwlnn.numerics.compiled import COMPILING
from speed.cases import Case
from speed.meter import PWLNN, Cost, memory_together, of_call, of_process

Rows = Iterator[tuple[str, str, str, bool]]
"""What, its target, what was measured, and whether that meets it."""


def headline(folder: Path) -> Rows:
    yield from start(folder)
    yield from design(folder)


def measure(folder: Path, wanted: Callable[[str], bool]) -> Rows:
    for part in (headline, scaling, simulate, threads, interrupt):
        if wanted(part.__name__):
            yield from part(folder)


def start(folder: Path) -> Rows:
    programs = {"pwlnn --help": [*PWLNN, "--help"], "import pwlnn": [sys.executable, "-c", "import pwlnn"]}
    for name, words in programs.items():
        seconds = median(of_process(words, folder).wall for _ in range(5))
        yield f"`{name}`", "0.3 s", f"{seconds:.2f} s", seconds <= 0.3


def _design(case: Case, folder: Path) -> list[object]:
    return [*PWLNN, "design", *case.log_arguments(folder), "-o", case]


def _seconds(cost: Cost) -> str:
    return f"{cost.wall:.1f} s ({cost.cpu:.1f} s of CPU)"


def design(folder: Path) -> Rows:
    empty = {"NUMBA_CACHE_DIR": str(folder / "kernels"), "MPLCONFIGDIR": str(folder / "fonts")}
    first = of_process(_design(Case(1000), folder), folder, **empty)
    assert first.said.count(COMPILING) == 1
    yield "The first `design` after installing", "20 s", _seconds(first), first.wall <= 20
    for case, what, target in (
        (Case(1000), "1,000 rows", 2),
        (Case(1000, 2, 2), "1,000 rows, two loops", 3.5),
        (Case(1000, 3, 3), "1,000 rows, three loops", 5),
        (Case(1_000_000), "a million rows", 6),
    ):
        costs = [of_process(_design(case, folder), folder, **empty) for _ in range(3)]
        cost = sorted(costs, key=lambda one: one.wall)[1]
        yield f"`design`, {what}", f"{target:g} s", _seconds(cost), cost.wall <= target
    memory = memory_together(_design(Case(1_000_000), folder), folder, **empty)
    yield "Its peak memory, all processes together", "700 MB", f"{memory:.0f} MB", memory <= 700


def scaling(folder: Path) -> Rows:
    of_process(_design(Case(300), folder), folder)  # Fills the usual cache.
    costs = {
        rows: of_process(_design(Case(rows), folder), folder) for rows in (1000, 10_000, 100_000, 1_000_000)
    }
    for few, many in pairwise(costs):
        ratio = costs[many].wall / costs[few].wall
        measured = f"{ratio:.1f}x, {_seconds(costs[many])}"
        yield f"`design` on {many:,} rows against {few:,}", "11x", measured, ratio <= 11


def simulate(_: Path) -> Rows:
    warnings.simplefilter("ignore", pwlnn.PwlnnWarning)
    for rows in (1000, 10_000):
        data = Case(rows).data()
        model = pwlnn.identify(data)
        ratio = _against_control(model, data)
        what = f"`model.simulate`, {rows:,} rows, {model.network.neurons} neurons"
        yield what, "100x python-control", f"{ratio:.0f}x", ratio >= 100


def _against_control(model: pwlnn.Model, data: pwlnn.Data) -> float:
    """python-control gets the leanest NumPy form of the equation, which is quicker than `model.to_control()`."""
    net, depth, (signals, lags) = model.network, model.lags.longest, model.lags.terms.T
    assert net.activation == "sls" and lags.min() > 0
    places, low, high = signals * (depth + 1) + lags, model.equation.low[0], model.equation.high[0]
    w, b, v, bypass, c = (
        net.hidden_weights,
        net.hidden_bias,
        net.output_weights[0],
        net.bypass[0],
        net.output_bias[0],
    )

    def update(t: float, state: np.ndarray, u: np.ndarray, parameters: dict) -> np.ndarray:
        """The state is y, then u, each from the present sample back."""
        new = np.empty(len(state))
        new[1:] = state[:-1]
        new[depth + 2] = u[0]
        phi = new[places] - net.center
        new[0] = min(max(c + bypass @ phi + v @ np.maximum(np.minimum(w @ phi + b, 1.0), -1.0), low), high)
        return new

    system = control.nlsys(
        update, lambda t, x, u, p: x[:1], inputs=1, outputs=1, states=2 * depth + 2, dt=1.0
    )
    u, first = data.u[:, 0], data.y[: depth + 1, 0]
    state, t = np.concatenate([first[::-1], u[depth::-1]]), np.arange(len(u) - depth, dtype=float)

    def ours() -> np.ndarray:
        return model.simulate(u, first)

    def theirs() -> np.ndarray:
        return control.input_output_response(system, t, u[depth:], state).outputs

    np.testing.assert_allclose(ours()[depth:], theirs(), rtol=1e-8)
    turns = [(of_call(theirs).cpu, min(of_call(ours).cpu for _ in range(10))) for _ in range(5)]
    slow, quick = np.min(turns, axis=0)
    return slow / quick


def threads(_: Path) -> Rows:
    pwlnn.identify(Case(300).data(), effort="quick")
    for rows in (1000, 10_000):
        data = Case(rows).data()
        one, two = (of_call(lambda d=data, j=jobs: pwlnn.identify(d, jobs=j)).wall for jobs in (1, 2))
        measured = f"{one / two:.2f}x, {two:.1f} s"
        yield f"`identify` on {rows:,} rows, two threads against one", "1.6x", measured, one / two >= 1.6


def interrupt(folder: Path) -> Rows:
    words, waits = [*PWLNN, "identify", *Case(1_000_000).log_arguments(folder)], []
    for after in (1.5, 2.5, 3.5):
        with subprocess.Popen(
            words, cwd=folder, stderr=subprocess.DEVNULL, preexec_fn=_hear_ctrl_c
        ) as process:
            time.sleep(after)
            process.send_signal(signal.SIGINT)
            waits.append(of_call(process.wait).wall)
        assert process.returncode == 130
    yield (
        "Ctrl-C in `identify` on a million rows, slowest of 3",
        "2 s",
        f"{max(waits):.2f} s",
        max(waits) <= 2,
    )


def _hear_ctrl_c() -> None:
    """A shell's background jobs inherit an order to ignore it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
