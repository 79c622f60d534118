"""Test signals for an experiment. Each gives `samples` values within `limits`, one per sample period.

`hold` sets the pace, in samples: about the plant's time constant suits most. It defaults to a fiftieth of
the signal, or for `steps` to one climb and descent.
"""

import math
from collections.abc import Sequence
from numbers import Integral

import numpy as np

from pwlnn.arrays import Vector
from pwlnn.errors import OptionError
from pwlnn.signals.data import MAX_SAMPLES

STRATA = 8


def steps(
    samples: int,
    limits: Sequence[float],
    hold: int | None = None,
    *,
    levels: int = 6,
    seed: int | None = None,
) -> Vector:
    """A staircase up through `levels` even levels and down again. With a `seed`, each pass is shuffled."""
    if not (isinstance(levels, Integral) and 2 <= levels <= 1000):
        raise OptionError(f"levels is {levels}. Give a whole number from 2 to 1000.")
    hold = _checked(samples, limits, hold, 2 * levels - 1)
    stairs = np.r_[np.arange(levels), np.arange(levels - 2, 0, -1)] / (levels - 1)
    passes = np.tile(stairs, (samples // (hold * len(stairs)) + 1, 1))
    if seed is not None:
        passes = np.random.default_rng(seed).permuted(passes, axis=1)
    return _scaled(passes.ravel()[np.arange(samples) // hold], limits)


def prbs(samples: int, limits: Sequence[float], hold: int | None = None, *, seed: int = 0) -> Vector:
    """The shortest maximum-length binary sequence that does not repeat, with each bit held `hold` samples.

    Two levels show a plant's dynamics, but nothing of its nonlinearity.
    """
    from scipy.signal import max_len_seq

    hold = _checked(samples, limits, hold)
    bits = max_len_seq(max(math.ceil(samples / hold).bit_length(), 2))[0]
    return _scaled(
        np.roll(bits, np.random.default_rng(seed).integers(len(bits)))[np.arange(samples) // hold], limits
    )


def aprbs(samples: int, limits: Sequence[float], hold: int | None = None, *, seed: int = 0) -> Vector:
    """Amplitude-modulated PRBS: random levels, each held from a quarter of `hold` to three times `hold`.

    Every eight levels have one in each eighth of the range, so that a short log still covers all of it.
    """
    hold, rng = _checked(samples, limits, hold), np.random.default_rng(seed)
    count = STRATA * (samples // (STRATA * max(hold // 4, 1)) + 1)
    strata = rng.permuted(np.tile(np.arange(STRATA), (count // STRATA, 1)), axis=1).ravel()
    ends = np.cumsum(np.ceil(hold * np.exp(rng.uniform(np.log(0.25), np.log(3.0), count))))
    levels = (strata + rng.random(count)) / STRATA
    return _scaled(levels[np.searchsorted(ends, np.arange(samples), side="right")], limits)


def multisine(samples: int, limits: Sequence[float], hold: int | None = None, *, seed: int = 0) -> Vector:
    """One period of equal sines, at every harmonic whose half period is at least `hold` samples.

    The phases are the best of several random draws: the one that puts most power within the limits.
    """
    hold, rng = _checked(samples, limits, hold), np.random.default_rng(seed)
    if samples < 3:
        raise OptionError(f"samples is {samples}. A multisine needs at least 3.")
    lines = min(max(samples // (2 * hold), 1), (samples - 1) // 2)
    draws = (np.fft.irfft(np.r_[0, np.exp(2j * np.pi * rng.random(lines))], samples) for _ in range(16))
    wave = min(draws, key=np.ptp)
    return _scaled((wave - wave.min()) / np.ptp(wave), limits)


SIGNALS = {signal.__name__: signal for signal in (steps, prbs, aprbs, multisine)}


def _checked(samples: int, limits: Sequence[float], hold: int | None, pieces: int = 50) -> int:
    """The hold to use."""
    if np.shape(limits) != (2,) or not -math.inf < limits[0] < limits[1] < math.inf:
        raise OptionError(f"The limits are {limits}. Give two finite numbers, the lower first.")
    for name, value in (("samples", samples), ("hold", 1 if hold is None else hold)):
        if not (isinstance(value, Integral) and 1 <= value <= MAX_SAMPLES):
            raise OptionError(f"{name} is {value}. Give a whole number of samples from 1 to {MAX_SAMPLES:,}.")
    return math.ceil(samples / pieces) if hold is None else hold


def _scaled(shares: Vector, limits: Sequence[float]) -> Vector:
    low, high = map(float, limits)
    return np.clip(low * (1 - shares) + high * shares, low, high)
