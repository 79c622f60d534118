"""The structures next to a fitted one. Each move gives some starts, of which the likeliest is fitted."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import product
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pwlnn.arrays import Vector
from pwlnn.identification import parameters as p
from pwlnn.identification.likelihood import Fit
from pwlnn.identification.misfit import BROAD, CHANCE, RINGING, Misfit
from pwlnn.identification.starts import COLOUR, FASTEST, best_shifts, longest_delay

Move: TypeAlias = Callable[[Fit], Iterator[Vector]]
LONGEST_LEAD, MOST_DETOURS = 50, 3


def linear_moves() -> list[Move]:
    ringing: list[Move] = [_resonance, partial(_resonance, shows=False), _ringing]
    return [_lag, _mode, partial(_mode, slow=True), _zero, *ringing, _integrator, _saddle, _trend]


def input_moves(inputs: int) -> list[Move]:
    own = (_other_delay, _detour, _no_input) if inputs > 1 else (_other_delay,)
    return [partial(move, index=index) for move in own for index in range(inputs)]


def jumps_in_time(move: Move) -> bool:
    return isinstance(move, partial) and move.func is _other_delay


def noise_moves() -> list[Move]:
    return [_force, _drift]


def nonlinear_moves(inputs: int, saturation: tuple[float, float]) -> list[Move]:
    """A curve that is the same at both ends shows only in its second term, so terms also come two at a time."""
    own = (_curve, partial(_curve, count=2), _dead_zone, partial(_dead_zone, at_zero=True), _kink)
    inner: list[Move] = [partial(move, index=index) for move in own for index in range(inputs)]
    inner += [_bend, partial(_bend, count=2), _friction, _drag, _slew]
    return [
        *(partial(_unless_output_rules, move=move) for move in inner),
        *(partial(_backlash, index=index) for index in range(inputs)),
        partial(_clamp, levels=saturation),
    ]


def output_moves() -> list[Move]:
    return [
        partial(_output_curves, curves=curves, speeds=speeds)
        for curves, speeds in ((2, 0), (1, 0), (0, 1), (2, 2))
    ]


def _unless_output_rules(fit: Fit, move: Move) -> Iterator[Vector]:
    if not p.follows_output(fit.plant):
        yield from move(fit)


def _output_curves(fit: Fit, curves: int, speeds: int) -> Iterator[Vector]:
    """So many more terms in the output's curve and in its speed, in place of the other nonlinear parts."""
    plant = fit.plant.copy() if p.follows_output(fit.plant) else p.straightened(fit.plant)
    for first, most, count in (
        (p.OUTPUT_CURVES, p.MOST_OUTPUT_CURVES, curves),
        (p.SPEEDS, p.MOST_BENDS, speeds),
    ):
        used = p.present(plant, first, most)
        plant[first + used : first + min(used + count, most)] = 0.0
    if np.isfinite(plant[p.SPEEDS]) and p.order(plant) > 1 and speeds:
        plant[p.DAMPING] = np.nan_to_num(plant[p.DAMPING])
    settles = not (plant[p.INTEGRATORS] or plant[p.LAGS] < 0)
    if settles and len(p.used_inputs(plant)) and not np.array_equal(plant, fit.plant, equal_nan=True):
        yield plant


def simpler_moves(inputs: int) -> list[Move]:
    """Each leaves one part out, of those that the evidence for the others may since have made needless."""
    parts = [
        [p.FORCE],
        [p.DRIFT, p.LEAK],
        [p.TREND],
        [p.DAMPING],
        [p.DRAG, p.DRAG + 1],
        [p.SLEW, p.SLEW + 1],
        [p.FRICTION, p.STIFFNESS],
    ]
    series = [
        [range(p.BENDS, p.LAGS)],
        [range(p.OUTPUT_CURVES, p.SPEEDS)],
        [range(p.SPEEDS, p.DAMPING)],
        [range(p.slot(index, p.ZEROS), p.slot(index + 1, 0)) for index in range(inputs)],
    ]
    for index in range(inputs):
        parts += [
            [p.slot(index, part) for part in some]
            for some in ([p.BACKLASH], [p.DEAD_ZONE, p.DEAD_WIDTH, p.DEAD_SLOPE])
        ]
        series.append([range(p.slot(index, p.CURVES), p.slot(index, p.ZEROS))])
    shorter: list[Move] = [partial(_shorter, series=some) for some in series]
    return [*(partial(_without, slots=slots) for slots in parts), *shorter, _fewer_poles, _without_slowest]


