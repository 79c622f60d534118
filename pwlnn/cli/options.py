"""Arguments and options that several commands share."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from pwlnn.errors import OptionError
from pwlnn.files import PLOT, check_destination
from pwlnn.numerics.aside import forks_allowed


def _drawable(path: Path | None) -> Path | None:
    if path is not None and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise OptionError(f"Cannot draw to {path}. End the name with .png, .svg or .pdf.")
    check_destination(path, PLOT)
    return path


CONTROLLERS = ("controller", "predictive controller")
"""The kinds of saved file that hold one."""

Logs = Annotated[list[Path], Argument(metavar="LOG...", help="Log files.", show_default=False)]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A saved model.", show_default=False)]
Inputs = Annotated[
    list[str], Option("--input", "-u", help="An input column: its name, or its number from 1. Repeats.")
]
Outputs = Annotated[
    list[str], Option("--output", "-y", help="An output column: its name, or its number from 1. Repeats.")
]
Disturbances = Annotated[
    list[str] | None,
    Option("--disturbance", "-d", help="A column that acts on the plant but is not ours to move. Repeats."),
]
Reference = Annotated[
    list[str] | None,
    Option("--reference", "-r", help="The set point during a log in closed loop, one for each output."),
]
Time = Annotated[str | None, Option("--time", help="The time column.", rich_help_panel="Log")]
TimeUnit = Annotated[
    str | None, Option("--time-unit", help="Its unit: us, ms, s, min or h.", rich_help_panel="Log")
]
Dt = Annotated[
    float | None, Option("--dt", help="The period in seconds; overrides the log's.", rich_help_panel="Log")
]
Seed = Annotated[int, Option("--seed", min=0, help="Seed of the random numbers.")]
Jobs = Annotated[int | None, Option("--jobs", help="Cores to use.", show_default="all")]
PlotFile = Annotated[
    Path | None, Option("--plot", metavar="FILE", callback=_drawable, help="Draw it to a .png, .svg or .pdf.")
]
Prefix = Annotated[str, Option("--prefix", help="The start of every name in the C code.")]
FixedPoint = Annotated[
    bool, Option("--fixed-point", help="Also write the PID in integer C, for small processors.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead of text.")]


def on_all_cores(context: Context, jobs: int | None) -> AbstractContextManager[None]:
    """Allow work aside, if the command is the whole process."""
    return forks_allowed(jobs if context.obj else 1)
