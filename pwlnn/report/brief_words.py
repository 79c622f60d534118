"""A `Brief` in words and tables, for the terminal and for the report's first page."""

import math
import textwrap

import numpy as np

from pwlnn.controllers.blocks.installation import spelled_setting
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.forms import gain_unit, gain_units
from pwlnn.controllers.present.assessment import WORTHWHILE
from pwlnn.models.characteristics import NAMES
from pwlnn.report.brief import NORMAL, Brief
from pwlnn.report.page_words import PageTable, amount, digits_for, number, span, tuned_range
from pwlnn.results import table

TERMS = {
    "gain": "gain", "velocity_gain": "velocity gain", "time_constant": "time constant",
    "second_time_constant": "second time constant", "resonance": "resonance", "damping": "its damping",
    "dead_time": "dead time",
}  # fmt: skip
CHANGES = 1.25
"""A quantity that differs by this factor between set points is said to change."""


def plant_table(brief: Brief) -> PageTable:
    plant, rows = brief.plant, []
    sensor, unit = plant.loop.sensor, gain_unit(plant.loop.sensor, plant.loop.actuator)
    units = {"gain": unit, "velocity_gain": f"{unit} per s", "resonance": "Hz", "damping": ""}
    for name, values in plant.values.items():
        texts = [[number(value, 3) for value in column] for column in values.T]
        cells = [value if low == high else f"{value} ({low} to {high})" for value, low, high in texts]
        rows.append([TERMS[name], units.get(name, "s"), *cells])
    digits = digits_for(plant.at[0], plant.at[-1]) - 1
    at = [y * (abs(y) > 1e-12 * (plant.at[-1] - plant.at[0])) for y in plant.at]  # Not 5.55e-17 for 0.
    places = [f"at {amount(y, sensor, digits)}" for y in at] if len(at) > 1 else ["at every set point"]
    return PageTable(["", "unit", *places], rows, words=2)


def plant_words(brief: Brief) -> str:
    """How the plant changes, and what else sets it apart from a lag."""
    plant, facts = brief.plant, []
    u, y = plant.loop.actuator, plant.loop.sensor
    if "velocity_gain" in plant.values:
        facts.append(f"{y.name} integrates: a change of {u.name} sets its speed.")
    if (plant.values.get("time_constant", np.zeros(1))[0] < 0).any():
        facts.append(f"A negative time constant means that {y.name} runs away without control.")
    sizes = {TERMS[name]: np.abs(plant.values[name][0]) for name in NAMES[:3] if name in plant.values}
    if folds := [
        f"{name} changes {s.max() / s.min():.2g}-fold"
        for name, s in sizes.items()
        if s.max() > CHANGES * s.min() > 0
    ]:
        facts.append(f"Across the set points, the {' and the '.join(folds)}.")
    if u.dead_zone:
        facts.append(f"{u.name} has no effect from {span(*u.dead_zone, u)}.")
    return " ".join(facts)


def present_words(brief: Brief) -> str:
    if present := brief.present:
        return " ".join(
            filter(None, [present.verdict, present.replayed, f"The gains now are {present.origin}."])
        )
    if brief.in_automatic:
        return "No one PID explains the log, so there is no before and after. Give the gains in use as `present=`."
    return ""


def settings_title(brief: Brief) -> str:
    pid = brief.tuning.pid
    return f"Settings for {pid.block.block.title}" if pid.block else f"Gains of the {pid.kind}"


def settings_table(brief: Brief) -> PageTable:
    """A column for the gains in use and for each pace: what to type, and then what to expect."""
    entries, normal = brief.entries, brief.tuning.entry
    columns = [_settings(entry.pid) for entry in entries.values()]
    if brief.present and normal.pid.block:  # Of the block's other settings, nothing is known.
        columns[0] = dict(list(columns[0].items())[:3])
    names = dict.fromkeys([*_settings(normal.pid), *(name for column in columns for name in column)])
    rows = [[*name, *(column.get(name, "") for column in columns)] for name in names]

    def expect(title: str, unit: str, cells: list[str]) -> None:
        shown = (
            cell if entry.margins.stable else "-" for cell, entry in zip(cells, entries.values(), strict=True)
        )
        rows.append([title, unit, *shown])

    peaks = [f"{one.margins.ms:.2f}" if one.margins.stable else "unstable" for one in entries.values()]
    rows.append(["sensitivity peak Ms", "", *peaks])
    if normal.ms_95:
        expect(
            "Ms at worst (95% sure)",
            "",
            [f"{one.ms_95:.2f}".replace("inf", "unstable") for one in entries.values()],
        )
    u, y = normal.pid.input, normal.pid.output
    if brief.tuning.options.band:
        runs = brief.steps.values()
        expect(
            "level's swing after the upset", y.unit, [number(np.abs(r.y - r.setpoint).max(), 3) for r in runs]
        )
    else:
        expect("largest overshoot", "%", [f"{overshoot:.0f}" for overshoot in brief.overshoots])
        errors = [one.load_iae / normal.load_iae for one in entries.values()]
        expect("error after an upset", "x normal", [f"{e:.2f}" if e < math.inf else "offset" for e in errors])
    if normal.noise:
        expect(
            f"noise in {u.name}", f"{u.unit} rms".strip(), [number(one.noise, 2) for one in entries.values()]
        )
    return PageTable(["", "unit", *entries], rows, words=2, rule=len(names))


