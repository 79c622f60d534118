"""`tune_mpc`: a predictive controller that meets its bounds on the local models and holds the nonlinear loop."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.linalg import null_space

from pwlnn.controllers.predictive.cases import Family
from pwlnn.controllers.predictive.horizon import SHORTEST
from pwlnn.controllers.predictive.mpc import MPC
from pwlnn.controllers.predictive.operating_points import points_of_rest, steerable, usual_gains
from pwlnn.controllers.predictive.options import MPCOptions
from pwlnn.controllers.predictive.predictor import Predictor
from pwlnn.controllers.predictive.rehearsal import DWELL, dwell_for, rehearse, stages
from pwlnn.controllers.predictive.search import MET, SPANS, Candidate, Search
from pwlnn.errors import OptionError, TuningError
from pwlnn.models.loop import held_inputs, index_of
from pwlnn.models.model import Model
from pwlnn.models.model_plant import ModelPlant
from pwlnn.numerics.parallel import one_blas_thread
from pwlnn.signals.wiring import range_of
from pwlnn.signatures import takes

STRAY, ANYWHERE = 0.25, 1e3
"""Of an input's range in the data. A plant that runs away by itself gets all of its actuator."""
WORSE = 0.35
"""Slower plans are not tried once they reject loads worse than the best by this much, as a logarithm."""
TRAVEL = 0.15
"""The power of the actuators' travel in the score, beside the IAE after set-point steps and that after loads."""
FAR = 200
"""A loop that settles is not tried with a horizon of more samples than this beyond the longest lag."""
CLIFF = 0.3
CLEARLY = 0.02
"""A quicker plan must lower the score by this much, and so must a long horizon. A short one costs little."""
NO_GROWTH = 3.0
"""Within this `growth` of 0, a log cannot tell a plant from an integrator."""
HIGHEST_PEAK, ROOM = 3.0, 1.1
"""Where an unstable plant's least peak is over the bound but under this, the bounds get that much room above it."""


@takes(MPCOptions)
def tune_mpc(model: Model, options: MPCOptions) -> MPC:
    """The predictive controller that follows set points and rejects loads best, with Ms and Mt at most `ms`.

    It moves every actuator, reads every measured disturbance, and runs at the model's period. An option for
    several signals takes one value for all, or a list with one for each.

    Args:
        setpoints: The lowest and the highest. By default, the range that the data supports.
        limits: The actuators'. By default, their ranges in the data, marked as assumed.
        rate_limit: The actuators', in input units per second.
        output_limits: The lowest and the highest value that the plan lets an output take, if it can help it.
            Either may be None. They may also be given by name.
        weights: How much each output's error counts, as a share of its range in the data. With 0, an output has
            no set point, and is only kept within its limits. They may also be given by name.
        hold: Actuators that stay where they are, by name.
        noise: The standard deviation of each sensor's noise. By default, what the model's log showed.
        noise_limit: The standard deviation that this noise may cause in an input, as a share of its limits.

    Raises:
        TuningError: The set points are outside the data or out of reach, the gain changes sign, or no
            controller holds the plants that fit the log.
    """
    if not isinstance(model, Model):
        raise OptionError(f"Cannot plan on a {type(model).__name__}. Give a model, as identify returns it.")
    with one_blas_thread(), np.errstate(all="ignore"):
        return _Tuner(model, options).tuned()


def _predictor(model: Model, options: MPCOptions) -> Predictor:
    inputs = model.inputs
    held = {
        inputs[index_of(inputs, name, "input")].name: float(value)
        for name, value in (options.hold or {}).items()
    }
    predictor = Predictor(model, held)
    if read := [one.name for one in predictor.disturbances if one.name in held]:
        raise OptionError(
            f"{read[0]} is a measured disturbance, which the controller reads. Leave it out of `hold=`."
        )
    if not predictor.moved:
        raise OptionError("Every actuator is held. Leave one out of `hold=`.")
    held_inputs(model, held, predictor.moved)
    return predictor