def _shorter(fit: Fit, series: list[range]) -> Iterator[Vector]:
    """Without the last term of each of the `series`."""
    yield from _without(
        fit, [at for slots in series for at in slots[: p.present(fit.plant, slots[0], len(slots))][-1:]]
    )


def _with(plant: Vector, values: dict[int, float]) -> Vector:
    plant = plant.copy()
    plant[list(values)] = list(values.values())
    return plant


def _without(fit: Fit, slots: list[int]) -> Iterator[Vector]:
    if np.isfinite(fit.plant[slots]).any():
        yield _with(fit.plant, dict.fromkeys(slots, np.nan))


def _new(fit: Fit, starts: dict[int, tuple[float, ...]]) -> Iterator[Vector]:
    """The plant with slots that it lacks, at every combination of their starts."""
    if np.isnan(fit.plant[list(starts)]).all():
        for values in product(*starts.values()):
            yield _with(fit.plant, dict(zip(starts, values, strict=True)))


def _next(fit: Fit, first: int, most: int, count: int) -> Iterator[Vector]:
    if (used := p.present(fit.plant, first, most)) + count <= most:
        yield from _new(fit, dict.fromkeys(range(first + used, first + used + count), (0.0,)))


def _reshaped(fit: Fit, poles: Vector, zeros: ArrayLike = 1.0, later: float = 0.0) -> Vector:
    """`poles`, a plant that differs from the fit in its poles, with everything else carried over in size.

    Each numerator is multiplied by `zeros`, in powers of d, and each dead time grows by `later`.
    """
    plant, record = poles.copy(), fit.record
    before, after = p.scales(fit.plant, record), p.scales(plant, record)
    for index in p.used_inputs(plant):
        path, powers = p.paths(plant)[index], 1 + p.present(plant, p.slot(index, p.ZEROS), p.MOST_ZEROS)
        b = np.append(1.0, p.SMALL * np.sinh(path[p.ZEROS :]))[:powers] / before[:powers]
        b = np.convolve(b, np.asarray(zeros))[: 1 + p.MOST_ZEROS]
        path[p.ZEROS : p.ZEROS + len(b) - 1] = p.signed(b[1:] * after[1 : len(b)])
        if p.slot(index, p.DELAY) not in fit.likelihood.given:
            path[p.DELAY] = math.log1p(max(math.expm1(path[p.DELAY]) + later, 0.05))
    return plant


def _with_lag(fit: Fit, rate: float) -> Vector:
    used = p.present(fit.plant, p.LAGS, p.MOST_LAGS)
    return _with(fit.plant, {p.LAGS + used: math.log(rate) if used else math.asinh(rate * len(fit.record))})


def _rates(fit: Fit) -> Vector:
    return np.geomspace(fit.record.pace / 2, FASTEST / 2, 8)[
        : 8 * (p.present(fit.plant, p.LAGS, p.MOST_LAGS) < p.MOST_LAGS)
    ]


def _lag(fit: Fit) -> Iterator[Vector]:
    """One more lag, in exchange for dead time."""
    for rate in _rates(fit):
        yield _reshaped(fit, _with_lag(fit, rate), later=-1 / math.expm1(rate))


def _mode(fit: Fit, slow: bool = False) -> Iterator[Vector]:
    """One more lag that a zero nearly cancels: a part of the response that comes sooner or later than the rest.

    A load hides a `slow` one, whose starts would then always lose to a harmless fast one.
    """
    for rate, share in product(np.array_split(_rates(fit), [3])[not slow], (0.7, 1.4)):
        yield _reshaped(fit, _with_lag(fit, rate), np.array([1.0, share / math.expm1(rate)]))


