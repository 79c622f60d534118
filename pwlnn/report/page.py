"""The report: one HTML file with no script, which loads nothing."""

import base64
import io
import re
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, NullLocator

import pwlnn
from pwlnn.errors import PwlnnError
from pwlnn.models.static_curve import StaticCurve, static_curve
from pwlnn.models.validation import Validation
from pwlnn.numerics.aside import aside
from pwlnn.report import brief_words, page_tables, page_words
from pwlnn.report.canvas import STYLE, with_plain_labels
from pwlnn.report.figures import render
from pwlnn.report.findings import Findings, controller_file
from pwlnn.report.model_plots import draw_output, mark_split, output_height
from pwlnn.results import as_flags

MOST_LOGS = 4
"""Further logs appear only in the plots of the free run."""
SVG_BYTES = 2_000_000
"""For all plots together. One that needs more than its share is drawn in pixels."""
_SVG: dict[Any, Any] = {
    "axes.titley": 1.0,
    "svg.fonttype": "none",
    "svg.hashsalt": "pwlnn",
    "path.simplify_threshold": 0.25,
}
_CODE = re.compile(r"(?<!\S)--[a-z][a-z-]+|`pwlnn [a-z]+`")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


Images: TypeAlias = dict[str, list[str]]


def page(design: Findings, images: Images) -> str:
    html = template().render(
        design=design,
        model=design.model,
        version=pwlnn.__version__,
        words=page_words,
        tables=page_tables,
        briefly=brief_words,
        controller_file=controller_file,
        curves=_curves(design),
        images=images,
    )
    return html.encode(errors="replace").decode()  # A file's name need not be valid Unicode.


@cache
def template() -> Template:
    templates = Environment(
        loader=PackageLoader("pwlnn.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # It is rendered too few times to repay that.
    )
    templates.filters["prose"] = _prose
    return templates.get_template("report.html")


def draw_images(design: Findings) -> Images:
    """The page's plots, by their sections. The briefs' are drawn here, since the text needs what they compute."""
    outputs = range(len(design.model.outputs) * bool(design.validation))
    groups: list[dict[str, list[Callable[[], Figure]]]] = [
        {"outputs": [partial(_output, design.validation, index) for index in outputs]},
        {
            "logs": [partial(_log, design, number) for number in range(min(len(design.logs), MOST_LOGS))],
            "curves": [partial(render, curve) for curve in _curves(design)],
        },
        {"tunings": [partial(render, one) for one in design.tunings or filter(None, [design.predictive])]},
        {"briefs": [partial(render, brief) for brief in design.briefs]},
    ]
    share = SVG_BYTES // sum(len(figures) for group in groups for figures in group.values())

    def drawn(group: dict[str, list[Callable[[], Figure]]]) -> Images:
        # The user's own style, which may be dark or need LaTeX, has no say here.
        with style.context(["default", STYLE, _SVG]), warnings.catch_warnings():
            # The browser draws the text, with whatever font has these letters.
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            return {name: [_image(figure(), share) for figure in figures] for name, figures in group.items()}

    others = [aside(partial(drawn, group)) for group in groups[:-1]]
    images = drawn(groups[-1])
    for other in others:
        images |= other()
    return images


def _prose(message: object) -> Markup:
    """A message that was written for a terminal, with its options and commands set as code."""
    return Markup(
        _CODE.sub(lambda found: f"<code>{found[0].strip('`')}</code>", escape(as_flags(str(message))))
    )


def _curves(design: Findings) -> list[StaticCurve]:
    """The static curve of each loop that was tuned or, after a refusal, that might have been."""
    if design.tunings:
        return [tuning.curve for tuning in design.tunings if tuning.curve]
    try:
        loops = [design.options.loop] if design.options.loop or not design.pairing else design.pairing.loops
        return [static_curve(design.model, loop, design.options.hold) for loop in loops]
    except PwlnnError:
        return []


def _log(design: Findings, number: int) -> Figure:
    figure, origin = render(design.logs[number]), design.model.origin
    figure.axes[0].set_title("", loc="left")
    figure.legends.clear()
    if blocks := [block for block in (origin.blocks if origin else ()) if block.log == number]:
        mark_split(figure, blocks)
    return figure


def _output(validation: Validation | None, index: int) -> Figure:
    assert validation is not None
    figure = Figure(figsize=(9, output_height(validation)))
    draw_output(validation, index, figure)
    with_plain_labels(figure)
    return figure


def _simplify(axes: Axes) -> None:
    """Ticks take most of a plot's time. Do without needless ones, and without measuring them for spines."""
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        if axis.get_scale() == "log" and high > 100 * low:
            axis.set_minor_locator(NullLocator())
        if isinstance(locator := axis.get_major_locator(), AutoLocator):
            locator.set_params(nbins=5)
    axes.spines[:].set_in_layout(False)


def _image(figure: Figure, most_bytes: int) -> str:
    """A figure as a data URL. In an `img`, nothing in it can act on the page."""
    for axes in figure.axes:
        _simplify(axes)
    text = io.StringIO()
    # `savefig` would draw it twice.
    FigureCanvasSVG(figure).print_svg(text, metadata={"Date": None})
    kind, content = "svg+xml", _NOT_XML.sub(" ", text.getvalue()).encode(errors="replace")
    if len(content) > most_bytes:
        pixels = io.BytesIO()
        figure.savefig(pixels, format="webp", dpi=130)
        kind, content = "webp", pixels.getvalue()
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
