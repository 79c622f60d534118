"""The gains in use, as their owner types them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from pwlnn.controllers.blocks.catalogue import block_named, plain
from pwlnn.controllers.blocks.description import OWN_FILTER
from pwlnn.controllers.pid.controller import PID
from pwlnn.errors import OptionError

Typed: TypeAlias = str | Mapping[str, float] | Sequence[float]
"""Such as "kp=2 ki=0.1", the same as a mapping, or the three gains in order."""

_SETTING = re.compile(r"(?:([a-z_]+)\s*[=:]?\s*)?([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)", re.IGNORECASE)
_OTHERS = {
    "tf": "tf", "tdfiltratio": "ratio", "alpha": "ratio", "dt": "dt", "cycle": "dt",
    "b": "weight", "setpointweight": "weight", "pweighting": "weight", "beta": "weight",
}  # fmt: skip


def parsed(typed: Typed, block: str | None) -> tuple[dict[str, float], bool]:
    """The values by role (p, i, d, tf, ratio, dt and weight), and whether i and d are times."""
    pairs = _pairs(typed)
    own = block_named(block) if block else None
    ideal = own.ideal if own else any(plain(name) in ("ti", "td") for name, _ in pairs)
    names = own.gains if own else ("Kc", "Ti", "Td") if ideal else ("kp", "ki", "kd")
    roles = {"kc": "p", "kp": "p", **_OTHERS}
    for spelling in ("pid", ("", "ti", "td") if ideal else ("", "ki", "kd"), map(plain, names)):
        roles |= {name: role for name, role in zip(spelling, "pid", strict=True) if name}
    if len(pairs) <= 3 and not any(name for name, _ in pairs):
        pairs = list(zip("pid", (value for _, value in pairs), strict=False))
    values = {roles.get(plain(name), ""): value for name, value in pairs}
    if (
        "" in values
        or len(values) < len(pairs)
        or not values.get("p")
        or not np.isfinite([*values.values()]).all()
    ):
        example = "{}=2.5 {}=30 {}=0".format(*names)
        raise OptionError(f"Cannot read the present gains, {typed}. Write each once, as in {example}.")
    return values, ideal


def _pairs(typed: Typed) -> list[tuple[str, float]]:
    if isinstance(typed, str):
        text = re.sub(r"^\s*M30[14]\b", "", typed)
        pairs = [(name, float(value)) for name, value in _SETTING.findall(text)]
        return [] if _SETTING.sub("", text).strip(" ,;\n\t") else pairs
    try:
        given = typed.items() if isinstance(typed, Mapping) else (("", value) for value in typed)
        return [(str(name), float(value)) for name, value in given]
    except (TypeError, ValueError):
        return []


def typed_pid(typed: Typed, blank: PID, sign: float) -> PID:
    """In the block of `blank` and its units, or else in the log's. The loop runs, so it has the plant's `sign`."""
    values, ideal = parsed(typed, blank.block.block.name if blank.block else None)
    p, i, d = (abs(values.get(role, 0.0)) for role in "pid")
    dt = values.get("dt", blank.dt)
    if blank.block:
        kp, ki, kd = blank.block.parallel(p, i, d)
        tf = blank.block.block.filter(dt).applied(np.array([kp, ki, kd, 0.0]))[3]
    else:
        kp, ki, kd = (p, p / i if i else 0.0, p * d) if ideal else (p, i, d)
        tf = kd / kp / OWN_FILTER.most
    tf = values.get("tf", values["ratio"] * kd / kp if "ratio" in values else tf)
    weight = values.get("weight", 1.0)
    gains = np.array([[sign * kp, sign * ki, sign * kd, tf]])
    return replace(blank, dt=dt, setpoint_weight=weight, notch=None).with_table(gains)
