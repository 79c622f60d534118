"""A tuned controller with its evidence: margins, rivals, and the loop around the whole model."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pwlnn.arrays import Vector
from pwlnn.controllers.closed_loop import simulate_loop
from pwlnn.controllers.loop_run import LoopRun
from pwlnn.controllers.margins import Margins, margins, worst_of
from pwlnn.controllers.pid.averaging import band_words
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.criteria import Criteria
from pwlnn.controllers.pid.in_block import as_run
from pwlnn.controllers.pid.methods import best, by_rule
from pwlnn.controllers.pid.options import OPTIMAL, Options
from pwlnn.controllers.pid.rules import RULES
from pwlnn.controllers.pid.setpoint_weight import weighted
from pwlnn.controllers.pid.specification import Specification
from pwlnn.errors import TuningError
from pwlnn.models.static_curve import StaticCurve
from pwlnn.results import Result, table

BINDING = 0.005
"""A bound with less room than this is taken to shape the optimum."""


@dataclass(frozen=True)
class Entry:
    """One controller on the full local models, at the worst operating point, with its `ms_95` on the draws.

    `load_iae` is for a unit step at the input, as a geometric mean over the range. `noise` is the largest
    standard deviation that the sensor's noise causes in the input.
    """

    method: str
    pid: PID
    margins: Margins
    ms_95: float | None
    load_iae: float
    noise: float | None

    def summary(self) -> dict[str, Any]:
        gains = {name: getattr(self.pid, name) for name in ("kind", "knots", "kp", "ki", "kd", "tf")}
        numbers = {"ms_95": self.ms_95, "load_iae": self.load_iae, "noise": self.noise}
        return {"method": self.method, **gains, **asdict(self.margins), **numbers}


def assess(method: str, pid: PID, spec: Specification, criteria: Criteria) -> Entry:
    cases = criteria.cases[: len(spec.own)]
    responses = np.split(criteria.response[0, 0], np.cumsum([len(some) for some in cases]))
    each = zip(cases, responses, strict=False)
    own = worst_of([margins(c.processes, c.feedback(pid), criteria.omega, response) for c, response in each])
    iae = criteria.load_iae(pid) if own.stable else np.inf
    noise = float(criteria.performance(pid).variances.max()) ** 0.5 if own.stable else 0.0
    return Entry(method, pid, own, spec.ms_95(pid), iae, noise or None)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """Controllers side by side. `missing` gives the reason for each method that has none."""

    entries: tuple[Entry, ...]
    missing: dict[str, str]

    @property
    def headers(self) -> list[str]:
        gains = ["kp", "ki", "kd"]
        return [
            "method",
            "type",
            *gains,
            "Ms",
            "Mt",
            "gain margin",
            "phase margin",
            "Ms (95%)",
            "load IAE",
            "input noise",
        ]

    @property
    def rows(self) -> list[list[str]]:
        """The table's cells. A schedule shows its gains in the middle of the range."""
        rows = []
        for entry in self.entries:
            pid, own, spread = entry.pid, entry.margins, entry.ms_95
            gains = [
                f"{gain:.4g}" if gain else "-" for gain in pid.gains_at(float(np.mean(pid.knots or 0.0)))[:3]
            ]
            numbers = [f"{own.ms:.2f}", f"{own.mt:.2f}", f"{own.gain_up:.3g}", f"{own.phase:.0f} deg"]
            numbers.append("-" if spread is None else f"{spread:.2f}" if spread < np.inf else "unstable")
            numbers += [f"{entry.load_iae:.4g}", f"{entry.noise:.2g}" if entry.noise else "-"]
            rows.append(
                [entry.method, pid.kind, *gains, *(numbers if own.stable else ["unstable", *"------"])]
            )
        return rows

    def summary(self) -> dict[str, Any]:
        return {"controllers": [entry.summary() for entry in self.entries], "missing": self.missing}

    def __str__(self) -> str:
        columns = [
            column for column in zip(self.headers, *self.rows, strict=True) if set(column[1:]) != {"-"}
        ]
        headers, *rows = zip(*columns, strict=True)
        lines = [
            table(rows, headers),
            *(f"No {method}: {reason}." for method, reason in self.missing.items()),
        ]
        if any(entry.pid.scheduled for entry in self.entries):
            lines.append(
                "Margins are the worst over the range, and a schedule's gains are those in its middle."
            )
        return "\n".join(lines)


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Result):
    """`pid` and what speaks for it. What costs time is computed when it is first asked for.

    `run` is the standard test on the whole model; it is None for a linear plant. If the loop was tuned with
    others, `together` has the worst margins of any of them while they all run.
    """

    pid: PID
    rival: PID | None
    run: LoopRun | None
    spec: Specification
    criteria: Criteria
    options: Options
    together: Margins | None = None

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.pid.warnings

    @property
    def curve(self) -> StaticCurve | None:
        return self.spec.curve

    @cached_property
    def entry(self) -> Entry:
        alone = assess(self.options.method, self.pid, self.spec, self.criteria)
        if self.together is None:
            return alone
        return replace(alone, margins=worst_of([alone.margins, self.together]), ms_95=self.pid.ms_95)

    @property
    def margins(self) -> Margins:
        """The worst over the operating points."""
        return self.entry.margins

    @cached_property
    def unfiltered(self) -> Entry | None:
        """A discrete PID without its filter, as some PLCs would run it."""
        if self.pid.block or self.together or not (self.pid.dt and np.any(self.pid.tf)):
            return None
        return assess("the same without tf", replace(self.pid, tf=0.0), self.spec, self.criteria)

    def _optimal_fixed(self, derivative: bool) -> PID | None:
        found = best(self.criteria, self.spec.blank_of(False), derivative)
        return found and weighted(self.criteria, [found], self.options.setpoint_weight)[0]

    @cached_property
    def fixed(self) -> PID | None:
        """The best fixed controller of the same type, if one meets the bounds."""
        if self.options.method != OPTIMAL and not self.together:
            return self._optimal_fixed(self.options.derivative)
        return self.rival if self.pid.scheduled else self.pid

    @cached_property
    def fixed_run(self) -> LoopRun | None:
        """`fixed` in the test that `pid` had, if that is another controller."""
        if self.run is None or self.curve is None or self.fixed is None or self.fixed == self.pid:
            return None
        model, run = self.curve.loop.model, self.run
        return simulate_loop(model, as_run(self.fixed, model.dt), run.setpoint, load=run.load, y0=run.y0)

    @cached_property
    def comparison(self) -> Comparison:
        """`pid`, the best fixed PI and PID, and every rule."""
        spec, criteria, options = self.spec, self.criteria, self.options
        if self.together:  # Rivals for this loop alone might fight the others.
            return Comparison((self.entry,), {})
        rivals = [self.rival, None if options.method == OPTIMAL else self.fixed]
        rivals.append(self._optimal_fixed(not np.any(self.pid.kd)))
        others = {
            pid.kind: pid
            for pid in rivals
            if pid and (options.method != OPTIMAL or pid.kind != self.pid.kind)
        }
        entries = [
            *filter(None, (self.entry, self.unfiltered)),
            *(assess(OPTIMAL, pid, spec, criteria) for pid in others.values()),
        ]
        missing = {}
        for name in (name for name in RULES if name != options.method):
            try:
                rule = replace(options, method=name, closed_loop_time=None, band=None, upset=None)
                entries.append(
                    assess(name, by_rule(spec, criteria, rule, self.pid.scheduled), spec, criteria)
                )
            except TuningError as error:
                missing[name] = str(error)
        return Comparison(tuple(entries), missing)

    def sensitivity_peaks(self, pid: PID) -> tuple[Vector, Vector]:
        """The operating points, and Ms of `pid` at each."""
        criteria, own = self.criteria, sum(map(len, self.criteria.cases[: len(self.spec.own)]))
        at, points = criteria.at(self.spec.blank)[:own], criteria.nominal.at(self.spec.blank)
        peaks, worst = 1 / np.abs(1 + criteria.loops(pid)[0, :own]).min(axis=1), np.zeros(len(points))
        np.maximum.at(worst, np.abs(at[:, None] - points).argmin(axis=1), peaks)
        return points, worst

    @property
    def verdict(self) -> str:
        """Whether scheduling pays, or how a band is held. It is empty where neither question arises."""
        if self.options.band:
            return band_words(self.pid, self.options)
        if self.together:
            return "These margins hold with all loops running, and with this one alone."
        if self.pid.scheduled and self.run:
            if self.fixed is None or self.fixed_run is None:
                return "No fixed controller meets the bounds over this range, so the schedule is needed."
            load = self.entry.load_iae / self.criteria.load_iae(self.fixed)
            test = self.run.iae / self.fixed_run.iae
            on = f" on {self.pid.schedule_on}" if self.pid.schedule_on else ""
            answer = "gains little here" if load > 0.85 else "pays" if test < 1 else "pays against loads only"
            return (
                f"Scheduling{on} {answer}: its IAE is {load:.0%} of the best {self.fixed.kind}'s after a small "
                f"load step, and {test:.0%} in set-point and load steps on the model."
            )
        if self.rival:
            return "Scheduling does not pay: it lowers the load IAE by less than 5%, so the gains are fixed."
        if self.curve and not self.spec.varies:
            return "The model is the same at every set point, so there is nothing to schedule."
        return ""

    @property
    def held_back(self) -> bool:
        """Whether the model's uncertainty is among what limits the gains."""
        criteria = self.criteria
        room = criteria.clearances(criteria.controllers(self.pid)).min(axis=(0, 2)) - criteria.least
        return self.options.method == OPTIMAL and bool(np.any(room[criteria.drawn] < BINDING))

    @property
    def headline(self) -> str:
        """The margins, the closed-loop test and the verdict, a line each."""
        lines, spread, run = [str(self.margins)], self.pid.ms_95, self.run
        if spread and spread < np.inf:
            lines[0] += f"; with 95% probability, the true Ms is under {spread:.2f}"
        if self.held_back:
            lines.append(
                "The model's uncertainty limits the gains. A log with more and larger steps allows higher ones."
            )
        if run:
            settling = (
                f"settle within {run.settling_time:.4g} s" if run.settling_time < np.inf else "settle slowly"
            )
            lines.append(
                f"On the model, set-point steps overshoot by at most {run.overshoot:.1f}% and {settling}."
            )
        return "\n".join(filter(None, [*lines, self.verdict]))

    def summary(self) -> dict[str, Any]:
        return {
            **self.pid.summary(),
            "method": self.options.method,
            "margins": asdict(self.margins),
            "closed_loop": self.run and self.run.summary(),
            "fixed": self.fixed and self.fixed.summary(),
            "fixed_closed_loop": self.fixed_run and self.fixed_run.summary(),
            "verdict": self.verdict,
            "comparison": self.comparison.summary(),
        }

    def __str__(self) -> str:
        return f"{self.pid}\n\n{self.headline}\n\n{self.comparison}"
