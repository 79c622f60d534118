"""What every result can do: print as a short table, give its numbers as JSON, and plot itself."""

import math
import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, SupportsFloat

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FLAGS = {
    "setpoints=": "--range", "derivative=False": "--pi", "tune(dt=)": "--control-dt", "y0=": "--start",
    "block=": "--for", "disturbances=": "-d", "reference=": "-r", "weights=": "--weight",
    "feedforward=False": "--no-feedforward", "notch=False": "--no-notch",
}  # fmt: skip
_SAME_NAME = (
    "activation|closed_loop_time|controller|output_limits|"
    "delay|dt|dwell|effort|fixed|fixed_point|hold|init|limits|load|loop|method|model_dt|ms|na|nb|"
    "neurons|noise_limit|rate_limit|schedule_on|seed|setpoint_weight|band|output_span|present|span|upset|"
    "time|time_unit|patience|safe|trip"
)
_KEYWORD = re.compile(rf"`(?:({'|'.join(map(re.escape, _FLAGS))})|({_SAME_NAME})=(?:True|'?([^`]*?)'?))`")


class Result:
    """Subclasses define `__str__` and `summary`. Dataclasses pass `repr=False` to keep this `repr`."""

    def __str__(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self)

    def summary(self) -> dict[str, Any]:
        """The result's numbers, as `--json` prints them."""
        raise NotImplementedError

    def plot(self) -> "Figure":
        """Draw the result. The figure shows in a notebook; elsewhere use its `savefig` or `pyplot.show`."""
        from pwlnn.report.figures import plot

        return plot(self)


def table(rows: Iterable[Sequence[object]], headers: Sequence[str] = ()) -> str:
    """Rows as aligned text, with numbers to four digits and None as a dash."""
    from tabulate import tabulate

    cells = [[f"{cell:.4g}" if isinstance(cell, float) else cell for cell in row] for row in rows]
    return tabulate(
        cells, headers, tablefmt="simple" if headers else "plain", disable_numparse=True, missingval="-"
    )


def spelled(levels: Iterable[SupportsFloat]) -> list[str]:
    """Levels of one signal as text: with four digits, or more if they share an offset."""
    values = list(map(float, levels))
    width = max(values, default=0.0) - min(values, default=0.0)
    offset = max(map(abs, values)) / width if 0 < width < math.inf else 1.0
    return [f"{value:.{int(min(max(4 + math.log10(offset), 4), 15))}g}" for value in values]


def as_flags(message: str) -> str:
    """`message` for someone at the command line.

    Computing modules name an option by its Python keyword, in backquotes and with an equals sign. Here
    `limits=` becomes --limits, `neurons=0` becomes --neurons 0, and `loop='Q:T'` becomes --loop Q:T.
    """

    def flag(found: re.Match[str]) -> str:
        return _FLAGS.get(found[1]) or f"--{found[2].replace('_', '-')} {found[3] or ''}".strip()

    return _KEYWORD.sub(flag, message)


def shell_line(words: Iterable[object]) -> str:
    """`words` quoted for this system's shell."""
    texts = [repr(word).removesuffix(".0") if isinstance(word, float) else str(word) for word in words]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)
