"""What to do next, from the log so far. Nothing here keeps state, so it may run in another process."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pwlnn.arrays import Vector
from pwlnn.controllers.pid.evidence import Tuning
from pwlnn.controllers.pid.options import OPTIMAL
from pwlnn.edge.safety import Answer
from pwlnn.errors import DataError, IdentificationError, OptionError, PwlnnError, TuningError
from pwlnn.identification.identify import identify
from pwlnn.identification.options import IdentifyOptions
from pwlnn.models.model import Model
from pwlnn.signals.data import Data
from pwlnn.workflows.autotuning.brief import Brief
from pwlnn.workflows.autotuning.faults import answer_of
from pwlnn.workflows.autotuning.legs import Leg, plan_leg
from pwlnn.workflows.autotuning.proof import Step, plan_proof
from pwlnn.workflows.design import Design, design

SURE = 0.6
"""The log is enough once its uncertainty adds no more than this share to the controller's Ms - 1."""
PROGRESS = 0.8
"""Or once a leg has left more than this share of what it added before."""
LEVELS, DWELL = 3, 2.0
"""Visits are counted at so many levels. A schedule needs so many radians at the crossover at each."""


@dataclass(frozen=True, eq=False)
class Plan:
    """A `design` with the `proof` to put it to, or else a `leg`.

    With neither, `refusal` says what the log lacks. `doubt` is what the log's uncertainty adds to Ms.
    `answer` is how the plant must answer the actuator at its limits.
    """

    leg: Leg | None = None
    design: Design | None = None
    proof: Step | None = None
    answer: Answer | None = None
    doubt: float = math.inf
    refusal: PwlnnError | None = None


def plan(brief: Brief, log: Data, level: float, doubt_before: float, last: bool) -> Plan:
    """If this is the `last` plan, any controller will do."""
    aim, found, refusal = _unvisited(brief, log, level), None, None
    try:
        if aim is None:
            found, refusal = _designed(brief, log)
        model = found.model if found else _sketched(brief, log)
    except (DataError, IdentificationError) as error:
        return Plan(refusal=error)
    doubt, tuning = math.inf, None
    if found and not refusal:
        ms, tuning = brief.tuning.ms, found.tunings[0] if found.tunings else None
        doubt = (found.controllers[0].ms_95 or ms) - max(ms, tuning.margins.ms if tuning else ms)
        aim = _hurried(brief, log, tuning)
        if last or (aim is None and (doubt <= SURE * (ms - 1) or PROGRESS * doubt_before < doubt < math.inf)):
            sign = np.sign(found.controllers[0].typical_gain(level))
            answer = answer_of(model, brief, int(sign))
            return Plan(None, found, plan_proof(found, level), answer, doubt)
    try:
        aim = _least_sure(brief, log, found, level) if aim is None else aim
        random = np.random.default_rng([brief.options.get("seed", 0), len(log)])
        plain = (
            brief.tuning.method == OPTIMAL and not brief.tuning.band
        )  # Others may be too bold or too slow.
        leg = plan_leg(brief, model, level, aim, tuning if plain else None, random)
    except (OptionError, TuningError) as error:
        return Plan(refusal=refusal or error)
    answer = answer_of(model, brief, int(np.sign(leg.pid.typical_gain(level))))
    return Plan(leg, answer=answer, doubt=doubt, refusal=refusal)


def _sketched(brief: Brief, log: Data) -> Model:
    options: dict[str, Any] = brief.keywords(IdentifyOptions) | {"effort": "quick"}
    return identify(log, **options)


def _designed(brief: Brief, log: Data) -> tuple[Design, TuningError | None]:
    try:
        options: dict[str, Any] = brief.options | {"controller": brief.options.get("controller") or "pid"}
        return design(log, setpoints=brief.setpoints, limits=brief.limits, **options), None
    except TuningError as refusal:
        return refusal.design, refusal  # type: ignore[attr-defined]


def _unvisited(brief: Brief, log: Data, level: float) -> float | None:
    """Past an end of the set points that the plant has not reached: the one on whose way it passes the other."""
    low, high = brief.setpoints
    missed = [
        aim
        for aim, seen in zip(brief.aims, (np.nanmin(log.y) <= low, np.nanmax(log.y) >= high), strict=True)
        if not seen
    ]
    return min(missed, key=lambda aim: abs(aim - level), default=None)


def _hurried(brief: Brief, log: Data, tuning: Tuning | None) -> float | None:
    """A level that a scheduled plant only hurried through: the draws bend only where the log shows it."""
    if tuning is None or not tuning.pid.scheduled:
        return None
    levels = np.linspace(*brief.setpoints, LEVELS)
    dwells = _dwells(brief, log, levels) * tuning.margins.crossover
    return float(levels[np.argmin(dwells)]) if dwells.min() < DWELL else None


def _dwells(brief: Brief, log: Data, levels: Vector) -> Vector:
    """The seconds that the plant spent near each level."""
    return np.sum(np.abs(log.y - levels) < brief.width / 2 / LEVELS, axis=0) * log.dt


def _least_sure(brief: Brief, log: Data, found: Design | None, level: float) -> float:
    """The set point where the margin is least certain or, with no controller, where the log has been least."""
    draws = found.tunings[0].spec.draws if found and found.tunings else None
    if found and draws and np.ptp(peaks := draws.peaks(found.pid)) > SURE * (brief.tuning.ms - 1) / 10:
        return float(np.interp(draws.at(found.pid)[np.argmax(peaks)], brief.setpoints, brief.aims))
    aims = np.linspace(*brief.aims, LEVELS)
    return float(aims[np.argmin(_dwells(brief, log, aims))])
