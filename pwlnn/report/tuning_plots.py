"""Plots of controllers: the schedule, its margins, the methods side by side, and closed-loop runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from pwlnn.controllers.loop_run import LoopRun
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.evidence import Comparison, Tuning
from pwlnn.controllers.pid.forms import gain_units
from pwlnn.controllers.pid.setpoint_weight import setpoint_steps
from pwlnn.report.canvas import BLUE, GREY, VERMILION, draw
from pwlnn.report.local_plots import ABOVE
from pwlnn.report.log_plots import envelope

BINS = 600
MOST_CURVES = 30


@draw.register
def _controller(pid: PID, figure: Figure) -> None:
    figure.set_size_inches(9, 2.8)
    _gains(pid, None, figure.subplots(1, 3 if np.any(pid.kd) else 2))


def _gains(pid: PID, fixed: PID | None, row: Sequence[Axes]) -> None:
    y, units = np.array(pid.knots or pid.setpoints or (0.0, 1.0)), gain_units(pid.input, pid.output)
    for column, (axes, name) in enumerate(zip(row, ("kp", "ki", "kd"), strict=False)):
        axes.plot(y, pid.gains_at(y)[:, column], color=BLUE, marker="o" * pid.scheduled, label=pid.kind)
        if fixed is not None and pid.scheduled:
            axes.plot(y, fixed.gains_at(y)[:, column], color=VERMILION, label=f"best {fixed.kind}")
        axes.axhline(0, color=GREY, linewidth=0.5)
        axes.set(xlabel=pid.schedule_signal.label, ylabel=f"{name} ({units[name]})")
    row[0].legend(**ABOVE)


@draw.register
def _run(run: LoopRun, figure: Figure) -> None:
    figure.set_size_inches(9, 5)
    draw_runs([run], *figure.subplots(2, 1, sharex=True, height_ratios=(3, 2)))


def draw_runs(runs: Sequence[LoopRun], output: Axes, actuator: Axes) -> None:
    """One run, or two of the same test."""
    first = runs[0]
    # Only the samples at which something changes, unless that is most of them.
    moves = (np.diff(first.setpoint, prepend=np.nan, append=np.nan) != 0) | (
        np.diff(first.load, prepend=0, append=0) != 0
    )
    some = np.flatnonzero(moves).clip(max=len(first.t) - 1)
    some = some[envelope(first.setpoint[some], BINS)]
    t = first.t
    output.step(t[some], first.setpoint[some], where="post", color="black", linewidth=0.8, label="set point")
    for run, colour, order in zip(runs, (BLUE, VERMILION), (3, 2), strict=False):
        y, u = envelope(run.y, BINS), envelope(run.u, BINS)
        output.plot(
            t[y], run.y[y], color=colour, zorder=order, label=f"{run.controller.kind}, IAE {run.iae:.4g}"
        )
        actuator.plot(t[u], run.u[u], color=colour, zorder=order, linewidth=1)
    if first.load.any():
        shade: dict[str, Any] = {"transform": actuator.get_xaxis_transform(), "color": GREY, "alpha": 0.15}
        actuator.fill_between(t[some], 0, first.load[some] != 0, step="post", label="load on", lw=0, **shade)
        actuator.legend(**ABOVE)
    output.set_ylabel(first.output.label)
    output.legend(**{**ABOVE, "ncols": 3})
    actuator.set(xlabel="time (s)", ylabel=first.input.label)


@draw.register
def _tuning(tuning: Tuning, figure: Figure) -> None:
    pid, ranged = tuning.pid, len(tuning.criteria.nominal) > 1
    heights = [2.5] * pid.scheduled + [3.2] + [4.4 if tuning.run else 2.8]
    figure.set_size_inches(10, sum(heights))
    *top, middle, bottom = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
    if top:
        _gains(pid, tuning.fixed, top[0].subplots(1, 3 if np.any(pid.kd) else 2))
    nyquist, other = middle.subplots(1, 2, width_ratios=(2, 3))
    _nyquist(tuning, nyquist)
    (_peaks if ranged else _sensitivities)(tuning, other)
    if tuning.run:
        draw_runs(
            [run for run in (tuning.run, tuning.fixed_run) if run],
            *bottom.subplots(2, 1, sharex=True, height_ratios=(3, 2)),
        )
    else:
        _linear_steps(tuning, *bottom.subplots(1, 2))


def _nyquist(tuning: Tuning, axes: Axes) -> None:
    criteria = tuning.criteria
    loops, own = criteria.loops(tuning.pid)[0], len(criteria.nominal)
    spread = tuning.spec.draws.criteria.loops(tuning.pid)[0] if tuning.spec.draws else loops[:0]
    spread = spread[np.argsort(np.abs(1 + spread).min(axis=1))[:: len(spread) // MOST_CURVES + 1]]
    loops, spread = (np.where(np.abs(some) < 6, some, np.nan) for some in (loops, spread))
    for some, colour, width, label in (
        (spread, GREY, 0.3, "spread"),
        (loops[:own:2], BLUE, 1.0, "local models"),
    ):
        if len(some):
            axes.plot(some.real.T, some.imag.T, color=colour, linewidth=width)[0].set_label(label)
    bound = tuning.options.ms
    axes.add_patch(
        Circle((-1, 0), 1 / bound, fill=False, color=VERMILION, linestyle="--", label=f"Ms = {bound:g}")
    )
    axes.plot(-1, 0, "+", color="black")
    axes.set(
        xlim=(-2.2, 0.6),
        ylim=(-1.8, 0.9),
        aspect="equal",
        xlabel="real part of the loop gain",
        ylabel="imaginary part",
    )
    axes.legend(**ABOVE)


def _peaks(tuning: Tuning, axes: Axes) -> None:
    y, own = tuning.sensitivity_peaks(tuning.pid)
    axes.plot(y, own, color=BLUE, label=tuning.pid.kind)
    if draws := tuning.spec.draws:
        axes.plot(
            draws.at(tuning.pid),
            draws.peaks(tuning.pid),
            "v",
            color=BLUE,
            alpha=0.5,
            label="with 95% probability",
        )
    if tuning.fixed and tuning.pid.scheduled:
        axes.plot(
            y, tuning.sensitivity_peaks(tuning.fixed)[1], color=VERMILION, label=f"best {tuning.fixed.kind}"
        )
    axes.axhline(tuning.options.ms, color=GREY, linestyle="--", label="bound")
    axes.set(xlabel=tuning.spec.blank.schedule_signal.label, ylabel="Ms", ylim=(1, None))
    axes.legend(**ABOVE)


def _sensitivities(tuning: Tuning, axes: Axes) -> None:
    omega, loop = tuning.criteria.omega, tuning.criteria.loops(tuning.pid)[0, 0]
    axes.semilogx(omega, 1 / np.abs(1 + loop), label="|S|")
    axes.semilogx(omega, np.abs(loop / (1 + loop)), label="|T|")
    axes.axhline(tuning.options.ms, color=GREY, linestyle="--", label="bound")
    axes.set(xlabel="frequency (rad/s)", ylabel="sensitivity")
    axes.legend()


def _linear_steps(tuning: Tuning, setpoint: Axes, load: Axes) -> None:
    pid, criteria = tuning.pid, tuning.criteria
    steps = (
        setpoint_steps(criteria, [pid], 0, pid.setpoint_weight, pid.setpoint_lag)[0],
        criteria.performance(pid).load_steps[0, 0, 0],
    )
    moving = np.flatnonzero(np.abs(steps[1]) > 0.01 * np.abs(steps[1]).max())
    shown = criteria.transients.times < 1.5 * criteria.transients.times[moving[-1]]
    for axes, y, title in zip((setpoint, load), steps, ("set point", "load"), strict=True):
        axes.plot(criteria.transients.times[shown], y[shown])
        axes.set(
            xlabel="time (s)", ylabel=f"change of {pid.output.label}", title=f"A unit step of the {title}"
        )


@draw.register
def _comparison(comparison: Comparison, figure: Figure) -> None:
    entries = comparison.entries
    figure.set_size_inches(9, 1.2 + 0.32 * len(entries))
    row = figure.subplots(1, 2, sharey=True)
    names = [f"{entry.method}, {entry.pid.kind}" for entry in entries]
    values = np.array(
        [[max(e.margins.ms, e.margins.mt), e.load_iae] if e.margins.stable else [0, 0] for e in entries]
    )
    for axes, column, label in zip(
        row, values.T, ("the greater of Ms and Mt", "IAE after a unit load step"), strict=True
    ):
        bars = axes.barh(
            range(len(entries)), column, color=[BLUE] + [GREY] * (len(entries) - 1), tick_label=names
        )
        axes.bar_label(bars, [f"{value:.3g}" if value else "unstable" for value in column], padding=3)
        axes.set(xlabel=f"{label} (less is better)", xlim=(0, 1.2 * column.max()))
    row[0].invert_yaxis()