def _zero(fit: Fit) -> Iterator[Vector]:
    """One more zero. On the far side it is an inverse response, which passes for dead time."""
    delay = (
        max(float(np.nanmean(np.expm1(p.paths(fit.plant)[:, p.DELAY]))), 1.0)
        if len(p.used_inputs(fit.plant))
        else 0
    )
    for share in (-0.8, -0.5, -0.2, 0.01, 0.3, 1.0) if delay else ():
        yield _reshaped(fit, fit.plant, np.array([1.0, share * delay]), later=share * delay)


def _resonance(fit: Fit, shows: bool = True) -> Iterator[Vector]:
    """A ringing pair where the innovations suggest one: in series, or beside the rest, which `shows` as zeros too."""
    at, inputs = p.PAIRS + p.present(fit.plant, p.PAIRS, 2 * p.MOST_PAIRS), p.used_inputs(fit.plant)
    if at == p.INPUTS or not len(inputs):
        return
    parts = fit.contributions[:, inputs]
    misfits = [Misfit.of(fit.trace.surprises, part.copy(), fit.record.pace, RINGING) for part in parts.T]
    scores = np.max([misfit.significance for misfit in misfits], axis=0)
    rate = misfits[0].rates[np.argmax(scores)]
    broad = (Misfit.of(fit.trace.surprises, part.copy(), fit.record.pace, BROAD) for part in parts.T)
    if shows and scores.max() < max(CHANCE, *(misfit.significance.max() for misfit in broad)):
        return  # Nothing rings, and so many free numbers would fit any other flaw, but badly.
    for damping, other in product(
        (RINGING / 2, 2 * RINGING, 8 * RINGING), (0.9, 0.98, 1.02, 1.1) if shows else (1,)
    ):
        poles = _with(fit.plant, {at: math.log(rate), at + 1: math.log(damping)})
        size = 4 * math.sin(min(other * rate, math.pi) / 2) ** 2
        if shows:
            yield _reshaped(fit, poles, np.array([1.0, 2 * damping / rate - 1, 1 / size]))
        else:
            for later in (0.0, -1 / rate, -2 / rate, -3 / rate):
                yield _reshaped(fit, poles, later=later)


def _real_rates(fit: Fit) -> Vector:
    lags = fit.plant[p.LAGS : p.LAGS + p.present(fit.plant, p.LAGS, p.MOST_LAGS)]
    return np.sort(np.append(np.sinh(lags[:1]) / len(fit.record), np.exp(lags[1:])))


def _with_rates(fit: Fit, plant: Vector, rates: Vector) -> Vector:
    plant, rows = plant.copy(), len(fit.record)
    plant[p.LAGS : p.PAIRS] = np.nan
    plant[p.LAGS : p.LAGS + len(rates)] = np.append(
        np.arcsinh(rates[:1] * rows), np.log(rates[1:].clip(1 / rows))
    )
    return plant


def _integrator(fit: Fit) -> Iterator[Vector]:
    """The slowest pole at exactly 1, or a slow pair as two such."""
    rates, count = _real_rates(fit), fit.plant[p.INTEGRATORS]
    level_free = _with(
        fit.plant, dict.fromkeys([p.TREND, *range(p.OUTPUT_CURVES, p.SLEW), *range(p.BENDS, p.LAGS)], np.nan)
    )
    if len(rates) and count < 2:
        yield _reshaped(fit, _with_rates(fit, _with(level_free, {p.INTEGRATORS: count + 1}), rates[1:]))
    if not count and p.present(fit.plant, p.PAIRS, 2 * p.MOST_PAIRS) == 2:
        yield _reshaped(fit, _with(level_free, {p.INTEGRATORS: 2, p.PAIRS: np.nan, p.PAIRS + 1: np.nan}))


