"""`linearize`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import pwlnn
from pwlnn.cli.options import Json, ModelFile, PlotFile, assignments, clock_options
from pwlnn.cli.output import print_json, say, show, warn, write_plot
from pwlnn.cli.tuning_options import Hold, LoopName
from pwlnn.errors import OptionError
from pwlnn.signatures import spliced

commands = typer.Typer()


@commands.command()
@spliced(clock=clock_options)
def linearize(
    model_file: ModelFile,
    at: Annotated[
        list[str] | None,
        Option("--at", metavar="OUT=VALUE", help="An equilibrium, by an output or an input. Repeats."),
    ] = None,
    loop: LoopName = None,
    hold: Hold = None,
    log: Annotated[
        Path | None,
        Option("--log", help="List the linear regions that this log visits.", rich_help_panel="Log"),
    ] = None,
    row: Annotated[
        int | None,
        Option("--row", min=0, help="The local model at this data row, from 0.", rich_help_panel="Log"),
    ] = None,
    *,
    clock: dict[str, Any],
    plot: PlotFile = None,
    as_json: Json = False,
) -> None:
    """Local linear models: across the range of the data, at one equilibrium, or along a log."""
    if (log and (at or loop or hold)) or (row is not None and not log):
        raise OptionError("Give --log, with or without --row, or else --at, --loop and --hold.")
    from pwlnn.models.loop import has_one_loop

    model, held = pwlnn.load(model_file, "model"), assignments(hold, "--hold")
    if log:
        names = ([signal.name for signal in side] for side in (model.inputs, model.outputs))
        data = pwlnn.read_log(log, *names, **clock, expected_dt=model.dt)
        for note in data.notes:
            say(note)
        show(pwlnn.visited_regions(model, data) if row is None else _at_row(model, data, row), as_json, plot)
    elif at:
        only = model.outputs[0].name if len(model.outputs) == 1 else None
        values = assignments(at, "--at", only)
        inputs = {name: values.pop(name) for name in list(values) if name in (u.name for u in model.inputs)}
        show(pwlnn.linearize(model, values, held | inputs), as_json, plot)
    elif loop or has_one_loop(model, held):
        show(pwlnn.static_curve(model, loop, held), as_json, plot)
    else:
        pairing = pwlnn.pair_signals(model, held)
        if plot:
            write_plot(pairing, plot)
        warn(message for curve in pairing.curves for message in curve.warnings)
        if as_json:
            print_json({"pairing": pairing.summary(), "loops": [curve.summary() for curve in pairing.curves]})
        else:
            print(*pairing.curves, pairing, sep="\n\n")


def _at_row(model: Any, data: Any, row: int) -> Any:
    """The file's rows are not the samples, where some were dropped or moved."""
    if row >= len(data.row_times):
        raise OptionError(f"{data.source} has no row {row}. Give 0 to {len(data.row_times) - 1}.")
    return pwlnn.linearize(model, data=data, row=int(abs(data.t - data.row_times[row]).argmin()))
