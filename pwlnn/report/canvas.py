"""The look of every plot, and the table from a result's type to its drawing."""

from functools import singledispatch
from typing import Any

from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogFormatter, NullFormatter

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
GREY = "#777777"

STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=[BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY]),
    "axes.grid": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.3,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "text.parse_math": False,  # A `$` in a signal's name is text.
}


@singledispatch
def draw(result: object, figure: Figure) -> None:
    """Draw `result` on an empty figure, and set the figure's size. Plot modules register with this."""
    raise NotImplementedError(f"{type(result).__name__} has no plot.")


def with_plain_labels(figure: Figure) -> Figure:
    """A log axis writes its labels as formulas, which STYLE turns off."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(axis.get_major_formatter(), LogFormatter):
            low, high = sorted(axis.get_view_interval())
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("{x:g}" if high < 5 * low else NullFormatter())
    return figure