def _settings(pid: PID) -> dict[tuple[str, str], str]:
    """By name and unit. A schedule has its gains at its two ends."""
    if pid.block:
        return {(name, unit): spelled_setting(value) for name, value, unit in pid.block.settings(pid.terms)}
    units, ends = gain_units(pid.input, pid.output), pid.table[[0, -1] if pid.scheduled else [0]]
    names = ("kp", "ki", "kd", "tf")[: 4 if np.any(pid.kd) else 2]
    found = {
        (name, units.get(name, "s")): " to ".join(number(gain, 3 if pid.scheduled else 4) for gain in column)
        for name, column in zip(names, ends.T, strict=False)
    }
    return found | {
        ("set-point weight", ""): number(pid.setpoint_weight, 2),
        ("period", "s"): number(pid.dt, 6),
    }


def code(brief: Brief) -> str:
    pid = brief.tuning.pid
    return pid.block.code(pid.terms) if pid.block else ""


def settings_words(brief: Brief) -> str:
    """What the settings rest on, and how to get the other paces."""
    tuning, pid = brief.tuning, brief.tuning.pid
    facts = [tuned_range(pid, brief.plant.loop.model)]
    if tuning.options.band:
        facts = [tuning.verdict]
    if pid.block:
        facts.append(pid.block.assumptions(pid.dt))
    elif pid.scheduled:
        facts.append(f"The gains follow {pid.schedule_signal.name}; the table has those at the two ends.")
    if pid.notch:
        facts.append(
            f"These gains need {pid.notch}, which the files have. For gains to type in, give `fixed=True`."
        )
    if pid.disturbances and pid.fed_forward:
        facts.append(f"The files also feed {' and '.join(pid.fed_forward)} forward.")
    if not pid.block and pid.setpoint_lag != 1:
        facts.append("The set point is also filtered.")
    if pid.limits_assumed and pid.limits:
        facts.append(
            f"The limits, {span(*pid.limits, pid.input)}, are only its range in the log: give `limits=`."
        )
    if others := [
        f"`ms={one.options.ms:g}` for the {name}" for name, one in brief.paces.items() if name != NORMAL
    ]:
        facts.append(
            f"The {'lines' if code(brief) else 'files'} have the normal loop; give {' or '.join(others)} one."
        )
    return " ".join(facts)


def next_log(brief: Brief) -> str:
    """The experiment that would earn better gains, if one would."""
    if brief.if_certain > WORTHWHILE:
        return ""
    plant, levels = brief.plant, brief.tuning.spec.levels
    assert levels is not None
    loop, dead = plant.loop, plant.values["dead_time"][0].max()
    lags, short = plant.values.get("time_constant", np.zeros((1, 1)))[0], 1 / brief.tuning.margins.crossover
    if brief.in_automatic or "gain" not in plant.values or (lags < 0).any():
        what, column, signal, long = "In automatic, step the set point", loop.output, loop.sensor, 10 * short
    else:
        what, column, signal = f"Step {loop.actuator.name}", loop.drive, loop.actuator  # type: ignore[assignment]
        long = max(2 * (lags.max() + dead), 4 * short)
    return (
        f"A better log could cut the error after an upset by up to {1 - brief.if_certain:.0%}. {what} about "
        f"eight times, among levels from {span(levels[:, column].min(), levels[:, column].max(), signal)}. Hold "
        f"some for about {number(short, 2)} s and some for {number(long, 2)} s. Then give both logs."
    )


def as_text(brief: Brief) -> str:
    def wrapped(words: str) -> str:
        return textwrap.fill(words, 100, break_on_hyphens=False, break_long_words=False)

    plant, settings, pid = plant_table(brief), settings_table(brief), brief.tuning.pid
    rows = [*settings.rows[: settings.rule], [""] * len(settings.headers), *settings.rows[settings.rule :]]
    parts = [
        wrapped(present_words(brief)),
        f"The plant: {pid.input.label} moves {pid.output.label}. In brackets, what else fits the log.\n"
        f"{table(plant.rows, plant.headers)}\n{wrapped(plant_words(brief))}".strip(),
        f"{settings_title(brief)}\n{table(rows, settings.headers)}",
        code(brief),
        wrapped(settings_words(brief)),
        wrapped(next_log(brief)),
    ]
    return "\n\n".join(filter(None, parts))


def plot_words(brief: Brief) -> str:
    if brief.present and brief.present.replay:
        return (
            "The log's own set points and upsets, on the model, under the gains now and the normal new ones."
        )
    if brief.tuning.options.band:
        return "The whole upset comes and goes, on the model."
    return "A step of the set point, and then an upset that comes and goes, on the model."
