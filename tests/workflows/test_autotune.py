"""The autotuner on plants that are written out here, judged by their true frequency responses."""

import json
import math
import os
import re
import shlex
import signal
import subprocess
import sys
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pytest
from device_ports import rows_of, wait_until, when

import pwlnn


@dataclass
class Rig:
    """y' = leak (20 - y) + gain x, where x is the input less `bias`, delayed and lagged. A period is a second."""

    gain: float
    leak: float
    delay: int = 3
    lag: float = 4.0
    bias: float = 0.0
    y: float = 25.0
    noise: float = 0.05
    quantum: float = 1e-9

    def __post_init__(self):
        self.x = self.leak * (self.y - 20) / self.gain
        self.line, self.random, self.seen = deque([self.x] * self.delay), np.random.default_rng(1), [self.y]

    def read(self):
        return round((self.y + self.noise * self.random.normal()) / self.quantum) * self.quantum

    def write(self, u):
        self.line.append(u - self.bias)
        self.x += (self.line.popleft() - self.x) / self.lag
        self.y += self.leak * (20 - self.y) + self.gain * self.x
        self.seen.append(self.y)

    def ms(self, pid):
        z = np.exp(1j * np.geomspace(1e-4, np.pi, 2000))
        plant = self.gain * z**-self.delay * z / (self.lag * (z - 1) + 1) / (z - 1 + self.leak)
        return max(np.abs(1 / (1 + plant * pid.to_control(y)(z))).max() for y in (30, 40, 50))


def oven(**changes):
    return Rig(**{"gain": 0.02, "leak": 0.02} | changes)


def run(rig, read=None, applied=lambda k, u: u, **options):
    options = {"setpoints": (30, 50), "limits": (0, 100), "trip": (15, 60), "dt": 1.0, "jobs": 1} | options
    tuner = pwlnn.Autotuner(**options)
    tuner.reset(u=rig.x + rig.bias, y=rig.y)
    for k in range(4000):
        u = tuner.step(read(k) if read else rig.read())
        if tuner.done:
            assert u == tuner.safe == tuner.step(40.0)
            return tuner
        rig.write(applied(k, u))
    raise AssertionError("The test never ended.")


@pytest.mark.parametrize(
    "rig",
    [
        oven(y=20.0, quantum=0.25, noise=0.1),
        Rig(gain=-0.01, leak=0.0, bias=45.0),
        Rig(gain=-0.15, leak=0.2, bias=90.0, delay=30, lag=1.5),
        Rig(gain=0.01, leak=-0.005, bias=50.0, noise=0.02),
    ],
    ids=["cold oven", "draining level", "long dead time", "unstable"],
)
def test_an_unknown_plant_gets_a_controller_with_the_margin_asked_for(rig):
    tuner = run(rig)
    assert 1.25 < rig.ms(tuner.result.pid) < 1.55
    assert min(rig.seen) > 15 and max(rig.seen) < 60
    assert tuner.proof.holds and tuner.log.r[-2, 0] == tuner.proof.setpoint
    assert len(tuner.log) == len(rig.seen) and tuner.log.y[:, 0] == pytest.approx(rig.seen, abs=0.6)


def test_the_same_readings_give_the_same_test_and_the_options_of_design_apply():
    lines = []
    first, second = (
        run(oven(), derivative=False, ms=1.7, rate_limit=8, progress=lines.append) for _ in range(2)
    )
    assert np.array_equal(first.log.u, second.log.u) and first.result.pid == second.result.pid
    assert not np.any(first.result.pid.kd) and 1.5 < oven().ms(first.result.pid) < 1.85
    assert np.abs(np.diff(first.log.u[:-1, 0])).max() <= 8 + 1e-9
    # The command writes its folder by this call, so it must give the controller that was proven.
    again = pwlnn.design(
        first.result.logs[0],
        setpoints=(30, 50),
        limits=(0, 100),
        derivative=False,
        ms=1.7,
        rate_limit=8,
        controller="pid",
    )
    assert again.pid == first.result.pid
    assert any("to go" in line for line in lines) and first.time_left == 0


class Slow:
    """An executor whose results come 150 periods late."""

    def submit(self, function, *arguments):
        future, polls = Future(), iter(range(150, -1, -1))
        future.set_result(function(*arguments))
        future.done = lambda: not next(polls)
        return future


def test_an_integrator_is_held_while_the_fits_take_their_time():
    rig = Rig(gain=0.01, leak=0.0, bias=45.0)
    tuner = run(rig, applied=lambda k, u: u + 2.0 * (k > 400), executor=Slow())
    assert rig.ms(tuner.result.pid) < 1.55 and max(rig.seen) < 60


def failed(tuner, cause):
    assert tuner.log.u[-1, 0] == tuner.safe
    with pytest.raises(pwlnn.PwlnnError, match=cause):
        tuner.result  # noqa: B018


