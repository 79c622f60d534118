"""Any result as a figure."""

import pkgutil
from importlib import import_module
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from pwlnn.report.canvas import STYLE, draw, with_plain_labels

# Each `*_plots` module registers its drawings with `canvas.draw`.
for _module in pkgutil.iter_modules([str(Path(__file__).parent)]):
    if _module.name.endswith("_plots"):
        import_module(f"pwlnn.report.{_module.name}")


def render(result: object) -> Figure:
    """`result` on a figure that belongs to no window, for files and the report."""
    with rc_context(STYLE):
        return _draw_on(Figure(), result)


def plot(result: object) -> Figure:
    """`result` on a pyplot figure, which notebooks and `pyplot.show` display."""
    from matplotlib import pyplot

    with rc_context(STYLE):
        return _draw_on(pyplot.figure(), result)


def _draw_on(figure: Figure, result: object) -> Figure:
    draw(result, figure)
    return with_plain_labels(figure)
