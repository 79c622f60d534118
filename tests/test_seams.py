"""A new controller, kind of plant and target, each defined here and nowhere else."""

import json
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import control
import numpy as np
import pytest
from device_tools import run_on

import pwlnn
from pwlnn.controllers.margins import frequencies, margins
from pwlnn.controllers.single_loop import SingleLoop
from pwlnn.edge.graphs import Bundle
from pwlnn.models.model import Input
from pwlnn.models.process import from_system
from pwlnn.models.protocol import Plant, connect
from pwlnn.numerics.methods import compiled_method
from pwlnn.numerics.step import Move, given
from pwlnn.targets import bundle


class LagLaw(NamedTuple):
    gain: float
    pole: float
    low: float
    high: float

    @compiled_method
    def step(self, state, setpoints, y, d, u):
        wanted = self.pole * state[0] + self.gain * (setpoints[0, 0] - y[0])
        if np.isfinite(wanted):
            state[0] = min(max(wanted, self.low), self.high)
        u[0] = state[0]

    def response(self, omega, dt):
        return (self.gain / (1 - self.pole * np.exp(-1j * omega * dt)))[None, :, None, None]

    def realisation(self, dt):
        return np.reshape([(self.pole - 1) / dt, self.gain / dt, self.pole, self.gain], (4, 1, 1, 1))


@dataclass(frozen=True)
class Lag(SingleLoop):
    """u[k] = pole u[k-1] + gain (r[k] - y[k])."""

    kind: ClassVar = "lag"
    gain: float
    pole: float

    @property
    def law(self):
        return LagLaw(self.gain, self.pole, *self.wiring.limits[0])

    def feedback(self, y, inputs=None):
        return self.law

    def exported(self, setpoint, measurement, last):
        wanted = (last["u"] * self.pole + (setpoint - measurement) * self.gain).named("wanted")
        u = wanted.clip(last["low"], last["high"])
        return Move({"u": u}, u, wanted.is_finite(), last["u"])


class Tub(NamedTuple):
    """y[k+1] = y[k] + inflow u[k]."""

    inflow: float
    level: np.ndarray = np.zeros(1)

    @compiled_method
    def measure(self, k, y):
        y[0] = self.level[0]

    @compiled_method
    def advance(self, k, u, loads):
        self.level[0] += self.inflow * (u[k, 0] + loads[k, 0])


@connect.register(Tub)
class TubPlant(Plant):
    def __init__(self, tub, wiring, dt):
        self.tub, self.inputs, self.outputs = tub, [Input("u", "", -9.0, 9.0)], wiring.outputs

    def equilibrium(self, y, d):
        return np.zeros(1), y

    def start(self, u, state, samples):
        return self.tub._replace(level=state.copy())


def listing(subject, vectors, prefix):
    """A target that spells each loop's command."""

    def spelled(node):
        return f"{node.op}({', '.join(map(spelled, node.operands))})" if node.operands else str(node.data)

    steps = [loop.step for loop in subject.loops]
    moves = [one.move(given("r"), given("y"), {name: given(name) for name in one.start}, ()) for one in steps]
    return {f"{prefix}.txt": "\n".join(spelled(move.command) for move in moves).encode()}


LAG = Lag(0.3, 0.6, limits=(-5.0, 5.0), setpoints=(0.0, 2.0), output=pwlnn.Signal("level", "m"))
TUB = control.tf([0.2], [1, -1], 1.0)
LOOP = TUB * control.tf([0.3, 0], [1, -0.6], 1.0)


def test_the_new_controller_runs_on_the_new_plant_and_has_margins():
    run = pwlnn.simulate_loop(Tub(0.2), LAG, np.ones(60), y0=0.0)
    assert run.y == pytest.approx(control.step_response(control.feedback(LOOP), np.arange(60)).outputs)
    process, _ = from_system(TUB)
    found = margins(process, LAG.feedback(np.zeros((1, 1))), frequencies(process, 2000))
    peak = np.abs(1 / (1 + LOOP(np.exp(1j * np.linspace(0.01, np.pi, 2000))))).max()
    assert found.ms == pytest.approx(peak, rel=1e-3)


def test_it_is_saved_and_then_exported_to_every_target(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "TARGETS", [*bundle.TARGETS, listing])
    pwlnn.save(LAG, tmp_path / "lag.json")
    assert pwlnn.load(tmp_path / "lag.json", "controller") == LAG
    assert cli("export", tmp_path / "lag.json", "-o", tmp_path / "alone").status == 0
    step = Bundle(tmp_path / "alone").controller(1.0, 0.0).step
    assert [step(2.0, 0.0).item(), step(2.0, 1.0).item()] == pytest.approx([1.2, 1.02])

    pwlnn.export(tmp_path / "with plant", TUB, LAG)
    assert "selftest passed" in run_on("host", tmp_path / "with plant")
    assert "pwlnn.txt" in json.loads((tmp_path / "with plant/manifest.json").read_text())["files"]
    law = "clip(named(add(mul(u, [0.6]), mul(sub(r, y), [0.3]))), low, high)"
    assert (tmp_path / "with plant/pwlnn.txt").read_text() == law


def test_it_is_refused_where_it_would_be_unstable(tmp_path):
    with pytest.raises(pwlnn.ExportError, match="unstable"):
        pwlnn.export(tmp_path, TUB, replace(LAG, gain=-0.3))
