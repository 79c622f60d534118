"""The search among the `parameters`' structures: from the best first guesses, wherever the evidence leads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from pwlnn.arrays import Matrix, Vector
from pwlnn.identification import parameters as p
from pwlnn.identification.climbing import MOST_ROUNDS, Step, climb
from pwlnn.identification.events import KINDS, more_events, without_needless
from pwlnn.identification.kalman import LANES
from pwlnn.identification.likelihood import PARTS, Fit, Likelihood
from pwlnn.identification.moves import Move, jumps_in_time, simpler_moves
from pwlnn.identification.record import MANY_MOVES, Record
from pwlnn.identification.starts import COLOUR, calm_guesses, first_guesses, held_guesses
from pwlnn.numerics.parallel import Progress, quiet, run_tasks

GLANCE, LOOK, FINISH = 4, 10, 40
"""Epochs: for a first sight of a structure, for one that is then near the best, and for one that is ahead."""
NEAR = 12.0
"""A structure this far behind in the criterion still has some weight, and gets a closer look."""
BEHIND = 0.4
"""A climb is hopeless if its first round lacks this share of what another has gained."""
STARTS = 5
SOON = 0.1
"""A dead time within this share of a piece is short."""
MOST_UNANSWERED = 0.4
"""A long dead time that leaves this share of the moves unanswered has paired one move with another's answer."""
BUDGET = 2.5e8
"""For one climb, in rows times slots times the work of a row. A plant that needs more is one for a network."""
CROWD = 3
"""Among so many inputs, a move of one is first tried alone."""
SATURATING_ROWS = 4000
"""However long a log is, it counts for no more rows than this (Miller and Dunson, 2019)."""
LOADS = (0.0, 3.0)
"""A move starts under the load as it is, and under one this much larger in logarithm, which forgives more."""


@dataclass(frozen=True, eq=False)
class Selection:
    """The best fit of every structure that was tried, from the likeliest down, under the record's `dispersion`."""

    fits: list[Fit]
    dispersion: float

    @classmethod
    def of(cls, tried: Sequence[Fit]) -> "Selection":
        """The dispersion is that of the closest fit: a poorer one's also counts what the others explain."""
        tried = sorted(tried, key=_criterion)
        distinct = {_structure(fit): fit for fit in reversed(tried)}
        dispersion = max(tried[0].evidence.dispersion, cls.coarseness(tried[0].record))
        return cls(sorted(distinct.values(), key=lambda fit: fit.evidence.criterion(dispersion)), dispersion)

    @staticmethod
    def coarseness(record: Record) -> float:
        """The least dispersion. With rows enough, any flaw would be certain, however little it matters."""
        return 1 + len(record) / SATURATING_ROWS

    @property
    def best(self) -> Fit:
        return self.fits[0]

    @property
    def scores(self) -> Vector:
        return np.array([fit.evidence.criterion(self.dispersion) for fit in self.fits])


def begin(likelihood: Likelihood, blank: Vector, jobs: int | None, closed: bool) -> list[Fit]:
    """Fits from the likeliest first guesses that differ in dead time, sign or order. The best comes first."""
    distinct: dict[bytes, Vector] = {}
    for plant in likelihood.ranked(first_guesses(likelihood.record, blank)):
        gains, delays = p.paths(plant)[:, [p.GAIN, p.DELAY]].T
        distinct.setdefault(np.append(gains > 0, [*delays.round(), p.order(plant)]).tobytes(), plant)
    starts = list(distinct.values())[:STARTS]
    if closed:
        held = np.array([likelihood.with_gains(plant) for plant in held_guesses(likelihood.record, blank)])
        starts.append(likelihood.ranked(held)[0])
    fits = run_tasks(partial(likelihood.fit, epochs=LOOK), starts, jobs)
    if min(map(_lateness, fits)) > SOON and not likelihood.given:
        p.paths(prompt := blank.copy())[:, p.DELAY] = 0.1
        fits.append(likelihood.fit(likelihood.ranked(first_guesses(likelihood.record, prompt))[0], LOOK))
    dispersion = max(min(fits, key=_criterion).evidence.dispersion, Selection.coarseness(likelihood.record))
    fits.sort(key=lambda fit: fit.evidence.criterion(dispersion))
    return [likelihood.fit(fits[0].plant, FINISH), *fits[1:]]


