"""`autotune`: an `Autotuner` on a serial device. Its fits run in another process, so that none delays the loop."""

import math
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field, fields
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from pwlnn.controllers.closed_loop import simulate_loop
from pwlnn.controllers.pid.controller import PID
from pwlnn.edge.background import Messages
from pwlnn.edge.drive import SAFE, Task, check_safe, describe, drive, find_channel
from pwlnn.edge.journal import Journal
from pwlnn.edge.link import BAUD, Channel, Device, Reading, connect
from pwlnn.edge.port import Port
from pwlnn.edge.safety import Actuator, Guard
from pwlnn.errors import DeviceError, OptionError, TuningError
from pwlnn.files import PathLike
from pwlnn.models.local import linearize
from pwlnn.numerics.parallel import Progress, quiet
from pwlnn.results import shell_line
from pwlnn.signals.data import Data, Signal
from pwlnn.signals.wiring import Range
from pwlnn.workflows.autotuning.proof import Proof
from pwlnn.workflows.autotuning.tuner import Autotuner
from pwlnn.workflows.design import Design, design
from pwlnn.workflows.design_folder import check_folder

NICENESS = 5


@dataclass(frozen=True, eq=False, repr=False)
class ProvenDesign(Design):
    """A design, its `proof` on the plant, and how the loop of the `test` went."""

    proof: Proof = field(kw_only=True)
    test: dict[str, Any] = field(kw_only=True)
    run_options: tuple[object, ...] = field(kw_only=True)

    @property
    def run_command(self) -> str:
        """With the test's port, safe value and trip limits, which `run` would otherwise set wider."""
        return shell_line(["pwlnn", "run", self.bundle and self.bundle.directory, *self.run_options])

    @property
    def warnings(self) -> tuple[str, ...]:
        lags = linearize(self.model, self.proof.setpoint).time_constants
        slow = "The plant settles within a period, which is then all that limits the controller. Try a shorter `dt=`."
        return super().warnings + (slow,) * bool(np.all(np.abs(lags) < self.model.dt))

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"proof": asdict(self.proof), "test": self.test, "run": self.run_command}

    def __str__(self) -> str:
        return f"{describe(self.test)}\n{self.proof}\n\n{super().__str__()}"


def autotune(
    port: str,
    directory: PathLike,
    *,
    setpoints: Range,
    limits: Range,
    trip: Range,
    safe: float,
    dt: float = 1.0,
    patience: float | None = None,
    input: str | None = None,
    output: str | None = None,
    baud: int = BAUD,
    progress: Progress = quiet,
    command: str | None = None,
    control_dt: float | None = None,
    **options: Any,
) -> ProvenDesign:
    """Run an `Autotuner` on the device at `port`, and write its log and `design`'s results to `directory`.

    `input` and `output` name the device's signals, where it has several. However the test ends, the actuator
    is left at `safe` and the log is kept.
    """
    folder, messages = Path(directory), Messages(progress)
    asked = {"setpoints": setpoints, "limits": limits, **options}
    test = {"trip": trip, "dt": dt, "safe": safe, "patience": patience, "control_dt": control_dt, **asked}
    check_safe(safe)
    Autotuner(**test, input=input or "u", output=output or "y")  # Refuse before anything starts.
    check_folder(folder)
    names = (folder / f"autotune{f'-{number}' * (number > 1)}.csv" for number in count(1))
    path = next(name for name in names if not os.path.lexists(name))
    with closing(Port(port, baud)) as line:
        device = connect(line, dt)
        u, y = _chosen(input, device.inputs, "input", "-u"), _chosen(output, device.outputs, "output", "-y")
        device.wanted = {y}
        progress("Getting the fits ready")
        with _fitter(options.get("controller")) as fitter, Journal(path) as journal:
            tuner = Autotuner(
                **test, input=Signal(*device.inputs[u]), output=Signal(*device.outputs[y]), executor=fitter,
                progress=messages.note,
            )  # fmt: skip
            messages.note(f"Testing every {dt:g} s, logging to {path}. Ctrl-C stops.")
            facts = drive(
                device, _Test(device, tuner, Actuator(u, *limits, safe), y), dt, math.inf, journal, messages
            )
            kept = f"{SAFE} {journal.kept()}"
    if tuner.error is not None:
        raise type(tuner.error)(f"{tuner.error} {kept}")
    if not tuner.done:
        raise TuningError(f"{facts['ended_by']} ended the test before there was a controller. {kept}")
    # The same rows give the same controller as was proven.
    log = tuner.result.logs[0]
    log.source = str(path)
    written = design(log, folder, progress=progress, command=command, dt=control_dt, **asked)
    found = {one.name: getattr(written, one.name) for one in fields(written)}
    assert tuner.proof is not None
    speed = ("--baud", baud) if baud != BAUD else ()
    running = ("--port", port, *speed, "--safe", safe, "--trip", *trip, "--setpoint", "VALUE")
    return ProvenDesign(**found, proof=tuner.proof, test=facts, run_options=running)