def _saddle(fit: Fit) -> Iterator[Vector]:
    """The two slowest poles as one that runs away and its mirror image, as in anything that balances or hovers.

    A loop holds such a plant faster than it falls, and there it looks like a free mass.
    """
    plant = _with(fit.plant, {p.INTEGRATORS: 0.0} | dict.fromkeys(range(p.OUTPUT_CURVES, p.SLEW), np.nan))
    rates = np.append(np.zeros(int(fit.plant[p.INTEGRATORS])), _real_rates(fit))
    if len(rates) < 2 and p.present(plant, p.PAIRS, 2 * p.MOST_PAIRS) == 2:
        plant[p.PAIRS : p.INPUTS], rates = np.nan, np.append([0.0, 0.0], rates)
    for rate in np.geomspace(fit.record.pace, 0.1, 8) if 2 <= len(rates) <= p.MOST_LAGS else ():
        start = _reshaped(fit, _with_rates(fit, plant, np.array([-rate, rate, *rates[2:]])))
        start[p.LOAD] += math.log(p.scales(fit.plant, fit.record)[-1] / p.scales(start, fit.record)[-1])
        yield fit.likelihood.with_gains(start)


def _ringing(fit: Fit) -> Iterator[Vector]:
    """Two neighbouring lags as a pair that may ring, a pair as two lags, or an integrator as a slow lag."""
    rates, at = _real_rates(fit), p.PAIRS + p.present(fit.plant, p.PAIRS, 2 * p.MOST_PAIRS)
    for i in range(len(rates) - 1 if at < p.INPUTS else 0):
        if rates[i] > rates[i + 1] / 4:
            pair = {at: math.log(rates[i] * rates[i + 1]) / 2, at + 1: -0.1}
            yield _reshaped(fit, _with_rates(fit, _with(fit.plant, pair), np.delete(rates, [i, i + 1])))
    for first in range(p.PAIRS, at if len(rates) + 2 <= p.MOST_LAGS else 0, 2):
        rate, damping = np.exp(fit.plant[first : first + 2])
        if damping > 0.7:
            plant, apart = fit.plant.copy(), damping + math.sqrt(max(damping**2 - 1, 0.1))
            plant[first : p.INPUTS] = np.append(plant[first + 2 : p.INPUTS], [np.nan] * 2)
            yield _reshaped(fit, _with_rates(fit, plant, np.sort([*rates, rate * apart, rate / apart])))
    if fit.plant[p.INTEGRATORS] and len(rates) < p.MOST_LAGS and (rates > 0).all():
        fewer = _with(fit.plant, {p.INTEGRATORS: fit.plant[p.INTEGRATORS] - 1})
        yield _reshaped(fit, _with_rates(fit, fewer, np.append(0.0, rates)))


def _fewer_poles(fit: Fit) -> Iterator[Vector]:
    """Without one lag or the last pair: in exchange for dead time, or along with the zeros that cancel it."""
    rates, at = _real_rates(fit), p.PAIRS + p.present(fit.plant, p.PAIRS, 2 * p.MOST_PAIRS)
    options = [
        (_with_rates(fit, fit.plant, np.delete(rates, i)), 1, rates[i]) for i in np.flatnonzero(rates > 0)
    ]
    if at > p.PAIRS:
        options.append((_with(fit.plant, {at - 2: np.nan, at - 1: np.nan}), 2, math.exp(fit.plant[at - 2])))
    for plant, count, rate in (option for option in options if p.order(option[0])):
        yield _reshaped(fit, plant, later=1 / math.expm1(min(rate, FASTEST)))
        cancelled = _reshaped(fit, plant)
        for path, index in zip(p.paths(cancelled), range(len(fit.record.u)), strict=True):
            zeros = p.present(fit.plant, p.slot(index, p.ZEROS), p.MOST_ZEROS)
            path[p.ZEROS + max(zeros - count, 0) :] = np.nan
        yield cancelled