def select(
    starts: list[Fit],
    moves: Sequence[Move],
    jobs: int | None,
    events: bool = True,
    curves: Sequence[Move] = (),
    progress: Progress = quiet,
) -> Selection:
    """Climb from the best of `starts`, and from the best of the other sign if that is anywhere near.

    `curves` at the output rule out the other nonlinear parts, and either kind can mimic the other well enough to
    hold a climb. So each gets its own, unless many moves have put it far behind by its first round.
    An input that repeats itself fits at many dead times, so a long one is also checked against a short one.
    """
    record, tell = starts[0].record, cache(progress)

    def goes_on(tried: list[Fit]) -> bool:
        if len(tried) >= 100:
            tell(f"over {len(tried) // 100 * 100} structures tried")
        return _affordable(tried)

    def first_round(start: Fit) -> list[Fit]:
        return climb(start, _steps(record, moves, events), _criterion, jobs, goes_on, rounds=1)

    def pursued(lead: Fit, own: Sequence[Move], anyway: bool = False) -> list[Fit]:
        least = min(map(_criterion, tried))
        if not (anyway or _criterion(lead) < least + 4 * NEAR + BEHIND * (_criterion(starts[0]) - least)):
            return []
        return climb(lead, _steps(record, own, events), _criterion, jobs, goes_on, rounds=MOST_ROUNDS - 1)

    tried = first_round(starts[0])
    straight = min((one for one in tried if p.is_straight(one.plant)), key=_criterion, default=tried[0])
    curved = climb(straight, [partial(_moved, move=move) for move in curves], _criterion, jobs, rounds=2)
    leads = [(tried[0], moves), (curved[0], [*moves, *curves])]
    tried += curved
    for lead, own in sorted(leads, key=lambda pair: _criterion(pair[0])):
        if lead is not (starts[0] if own is moves else straight):
            tried += pursued(lead, own, record.moves < MANY_MOVES)
    turned = [one for one in starts[1:] if _signs(one) != _signs(min(tried, key=_criterion))]
    if turned and _criterion(turned[0]) < _criterion(starts[0]) + 4 * NEAR:
        tried += (glance := first_round(turned[0]))
        tried += pursued(glance[0], moves) if glance[0] is not turned[0] else []
    prompt = [one for one in starts if _lateness(one) < SOON]
    if prompt and _lateness(min(tried, key=_criterion)) > SOON:
        # With events, a load step could stand in for the answer to a lone step.
        steps = _steps(
            record, [move for move in moves if not jumps_in_time(move)], events and record.moves > 2
        )
        tried += climb(prompt[0], steps, _criterion, jobs, _affordable)
    return Selection.of([one for one in tried + starts if _unanswered(one) < MOST_UNANSWERED] or tried)


def undisturbed(rival: Fit, blank: Vector, moves: Sequence[Move], jobs: int | None) -> Fit:
    """Another start than the `rival`'s: the structure that the free run needs, with a load added last.

    A load can take up whatever a simple structure misses, and then no single move shows what that is.
    """
    likelihood = rival.likelihood.with_events(replace(rival.likelihood.events, steps={}))
    delays = np.nan_to_num(np.expm1(p.paths(rival.plant)[:, p.DELAY])).clip(0, 1 / rival.record.pace)
    guesses = np.array([likelihood.with_gains(plant) for plant in calm_guesses(rival.record, blank, delays)])
    # A free run would bend the dead times and the first state to any flaw.
    guesses[:, p.MOTION] = rival.plant[p.MOTION]
    calm = Likelihood(
        rival.record, likelihood.events, (p.MOTION, *(p.slot(index, p.DELAY) for index in range(len(delays))))
    )
    start = calm.fit(calm.ranked(guesses)[0], FINISH)
    # The errors of a free run are slow, so each part of the record is hardly more than one of them.
    criterion = partial(_criterion, dispersion=len(rival.record) / PARTS / 2)
    plant = climb(start, _steps(rival.record, moves, False), criterion, jobs, _affordable, rounds=3)[0].plant
    starts = np.tile(plant, (3 * LANES, 1))
    starts[:, p.SENSOR], starts[:, p.LOAD] = (
        np.log(rival.record.noise),
        plant[p.SENSOR] - np.tile(np.arange(LANES), 3),
    )
    starts[LANES:, [p.DRIFT, p.LEAK]] = plant[p.SENSOR] - 2, np.log(rival.record.pace) / 2
    starts[-LANES:, [p.DRIFT, p.LEAK]] = np.log(1.5 * rival.record.noise), COLOUR
    return likelihood.fit(likelihood.ranked(starts)[0], FINISH)


