"""The cheap first stage: each input's delay, then the orders of the best linear model."""

from dataclasses import replace

import numpy as np

from pwlnn.arrays import Vector
from pwlnn.narx.search.choices import Choices
from pwlnn.narx.search.contest import DRIFT, PRICE_OF_SLOW_MODE, Candidate, Contest, Start
from pwlnn.narx.search.fitting import ALL, Fit, independent_errors
from pwlnn.narx.search.record import FEW_MOVES, FOLDS, STRETCH, Record
from pwlnn.narx.search.steps import Steps, is_stepped

ORDERS = ((1, 1), (1, 2), (2, 1), (2, 2), (2, 3), (3, 3), (4, 4), (6, 6))
EPOCHS = 20
PRICE_OF_ROWS = 4.0
"""What a longer delay must gain, for each share of the rows by which it is longer."""
FEW_CHANGES = 8
"""With fewer changes of the input, most short runs would hold none."""


def find_delays(contest: Contest, choices: Choices) -> tuple[list[int], Fit]:
    """Each input's delay, and the second-order fit that showed it.

    Short runs show a delay best: in long ones it is lost among drift and nonlinearity. So the runs are the
    shortest whose errors still stand out from the sensor's noise, if the inputs move often enough for that.
    """
    whole, inputs = contest.record, contest.record.u.shape[1]
    delays = list(choices.delays or [1] * inputs)
    for length in (40, 200, STRETCH) if whole.changes >= FEW_CHANGES else (STRETCH,):
        contest.record = whole.cut(max(length, 8 * choices.linear(2, 2, delays).memory))
        if second_order(contest, choices, delays).error > (1.5 * whole.noise) ** 2:
            break
    if choices.delays is None and choices.u_lags is None:
        for index in [*range(inputs), *range(inputs - 1)]:  # The first inputs again, once the rest are known.
            delays[index], error = _scan_delay(contest, choices, delays, index)
            if error > 0.1:  # A linear model is blind to an input that acts alike in both directions.
                record, squared = contest.record, contest.record.u.copy()
                squared[:, index] **= 2
                contest.record = replace(record, u=squared)
                delay, other_error = _scan_delay(contest, choices, delays, index)
                contest.record = record
                delays[index] = delay if other_error < 0.8 * error else delays[index]
        if (
            contest.record.run_length < whole.run_length / 2
        ):  # Short runs can miss a delay that outlasts them.
            long = contest.on(whole)
            if (error := second_order(long, choices, delays).error ** 0.5) > 0.15:
                _rescan(long, choices, delays, error, 0.4)
        _scan_by_steps(contest.on(whole), choices, delays)
    fit, contest.record = second_order(contest, choices, delays), whole
    return delays, fit


def _rescan(
    contest: Contest,
    choices: Choices,
    delays: list[int],
    least: float,
    share: float,
    price_of_rows: float = PRICE_OF_ROWS,
) -> None:
    """Change `delays` to any that leave under this `share` of the error `least`."""
    for index in range(len(delays)):
        delay, error = _scan_delay(contest, choices, delays, index, price_of_rows)
        if error < share * least:
            delays[index], least = delay, error


def _scan_by_steps(contest: Contest, choices: Choices, delays: list[int]) -> None:
    """Change `delays` to those that a few steps show, each with its own gain.

    What is still unexplained may hide a dead time. Just after a step, little else has had time to matter.
    """
    # With two lags of an input, an inverse response can stand in for a dead time, and may later be dropped.
    whole, one_lag = contest.record, replace(choices, nb=choices.nb or (1,) * len(delays))
    if not is_stepped(whole):
        return
    for _ in range(3):
        before, steps = list(delays), Steps.of(contest, second_order(contest, choices, delays))
        if steps is not None:
            scaled = contest.on(steps.record)
            least = second_order(scaled, one_lag, delays).error ** 0.5
            for index in range(len(delays)):
                delay, error = _scan_delay(scaled, one_lag, delays, index, price_of_rows=0.0)
                if delay > delays[index] or error < 0.97 * least:  # On a tie, the longer is the safer.
                    delays[index], least = delay, error
        if delays == before:
            break
    for length in (length for length in (20, 60, 200) if max(delays) < length < whole.rows / 4):
        near = contest.on(whole.around_steps(length))
        if steps := Steps.of(near, second_order(near, choices, delays)):
            near = contest.on(steps.record)
        if (error := second_order(near, choices, delays).error ** 0.5) > 2 * whole.noise:
            _rescan(
                near, replace(one_lag, longest_lag=min(length, choices.longest_lag)), delays, error, 0.6, 0.0
            )