def _without_slowest(fit: Fit) -> Iterator[Vector]:
    """Without the slowest lag and a zero that is as slow, which together only follow a drift."""
    rates, record, inputs = _real_rates(fit), fit.record, p.used_inputs(fit.plant)
    if not len(rates) or p.order(fit.plant) < 2 or not np.isfinite(p.paths(fit.plant)[inputs, p.ZEROS]).all():
        return
    plant = _with_rates(fit, fit.plant, np.delete(rates, np.abs(rates).argmin()))
    before, after = p.scales(fit.plant, record), p.scales(plant, record)
    for path in (p.paths(plant)[index] for index in inputs):
        b = p.SMALL * np.sinh(path[p.ZEROS :]) / before[1 : 1 + p.MOST_ZEROS]
        path[p.ZEROS :] = np.append(p.signed(b[1:] / (b[0] + 1e-12) * after[1 : p.MOST_ZEROS]), np.nan)
    yield fit.likelihood.with_gains(plant)


def _other_delay(fit: Fit, index: int) -> Iterator[Vector]:
    """The dead times at which the input's contribution would fit the rest best, or without it the input anew."""
    gain, delay = p.slot(index, p.GAIN), p.slot(index, p.DELAY)
    if delay in fit.likelihood.given or np.isnan(fit.plant[gain]):
        return
    part = fit.contributions[:, index]
    now = round(math.expm1(fit.plant[delay]))
    shifts = np.arange(longest_delay(fit.record) + 1) - now
    for shift in best_shifts(fit.trace.surprises + part, part, np.zeros((0, len(part))), shifts):
        if shift:
            for sign in (1, -1):
                yield _with(fit.plant, {delay: math.log1p(now + shift + 0.1), gain: sign * fit.plant[gain]})


def _detour(fit: Fit, index: int) -> Iterator[Vector]:
    """One more lag for one input alone, as if it acted through another output. Zeros cancel it for the others."""
    for rate in _rates(fit)[::2] if index in _worst_inputs(fit) else ():
        poles = _with_lag(fit, rate)
        plant = _reshaped(fit, poles, np.array([1.0, 1 / math.expm1(rate)]))
        path, soonest = p.paths(plant)[index], np.nanmin(p.paths(plant)[:, p.DELAY])
        path[p.DELAY + 1 :], path[p.GAIN] = np.nan, 1.0
        path[p.DELAY] = path[p.DELAY] if p.slot(index, p.DELAY) in fit.likelihood.given else soonest
        for less in (0.0, 3.0):
            yield fit.likelihood.with_gains(_with(plant, {p.LOAD: plant[p.LOAD] - less}))


@lru_cache(maxsize=2)  # Each input's move asks about the same fit.
def _worst_inputs(fit: Fit) -> list[int]:
    """The few whose response the innovations show to be furthest off."""
    misfits = (
        Misfit.of(fit.trace.surprises, part.copy(), fit.record.pace, BROAD) for part in fit.contributions.T
    )
    return np.argsort([-misfit.significance.max() for misfit in misfits])[:MOST_DETOURS].tolist()


def leading(fit: Fit) -> Iterator[Vector]:
    """Plants in which an input acts within the sample or even before it, as one does that was logged late."""
    for index in p.used_inputs(fit.plant).tolist():
        part, now = fit.contributions[:, index], round(p.lag(fit.plant, index))
        shifts = np.arange(-LONGEST_LEAD, 1) - now
        plant = _with(fit.plant, {p.EARLIEST: -LONGEST_LEAD - 1})
        p.paths(plant)[:, p.DELAY] = np.log1p(
            np.expm1(p.paths(plant)[:, p.DELAY]).clip(0) + fit.plant[p.EARLIEST] + LONGEST_LEAD + 1
        )
        shift = best_shifts(fit.trace.surprises + part, part, np.zeros((0, len(part))), shifts)[0]
        yield _with(plant, {p.slot(index, p.DELAY): math.log(now + shift + LONGEST_LEAD + 2.3)})


def _no_input(fit: Fit, index: int) -> Iterator[Vector]:
    """Without one of several inputs."""
    if index in (used := p.used_inputs(fit.plant)) and len(used) > 1:
        yield _with(fit.plant, dict.fromkeys(range(p.slot(index, 0), p.slot(index + 1, 0)), np.nan))


