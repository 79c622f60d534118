"""The course of a test: the opening, the legs and the proof, as one sequence of commands."""

import math
from collections.abc import Callable, Generator
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from pwlnn.edge.safety import LARGE_MOVE
from pwlnn.errors import DeviceError, IdentificationError, PwlnnError, TuningError
from pwlnn.numerics.parallel import Progress
from pwlnn.workflows.autotuning.brief import Brief
from pwlnn.workflows.autotuning.faults import Faults
from pwlnn.workflows.autotuning.history import History
from pwlnn.workflows.autotuning.legs import Leg
from pwlnn.workflows.autotuning.opening import Moves, Opening
from pwlnn.workflows.autotuning.planning import Plan, plan
from pwlnn.workflows.autotuning.proof import CALM, LONGER, Proof, Step, judge
from pwlnn.workflows.design import Design

Computed = TypeVar("Computed")

MOST_OPENINGS, MOST_LEGS, MOST_PROOFS = 8, 10, 3
LEGS_IN_A_PROOF = 1.5
"""For the estimate of the time left."""
NEAR, OVERTIME = 0.25, 2
"""A leg that is not within this share of its step from the set point goes on, for up to so many times its plan."""
DEAF = 0.15
"""A plant that makes less than this share of the expected move, under a large one of the actuator, has not answered."""


