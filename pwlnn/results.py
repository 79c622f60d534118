"""What every result can do: print as a short table, give its numbers as JSON, and plot itself."""

import os
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
        from pwlnn.report import plot

        return plot(self)


def table(rows: Iterable[Sequence[object]], headers: Sequence[str] = ()) -> str:
    """Rows as aligned text, with numbers to four digits and None as a dash."""
    from tabulate import tabulate

    cells = [[f"{cell:.4g}" if isinstance(cell, float) else cell for cell in row] for row in rows]
    return tabulate(
        cells, headers, tablefmt="simple" if headers else "plain", disable_numparse=True, missingval="-"
    )


def shell_line(words: Iterable[object]) -> str:
    """`words` quoted for this system's shell."""
    texts = [repr(word).removesuffix(".0") if isinstance(word, float) else str(word) for word in words]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)