class _Tuner:
    """`blank` is the controller but for what the search finds."""

    def __init__(self, model: Model, options: MPCOptions) -> None:
        predictor, sensors = _predictor(model, options), model.outputs
        actuators, weights = predictor.actuators, np.array(options.weights_of(sensors))
        given = [range_of(options.limits, actuators, i, "`limits=`") for i in range(len(actuators))]
        limits = np.array([pair or (one.low, one.high) for pair, one in zip(given, actuators, strict=True)])
        asked = [range_of(options.setpoints, sensors, o, "`setpoints=`") for o in range(len(sensors))]
        rates, output_limits = options.rates_of(actuators), options.output_limits_of(sensors)
        noise = options.noise_of(sensors)

        rest, setpoints = points_of_rest(predictor, limits, asked, weights)
        predictor, rest = steerable(predictor, rest, weights)
        family = Family(predictor, rest, weights, noise)
        spare = null_space(usual_gains(predictor, family.points)[weights > 0])
        widths = np.ptp(limits, axis=1) / predictor.span[len(sensors) :][: len(limits)]
        self.search = Search(family, options.ms, options.noise_limit * widths, spare)
        self.blank = MPC(
            replace(model, alternatives=(), linear=None), predictor.depth + SHORTEST, 1.0,
            np.zeros((family.locals.a.shape[1], len(sensors))), family.points, tuple(map(tuple, limits.tolist())),
            setpoints, tuple(weights.tolist()), rates, output_limits, spare,
            ANYWHERE if family.locals.growth > NO_GROWTH else STRAY, predictor.blur, options.limits is None,
            dict(predictor.held),
        )  # fmt: skip
        order = np.argsort(rest[:, weights.argmax()])
        self.visits = np.vstack([stages(self.blank), rest[[order[0], order[-1]]]])
        self.restless: list[Candidate] = []
        """Those that needed more time than their local models promised."""
        self.plant = ModelPlant(model, self.blank.wiring, model.dt, next(iter(family.draws), None))

    def made(self, one: Candidate) -> MPC:
        ms_95 = one.ms_95 if self.search.family.draws else None
        return replace(self.blank, horizon=one.horizon, effort=one.effort, gains=one.gains, ms_95=ms_95)

    def score(self, one: Candidate, dwell: int) -> float:
        """Infinite if the loop does not settle, even when it gets more time: limits may slow it."""
        mpc = self.made(one)
        runs = [rehearse(mpc, self.plant, self.visits, dwell)]
        for longer in (3 * dwell, 9 * dwell):
            gaining = len(runs) == 1 or runs[1].restless < 0.7 * runs[0].restless
            if not runs[-1].settled and gaining and longer < 3 * DWELL[1]:
                runs.append(rehearse(mpc, self.plant, self.visits, longer))
        self.restless += [one] * (len(runs) > 1)
        iae, travel = (max(getattr(run, name) for run in runs) for name in ("iae", "travel"))
        return one.cost + math.log(iae) + TRAVEL * math.log(travel) if runs[-1].settled else math.inf

    def candidates(self) -> Iterator[Candidate]:
        """From the quickest plan to the slowest."""
        last, efforts = None, self.search.efforts()
        for effort in efforts:
            samples = self.search.horizon(effort, last.horizon // 2 if last else 0)
            if samples and (found := self.search.candidate(effort, samples, last)):
                if last and abs(found.cost - last.cost) < CLEARLY:
                    next(efforts, None)  # The weight hardly matters yet.
                yield (last := found)

    def _searched(self) -> tuple[list[Candidate], Iterator[Candidate]]:
        """The candidates up to one that is clearly too slow, and the rest."""
        coming, tried = self.candidates(), []
        for one in coming:
            tried.append(one)
            if any(other.excess <= MET and other.cost + WORSE < one.cost for other in tried):
                break
        return tried, coming

    def _rehearsed(
        self, ladder: list[Candidate], slower: Iterator[Candidate]
    ) -> tuple[Candidate, float, int]:
        """The best candidate, its score and the dwell. It starts from the calmest that is good on loads."""
        best = min(one.cost for one in ladder)
        good = [i for i, one in enumerate(ladder) if one.cost < best + WORSE]
        dwell, scores = max(dwell_for(ladder[i].horizon, ladder[i].settling) for i in good), {}

        def scored(i: int) -> float:
            nonlocal dwell
            ladder.extend(islice(slower, i == len(ladder)))
            if i < len(ladder) and i not in scores:
                dwell = max(dwell, dwell_for(ladder[i].horizon, ladder[i].settling))
                scores[i] = self.score(ladder[i], dwell)
            return scores.get(i, math.inf)

        chosen = good[-1]
        while chosen < len(ladder) and (
            scored(chosen) == math.inf
            or (ladder[chosen] in self.restless and scored(chosen + 1) < scores[chosen])
        ):
            chosen += 1
            ladder.extend(islice(slower, chosen == len(ladder)))
        if chosen == len(ladder):
            return ladder[good[-1]], math.inf, dwell
        for i in range(chosen - 1, good[0] - 1, -1):
            if scored(i) < scores[chosen] - CLEARLY:
                chosen = i
            elif scores[i] > scores[chosen] + CLEARLY or ladder[i].cost < best + CLEARLY:
                break
        # Next to a plan that fights the model's errors, this one may do so on the plant.
        if scores.get(chosen - 1, -math.inf) > scores[chosen] + CLIFF and scored(chosen + 1) < math.inf:
            chosen += 1
        return ladder[chosen], scores[chosen], dwell

    def tuned(self) -> MPC:
        (tried, coming), asked = self._searched(), self.search
        least = min((one.excess for one in tried), default=math.inf)
        # A slow enough loop meets any bound on a stable plant. On others, there is a least peak.
        if least > MET and asked.family.locals.growth > -NO_GROWTH and least * asked.ms <= HIGHEST_PEAK:
            self.search = replace(
                asked, ms=asked.ms * least * ROOM, most_noise=asked.most_noise * least * ROOM
            )
            tried, coming = self._searched()
        if not any(one.excess <= MET for one in tried):
            raise _refusal(asked, tried)

        usable = [one for one in tried if one.excess <= MET]
        chosen, score, dwell = self._rehearsed(usable, (one for one in coming if one.excess <= MET))

        # Under limits, a plan may need to see further than the local models show.
        one, depth = chosen, self.blank.predictor.depth
        while (span := 2 * (one.horizon - depth)) <= (FAR if score < math.inf else SPANS[-1]):
            longer = self.search.candidate(one.effort, depth + span, one)
            if longer is None or longer.excess > MET:
                break
            # Its observer has had a second search, which is no merit of the horizon.
            one = replace(longer, loads=max(longer.loads, one.loads), excess=max(longer.excess, one.excess))
            if (own := self.score(one, dwell)) < score - CLEARLY * min(2 * span / FAR, 1):
                chosen, score = one, own
            elif score < math.inf:
                break
        if score == math.inf:
            raise TuningError(
                "No predictive controller brings the model to rest across this range. Give a narrower one with "
                "`setpoints=`, check the limits, or log the plant for longer."
            )
        return replace(self.made(chosen), warnings=self._notes(chosen, asked))

    def _notes(self, chosen: Candidate, asked: Search) -> tuple[str, ...]:
        mpc, notes = self.blank, []
        if self.search is not asked:
            noisy = (chosen.noise / asked.most_noise).max()
            notes.append(
                f"The plant does not settle by itself, and no controller meets the bounds on it. "
                f"Ms or Mt is {chosen.worst:.2f}"
                + (
                    f", and the noise at the actuators is {noisy:.2g} times its limit."
                    if noisy > MET
                    else "."
                )
            )
        if np.count_nonzero(mpc.weights) > len(mpc.limits):
            notes.append(
                "There are more set points than actuators, so the errors are shared out, and do not all go to 0. "
                "Say which outputs matter with `weights=`."
            )
        if mpc.limits_assumed:
            notes.append(
                "The limits are only the inputs' ranges in the log. Give the actuators' real ones with `limits=`."
            )
        return tuple(notes)


def _refusal(search: Search, tried: list[Candidate]) -> TuningError:
    if not tried and not any(map(search.horizon, search.efforts())):
        return TuningError(
            "No horizon holds this model: its slowest answer takes too many samples, or the actuators cannot reach "
            "an unstable part. Identify it at a longer period, with `model_dt=`."
        )
    return TuningError(
        f"No predictive controller keeps Ms under {search.ms:g} on the plants that fit this log. "
        "Log larger and longer steps of each actuator, give a narrower range with `setpoints=`, or raise `ms=`."
    )
