"""Figures as images for the page. In an `img`, nothing in one can act on the page."""

import base64
import io
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from matplotlib import rcParams, style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, NullFormatter, NullLocator
from matplotlib.transforms import offset_copy

from pwlnn.report.canvas import STYLE
from pwlnn.results import spelled

PAD, DIGIT = 4, 0.64
"""The points between a plot and its numbers, and the width of a digit in font sizes."""
_SVG: dict[Any, Any] = {
    "axes.titley": 1.0,
    "svg.fonttype": "none",
    "svg.hashsalt": "pwlnn",
    "path.simplify_threshold": 0.25,
}
_LINE_TO = re.compile(
    r"\nL (\d+\.\d\d)\d* (\d+\.\d\d)\d* (?=\n)"
)  # Further digits would be half of the file.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def data_urls(figures: Iterable[Callable[[], Figure]], most_bytes: int = 400_000) -> list[str]:
    """As SVG or, where that takes over `most_bytes`, in pixels."""
    # The user's own style, which may be dark or need LaTeX, has no say here.
    with style.context(["default", STYLE, _SVG]), warnings.catch_warnings():
        # The browser draws the text, with whatever font has these letters.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        return [_data_url(figure(), most_bytes) for figure in figures]


def _data_url(figure: Figure, most_bytes: int) -> str:
    marks = {axis: _marks(axis) for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)}
    for axes in figure.axes:
        _without_ticks(axes, marks)
    text = io.StringIO()
    FigureCanvasSVG(figure).print_svg(text, metadata={"Date": None})  # `savefig` would draw it twice.
    svg = _NOT_XML.sub(" ", _LINE_TO.sub(r"L\1 \2", text.getvalue()))
    kind, content = "svg+xml", svg.encode(errors="replace")
    if len(content) > most_bytes:
        pixels = io.BytesIO()
        figure.savefig(pixels, format="webp", dpi=130)
        kind, content = "webp", pixels.getvalue()
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _marks(axis: Axis) -> dict[float, str]:
    """The places of the grid's lines, and their numbers."""
    if isinstance(locator := axis.get_major_locator(), AutoLocator):
        locator.set_params(nbins=5)
    places, formatter = list(axis.get_majorticklocs()), axis.get_major_formatter()
    if not isinstance(axis.get_minor_formatter(), NullFormatter):
        places += list(axis.get_minorticklocs())
    texts, (low, high) = formatter.format_ticks(places), sorted(axis.get_view_interval())
    texts = spelled(places) if formatter.get_offset() else texts
    return {place: text for place, text in zip(places, texts, strict=True) if low <= place <= high}


def _without_ticks(axes: Axes, marks: dict[Any, dict[float, str]]) -> None:
    """A grid and plain numbers in their place. Making and measuring ticks would take half of a page's time."""
    figure: Any = axes.figure.figure
    size, (x, y) = rcParams["font.size"], (marks[axis] for axis in (axes.xaxis, axes.yaxis))
    column = axes.get_shared_x_axes().get_siblings(axes)
    width = DIGIT * size * max((len(text) for one in column for text in marks[one.yaxis].values()), default=0)
    across, up = axes.get_xaxis_transform(), axes.get_yaxis_transform()
    for lines, along in (([[(at, 0), (at, 1)] for at in x], across), ([[(0, at), (1, at)] for at in y], up)):
        grid = LineCollection(lines, transform=along, colors="#e7e7e7", linewidths=0.8, zorder=0.5)
        axes.add_collection(grid, autolim=False)

    below, left = offset_copy(across, figure, 0, -PAD, "points"), offset_copy(up, figure, -PAD, 0, "points")
    shown = axes.xaxis.get_tick_params()
    for at, text in x.items() if shown.get("labelbottom", shown.get("labelleft", True)) else ():
        axes.text(at, 0, text, transform=below, ha="center", va="top", in_layout=at == max(x))
    widest = max(y.values(), key=len, default="")
    for at, text in y.items() if axes.yaxis.get_tick_params().get("labelleft", True) else ():
        axes.text(0, at, text, transform=left, ha="right", va="center_baseline", in_layout=text == widest)

    axes.xaxis.set_label_coords(0.5, 0, offset_copy(axes.transAxes, figure, 0, -2 * PAD - size, "points"))
    axes.yaxis.set_label_coords(0, 0.5, offset_copy(axes.transAxes, figure, -2 * PAD - width, 0, "points"))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set(major_locator=NullLocator(), minor_locator=NullLocator(), major_formatter=NullFormatter())
    axes.spines[:].set_in_layout(False)