def second_order(contest: Contest, choices: Choices, delays: list[int]) -> Fit:
    return contest.train([(choices.linear(2, 2, delays), [Start(None, ALL)])], EPOCHS)[0].fits[0]


def integrates(contest: Contest, choices: Choices, delays: list[int], short: Fit) -> bool:
    """Whether a step response is still a ramp after as long as the log, by fits to `short` and to long runs."""
    record, long = contest.record, second_order(contest, choices, delays)
    if not 0 < long.structure.memory == len(long.structure.y_lags):
        return False
    # With a rising gain, a plant that settles after each step can pass for an integrator.
    if steps := Steps.of(contest, long):
        settled = 1.5 if steps.average.error < 0.1 * long.error else 1.05
        if _growth(steps.average, record.piece_length) < settled:
            return False
    # The response at T over that at T/4 is 4 for a ramp, 2.8 for a time constant of T, and 1.5 for T/4.
    growths = [_growth(fit, record.piece_length) for fit in (short, long)]
    if record.moves < FEW_MOVES:  # Too few moves to tell a slow plant from a ramp by one fit.
        return all(3.4 < growth < 5 for growth in growths)
    return any(2.8 < growth < 1000 for growth in growths) and _growth(long, record.run_length) > 1.5


def _growth(fit: Fit, rows: float) -> float:
    """The largest step response after `rows`, over the same input's after a quarter of them."""
    linear = replace(fit.weights, bypass=np.append(0.0, fit.weights.bypass[1:]))
    equation, inputs = linear.packed(fit.structure.activation, -1e100, 1e100), len(fit.structure.u_lags)
    on = np.arange(fit.structure.reach + int(rows) + 1) > 0
    responses = [equation.free_run(np.outer(on, step), np.zeros((1, 1)))[:, 0] for step in np.eye(inputs)]
    largest = max(responses, key=lambda response: abs(response[-1]))
    return float(abs(largest[-1]) / (abs(largest[-1 - int(0.75 * rows)]) + 1e-100))


def search_linear(contest: Contest, choices: Choices, delays: list[int]) -> Candidate:
    """The best linear model: the best of some common orders, then its lags changed one at a time."""
    first, *others = dict.fromkeys(choices.linear(na, nb, delays) for na, nb in ORDERS)
    folds = [Start(None, fold) for fold in range(FOLDS)]
    candidates = contest.train([(shape, folds) for shape in (first, *filter(choices.allow, others))], EPOCHS)
    return climb_lags(contest, choices, _choose(candidates))


def climb_lags(contest: Contest, choices: Choices, best: Candidate) -> Candidate:
    seen = {best.structure}
    for _ in range(6):
        moves = choices.lag_moves(len(best.structure.u_lags))
        shapes = dict.fromkeys(move(best.structure) for move in moves)
        entries = [(shape, best.starts) for shape in shapes if shape not in seen and choices.allow(shape)]
        seen.update(shapes)
        rival = max(contest.train(entries, EPOCHS), key=lambda one: one.lead(best), default=None)
        if rival is None or rival.lead(best) <= 0:
            break
        best = rival
    return best


