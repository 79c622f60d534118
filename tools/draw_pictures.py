"""Draw the pictures of the README and the guides, from runs of the jobs that they show.

    python tools/draw_pictures.py [NAME...]

It takes a minute or two, and `deploy` needs pseudo-terminals.
"""

import io
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

import pwlnn
from pwlnn.plants import MOTOR, QUAD, TANK, VALVE
from pwlnn.report import render
from pwlnn.report.canvas import BLUE, GREEN, GREY, ORANGE, STYLE, VERMILION

ROOT = Path(__file__).parents[1]
SET_POINT = {"color": "black", "linewidth": 0.7, "label": "set point", "zorder": 4}


def example(name, inputs, outputs, **roles):
    return pwlnn.read_log(ROOT / "examples" / f"simulated_{name}.csv", inputs, outputs, **roles)


def panels(*titles, widths=None):
    """A column for each title, of an output above its actuator."""
    figure = Figure(figsize=(9, 3.8))
    grid = figure.subplots(
        2, len(titles), sharex="col", height_ratios=(3, 2), width_ratios=widths, squeeze=False
    )
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title, loc="left", fontweight="bold", fontsize=9, pad=20)
    return figure, *grid.T


def label(column, output, actuator, unit="s"):
    column[0].set_ylabel(output)
    column[1].set(ylabel=actuator, xlabel=f"time ({unit})")
    if column[0].get_legend_handles_labels()[0]:
        column[0].legend(
            loc="lower left", bbox_to_anchor=(0, 1), ncols=5, borderpad=0, handlelength=1.2, columnspacing=1
        )


def draw_log(column, log, unit="s", seconds=1, colour=GREY):
    for axes, values in zip(column, (log.y, log.u), strict=True):
        axes.plot(log.t / seconds, values, color=colour, linewidth=1)
    label(column, log.outputs[0].label, log.inputs[0].label, unit)


def draw_runs(column, runs, colours, unit="s", seconds=1):
    """`runs` are of one test, by name."""
    first = next(iter(runs.values()))
    t = first.t / seconds
    column[0].plot(t, first.setpoint, **SET_POINT)
    for (name, run), colour in zip(runs.items(), colours, strict=True):
        column[0].plot(t, run.y, color=colour, label=name)
        column[1].plot(t, run.u, color=colour, linewidth=0.8)
    label(column, first.output.label, first.input.label, unit)


def shade_loads(axes, t, load):
    axes.fill_between(
        t, 0, load != 0, transform=axes.get_xaxis_transform(), color=GREY, alpha=0.12, lw=0, label="upset"
    )


def tank():
    log = example("tank", "pump", "level")
    tuning = pwlnn.tune(pwlnn.identify(log), setpoints=(15, 60), limits=(0, 100))
    setpoints, loads = np.repeat([20, 35, 50, 25], [50, 450, 450, 450]), np.zeros(1400)
    loads[300:400] = loads[750:850] = loads[1200:1300] = 2 * TANK.load
    runs = {
        name: pwlnn.simulate_loop(TANK, pid, setpoints, load=loads)
        for name, pid in ((f"best {tuning.fixed.kind}", tuning.fixed), (tuning.pid.kind, tuning.pid))
    }
    figure, left, right = panels("The log", "The true tank, under gains from that log", widths=(2, 3))
    draw_log(left, log, "min", 60)
    shade_loads(right[0], np.arange(len(loads)) * TANK.dt / 60, loads)
    draw_runs(right, runs, (VERMILION, BLUE), "min", 60)
    return figure


def step_test():
    log = example("heater", "power", "temperature")
    runs = pwlnn.design(log, limits=(0, 100)).briefs[0].steps
    figure, left, right = panels("The log", "What the report predicts", widths=(2, 3))
    draw_log(left, log)
    shade_loads(right[0], runs["normal"].t, runs["normal"].load)
    draw_runs(right, runs, (GREEN, BLUE, ORANGE))
    return figure


def retune():
    log = example("loop", "OP", "PV", reference="SP")
    (present,) = pwlnn.design(log, limits=(0, 100), derivative=False, block="pid-compact").presents
    figure, column = panels("The log's set points and upsets, replayed on the model")
    draw_runs(
        column, dict(zip(("present gains", "new gains"), present.replay, strict=True)), (VERMILION, BLUE)
    )
    return figure


def autotune():
    plant = VALVE.start(y=20.0)
    tuner = pwlnn.Autotuner(
        setpoints=(25, 60),
        limits=(0, 100),
        trip=(5, 80),
        dt=1.0,
        safe=0,
        input=VALVE.input,
        output=VALVE.output,
    )
    tuner.reset(u=plant.u, y=plant.y)
    while not tuner.done:
        plant.step(tuner.step(plant.y))
    if tuner.error:
        raise tuner.error
    figure, column = panels("From the first small step to the proof")
    column[0].axhspan(25, 60, color=BLUE, alpha=0.1, linewidth=0, label="range")
    column[0].hlines((5, 80), 0, tuner.log.t[-1], VERMILION, "--", label="trip limits")
    draw_log(column, tuner.log, colour=BLUE)
    return figure


