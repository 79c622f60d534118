"""First guesses, by least squares on band-passed signals, which takes every dead time at once.

Each band gives its own answer: the low ones are bent by drift, and the high ones by noise and by any
controller in the loop. The likelihood then picks among them.
"""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.typing import NDArray

from pwlnn.arrays import Indices, Matrix, Vector
from pwlnn.identification import parameters as p
from pwlnn.identification.record import Record
from pwlnn.numerics.compiled import kernel

BANDS = 6
SLOW_LAGS, LAG_RATIOS = np.array([0.15, 0.6, 2.5]), (3.0, 20.0)
"""The slower rate over the pace, and the faster over the slower."""
RIVAL_DELAYS, MOST_AFAR = 3, 4
JOINTLY = 6
"""A dead time is sought jointly with so many other regressors. More are taken out beforehand."""
LONGEST_DELAY = 2000
DELAY_SHARE = 0.6
"""A dead time may take this share of a piece."""
COLOUR = -1.5
"""The logarithm of a usual rate of a sensor's filter."""
FASTEST = 3.0
"""The rate of a lag that is as good as none."""


def longest_delay(record: Record) -> int:
    return max(min(int(DELAY_SHARE * record.piece_length), LONGEST_DELAY), 1)


def first_guesses(record: Record, blank: Vector) -> Matrix:
    """Plants of first and second order. Dead times that `blank` has are kept."""
    guesses: list[Vector] = []
    for rate in np.geomspace(record.pace / 2, 1.0, BANDS):
        y, *u = (_band_passed(signal, record.edges, math.exp(-rate)) for signal in (record.y, *record.u))
        past = np.array([np.append(np.zeros(lag), y[: len(y) - lag]) for lag in (1, 2)])
        for order in (1, 2):
            for delays, weights in _regressions(y, past[:order], np.array(u), blank, longest_delay(record)):
                plant = with_poles(blank, np.roots(np.append(1.0, -weights[:order])), len(record))
                if np.isfinite(plant[p.LAGS : p.INPUTS]).any():
                    p.paths(plant)[:, p.DELAY] = np.log1p(delays + 0.1 * np.isnan(p.paths(blank)[:, p.DELAY]))
                    p.paths(plant)[:, p.GAIN] = p.signed(weights[order:] / p.scales(plant, record)[-1])
                    guesses += _with_noises(plant, record, rate)
    return np.array(guesses)


def calm_guesses(record: Record, blank: Vector, delays: Vector) -> Matrix:
    """Two lags on a grid, from rest and with no load, at no dead time, at `delays`, and with one of several
    inputs acting from afar. The gains are still open."""
    guesses = []
    afar = np.eye(len(delays))[: MOST_AFAR * (len(delays) > 1)] / record.pace / 2
    for slow, ratio, late in product(record.pace * SLOW_LAGS, LAG_RATIOS, (0 * delays, delays, *afar)):
        plant = with_poles(blank, np.exp(-slow * np.array([1.0, ratio])), len(record))
        own = p.paths(plant)
        own[:, p.DELAY] = np.where(np.isnan(own[:, p.DELAY]), np.log1p(0.1 + late), own[:, p.DELAY])
        own[:, p.GAIN], plant[[p.SENSOR, p.MOTION]] = p.SMALL, (-2.0, -3.0)
        guesses.append(plant)
    return np.array(guesses)


def held_guesses(record: Record, blank: Vector) -> Matrix:
    """Plants that would fall without a controller, which hides that from least squares. The gains are still open."""
    guesses: list[Vector] = []
    for rate, delay in product(np.geomspace(record.pace / 2, 0.05, 3), (0.5, 3.0)):
        plant = with_poles(blank, np.exp([rate, -rate]), len(record))
        own = p.paths(plant)
        own[:, p.DELAY], own[:, p.GAIN] = np.nan_to_num(own[:, p.DELAY], nan=math.log1p(delay)), p.SMALL
        guesses.append([*_with_noises(plant, record, 2 * rate)][-1])  # The richest noise misleads least.
    return np.array(guesses)


def with_poles(blank: Vector, poles: NDArray, rows: int) -> Vector:
    """`blank` with these poles of the z-plane, or with the nearest that a plant can have."""
    plant, rates = blank.copy(), -np.log(np.where(poles.imag, poles, np.maximum(poles.real, 1e-9)) + 0j)
    lags, pairs = np.sort(rates[poles.imag == 0].real.clip(-1, FASTEST)), rates[poles.imag > 0]
    plant[p.LAGS : p.LAGS + len(lags)] = np.append(
        np.arcsinh(lags[:1] * rows), np.log(lags[1:].clip(1 / rows))
    )
    ringing = np.column_stack([np.abs(pairs), np.clip(pairs.real / np.abs(pairs), 0.01, 1)])
    plant[p.PAIRS : p.PAIRS + ringing.size] = np.log(ringing).ravel()
    return plant


