"""`assess`: how good the gains in use are, beside the best that can be had."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from pwlnn.controllers.loop_run import LoopRun
from pwlnn.controllers.margins import Margins
from pwlnn.controllers.pid import evidence
from pwlnn.controllers.pid.averaging import SPARE
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.draws import LOOSE
from pwlnn.controllers.pid.evidence import Entry, Tuning
from pwlnn.controllers.pid.for_block import specify_for_block
from pwlnn.controllers.pid.options import Options
from pwlnn.controllers.pid.specification import Specification
from pwlnn.controllers.pid.tune import tune
from pwlnn.controllers.present.history import History, history_of
from pwlnn.controllers.present.oscillation import Oscillation, find_oscillation
from pwlnn.controllers.present.reading import read_gains
from pwlnn.controllers.present.replay import find_upsets
from pwlnn.controllers.present.typed import Typed, typed_pid
from pwlnn.errors import DataError, OptionError, TuningError
from pwlnn.models.arrangement import as_logs
from pwlnn.numerics.parallel import one_blas_thread
from pwlnn.results import Result
from pwlnn.signals.data import Data

WORTHWHILE = 0.8
"""New gains are worth typing if they bring the error, or a level loop's travel, under this share."""
ALIKE = 1.2
"""A peak of up to this many times the bound is as robust as was asked, for all that a log can tell."""
RESTLESS = 3.0
"""New gains that move the actuator this many times as much come with a way to calm them."""
RINGS = 2.0
"""A loop with a higher Ms or Mt rings."""

Finding: TypeAlias = Literal["sticking", "unstable", "bold", "good", "slow", "restless", "unrivalled"]


@dataclass(frozen=True, eq=False, repr=False)
class Assessment(Result):
    """The gains in use on the model, beside the `tuning` if there is one.

    If they were read from a log, `misfit` is the share of the actuator's moves that they leave unexplained.
    """

    entry: Entry
    tuning: Tuning | None
    bound: float
    history: History | None = None
    misfit: float | None = None

    @property
    def pid(self) -> PID:
        return self.entry.pid

    @property
    def margins(self) -> Margins:
        """The worst over the range of set points."""
        return self.entry.margins

    @cached_property
    def oscillation(self) -> Oscillation | None:
        """Play that the model shows explains one too, if the gains do not."""
        found = find_oscillation(self.history) if self.history else None
        if found and not found.sticks and self.tuning and self.tuning.curve and not self._rings:
            return replace(found, sticks=self.tuning.curve.loop.actuator.backlash)
        return found

    @property
    def _rings(self) -> bool:
        return not self.margins.stable or max(self.margins.ms, self.margins.mt) > RINGS

    @cached_property
    def replay(self) -> tuple[LoopRun, LoopRun] | None:
        """The log's own set points and upsets under these gains, and under the tuning's."""
        if self.history and self.tuning and self.tuning.curve:
            with suppress(OptionError):  # The model cannot rest where the log starts.
                upsets = find_upsets(self.tuning.curve.loop.model, self.tuning.pid, self.history)
                return upsets.under(self.pid), upsets.under(self.tuning.pid)
        return None

    @property
    def load_ratio(self) -> float:
        """The tuning's error after a load step, over that of these gains."""
        return self.tuning.entry.load_iae / self.entry.load_iae if self.tuning else np.nan

    @property
    def finding(self) -> Finding:
        if self.oscillation and self.oscillation.sticks:
            return "sticking"
        if not self.margins.stable:
            return "unstable"
        if max(self.margins.ms, self.margins.mt) > ALIKE * self.bound:
            return "bold"
        if (self.entry.ms_95 or 0) > ALIKE * max(
            LOOSE * self.bound, (self.tuning and self.tuning.pid.ms_95) or 0
        ):
            return "bold"
        if self.tuning is None:
            return "unrivalled"
        if self.tuning.options.band:
            calmer = self._gain_ratio
            return "restless" if calmer < WORTHWHILE else "slow" if calmer > 1 + SPARE else "good"
        replayed = self.replay[1].iae / self.replay[0].iae if self.replay else 1.0
        return "slow" if min(self.load_ratio, replayed) < WORTHWHILE else "good"

    @property
    def _gain_ratio(self) -> float:
        assert self.tuning is not None
        return float(np.abs(self.tuning.pid.table[:, 0]).mean() / np.abs(self.pid.table[:, 0]).mean())

    @property
    def verdict(self) -> str:
        """The finding, in plain words."""
        finding, ours, peak = self.finding, self.tuning, max(self.margins.ms, self.margins.mt)
        if finding == "sticking":
            return f"{self.oscillation} The sticking also blurs the model, so take its figures as rough."
        if finding == "unstable":
            words = "The present tuning is unstable on the model, at some or all of the set points."
        elif finding == "bold":
            words = (
                f"The present tuning {'rings' if peak > RINGS else 'is bolder than was asked for'}: its "
                f"{'Ms' if peak == self.margins.ms else 'Mt'} is {peak:.2f}, against a bound of {self.bound:g}."
            )
            if peak <= ALIKE * self.bound:
                words = "The present tuning suits the likeliest plant, but rings on others that fit the log."
            if ours and not ours.options.band:
                words += (
                    f" The new gains are steadier, and leave {_change(self.load_ratio)} error after an upset."
                )
        elif finding == "unrivalled":
            words = "The present tuning is stable, and has the margins that were asked for."
        elif finding == "good":
            words = "The present tuning is already about as good as can be had. Keep it."
        elif finding == "restless":
            words = (
                "The present tuning holds the level more tightly than the band needs, and passes upsets on."
            )
        elif ours and ours.options.band:
            words = "The present tuning is too loose to hold the band through such an upset."
        elif self.load_ratio >= WORTHWHILE:
            words = "The present tuning meets upsets about as well as can be, but could follow its set point better."
        elif not np.any(self.pid.ki):
            words = "The present tuning has no integral action, so an upset leaves an offset. The new gains do not."
        else:
            words = (
                f"The present tuning is safe but slow: the new gains leave {_change(self.load_ratio)} error "
            )
            words += "after an upset."
        if self.oscillation:
            cause = (
                "That comes from the gains."
                if self._rings
                else "These gains do not explain that, and no sticking shows: look for an upset with that period, "
                "or check the valve with small steps in manual."
            )
            words += f" {self.oscillation} {cause}"
        return words

    @property
    def replayed(self) -> str:
        """What the replay shows, in a sentence."""
        if self.replay is None or self.finding == "sticking":
            return ""
        before, after = self.replay
        restless = self.tuning and np.any(self.tuning.pid.kd) and after.travel > RESTLESS * before.travel
        advice = " If that would wear the actuator, give `derivative=False` or a lower `noise_limit=`."
        return (
            f"On the log's own set points and upsets, the new gains give {_change(after.iae / before.iae)} error, "
            f"with {_change(after.travel / (before.travel or np.nan))} movement of {self.pid.input.name}."
        ) + advice * bool(restless)

    @property
    def origin(self) -> str:
        if self.misfit is None:
            return "as given"
        share = int(100 * (1.00001 - self.misfit))
        return f"read from the log, where they explain {share}% of {self.pid.input.name}'s moves"

    def summary(self) -> dict[str, Any]:
        oscillation = self.oscillation and {
            n: getattr(self.oscillation, n) for n in ("period", "swing", "sticks")
        }
        runs = zip(("before", "after"), self.replay or (), strict=False)
        return {
            **self.entry.summary(),
            "margins": asdict(self.margins),
            "dt": self.pid.dt,
            "setpoint_weight": self.pid.setpoint_weight,
            "settings": self.pid.settings,
            "misfit": self.misfit,
            "finding": self.finding,
            "verdict": self.verdict,
            "oscillation": oscillation,
            "replay": {name: {"iae": run.iae, "travel": run.travel} for name, run in runs} or None,
        }

    def __str__(self) -> str:
        entries = (self.entry, *([replace(self.tuning.entry, method="new")] if self.tuning else []))
        parts = [f"The present gains, {self.origin}", str(evidence.Comparison(entries, {})), self.verdict]
        return "\n".join(filter(None, [*parts, self.replayed]))


