"""The report: one HTML file with no script, which loads nothing."""

import re
from collections.abc import Iterable
from functools import cache, partial
from typing import TypeAlias

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape
from matplotlib.figure import Figure

import pwlnn
from pwlnn.errors import PwlnnError
from pwlnn.models.static_curve import StaticCurve, static_curve
from pwlnn.models.validation import Validation
from pwlnn.numerics.aside import aside
from pwlnn.report import brief_words, page_tables, page_words
from pwlnn.report.canvas import with_plain_labels
from pwlnn.report.figures import render
from pwlnn.report.findings import Findings, controller_file
from pwlnn.report.images import data_urls
from pwlnn.report.model_plots import draw_output, mark_split, output_height
from pwlnn.results import as_flags
from pwlnn.targets.cost import cost_of
from pwlnn.targets.subject import Subject

MOST_LOGS = 4
"""Further logs appear only in the plots of the free run."""
_CODE = re.compile(r"(?<!\S)--[a-z][a-z-]+|`pwlnn [a-z]+`")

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
        cost=cost_of(Subject.of(design.model, design.controllers)),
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


def model_images(design: Findings) -> Images:
    """The plots that need no controller, by their sections."""
    logs, validation = range(min(len(design.logs), MOST_LOGS)), design.validation
    outputs = (
        [partial(_output, validation, i) for i in range(len(design.model.outputs))] if validation else []
    )
    return {
        "logs": data_urls([partial(_log, design, number) for number in logs]),
        "outputs": data_urls(outputs),
    }


def controller_images(design: Findings) -> Images:
    """The briefs are drawn in this process, since the text needs what they compute."""

    def drawn(results: Iterable[object]) -> list[str]:
        return data_urls([partial(render, result) for result in results])

    curves = aside(partial(drawn, _curves(design)))
    tunings = aside(partial(drawn, design.tunings or filter(None, [design.predictive])))
    briefs = drawn(design.briefs)
    for tuning in design.tunings:  # It keeps its comparison, which would otherwise wait for the others.
        page_tables.methods(tuning)
    return {"briefs": briefs, "curves": curves(), "tunings": tunings()}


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


def _output(validation: Validation, index: int) -> Figure:
    figure = Figure(figsize=(9, output_height(validation)))
    draw_output(validation, index, figure)
    with_plain_labels(figure)
    return figure