@pytest.mark.parametrize(("death", "quantum"), [(0, 0.5), (30, 1e-9), (200, 1e-9), (240, 0.5)])
def test_a_sensor_that_freezes_ends_the_test_before_the_plant_passes_a_trip_limit(death, quantum):
    rig, last = oven(quantum=quantum), []

    def read(k):
        last[:] = last if k > death else [rig.read()]
        return last[0]

    failed(run(rig, read, safe=0), "Dead sensor")
    assert max(rig.seen) < 60


def test_a_coarse_sensor_that_freezes_under_a_hard_push_is_found_soon():
    rig = oven(quantum=0.5)
    tuner = run(rig, lambda k: rig.read() if max(rig.seen) < 38 else 38.0)
    failed(tuner, "Dead sensor")
    assert np.sum(tuner.log.y == 38) < 35


@pytest.mark.parametrize("reading", [math.nan, -127.0, 25.0])
def test_a_sensor_that_never_works_is_named(reading):
    failed(run(oven(), lambda k: reading), "Dead sensor")


@pytest.mark.parametrize("death", [0, 200])
def test_an_actuator_that_does_nothing_is_named(death):
    failed(run(oven(), applied=lambda k, u: u if k < death else 5.0), "actuator")


def test_a_plant_that_runs_away_is_named():
    failed(run(Rig(gain=0.01, leak=-0.3, bias=200.0), safe=0), "Runaway")


def test_set_points_out_of_reach_are_named():
    failed(run(oven(), limits=(0, 20)), "reach")


def test_a_plant_that_changes_before_the_proof_does_not_pass_it():
    rig, lines = oven(), []

    def progress(line):
        lines.append(line)
        if "Proving" in line and len(rig.line) == 3:
            rig.line.extend([rig.line[-1]] * 12)

    run(rig, progress=progress)
    proof, after = next(pair for pair in pairwise(lines) if "predict" in pair[0])
    assert float(re.search(r"prediction by ([\d.]+)%", proof)[1]) > 15 and "Testing on" in after


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"trip": (35, 60)}, "outside the set points"),
        ({"control_dt": 1.5}, "whole multiple"),
        ({"mz": 2}, "no option"),
    ],
)
def test_bad_options_are_refused_before_anything_moves(options, cause):
    with pytest.raises(pwlnn.OptionError, match=cause):
        run(oven(), **options)


needs_terminals = pytest.mark.skipif(sys.platform == "win32", reason="needs pseudo-terminals")
ON_VALVE = shlex.split("--range 25 45 --limits 0 100 --trip 2 80 --safe 0 --dt 0.02")


@pytest.fixture
def device():
    with pwlnn.SimulatedDevice("valve", speed=50, y=20.0) as simulated:
        yield simulated


@needs_terminals
def test_the_command_leaves_a_proven_controller_that_holds_on_the_true_plant(cli, device, tmp_path):
    done = cli("autotune", device.port, *ON_VALVE, "--pi", "--controller", "pid", "-o", tmp_path, "--json")
    assert done.status == 0, done.err
    found, pid = json.loads(done.out), pwlnn.load(tmp_path / "controller.json")
    assert (
        found["command"].startswith(f"pwlnn autotune {device.port} ") and (tmp_path / "report.html").exists()
    )
    assert f"--port {device.port} --safe 0 --trip 2 80" in found["run"]
    header, rows = rows_of(tmp_path / "autotune.csv")
    assert header == ["time (s)", "valve (%)", "rise (K)", "rise set point"]
    assert len(rows) == found["test"]["rows"] and device.u == 0 and not np.any(pid.kd)
    in_real_time = replace(pid, dt=1.0, ki=np.divide(pid.ki, 50))
    loop = pwlnn.simulate_loop(pwlnn.plants.VALVE, in_real_time, np.full(400, 45.0), y0=25.0)
    assert loop.y[-50:] == pytest.approx(45, abs=0.2) and loop.overshoot < 20


@needs_terminals
def test_a_fault_on_the_port_ends_at_the_safe_value_and_keeps_the_log(cli, device, tmp_path):
    (tmp_path / "autotune.csv").write_text("an earlier test")
    with when(lambda: len(device.commands) > 30, lambda: setattr(device, "fault", "frozen")):
        done = cli("autotune", device.port, *ON_VALVE, "-o", tmp_path)
    assert done.status == 2 and "Dead sensor: rise" in done.err and device.u == 0
    assert len(rows_of(tmp_path / "autotune-2.csv")[1]) > 30
    assert (tmp_path / "autotune.csv").read_text() == "an earlier test"


@needs_terminals
def test_ctrl_c_ends_at_the_safe_value_and_keeps_the_log(device, tmp_path):
    words = [sys.executable, "-m", "pwlnn", "autotune", device.port, *ON_VALVE, "-o", tmp_path]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        wait_until(lambda: len(device.commands) > 30, 300)
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does: to the process that fits, too.
        said = process.communicate(timeout=60)[1]
    assert process.returncode == 2 and "Ctrl-C ended the test" in said and "Traceback" not in said
    assert device.u == 0 and len(rows_of(tmp_path / "autotune.csv")[1]) >= 30
