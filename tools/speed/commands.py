"""Every command, each as a new process."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

import pwlnn
from pwlnn.numerics.compiled import COMPILING
from speed.cases import Case
from speed.meter import PWLNN, Cost, of_process

MAKERS = {
    "model.json": "identify",
    "pid.json": "tune",
    "mpc.json": "tune --controller mpc",
    "inner.json": "tune --fixed",
}
"""The rows that write the files which later ones read."""
PRESENT = ["--present", "kp=0.1", "ki=0.01"]


def measure(case: Case, effort: str, folder: Path, wanted: Callable[[str], bool]) -> dict[str, Cost]:
    log, automatic = case.log_arguments(folder), [*case.automatic_arguments(folder), "--effort", effort]
    search = [*log, "--effort", effort, "--activation", case.activation]
    hold = [word for name, value in case.held.items() for word in ("--hold", f"{name}={value}")]
    loop = ["--loop", "u1:y1", *hold] if case.inputs * case.outputs > 1 else []
    design, tune = [*search, "-o", "design"], ["model.json", *loop]
    lines = {
        "inspect": [log[0]],
        "identify": [*search, "-o", "model.json"],
        "validate": ["model.json", log[0], "-o", f"{case}.csv"],
        "validate --plot": ["model.json", log[0], "--plot", "run.png"],
        "linearize": ["model.json", *loop],
        "linearize --log": case.kinked and ["model.json", "--log", log[0]],
        "tune": [*tune, "-o", "pid.json"],
        "tune --fixed": [*tune, "--fixed", "--no-feedforward", "-o", "inner.json"],
        "tune --schedule-on": [*tune, "--schedule-on", "u1"],
        "tune --for": [*tune, "--for", "simple-pid"],
        "tune --present": [*tune, *PRESENT],
        "tune --band": [*tune, "--band", 30, 50, "--upset", 1],
        "tune --controller mpc": ["model.json", "--controller", "mpc", "-o", "mpc.json"],
        "cascade": case.outputs > 1 and ["model.json", "inner.json", "-o", "outer.json"],
        "simulate": ["model.json", "pid.json"],
        "simulate, an MPC": ["model.json", "mpc.json", "--ahead"],
        "export": ["model.json", "pid.json", "-o", "bundle"],
        "export --fixed-point": ["model.json", "pid.json", "--fixed-point", "-o", "bundle"],
        "export, an MPC": ["mpc.json", "-o", "bundle"],
        "bench": ["model.json"],
        "design": [*design, *(loop if case.inputs != case.outputs else [])],
        "design --controller mpc": [*design, "--controller", "mpc"],
        "design -r -d": [*automatic, "-r", "SP", "-d", "feed", "-o", "design"],
        "compare": [*log, "--activation", case.activation, "--neurons", 8, "--repeats", 2, "--epochs", 20],
    }
    chosen = [name for name in lines if lines[name] and wanted(name)]
    for _ in range(2):  # A controller needs its model in turn.
        chosen += [MAKERS[word] for name in chosen for word in lines[name] if word in MAKERS]
    costs = {}
    for name in filter(chosen.__contains__, lines):
        words = [*PWLNN, re.split("[ ,]", name)[0], *lines[name]]
        costs[name] = of_process(words, folder)
        if COMPILING in costs[name].said:
            costs[name] = of_process(words, folder)
        print(f"{case}: {name}: {costs[name]}", file=sys.stderr)
    return costs | _on_a_device(folder, wanted) | _autotune(folder, wanted)


def _autotune(folder: Path, wanted: Callable[[str], bool]) -> dict[str, Cost]:
    """It takes as long as its test, here on a valve that is 50 times quicker than the real one."""
    if (folder / "valve").exists() or not wanted("autotune"):
        return {}
    with pwlnn.SimulatedDevice("valve", speed=50, y=20.0) as device:
        ranges = ["--range", 20, 50, "--limits", 0, 100, "--trip", 2, 80, "--safe", 0, "--dt", device.dt]
        return {"autotune": of_process([*PWLNN, "autotune", device.port, *ranges, "-o", "valve"], folder)}


def _on_a_device(folder: Path, wanted: Callable[[str], bool]) -> dict[str, Cost]:
    """The commands that run in real time, for one second each. They do not depend on the case."""
    bundle, costs = folder / "tank", {}
    if bundle.exists() or not any(map(wanted, ("device", "record", "run"))):
        return costs
    costs["device, for 1 s"] = of_process([*PWLNN, "device", "--duration", 1], folder)
    plant, speed = pwlnn.plants.TANK, 100
    log = plant.log(rows=4000)
    fast = pwlnn.Data(log.u, log.y, plant.dt / speed, inputs=log.inputs, outputs=log.outputs)
    model = pwlnn.identify(fast, effort="quick")
    pwlnn.export(bundle, model, pwlnn.tune_pid(model, limits=plant.limits))
    with pwlnn.SimulatedDevice(plant, speed=speed) as device:
        common = ["--safe", plant.limits[0], "--duration", 1, "--limits", *plant.limits]
        lines = {
            "record": [device.port, "--signal", "aprbs", "--dt", device.dt, "--hold", 5 * device.dt],
            "run": [bundle, "--port", device.port, "--setpoint", plant.setpoints[0]],
        }
        for name, arguments in lines.items():
            costs[f"{name}, for 1 s"] = of_process(
                [*PWLNN, name, *arguments, *common, "-o", f"{name}.log"], folder
            )
    return costs