def _force(fit: Fit) -> Iterator[Vector]:
    yield from _new(fit, {p.FORCE: tuple(fit.plant[p.LOAD] + np.arange(0.0, 8.0))})


def _drift(fit: Fit) -> Iterator[Vector]:
    """Noise at the output that is slow, or that a sensor's filter has coloured."""
    sizes = tuple(math.log(fit.record.noise) - np.arange(4.0))
    yield from _new(fit, {p.DRIFT: sizes, p.LEAK: (math.log(fit.record.pace), COLOUR)})


def _trend(fit: Fit) -> Iterator[Vector]:
    """An integrator gets one from its load."""
    if not fit.plant[p.INTEGRATORS]:
        yield from _new(fit, {p.TREND: (0.0,)})


def _curve(fit: Fit, index: int, count: int = 1) -> Iterator[Vector]:
    if index in p.used_inputs(fit.plant):
        yield from _next(fit, p.slot(index, p.CURVES), p.MOST_CURVES, count)


def _bend(fit: Fit, count: int = 1) -> Iterator[Vector]:
    if not fit.plant[p.INTEGRATORS]:
        yield from _next(fit, p.BENDS, p.MOST_BENDS, count)


def _friction(fit: Fit) -> Iterator[Vector]:
    if p.order(fit.plant) > 1:
        yield from _new(fit, {p.FRICTION: (-4.0, -3.0, -2.0, -1.0), p.STIFFNESS: (1.0, 2.5)})


def _drag(fit: Fit) -> Iterator[Vector]:
    if p.order(fit.plant) > 1:
        yield from _next(fit, p.DRAG, 2, 2)


def _slew(fit: Fit) -> Iterator[Vector]:
    """A limit on the speed, also in place of all the faster lags, which pass for one."""
    halves, slowest = (
        np.log(fit.record.top_speed / fit.record.pace * np.array([0.7, 0.95])),
        _real_rates(fit)[:1],
    )
    for plant in _new(fit, {p.SLEW: (0.0,), p.SLEW + 1: tuple(halves)}):
        yield plant
        if len(slowest):
            yield _reshaped(fit, _with_rates(fit, plant, slowest))


def _backlash(fit: Fit, index: int) -> Iterator[Vector]:
    if index in p.used_inputs(fit.plant):
        yield from _new(fit, {p.slot(index, p.BACKLASH): tuple(np.linspace(-4.0, -0.5, 8))})


def _dead_zone(fit: Fit, index: int, at_zero: bool = False) -> Iterator[Vector]:
    low, high, _, zero = fit.record.input_facts[index]
    if index in p.used_inputs(fit.plant) and (low <= zero <= high or not at_zero):
        places = (np.nan,) if at_zero else tuple(np.linspace(low, high, 8))
        yield from _new(fit, {p.slot(index, p.DEAD_ZONE): places, p.slot(index, p.DEAD_WIDTH): (-2.0, -0.7)})


def _kink(fit: Fit, index: int) -> Iterator[Vector]:
    """Another slope below some level of the input, in place of any curve."""
    (low, high), first = fit.record.input_facts[index, :2], p.slot(index, p.DEAD_ZONE)
    if index in p.used_inputs(fit.plant) and np.isnan(fit.plant[first + 1]):
        for level, slope in product(np.linspace(low, high, 6)[1:-1], (-0.7, 0.7)):
            plant = _with(fit.plant, {first: low, first + 1: math.log(2 * (level - low)), first + 2: slope})
            p.paths(plant)[index, p.CURVES : p.ZEROS] = np.nan
            yield plant


def _clamp(fit: Fit, levels: tuple[float, float]) -> Iterator[Vector]:
    """A saturation at a level where the output was seen to stick."""
    for at, level in zip((p.FLOOR, p.CEILING), levels, strict=True):
        yield from _new(fit, {at: (level,)}) if math.isfinite(level) else ()