def _chosen(name: str | None, channels: Sequence[Channel], kind: str, flag: str) -> int:
    if name is None and len(channels) != 1:
        names = ", ".join(channel.name for channel in channels)
        raise OptionError(f"The device has the {kind}s {names}. Say which is meant with {flag}.")
    return 0 if name is None else find_channel(name, channels, kind)


@contextmanager
def _fitter(controller: str | None) -> Iterator[Executor]:
    """Both processes have loaded their compiled code by the time that this is entered."""
    from joblib.externals.loky import ProcessPoolExecutor  # It does not run the user's script again.

    fitter = ProcessPoolExecutor(1, initializer=_step_back)
    try:
        for one in (fitter.submit(_rehearse, controller).result(), PID(1.0, dt=1.0)):
            one.step(0.0, 0.0)
        yield fitter
    finally:
        fitter.shutdown(kill_workers=True)


def _step_back() -> None:
    """Ctrl-C, and the processor, are the loop's."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(NICENESS)


def _rehearse(controller: str | None) -> Any:
    """A controller of that kind, for a lag with a dead time."""
    u = np.repeat([0.0, 1.0, -1.0, 0.5, -0.5, 0.0], 30)
    y = np.convolve(u, np.r_[0.0, 0.0, 0.0, 0.2 * 0.8 ** np.arange(40)])[: len(u)]
    log = Data(u, y + np.random.default_rng(0).normal(0, 0.01, len(u)))
    found = design(log, effort="quick", controller=controller or "pid")
    simulate_loop(linearize(found.model), PID(1.0, dt=1.0), [0.0, 1.0])
    return found.controllers[0]


class _Test(Task):
    """The tuner applies the fault rules, once it has had a reading to start from."""

    def __init__(self, device: Device, tuner: Autotuner, actuator: Actuator, sensor: int) -> None:
        super().__init__(device)
        self.actuators, self._tuner, self._sensor, self._k = [actuator], tuner, sensor, -1
        self._first = Guard(device.outputs[sensor].name)
        self.columns.append(f"{device.outputs[sensor].name} set point")

    def decide(self, k: int, time: float, reading: Reading) -> Sequence[float]:
        tuner, (actuator,), y = self._tuner, self.actuators, reading.y[self._sensor]
        if self._k >= 0:
            tuner.skip(k - self._k - 1)
        elif math.isfinite(self._first.check(y)):
            present = reading.u[actuator.channel]
            tuner.reset(present if math.isfinite(present) else actuator.safe, y)
        else:
            return [math.nan]
        self._k, u = k, tuner.step(y)
        if isinstance(tuner.error, DeviceError):
            raise tuner.error
        self.finished = "the proof" * tuner.done
        return [u]

    def row(self, time: float, reading: Reading) -> Sequence[float]:
        return [*super().row(time, reading), self._tuner.setpoint]
