"""`compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from pwlnn.cli import options
from pwlnn.cli.output import say, show
from pwlnn.errors import OptionError
from pwlnn.files import check_destination
from pwlnn.signatures import spliced

commands = typer.Typer()


def _split(values: list[str], kind: type, name: str) -> list:
    """The items of an option that may repeat, or list them with commas."""
    try:
        return [kind(item) for value in values for item in value.split(",")]
    except ValueError:
        raise OptionError(f'Cannot read {name} "{" ".join(values)}". Give numbers, between commas.') from None


@commands.command()
@spliced(clock=options.clock_options)
def compare(
    logs: options.Logs,
    inputs: options.Inputs,
    outputs: options.Outputs,
    disturbances: options.Disturbances = None,
    activation: Annotated[list[str], Option(help="Activations, between commas.", show_default="all")] = [],  # noqa: B006
    neurons: Annotated[list[str], Option(help="Sizes, between commas.")] = ["4,8,16"],  # noqa: B006
    learning_rate: Annotated[
        list[str], Option(help="Use gradient descent, at these rates.", show_default="LM")
    ] = [],  # noqa: B006
    repeats: Annotated[int, Option(help="Runs of each, on new splits and starts.")] = 10,
    epochs: Annotated[
        int | None, Option(help="The most epochs.", show_default="200; 20000 of descent")
    ] = None,
    goal: Annotated[
        float | None, Option(help="The loss to count epochs to.", show_default="automatic")
    ] = None,
    checkpoint: Annotated[list[str], Option(help="Epochs at which the CSV gives the loss.")] = [],  # noqa: B006
    static: Annotated[
        bool, Option("--static", help="The rows are separate cases, even with a time.")
    ] = False,
    classify: Annotated[
        bool | None,
        Option("--classify/--regress", help="Whether the output is two classes.", show_default=False),
    ] = None,
    na: Annotated[int | None, Option(min=0, max=200, help="Past outputs.", rich_help_panel="Log")] = None,
    nb: Annotated[
        int | None, Option(min=1, max=200, help="Lags of each input.", rich_help_panel="Log")
    ] = None,
    delay: Annotated[int | None, Option(min=0, help="The inputs' first lag.", rich_help_panel="Log")] = None,
    *,
    clock: dict[str, Any],
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE", help="Write every run to this CSV.")
    ] = None,
    plot: options.PlotFile = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    as_json: options.Json = False,
) -> None:
    """Train activations x sizes x repeats on a log or a table, and say which differences are real."""
    from pwlnn.numerics.activations import ACTIVATIONS
    from pwlnn.signals.log import read_logs
    from pwlnn.studies.comparison import RUNS_FILE
    from pwlnn.workflows import compare as workflow
    from pwlnn.workflows.cases import is_log, log_cases, table_cases

    inputs = [*inputs, *(disturbances or ())]  # A fit makes no difference between them.
    timed = any(option is not None for option in (na, nb, delay, *clock.values()))
    if timed and (static or classify):
        raise OptionError(
            "--static and --classify take the rows as separate cases. Leave out the log's options."
        )
    check_destination(out, RUNS_FILE)
    sizes, rates = _split(neurons, int, "--neurons"), _split(learning_rate, float, "--learning-rate")
    checkpoints = _split(checkpoint, int, "--checkpoint")
    if timed or (not static and not classify and is_log(logs[0], inputs, outputs)):
        data = read_logs(logs, inputs, outputs, **clock)
        cases = log_cases(data, na=na, nb=nb, delay=delay, jobs=jobs, progress=say)
    else:
        cases = table_cases(logs, inputs, outputs, classify)
    result = workflow.compare(
        cases, activations=_split(activation, str, "--activation") or list(ACTIVATIONS), neurons=sizes,
        learning_rates=rates, repeats=repeats, epochs=epochs, goal=goal, checkpoints=checkpoints, seed=seed,
        jobs=jobs, progress=say,
    )  # fmt: skip
    if out is not None:
        result.to_csv(out)
    show(result, as_json, plot)