def _with_noises(plant: Vector, record: Record, rate: float) -> Iterator[Vector]:
    """The plant under a load that outweighs the sensor's noise below `rate`, under a far weaker one, and with that
    and noise that a filter has coloured."""
    scales = p.scales(plant, record)
    load = (
        record.noise * rate * np.prod(np.hypot(scales[1:] / scales[:-1], rate)[: p.order(plant)]) / scales[-1]
    )
    for share, motion in ((1.0, -1.0), (0.03, -3.0)):
        plant[[p.SENSOR, p.LOAD, p.MOTION]] = math.log(record.noise), math.log(share * load), motion
        yield plant.copy()
    plant[[p.DRIFT, p.LEAK]] = math.log(1.5 * record.noise), COLOUR
    yield plant


def _regressions(
    y: Vector, past: Matrix, u: Matrix, blank: Vector, longest: int
) -> Iterator[tuple[Vector, Vector]]:
    """Dead times, and the weights of the past outputs and of the inputs: the best, and rivals for each input."""
    given, first = np.expm1(p.paths(blank)[:, p.DELAY]).round(), int(blank[p.EARLIEST])

    def columns(delays: Vector) -> Matrix:
        lags = np.clip(first + delays, 0, len(y)).astype(int)
        return np.vstack(
            [past, *(np.append(np.zeros(n), v[: len(y) - n]) for n, v in zip(lags, u, strict=True))]
        )

    delays, rivals = np.nan_to_num(given), list[Vector]()
    for _ in range(min(len(u), 2)):
        rivals = []
        for index in np.flatnonzero(np.isnan(given)):
            others = np.delete(columns(delays), len(past) + index, axis=0)
            target = y
            if len(others) > JOINTLY:
                target, others = (
                    y - np.linalg.lstsq(others @ others.T, others @ y, rcond=None)[0] @ others,
                    past,
                )
            best = (
                best_shifts(target, u[index], others, np.arange(max(first, 0), first + longest + 1)) - first
            )
            delays[index] = best[0]
            rivals += [np.where(np.arange(len(u)) == index, other, delays) for other in best[1:]]
    for each in [delays, *rivals[: RIVAL_DELAYS * 2]]:
        regressors = columns(each)
        yield each, np.linalg.lstsq(regressors @ regressors.T, regressors @ y, rcond=None)[0]


def best_shifts(target: Vector, signal: Vector, others: Matrix, shifts: Indices) -> Indices:
    """The few `shifts` at which `signal`, that much later, explains most of `target` beside the `others`."""
    values, vectors = np.linalg.eigh(others @ others.T)
    basis = (vectors / np.sqrt(np.maximum(values, 1e-14 * values.max(initial=0) + 1e-300))).T @ others
    size = 1 << (len(target) + int(np.abs(shifts).max())).bit_length()
    spectra = np.fft.rfft(np.vstack([target - target @ basis.T @ basis, basis]), size)
    products = np.fft.irfft(spectra * np.fft.rfft(signal, size).conj())[:, shifts]
    power = np.append(0.0, np.cumsum(signal**2))
    inside = power[np.clip(len(signal) - shifts, 0, len(signal))] - power[np.clip(-shifts, 0, len(signal))]
    explained = products[0] ** 2 / np.maximum(
        inside - np.sum(products[1:] ** 2, axis=0), 1e-9 * power[-1] + 1e-300
    )
    padded = np.pad(explained, 1, constant_values=-1.0)
    peaks = np.flatnonzero((explained > padded[:-2]) & (explained >= padded[2:]))
    return shifts[peaks[np.argsort(-explained[peaks], kind="stable")[:RIVAL_DELAYS]]]


@kernel
def _band_passed(signal: Vector, edges: Indices, pole: float) -> Vector:
    """The signal's moves within each piece, through three lags."""
    out = np.zeros(len(signal))
    first = second = third = 0.0
    for piece in range(len(edges) - 1):
        for k in range(edges[piece], edges[piece + 1]):
            first = pole * first + (signal[k] - signal[k - 1] if k > edges[piece] else 0.0)
            second = pole * second + (1 - pole) * first
            out[k] = third = pole * third + (1 - pole) * second
    return out
