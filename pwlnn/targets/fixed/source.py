"""A bundle's c/fixed/ folder: each loop's integer C, checked against the float law, and a self-test."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pwlnn.edge.selftest import Check
from pwlnn.errors import ExportError
from pwlnn.targets.c_printer import render
from pwlnn.targets.fixed.law import AT_REST, MOST_PERCENT, NOTCH_BITS, QUARTER, FixedLaw, Span
from pwlnn.targets.fixed.running import Running
from pwlnn.targets.subject import Subject

TOLERANCE = 1e-3
"""Of the actuator's range."""
RUNS, STEPS, KEPT_RUNS = 24, 100, 3
"""The self-test has the kept runs and one with extreme inputs, which fits a microcontroller's flash."""
LARGEST = 2**31 - 1


def fixed_folder(subject: Subject, prefix: str) -> tuple[dict[str, bytes], list[Check]]:
    """The files by name, and how far each loop is from the float law."""
    files, checks, cases = dict[str, str](), [], {}
    for index, loop in enumerate(subject.loops):
        pid, output = loop.controller, subject.outputs[loop.output]
        name = f"{prefix}_fixed{index + 1 if index else ''}"
        if not (subject.identified or pid.setpoints or (pid.knots and not pid.source)):
            raise ExportError(
                f"Integers need the range of {output.name}. Export the controller with its model, "
                'or give it "setpoints": the lowest and the highest.'
            )
        ends = (output.low, output.high, *(pid.setpoints or ()))
        spans = [(min(ends), max(ends))]
        spans += [
            (subject.inputs[i].low, subject.inputs[i].high) for i in subject.measured if pid.disturbances
        ]
        law = FixedLaw.of(pid, spans[0], spans[1:])
        runs = [_run(law, rows) for rows in _trials(law, spans)]
        checks.append(_check(law, runs, output.name))
        wild = np.random.default_rng(0).choice([-LARGEST, LARGEST, 0], (STEPS + 1, 1 + len(spans)))
        cases[name] = np.array([*runs[:KEPT_RUNS], _run(law, wild, MOST_PERCENT)])
        files |= fixed_source(law, name)
    files["selftest.c"] = render("fixed_selftest.c", cases=cases)
    files["Makefile"] = render("Makefile", sources=[f"{name}.c" for name in cases])
    return {f"c/fixed/{name}": text.encode() for name, text in files.items()}, checks


def fixed_source(law: FixedLaw, name: str) -> dict[str, str]:
    """The header and the source. The table keeps only what differs from row to row."""
    lines = law.table.lines
    columns = {f"{gain}_shift": one.shift for gain, one in lines.items() if len(set(one.shift)) > 1}
    varying = [
        gain
        for gain, one in lines.items()
        if len({*zip(one.at, one.shift, strict=True)}) > 1 or any(one.slope)
    ]
    columns |= {"end": law.table.ends} if varying else {}
    columns |= {f"{gain}_{part}": getattr(lines[gain], part) for gain in varying for part in ("at", "slope")}
    values = {"law": law, "name": name, "columns": columns, "rows": np.transpose(list(columns.values()))}
    values |= {"AT_REST": AT_REST, "QUARTER": QUARTER, "NOTCH_BITS": NOTCH_BITS}
    return {f"{name}.{kind}": render(f"fixed.{kind}", **values) for kind in "hc"}


def _scales(law: FixedLaw) -> NDArray:
    return 2.0 ** np.array([law.y_bits, law.y_bits, *law.d_bits])


def _trials(law: FixedLaw, spans: Sequence[Span]) -> list[NDArray]:
    """Rows of set point, measurement and disturbances in counts, about levels throughout their `spans`.

    Their steps, ramps, swings and noise are sized to the gains, so that the actuator is at a limit only now and then.
    The first row has the first input in place of a set point.
    """
    rng, pid, trials, time = np.random.default_rng(4), law.pid, [], np.arange(STEPS + 1)
    ranges = np.array([spans[0], (pid.law.low, pid.law.high), *spans[1:]])
    widths = np.ptp(ranges, axis=1)
    for run, levels in enumerate(rng.permuted(np.linspace(ranges[:, 0], ranges[:, 1], RUNS), axis=0)):
        kp, ki, kd, tf = np.abs(pid.gains_at(levels[pid.source])) / [widths[1], widths[1], widths[1], 1]
        band = min(1 / (kp + ki * pid.dt * STEPS / 10), widths[0])
        swing = np.sin(time * rng.uniform(0.02, 0.2)) / (3 / band + kd / (tf + 5 * pid.dt))
        y = levels[0] + swing + rng.normal(size=len(time)) / (50 / band + 20 * kd / (tf + pid.dt))
        r = levels[0] + (
            2 * swing if run % 3 == 2 else band * np.repeat(rng.uniform(-0.7, 0.7, STEPS), 20)[time]
        )
        d = (
            levels[2:]
            + widths[2:] * np.repeat(rng.uniform(-0.2, 0.2, (STEPS, len(spans) - 1)), 15, axis=0)[time]
        )
        counts = np.column_stack([r, y, d]) * _scales(law)
        counts[0, 0] = levels[1] * 2.0**law.u_bits
        trials.append(np.clip(np.round(counts), -LARGEST, LARGEST).astype(np.int64))
    return trials


def _run(law: FixedLaw, rows: NDArray, percent: int = 100) -> NDArray:
    """`rows` with a further column: the trim, and then each result."""
    (u, y, *d), *samples = rows.tolist()
    running = Running(law, u, y, d, percent)
    return np.column_stack([rows, [percent, *(running.step(*one) for one in samples)]])


def _check(law: FixedLaw, runs: list[NDArray], name: str) -> Check:
    pid, error = law.pid.with_limits(law.pid.law.low, law.pid.law.high), 0.0
    for run in runs:
        (_, y, *d), *samples = (run[:, :-1] / _scales(law)).tolist()
        pid.reset(run[0, 0] / 2.0**law.u_bits, y, d)
        exact = [pid.step(r, y, d) for r, y, *d in samples]
        error = max(error, np.abs(run[1:, -1] / 2.0**law.u_bits - exact).max())
    allowed = TOLERANCE * (pid.law.high - pid.law.low)
    if not error <= allowed:
        raise ExportError(
            f"In 32-bit integers, {pid.input.name} would differ from the float law by {error:.3g}, where "
            f"{allowed:.3g} is allowed: the gains are too high for how far {name} reaches from 0. Subtract any "
            "large offset from it, or tune with a longer `tune(dt=)`, or export without `fixed_point=`."
        )
    return Check(f"integer C, {pid.input.name}", float(error), allowed)
