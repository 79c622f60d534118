"""What there is to know about a PID block.

For small changes every block is `kp + ki/s + kd s/(1 + tf s)`, with s = (1 - 1/z) / dt. Blocks differ in the
period, filter and set-point weight that they allow, in their units, and in what they do at a limit.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pwlnn.arrays import Matrix
from pwlnn.controllers.blocks.law import CLAMPS


class Filter(NamedTuple):
    """The derivative filters that a law allows: tf = time + Td / ratio, with a ratio from `least` to `most`."""

    time: float = 0.0
    least: float = math.inf
    most: float = math.inf

    def applied(self, gains: Matrix, ratio: Any = None) -> Matrix:
        """`gains` (... x 4) with this filter: by default, its quickest."""
        kp, kd = gains[..., 0], gains[..., 2]
        tf = self.time * (kd != 0) + np.abs(kd / np.where(kp == 0, np.inf, kp)) / (
            self.most if ratio is None else ratio
        )
        return np.concatenate([gains[..., :3], tf[..., None]], axis=-1)


OWN_FILTER = Filter(least=1.0, most=10.0)
"""Td / tf is the most, unless noise is limited."""


class Terms(NamedTuple):
    """A controller in a block's own units of measurement and output, with times in seconds.

    The gains are not negative: `reverse` says that more output lowers the measurement. `span` is the
    measurement's, and `reach` is the error beyond which the block gives up PID control.
    """

    kp: float
    ki: float
    kd: float
    tf: float
    weight: float
    dt: float
    low: float
    high: float
    reverse: bool
    span: tuple[float, float]
    reach: float


@dataclass(frozen=True)
class Block:
    name: str
    title: str
    source: str
    """Where its law was read."""
    gains: tuple[str, str, str]
    """Its names for kp, ki and kd or, if it is `ideal`, for Kc, Ti and Td."""
    others: Callable[[Terms], dict[str, Any]]
    """Its further settings. A name may end in a unit, in brackets."""
    code: Callable[[dict[str, str], Terms], str] | None = None
    """Lines to paste, from the settings as text."""
    remark: str = ""
    ideal: bool = False
    seconds: float = 1.0
    """In its unit of time."""
    full_output: float | None = None
    """Its output at full power. With None, its output is the logged one."""
    output_unit: str = ""
    measures: str = ""
    """What it measures in: "% of span", "degC", or by default the log's unit."""
    period: Callable[[float], float] = float
    """Its usual period, from that of the log."""
    keeps: Callable[[float], float] = float
    """The period that it keeps, if asked for this one."""
    period_known: bool = True
    """False if neither a setting nor its maker fixes the period, without which derivative action is a guess."""
    filter: Callable[[float], Filter] = lambda dt: Filter()
    """From its period."""
    weights: tuple[float, ...] | None = (1.0,)
    """The set-point weights that it has, or None for any from 0 to 1."""
    derivative_weight: float = 0.0
    at_limits: int = CLAMPS
    reach: float = math.inf
    """The default of `Terms.reach`."""
    may_delay: float = 0.0
    """Seconds by which it may hold back a change of its output."""
    heats_only: bool = False
    signed: bool = False
    """Whether it takes negative gains for reverse action."""

    def nearest_weight(self, weight: float) -> float:
        """Its largest set-point weight that is no more than this, or else its least."""
        weights = self.weights or (weight,)
        return max((one for one in weights if one <= weight), default=min(weights))

    def allows(self, weight: float, lag: float = 1.0) -> bool:
        """Whether it has this set-point weight and lag."""
        return lag == 1 and weight == self.nearest_weight(weight)
