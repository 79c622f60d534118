"""What the person who decides needs to know about one loop."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pwlnn.controllers.closed_loop import simulate_loop
from pwlnn.controllers.loop_run import LoopRun
from pwlnn.controllers.pid.evidence import Entry, Tuning
from pwlnn.controllers.pid.in_block import as_run
from pwlnn.controllers.pid.options import OPTIMAL
from pwlnn.controllers.pid.tune import retuned
from pwlnn.controllers.present.assessment import Assessment
from pwlnn.controllers.present.replay import unclamped
from pwlnn.errors import OptionError, TuningError
from pwlnn.models.characteristics import Characteristics, characterise

NOW, NORMAL = "now", "normal"
PACES = {"cautious": 0.5, NORMAL: 1.0, "quick": 1.75}
"""Multiples of the bound's excess over 1."""
DIFFERS = 0.03
"""A pace is offered if its error after a load step differs from the normal one's by this share."""


@dataclass(frozen=True, eq=False)
class Brief:
    """A loop that is not `alone` has only its normal pace, since only that was checked with the others closed."""

    tuning: Tuning
    present: Assessment | None = None
    in_automatic: bool = False
    alone: bool = True

    @cached_property
    def plant(self) -> Characteristics:
        assert self.tuning.curve is not None and self.tuning.spec.levels is not None
        return characterise(self.tuning.curve.loop, self.tuning.spec.levels)

    @cached_property
    def paces(self) -> dict[str, Tuning]:
        """Those that can be had, from the cautious to the quick."""
        normal, found = self.tuning, {}
        for name, share in PACES.items():
            if name == NORMAL:
                found[name] = normal
            elif self.alone and normal.options.method == OPTIMAL and not normal.options.band:
                with suppress(TuningError):
                    other = retuned(normal, round(1 + share * (normal.criteria.nominal.bound - 1), 2))
                    if np.sign(share - 1) * (1 - other.entry.load_iae / normal.entry.load_iae) > DIFFERS:
                        found[name] = other
        return found

    @property
    def entries(self) -> dict[str, Entry]:
        """The gains in use, if they are known, and then each pace."""
        now = {NOW: self.present.entry} if self.present else {}
        return now | {name: tuning.entry for name, tuning in self.paces.items()}

    @cached_property
    def steps(self) -> dict[str, LoopRun]:
        """Each of `entries` in one test on the model: a step of the set point, and a load that comes and goes."""
        pid, model, options = self.tuning.pid, self.plant.loop.model, self.tuning.options
        assert pid.setpoints is not None
        start, level = np.interp([0.375, 0.625], [0, 1], pid.setpoints).tolist()
        load = None
        if (
            options.band and options.upset and pid.limits
        ):  # The whole upset, the way that the actuator has room.
            model, resting = unclamped(model), self.tuning.spec.levels[1, self.plant.loop.drive]  # type: ignore[index]
            start = level = float(np.mean(options.setpoints or options.band))
            load = np.copysign(options.upset, resting - np.mean(pid.limits))
        test = simulate_loop(model, as_run(pid, model.dt), levels=[level], y0=start, load=load)
        dwell, load = len(test.y) * test.controller.dt, test.load[len(test.load) // 2]
        return {
            name: simulate_loop(
                model, as_run(one.pid, model.dt), levels=[level], y0=start, dwell=dwell, load=load
            )
            for name, one in self.entries.items()
        }

    @cached_property
    def overshoots(self) -> list[float]:
        """Of each of `entries`, in percent, in steps up and down the whole range."""
        runs, model = [tuning.run for tuning in self.paces.values()], self.plant.loop.model
        if self.present:
            stable = self.present.margins.stable
            runs.insert(0, simulate_loop(model, as_run(self.present.pid, model.dt)) if stable else None)
        return [run.overshoot if run else np.nan for run in runs]

    @cached_property
    def if_certain(self) -> float:
        """The error after a load step if the plant were known to be the likeliest, over what it is."""
        tuning = self.tuning
        if len(tuning.criteria.cases) > len(tuning.spec.own):  # Some draws had to be held.
            with suppress(TuningError, OptionError):
                certain = replace(tuning, spec=replace(tuning.spec, draws=None))
                return retuned(certain, tuning.criteria.nominal.bound).entry.load_iae / tuning.entry.load_iae
        return 1.0

    def summary(self) -> dict[str, Any]:
        return {
            "plant": self.plant.summary(),
            "present": self.present and self.present.summary(),
            "paces": {
                name: one.entry.summary() | {"bound": one.options.ms, "settings": one.pid.settings}
                for name, one in self.paces.items()
            },
        }
