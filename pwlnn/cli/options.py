"""Arguments and options that several commands share."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from pwlnn.errors import OptionError
from pwlnn.files import PLOT, check_destination
from pwlnn.numerics.aside import forks_allowed


def _drawable(path: Path | None) -> Path | None:
    if path is not None and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise OptionError(f"Cannot draw to {path}. End the name with .png, .svg or .pdf.")
    check_destination(path, PLOT)
    return path


Pair = tuple[float, float] | None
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


def clock_options(
    time: Annotated[str | None, Option("--time", help="The time column.", rich_help_panel="Log")] = None,
    time_unit: Annotated[
        str | None, Option("--time-unit", help="Its unit: us, ms, s, min or h.", rich_help_panel="Log")
    ] = None,
    dt: Annotated[
        float | None,
        Option("--dt", help="The period in seconds; overrides the log's.", rich_help_panel="Log"),
    ] = None,
) -> dict[str, Any]:
    """The keywords of `read_log` that say when its rows were taken."""
    return locals()


def on_all_cores(context: Context, jobs: int | None) -> AbstractContextManager[None]:
    """Allow work aside, if the command is the whole process."""
    return forks_allowed(jobs if context.obj else 1)


def assignments(texts: list[str] | None, option: str, default: str | None = None) -> dict[str, float]:
    values = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")
        key = name.strip() or default
        try:
            number = float(value)
        except ValueError:
            key = None
        if key is None:
            raise OptionError(f'Cannot read {option} "{text}". Write it as NAME=VALUE, such as T1=45.5.')
        if key in values:
            raise OptionError(f"{option} gives {key} twice. Give one value for each signal.")
        values[key] = number
    return values
