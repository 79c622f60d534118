"""Retune a PID at every sample from the network's local model, beside a schedule. A simulation only.

python examples/retune_every_sample.py [ROWS] [PLOT.png]

Dolezel and Taufer (2012) proposed this use of a piecewise-linear network: read the ARX model that holds
now off the weights, and place the closed-loop poles for it. Nothing checks the gains that come out, and a
region far from rest can ask for anything, so pwlnn exports schedules instead, which it verifies beforehand.
"""

import sys
from contextlib import suppress

import numpy as np
from matplotlib.figure import Figure

import pwlnn
from pwlnn.controllers.pid.rules import placed_gains
from pwlnn.models.arx import tangents
from pwlnn.plants import CSTR

POLE = 0.6

log = CSTR.log(rows=int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
model = pwlnn.identify(log, lags=pwlnn.Lags(y=[1, 2], u=[1, 2]))
schedule = pwlnn.tune_pid(model, CSTR.setpoints, limits=CSTR.limits, setpoint_weight=1)
setpoints, loads = CSTR.scenario()
noise = model.outputs[0].noise * np.random.default_rng(0).standard_normal(len(setpoints))


def run(retune):
    """The true output and kp at each sample."""
    plant, pid, rows = CSTR.start(CSTR.levels[0]), schedule, []
    pid.reset(u=plant.u, y=plant.y)
    phi = np.array([plant.y, plant.y, plant.u, plant.u])
    for setpoint, load, error in zip(setpoints, loads, noise, strict=True):
        measured = plant.y + error
        if retune:
            (coefficients,) = tangents(model.equation, phi)
            # Where the placement is no PID that can run, the last gains stay.
            with suppress(pwlnn.OptionError):
                gains = placed_gains(-coefficients[:2], coefficients[2:], POLE, model.dt)
                retuned = pwlnn.PID(*gains, dt=model.dt, limits=CSTR.limits)
                retuned.take_over(pid)
                pid = retuned
        rows.append((plant.y, pid.gains_at(measured)[0]))
        u = pid.step(setpoint, measured)
        phi = np.array([measured, phi[0], u, phi[2]])
        plant.step(u, load)
    return np.array(rows).T


figure = Figure(figsize=(9, 5), layout="constrained")
output, gain = figure.subplots(2, 1, sharex=True)
t = np.arange(len(setpoints)) * CSTR.dt
output.plot(t, setpoints, color="black", linewidth=0.8)
for name, retune in (("retuned at every sample", True), ("scheduled", False)):
    y, kp = run(retune)
    iae, jump = np.abs(setpoints - y).sum() * CSTR.dt, np.abs(np.diff(kp)).max()
    print(f"{name}: IAE {iae:.3g}, kp from {kp.min():.3g} to {kp.max():.3g}, its largest jump {jump:.3g}")
    output.plot(t, y, label=name)
    gain.plot(t, kp)
output.set_ylabel(CSTR.output.label)
output.legend()
gain.set(xlabel="time (s)", ylabel="kp ((L/min)/(mol/L))")
if len(sys.argv) > 2:
    figure.savefig(sys.argv[2])