def _change(ratio: float) -> str:
    if not abs(ratio - 1) >= 0.03:
        return "about the same"
    return (
        f"{1 - ratio:.0%} less"
        if ratio < 1
        else f"{ratio - 1:.0%} more"
        if ratio < 2
        else f"{ratio:.{1 if ratio < 10 else 0}f} times the"
    )


def assess(
    plant: Any,
    pid: PID | Typed | Data | None = None,
    log: Data | Sequence[Data] | None = None,
    **options: Any,
) -> Assessment:
    """The margins of the gains that a loop has now, and whether new ones would pay.

    Args:
        plant: What `tune_pid` takes.
        pid: A `PID`, or gains as text or a mapping: "kp=2 ki=0.1", "Kc=2 Ti=20" or, with a `block`, its own
            settings. By default, they are read from the `log`.
        log: The loop in automatic, with its set point. It is replayed under the old gains and the new.
        options: Those of `tune_pid`.
    """
    if isinstance(pid, Data):
        pid, log = None, pid
    if isinstance(pid, PID) and pid.tuned_on and pid.tuned_on == getattr(plant, "fingerprint", None):
        options = {"setpoints": pid.setpoints} | options
    if isinstance(pid, PID):
        options = {"limits": None if pid.limits_assumed else pid.limits, "dt": pid.dt or None} | options
    try:
        tuning = tune(plant, **options)
    except TuningError:
        tuning = None
    found = assess_beside(plant, tuning, Options(**options).for_loop(plant), pid, as_logs(log) if log else ())
    if found is None:
        raise DataError(
            "No PID explains how the actuator moved. Give the gains, or a log of the loop in automatic, read with "
            "its set point as `reference=`."
        )
    return found


def assess_beside(
    plant: Any, tuning: Tuning | None, options: Options, given: PID | Typed | None, logs: Sequence[Data]
) -> Assessment | None:
    """None if no gains are `given`, and the `logs` show none."""
    with one_blas_thread():
        spec = tuning.spec if tuning else specify_for_block(plant, options)[0]
        history, misfit = history_of(logs, spec.blank.input.name, spec.blank.output.name), None
        if given is None:
            if not (history and (reading := read_gains(history))):
                return None
            given, misfit = reading.pid, reading.misfit
        pid = _on_loop(given, spec) if isinstance(given, PID) else typed_pid(given, spec.blank, spec.sign)
        if pid.dt != spec.blank.dt:
            again = replace(options, dt=pid.dt, setpoints=spec.blank.setpoints, limits=spec.blank.limits)
            spec = specify_for_block(spec.curve.loop.model if spec.curve else plant, again)[0]
        spec = spec.on(pid.schedule_signal.name) if pid.knots else spec
        with np.errstate(divide="ignore"):  # Without integral action, the error after a load never ends.
            entry = evidence.assess("present", pid, spec, spec.criteria(options.ms, slow=True))
    return Assessment(entry, tuning, options.ms, history, misfit)


def _on_loop(pid: PID, spec: Specification) -> PID:
    """With the signals, limits and block of the specification."""
    blank = spec.blank
    shared = {name: getattr(blank, name) for name in ("input", "output", "held", "setpoints", "limits")}
    return replace(
        pid, dt=pid.dt or blank.dt, block=None if pid.scheduled else blank.block, ms_95=None, **shared
    )