def motor():
    model = pwlnn.identify(example("motor", "voltage", "angle"))
    window = np.hanning(60)
    moves = np.convolve(np.repeat([0, 0, 40, -30, 10, 0], 100), window / window.sum(), "valid")
    figure, column = panels("The true motor")
    for name, tune, colour in (("PID", pwlnn.tune_pid, VERMILION), ("predictive", pwlnn.tune_mpc, BLUE)):
        controller = tune(model, (-45, 45), limits=(-12, 12))
        run = pwlnn.simulate_loop(MOTOR, controller, moves, noise=0.09, ahead=True)
        column[0].plot(run.t, run.y, color=colour, label=name)
        column[1].plot(run.t, run.setpoint - run.y, color=colour)
    column[0].plot(run.t, moves, **SET_POINT)
    label(column, "angle (deg)", "error (deg)")
    return figure


def several_outputs():
    model = pwlnn.identify(example("four_tanks", ["pump1", "pump2"], ["level1", "level2"]))
    ranges = {"setpoints": (10, 16), "limits": (0, 6)}
    controllers = {
        "PID loops": [tuning.pid for tuning in pwlnn.tune_loops(model, **ranges)],
        "predictive, told ahead": pwlnn.tune_mpc(model, output_limits=(None, 17), **ranges),
    }
    setpoints = np.repeat([[12, 12], [14, 12], [14, 14]], 50, axis=0)
    runs = [
        pwlnn.simulate_loops(QUAD, one, setpoints, noise=0.02, ahead=True) for one in controllers.values()
    ]
    figure, *columns = panels("The first tank", "The second")
    for column, pair in zip(columns, zip(*runs, strict=True), strict=True):
        draw_runs(column, dict(zip(controllers, pair, strict=True)), (VERMILION, BLUE))
    return figure


def deploy():
    speed, test = 20, VALVE.log(rows=2000)
    model = pwlnn.identify(
        pwlnn.Data(test.u, test.y, test.dt / speed, inputs=test.inputs, outputs=test.outputs)
    )
    pid = pwlnn.tune_pid(model, setpoints=(20, 60), limits=(0, 100), derivative=False)
    with TemporaryDirectory() as name, pwlnn.SimulatedDevice(VALVE, speed=speed, y=30) as device:
        folder = Path(name)
        pwlnn.export(folder / "bundle", model, pid)
        (folder / "plan.csv").write_text("0,30\n1,45\n")
        options = f"--port {device.port} --setpoint plan.csv --safe 0 --duration 40 -o run.csv".split()
        with subprocess.Popen([sys.executable, "bundle/run.py", "control", *options], cwd=folder) as runner:
            truth = []
            while runner.poll() is None:
                if device.commands:
                    truth.append((time.monotonic(), device.y, device.u))
                    device.fault = "detached" if truth[-1][0] > truth[0][0] + 9 else None
                time.sleep(device.dt / 2)
            for _ in range(80):
                truth.append((time.monotonic(), device.y, device.u))
                time.sleep(device.dt)
        log = pwlnn.read_log(folder / "run.csv", "valve", "rise")
    t, y, u = np.transpose(truth)
    figure, column = panels("run.py control, when the sensor comes off")
    column[0].plot([0, 1, 1, log.t[-1]], [30, 30, 45, 45], **SET_POINT)
    column[0].plot(t - t[0], y, color=VERMILION, label="true")
    column[0].plot(log.t, log.y, color=BLUE, label="measured")
    column[0].axvline(log.t[-1], color=GREY, linestyle="--", label="stop")
    column[1].plot(t - t[0], u, color=BLUE)
    label(column, VALVE.output.label, VALVE.input.label)
    return figure


def compare():
    x = np.random.default_rng(0).uniform(-1, 1, (1000, 2))
    y = np.abs(x[:, 0]) + x[:, 1] ** 2
    return render(pwlnn.compare(x, y, activations=["sls", "relu", "tanh"], neurons=[4, 8, 16]))


def save(figure, path):
    """With a palette, which takes a third of the bytes."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=990 / figure.get_figwidth())
    Image.open(buffer).convert("RGB").quantize(128, dither=Image.Dither.NONE).save(path, optimize=True)


if __name__ == "__main__":
    for draw in (tank, step_test, retune, autotune, motor, several_outputs, deploy, compare):
        name = draw.__name__.replace("_", "-")
        if name in sys.argv[1:] or not sys.argv[1:]:
            with rc_context(STYLE):
                save(draw(), ROOT / "docs" / "pictures" / f"{name}.png")
            print(f"Drew {name}.")
