"""The report's tables, as cells of text."""

import math

from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.evidence import Tuning
from pwlnn.controllers.pid.forms import gain_unit, in_all_forms
from pwlnn.controllers.predictive.mpc import MPC
from pwlnn.models.lags import spell
from pwlnn.models.model import Model
from pwlnn.models.pairing import Pairing
from pwlnn.models.static_curve import StaticCurve
from pwlnn.report.findings import Findings
from pwlnn.report.page_words import PageTable, amount, digits_for, number, scored_on, span
from pwlnn.targets.bundle import ExportedBundle
from pwlnn.targets.cost import Cost
from pwlnn.targets.processors import StepTimes

FORMULAS = {
    "parallel": "kp + ki/s + kd s",
    "ideal": "Kc (1 + 1/(Ti s) + Td s)",
    "series": "Kc (1 + 1/(Ti s)) (1 + Td s)",
}


def gains(pid: PID) -> PageTable:
    """A row for each knot, with the gains in each form that exists."""
    knots = [in_all_forms(row) for row in pid.table]
    if pid.table[:, 2].any():
        exists = [form for form in FORMULAS if any(knot[form].get("Kc", 1) for knot in knots)]
        forms = {form: list(knots[0][form]) for form in exists}
        titles = [f"{form}\n{FORMULAS[form]}" for form in exists]
    else:
        forms = {"parallel": ["kp", "ki"], "ideal": ["Kc", "Ti"]}
        titles = ["parallel\nkp + ki/s", "ideal and series\nKc (1 + 1/(Ti s))"]
    columns = [(form, name) for form, names in forms.items() for name in names]
    headers = [name if name[0] in "kK" else f"{name} (s)" for _, name in columns]
    rows = [[number(knot[form][name]) for form, name in columns] for knot in knots]
    groups = list(zip(titles, map(len, forms.values()), strict=True))
    if not pid.scheduled:
        return PageTable(headers, rows, 0, groups)
    digits = digits_for(pid.knots[0], pid.knots[-1])
    rows = [[number(at, digits), *row] for at, row in zip(pid.knots, rows, strict=True)]
    return PageTable([f"at {pid.schedule_signal.label}", *headers], rows, 0, [("", 1), *groups])


def signals(model: Model) -> PageTable:
    rows = []
    for output, lags in zip(model.outputs, model.lags.y, strict=True):
        facts = [f"noise {amount(output.noise, output, 2)} rms", *["integrates"] * output.integrating]
        facts += ["dry friction"] * bool(output.friction)
        facts += [
            f"saturates {end}" for end, on in zip(("below", "above"), output.saturates, strict=True) if on
        ]
        rows.append(
            [output.name, "output", span(output.low, output.high, output), spell(lags), ", ".join(facts)]
        )
    for signal, lags in zip(model.inputs, model.lags.u, strict=True):
        facts = [f"backlash of {amount(signal.backlash, signal, 2)}"] * bool(signal.backlash)
        facts += [f"dead zone from {span(*signal.dead_zone, signal)}"] if signal.dead_zone else []
        rows.append(
            [signal.name, "input", span(signal.low, signal.high, signal), spell(lags), ", ".join(facts)]
        )
    return PageTable(["signal", "role", "range in the data", "lags in the model", "remarks"], rows, words=5)


def scores(design: Findings) -> PageTable:
    rows, validation = [], design.validation
    for output, held in zip(design.model.outputs, design.model.held_out, strict=True):
        lines = [("free run", "held-out blocks", held.rmse, held.fit, held.linear_rmse, held.linear_fit)]
        if validation:
            titles = ("free run", f"{validation.horizon} steps ahead", "1 step ahead")
            for title, kind in zip(
                titles, (validation.free_run, validation.k_step, validation.one_step), strict=True
            ):
                ours, linear = kind[output.name].model, kind[output.name].linear
                lines.append((title, scored_on(design), ours.rmse, ours.fit, linear.rmse, linear.fit))
        for title, where, rmse, fit, linear_rmse, linear_fit in lines:
            cells = [number(rmse, 3), _percent(fit), number(linear_rmse, 3), _percent(linear_fit)]
            rows.append([output.label if where == "held-out blocks" else "", title, where, *cells])
    headers = ["output", "prediction", "scored on", "RMSE", "fit (%)", "RMSE", "fit (%)"]
    if not design.model.network.neurons:
        return PageTable(headers[:5], [row[:5] for row in rows], words=3)
    return PageTable(headers, rows, words=3, groups=[("", 3), ("model", 2), ("linear ARX", 2)])


def _percent(fit: float) -> str:
    return f"{fit:.1f}" if math.isfinite(fit) else "-"


def local_models(curve: StaticCurve) -> PageTable:
    """Along the curve. A linear model's dynamics are the same all along it, so its ends are enough."""
    loop, points, rows = curve.loop, curve.points, []
    for local in points if loop.model.network.neurons else (points[0], points[-1]):
        own = curve.own(local)
        gain, tau = (
            [number(own[name], 3), " to ".join(number(own[end + name], 3) for end in ("least_", "most_"))]
            for name in ("gain", "tau")
        )
        tau[0] = "unstable" if own["tau"] < 0 else tau[0]
        y, u = (
            number(own[n], digits_for(s.low, s.high)) for n, s in (("y", loop.sensor), ("u", loop.actuator))
        )
        rows.append([y, u, *gain, *tau, number(own["delay"]), f"{local.rows_near:,}"])
    headers = [loop.sensor.label, loop.actuator.label, *["model", "spread"] * 2, "delay (s)", "rows nearby"]
    unit = gain_unit(loop.sensor, loop.actuator)
    groups = [("at rest", 2), (f"static gain ({unit})", 2), ("slowest time constant (s)", 2), ("", 2)]
    return PageTable(headers, rows, words=0, groups=groups)


def relative_gains(pairing: Pairing) -> PageTable:
    model = pairing.model
    rows = zip(model.outputs, pairing.relative_gains, strict=True)
    return PageTable(
        ["relative gain", *(signal.name for signal in model.inputs)],
        [[output.name, *(f"{gain:.2f}" for gain in row)] for output, row in rows],
    )


def methods(tuning: Tuning) -> PageTable:
    return PageTable(tuning.comparison.headers, tuning.comparison.rows, words=2)


def predictive(mpc: MPC) -> PageTable:
    return PageTable(["signal", "role", "settings"], mpc.rows, words=3)


def cost(needs: Cost) -> PageTable:
    numbers = (needs.weights, needs.multiply_adds, needs.flash_bytes, needs.ram_bytes)
    headers = ["weights", "multiply-adds a step", "constants (bytes)", "RAM (bytes)"]
    return PageTable(headers, [[f"{one:,}" for one in numbers]], words=0)


def processors(times: StepTimes) -> PageTable:
    return PageTable(times.headers, times.rows)


def checks(bundle: ExportedBundle) -> PageTable:
    rows = [[name, number(error, 2), number(tolerance, 2)] for name, error, tolerance in bundle.checks]
    return PageTable(["against Python", "largest error", "allowed"], rows)