def _affordable(tried: list[Fit]) -> bool:
    rows = (len(fit.free) * ((p.order(fit.plant) + 2) ** 2 + len(fit.record.u)) for fit in tried)
    return len(tried[0].record) * sum(rows) < BUDGET


def _steps(record: Record, moves: Sequence[Move], events: bool) -> list[Step[Fit]]:
    steps: list[Step[Fit]] = [partial(_moved, move=move) for move in (*moves, *simpler_moves(len(record.u)))]
    return steps + [partial(_eventful, kind=kind) for kind in (*KINDS, None)] * events


def _moved(fit: Fit, move: Move) -> Fit | None:
    starts: Matrix = np.array(list(move(fit)))
    if not len(starts):
        return None
    starts = np.vstack([starts + more * (np.arange(starts.shape[1]) == p.LOAD) for more in LOADS])
    start = fit.likelihood.ranked(starts)[0]
    return (
        _attempt(fit.likelihood, start, fit) if len(fit.record.u) < CROWD or _pays_alone(start, fit) else None
    )


def _pays_alone(start: Vector, fit: Fit) -> bool:
    """Whether a move pays while the inputs that it leaves alone are held, which takes a fraction of the time."""
    same = (np.nan_to_num(p.paths(start)) == np.nan_to_num(p.paths(fit.plant))).all(axis=1)
    same &= (np.isnan(p.paths(start)) == np.isnan(p.paths(fit.plant))).all(axis=1)
    if same.all() or not same.any():
        return True
    held = tuple(np.flatnonzero(np.append(np.zeros(p.INPUTS), same.repeat(p.PER_INPUT))).tolist())
    glance = Likelihood(fit.record, fit.likelihood.events, fit.likelihood.given + held).fit(
        start, GLANCE // 2
    )
    more = len(fit.likelihood.free(start)) - len(fit.free)
    gain = (fit.evidence.deviance - glance.evidence.deviance) / max(
        fit.evidence.dispersion, Selection.coarseness(fit.record)
    )
    return gain > NEAR / 2 * (more or 1)


def _eventful(fit: Fit, kind: str | None) -> Fit | None:
    events = more_events(fit, kind) if kind else without_needless(fit)
    return (
        None
        if events == fit.likelihood.events
        else _attempt(fit.likelihood.with_events(events), fit.plant, fit)
    )


def _attempt(likelihood: Likelihood, plant: Vector, rival: Fit) -> Fit:
    fit = likelihood.fit(plant, GLANCE)
    for epochs, behind in ((LOOK, NEAR), (FINISH, 0.0)):
        if not fit.converged and _criterion(fit) < _criterion(rival) + behind:
            fit = likelihood.fit(fit.plant, epochs)
    return fit


def _criterion(fit: Fit, dispersion: float = 1.0) -> float:
    return fit.evidence.criterion(max(dispersion, Selection.coarseness(fit.record)))


def _lateness(fit: Fit) -> float:
    return (
        max((p.lag(fit.plant, index) for index in p.used_inputs(fit.plant)), default=0)
        / fit.record.piece_length
    )


def _unanswered(fit: Fit) -> float:
    """The largest share of an input's moves whose answer would come after the record has ended."""
    moves = np.cumsum(np.diff(fit.record.u, prepend=fit.record.u[:, :1])[:, ::-1] ** 2, axis=1)
    lags = {
        index: int(np.clip(p.lag(fit.plant, index), 0, len(fit.record) - 1))
        for index in p.used_inputs(fit.plant)
    }
    return max(
        (
            moves[index, lag] / (moves[index, -1] + 1e-300)
            for index, lag in lags.items()
            if lag > SOON * len(fit.record)
        ),
        default=0.0,
    )


def _signs(fit: Fit) -> bytes:
    return (p.paths(fit.plant)[:, p.GAIN] > 0).tobytes()


def _structure(fit: Fit) -> tuple[object, ...]:
    delays = np.nan_to_num(p.paths(fit.plant)[:, p.DELAY]).round()
    return (
        np.isnan(fit.plant).tobytes(),
        _signs(fit),
        fit.plant[p.INTEGRATORS],
        len(fit.likelihood.events),
        *delays,
    )