class Course:
    """`moves` ends with a proven `design`, or raises the reason why there is none."""

    def __init__(
        self, brief: Brief, history: History, faults: Faults, executor: Executor | None, progress: Progress
    ) -> None:
        self.brief, self.history, self.faults = brief, history, faults
        self.design: Design | None = None
        self.proof: Proof | None = None
        self.setpoint = self.end = math.nan
        """The `end` is the period at which the test is expected to be over."""
        self._executor, self._progress = executor, progress
        self._controller: Any = None
        self._due, self._command, self._opening = 0, math.nan, 0

    def moves(self, opening: Opening) -> Moves:
        now = yield from self._opened(opening)
        legs, proofs, leg, self._opening = 0, 0, now.leg, len(self.history)
        while True:
            if now.answer:
                self.faults.expect(now.answer)
            if now.design and now.proof:
                self.proof = yield from self._proved(now.design, now.proof)
                self.end, proofs = math.nan, proofs + 1
                self._say(str(self.proof))
                if self.proof.holds:
                    self.design = now.design
                    return
                if proofs == MOST_PROOFS:
                    raise TuningError(
                        f"The plant does not behave as its model, after {proofs} tries. {self.proof} Look in the "
                        "log for loads, a sticking actuator or a plant that changes with time."
                    )
            elif legs < MOST_LEGS and (leg := now.leg or (leg and self._repeated(leg))):
                legs += 1
                yield from self._walked(leg, now.ms_95)
            else:
                raise now.refusal or self._out_of_reach()
            before = now
            now = yield from self._planned(now.doubt if now.leg else math.inf, legs >= MOST_LEGS)
            if all(isinstance(one.refusal, IdentificationError) for one in (before, now)):
                raise self._unexplained()

    def _opened(self, opening: Opening) -> Generator[float, None, Plan]:
        actuator, sensor = self.brief.input.name, self.brief.output.name
        self._say(f"Moving {actuator} by growing steps, until {sensor} answers.")
        yield from opening.first()
        self.faults.answered(len(opening.push))
        for tries in range(1, MOST_OPENINGS + 1):
            now = yield from self._planned(math.inf, False)
            if now.leg or now.design:
                return now
            if tries == MOST_OPENINGS or (tries > 1 and opening.spent > opening.patience / 2):
                break
            self._say("That is too little to close the loop on. Moving further.")
            yield from opening.again()
        if isinstance(now.refusal, TuningError):
            raise TuningError(
                f"{tries} rounds of steps gave no loop to test with. Check that the actuator works. {now.refusal}"
            )
        raise self._unexplained()

    def _walked(self, leg: Leg, ms_95: float | None) -> Moves:
        brief, history, start, periods = self.brief, self.history, len(self.history), len(leg.steps)
        (low, high), seen = brief.setpoints, np.append(history.since(0), leg.setpoint)
        unseen = max(high - seen.max(), 0.0) + max(seen.min() - low, 0.0)
        self.end = start + periods * (1 + math.ceil(2 * unseen / brief.width) + LEGS_IN_A_PROOF)
        sure = f"Ms is under {ms_95:.2f} so far. " if ms_95 else ""
        self._say(f"{sure}Testing on the way to {brief.output.name} = {leg.setpoint:.4g}.")
        self._close_loop(leg.pid, leg.rest, leg.setpoint)
        way, near = (
            np.sign(leg.setpoint - leg.level),
            NEAR * max(abs(leg.setpoint - leg.level), brief.width / 2),
        )
        # One that aims past an end of the set points must get there.
        goal = np.clip(leg.setpoint, low, high) if leg.setpoint in brief.aims else leg.setpoint - way * near
        arrived = False
        while (k := len(history) - start) < periods * (1 if arrived else OVERTIME):
            yield self._controlled() + leg.steps[k % periods]
            arrived |= bool(way * (history.level - goal) >= 0)
            if not leg.fence[0] <= history.level <= leg.fence[1]:
                self.setpoint = (leg.level + leg.setpoint) / 2
                return
        pushed = np.abs(np.array(history.u[start:]) - leg.rest).mean() > LARGE_MOVE * brief.span
        gained = np.sign(leg.expected) * (history.level - leg.level)
        if pushed and abs(leg.expected) > near and gained < DEAF * abs(leg.expected):
            raise DeviceError(
                f"The actuator does nothing: {brief.output.name} is {history.level:g}, and should have come to "
                f"{leg.level + leg.expected:.4g} with {brief.input.name} at {history.u[-1]:g}. Check that the "
                "actuator works, that the sensor is on the plant, and that the set points are within reach."
            )

    def _repeated(self, leg: Leg) -> Leg:
        """Where a fit has failed, the last PID is still known to hold the plant."""
        level, rest = self.history.level, float(np.mean(self.history.u[-len(leg.steps) // 4 :]))
        expected = leg.level + leg.expected - level
        return replace(leg, rest=rest, level=level, expected=expected, fence=self.brief.fence(level))

    def _proved(self, design: Design, step: Step) -> Generator[float, None, Proof]:
        history, brief = self.history, self.brief
        periods, fence = step.periods * round(step.controller.dt / brief.dt), brief.fence(history.level)
        self.end = len(history) + (1 / 2 + LONGER) * periods
        self._say(f"Proving the controller with a step from {step.start:.4g} to {step.setpoint:.4g}.")
        self._close_loop(step.controller, step.rest, step.start)
        band = CALM * abs(step.setpoint - step.start) + 2 * design.model.outputs[0].noise
        for self.setpoint, count in ((step.start, periods), (step.setpoint, round(LONGER * periods))):
            first, self._due, calm = len(history), len(history), 0
            while len(history) < first + count and calm < periods / 3:
                yield self._controlled()
                calm = (calm + 1) * (self.setpoint == step.start and abs(history.level - step.start) < band)
                if not fence[0] <= history.level <= fence[1]:
                    self.setpoint = (step.start + step.setpoint) / 2
                    return Proof(step.start, step.setpoint, 0.0, math.inf, 0.0)
        return (
            yield from self._computed(
                judge,
                design.model,
                step._replace(controller=design.controllers[0]),
                history.log(brief, first),
            )
        )

    def _planned(self, doubt: float, last: bool) -> Generator[float, None, Plan]:
        log, level = self.history.log(self.brief), self.history.level
        return self._computed(plan, self.brief, log, self._opening, level, doubt, last)

    def _computed(
        self, function: Callable[..., Computed], *arguments: Any
    ) -> Generator[float, None, Computed]:
        """The plant is held meanwhile: by the last controller or, before there is one, by its input at rest."""
        if self._executor is None:
            return function(*arguments)
        future = self._executor.submit(function, *arguments)
        while not future.done():
            yield self._controlled() if self._controller else self.history.u[0]
        return future.result()

    def _close_loop(self, controller: Any, u: float, setpoint: float) -> None:
        self._controller, self.setpoint, self._due = controller, setpoint, len(self.history)
        controller.reset(u=u, y=self.history.level)

    def _controlled(self) -> float:
        if len(self.history) >= self._due:
            self._command = float(np.ravel(self._controller.step(self.setpoint, self.history.y[-1]))[0])
            self._due = len(self.history) + round(self._controller.dt / self.brief.dt)
        return self._command

    @property
    def time_left(self) -> float:
        return float(np.maximum(self.end - len(self.history), 0)) * self.brief.dt

    def _say(self, line: str) -> None:
        left = f" About {_spelled(self.time_left)} to go." if self.time_left > 0 else ""
        self._progress(f"{_spelled(len(self.history) * self.brief.dt)}: {line}{left}")

    def _unexplained(self) -> PwlnnError:
        return DeviceError(
            f"The actuator does nothing that shows: no model explains how {self.brief.output.name} moves by the "
            f"steps of {self.brief.input.name}. Check the actuator, and that nothing else disturbs the plant."
        )

    def _out_of_reach(self) -> PwlnnError:
        brief, seen = self.brief, self.history.since(0)
        return TuningError(
            f"The set points are out of reach: with {brief.input.name} within its limits, {brief.output.name} "
            f"stayed between {seen.min():.4g} and {seen.max():.4g}. Give a narrower `setpoints=`."
        )


def _spelled(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 100 else (1, "s")
    return f"{seconds / size:.{0 if seconds >= 10 * size else 1}f} {unit}"
