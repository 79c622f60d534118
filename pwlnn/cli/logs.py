"""`inspect`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import pwlnn
from pwlnn.cli import options
from pwlnn.cli.output import show
from pwlnn.signatures import spliced

commands = typer.Typer()


@commands.command()
@spliced(clock=options.clock_options)
def inspect(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="A log file.", show_default=False)],
    inputs: options.Inputs = [],  # noqa: B006
    outputs: options.Outputs = [],  # noqa: B006
    disturbances: options.Disturbances = None,
    reference: options.Reference = None,
    *,
    clock: dict[str, Any],
    plot: options.PlotFile = None,
    as_json: options.Json = False,
) -> None:
    """What is in a log, and whether it is fit for identification."""
    found = pwlnn.inspect_log(log, inputs, outputs, disturbances=disturbances, reference=reference, **clock)
    show(found, as_json, plot)
