"""What to do next, from the log so far. Nothing here keeps state, so it may run in another process."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pwlnn.arrays import Matrix, Vector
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
STALLED = (0.8, 1.1)
"""Or once a leg has left it between these times what it was. If it grew more, the plant has surprised the model."""
LEVELS, DWELL = 3, 2.0
"""Visits are counted at so many levels. A schedule needs so many radians at the crossover at each."""


@dataclass(frozen=True, eq=False)
class Plan:
    """A `design` with the `proof` to put it to, or else a `leg`.

    With neither, `refusal` says what the log lacks. `doubt` is what the log's uncertainty adds to Ms, times
    the factor by which it slows the loop.
    `answer` is how the plant must answer the actuator at its limits.
    """

    leg: Leg | None = None
    design: Design | None = None
    proof: Step | None = None
    answer: Answer | None = None
    doubt: float = math.inf
    refusal: PwlnnError | None = None
    ms_95: float | None = None


def plan(brief: Brief, log: Data, opening: int, level: float, doubt_before: float, last: bool) -> Plan:
    """The first `opening` rows have slow, small moves. If this is the `last` plan, any controller will do."""
    aim, found, refusal = _unvisited(brief, log, level), None, None
    try:
        if aim is None:
            found, refusal = _designed(brief, log)
        model = found.model if found else _sketched(brief, log)
    except (DataError, IdentificationError) as error:
        return Plan(refusal=error)
    doubt, tuning, ms_95, tested = math.inf, None, None, log.y[opening:]
    if found and not refusal:
        ms, tuning = brief.tuning.ms, found.tunings[0] if found.tunings else None
        doubt = ((ms_95 := found.controllers[0].ms_95) or ms) - max(ms, tuning.margins.ms if tuning else ms)
        doubt /= found.briefs[0].if_certain if tuning else 1.0
        sure, stalled = (
            doubt <= SURE * (ms - 1),
            STALLED[0] * doubt_before < doubt < STALLED[1] * doubt_before,
        )
        aim = _hurried(brief, tested, tuning) if tuning and (tuning.pid.scheduled or not sure) else None
        if last or (aim is None and (sure or stalled)):
            sign = np.sign(found.controllers[0].typical_gain(level))
            answer = answer_of(model, brief, int(sign))
            return Plan(None, found, plan_proof(found, level), answer, doubt)
    try:
        aim = _least_sure(brief, tested, found) if aim is None else aim
        random = np.random.default_rng([brief.options.get("seed", 0), len(log)])
        plain = (
            brief.tuning.method == OPTIMAL and not brief.tuning.band
        )  # Others may be too bold or too slow.
        leg = plan_leg(brief, model, level, aim, tuning if plain else None, random)
    except (OptionError, TuningError) as error:
        return Plan(refusal=refusal or error)
    answer = answer_of(model, brief, int(np.sign(leg.pid.typical_gain(level))))
    return Plan(leg, answer=answer, doubt=doubt, refusal=refusal, ms_95=ms_95)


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


def _hurried(brief: Brief, tested: Matrix, tuning: Tuning) -> float | None:
    """A level that the legs only hurried through: the draws bend only where the log shows it."""
    dwells = _dwells(brief, tested, np.linspace(*brief.setpoints, LEVELS)) * tuning.margins.crossover
    return float(np.linspace(*brief.setpoints, LEVELS)[np.argmin(dwells)]) if dwells.min() < DWELL else None


def _dwells(brief: Brief, tested: Matrix, levels: Vector) -> Vector:
    """The seconds that the plant spent near each level."""
    return np.sum(np.abs(tested - levels) < brief.width / 2 / LEVELS, axis=0) * brief.dt


def _least_sure(brief: Brief, tested: Matrix, found: Design | None) -> float:
    """Of the set points where the margin is least certain, the one that has been tested least.

    With no controller, the data may not yet surround the set points.
    """
    levels = np.linspace(*brief.setpoints if found and found.controllers else brief.aims, LEVELS)
    if found and found.tunings and not found.pid.source and (draws := found.tunings[0].spec.draws):
        peaks = draws.peaks(found.pid)
        if np.ptp(peaks) > (alike := SURE * (brief.tuning.ms - 1) / 5):
            levels = draws.at(found.pid)[peaks > peaks.max() - alike]
    return float(levels[np.argmin(_dwells(brief, tested, levels))])