def _choose(candidates: list[Candidate]) -> Candidate:
    best, *rivals = sorted(candidates, key=lambda one: one.structure.size)
    for rival in rivals:
        if rival.lead(best) > 0:
            best = rival
    return best


def _scan_delay(
    contest: Contest, choices: Choices, delays: list[int], index: int, price_of_rows: float = PRICE_OF_ROWS
) -> tuple[int, float]:
    """The delay of one input at which a second-order model fits best, and its error.

    All have as many weights, so nothing need be held out. A longer delay also skips more rows and, under a
    periodic input, can pass for a change of sign: it must win by more.
    """
    longest, record = max(choices.longest_lag - max(choices.nb or [2]), 1), contest.record
    seen: dict[int, Candidate] = {}

    def best_after_trying(wanted: set[int]) -> int:
        new = sorted(delay for delay in wanted if 0 <= delay <= longest and delay not in seen)
        shapes = [choices.linear(2, 2, [*delays[:index], delay, *delays[index + 1 :]]) for delay in new]
        seen.update(
            zip(new, contest.train([(shape, [Start(None, ALL)]) for shape in shapes], 10), strict=True)
        )
        best = 1
        for delay in sorted(seen):
            price = (
                0.003 + price_of_rows * abs(delay - best) / record.rows + 0.08 * ((delay == 0) - (best == 0))
            )
            slower = seen[delay].slow_modes - seen[best].slow_modes if record.moves < FEW_MOVES else 0
            if (
                delay != best
                and seen[delay].gain(seen[best], DRIFT * abs(slower))[0] > price + PRICE_OF_SLOW_MODE * slower
            ):
                best = delay
        return best

    grid = {
        0,
        1,
        *np.unique(np.geomspace(1, longest, 2 + int(3 * np.log(longest))).round().astype(int)).tolist(),
    }
    peak = _correlation_peak(record, index, longest)
    best = best_after_trying(grid | {peak - 3, peak - 1, peak})
    step = best // 4
    while True:
        moved = best_after_trying({best - max(step, 1), best + max(step, 1)})
        if moved == best and step <= 1:
            return best, seen[best].error
        best, step = moved, step if moved != best else step // 2


def _correlation_peak(record: Record, index: int, longest: int) -> int:
    """The lag at which changes of the output follow those of the input most strongly."""
    rows = record.inner_rows(0)
    u, y = (np.fft.rfft(np.diff(signal[rows]), 2 * len(rows)) for signal in (record.u[:, index], record.y))
    power = np.abs(u) ** 2
    response: Vector = np.fft.irfft(y * u.conj() / (power + power.mean() + 1e-300))
    return int(np.abs(response[: longest + 1]).argmax())


def equally_good(contest: Contest, choices: Choices, linear: Fit) -> list[Fit]:
    """Linear models with other delays that the data cannot tell from `linear`, all trained on every row.

    The test is a likelihood ratio at three standard deviations, with the number of independent errors in place
    of the number of rows.
    """
    (best,) = contest.train([(linear.structure, [Start(linear.weights, ALL)])], EPOCHS)
    (fit,) = best.fits
    independent = independent_errors(fit.residuals[np.isfinite(fit.residuals)])
    shapes = []
    for index, lags in enumerate(fit.structure.u_lags):
        for shift in (-32, -16, -8, -4, -2, -1, 1, 2, 3, 4, 6, 8, 11, 15, 20, 26, 32) if lags else ():
            moved = tuple(lag + max(shift, min(1 - lags[0], 0)) for lag in lags)
            u_lags = (*fit.structure.u_lags[:index], moved, *fit.structure.u_lags[index + 1 :])
            shapes.append(replace(fit.structure, u_lags=u_lags))
    shapes = [shape for shape in dict.fromkeys(shapes) if shape != fit.structure and choices.allow(shape)]
    rivals = contest.train([(shape, best.starts) for shape in shapes], 2 * EPOCHS)
    return [rival.fits[0] for rival in rivals if -rival.gain(best)[0] * independent < 3**2 / 2]
