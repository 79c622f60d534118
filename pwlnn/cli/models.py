"""`identify` and `validate`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import pwlnn
from pwlnn.cli.options import (
    Disturbances,
    Inputs,
    Jobs,
    Json,
    Logs,
    ModelFile,
    Outputs,
    PlotFile,
    Reference,
    Seed,
    clock_options,
    on_all_cores,
)
from pwlnn.cli.output import say, show, stale_bundle, warn
from pwlnn.files import check_destination, saved_kind
from pwlnn.numerics.aside import aside
from pwlnn.signatures import spliced

commands = typer.Typer()

Reader = Callable[[], Any]

_PANEL = "Model"
_SEARCHED = "searched"


@spliced(clock=clock_options)
def log_reader(
    logs: Logs,
    inputs: Inputs,
    outputs: Outputs,
    disturbances: Disturbances = None,
    reference: Reference = None,
    *,
    clock: dict[str, Any],
) -> Reader:
    """The logs' options, as a call that reads them once the other options are checked."""
    return lambda: pwlnn.read_logs(
        logs, inputs, outputs, disturbances=disturbances, reference=reference, **clock
    )


def identify_options(
    effort: Annotated[
        str, Option("--effort", help="quick, normal or thorough.", rich_help_panel=_PANEL)
    ] = "normal",
    activation: Annotated[
        str, Option("--activation", help="sls, relu, tanh, sigmoid or gaussian.", rich_help_panel=_PANEL)
    ] = "sls",
    neurons: Annotated[
        int | None,
        Option(
            "--neurons",
            help="Neurons per output; 0 is linear ARX.",
            show_default=_SEARCHED,
            rich_help_panel=_PANEL,
        ),
    ] = None,
    na: Annotated[
        int | None, Option("--na", help="Past outputs.", show_default=_SEARCHED, rich_help_panel=_PANEL)
    ] = None,
    nb: Annotated[
        list[int] | None,
        Option(
            "--nb",
            help="Lags of the input; once, or per input.",
            show_default=_SEARCHED,
            rich_help_panel=_PANEL,
        ),
    ] = None,
    delay: Annotated[
        list[int] | None,
        Option(
            "--delay",
            help="First lag of the input, in samples; once, or per input.",
            show_default=_SEARCHED,
            rich_help_panel=_PANEL,
        ),
    ] = None,
    model_dt: Annotated[
        float | None,
        Option(
            "--model-dt",
            help="The model's period in seconds.",
            show_default="the log's",
            rich_help_panel=_PANEL,
        ),
    ] = None,
    seed: Seed = 0,
    jobs: Jobs = None,
) -> dict[str, Any]:
    """The keywords of `pwlnn.identify`."""
    return {name: value for name, value in locals().items() if value not in (None, [])}


@commands.command()
@spliced(read=log_reader, options=identify_options)
def identify(
    context: typer.Context,
    read: Reader,
    *,
    out: Annotated[Path, Option("--out", "-o", help="Where to save the model.")] = Path("model.json"),
    options: dict[str, Any],
    as_json: Json = False,
) -> None:
    """Find a plant model in one log or several."""
    check_destination(out, saved_kind("model"))
    with on_all_cores(context, options.get("jobs")):
        logs = aside(read)
        model = pwlnn.identify(logs(), progress=say, **options)
    pwlnn.save(model, out)
    show(model, as_json)
    warn(stale_bundle(out))
    say(f"Saved {out}. Next: pwlnn validate, with another log, or pwlnn tune.")


@commands.command()
@spliced(clock=clock_options)
def validate(
    model_file: ModelFile,
    logs: Logs,
    init: Annotated[
        int | None,
        Option("--init", min=1, help="Output rows that start the free run.", show_default="up to 50"),
    ] = None,
    horizon: Annotated[int, Option("--horizon", min=1, help="The k of the k-step score.")] = 10,
    out: Annotated[Path | None, Option("--out", "-o", help="Write the free run to this CSV file.")] = None,
    inputs: Annotated[
        list[str] | None, Option("--input", "-u", help="Input columns.", show_default="the model's names")
    ] = None,
    outputs: Annotated[
        list[str] | None, Option("--output", "-y", help="Output columns.", show_default="the model's names")
    ] = None,
    disturbances: Disturbances = None,
    reference: Reference = None,
    *,
    clock: dict[str, Any],
    plot: PlotFile = None,
    as_json: Json = False,
) -> None:
    """Score a model on logs: free run, one step and k steps ahead, beside linear ARX."""
    from pwlnn.models.validation import free_run_file

    model = pwlnn.load(model_file, "model")
    check_destination(out, free_run_file(model))
    acting = [signal.name for signal in model.inputs]  # The actuators, and then the disturbances.
    inputs = inputs or acting[: len(acting) - len(disturbances or ())]
    data = pwlnn.read_logs(
        logs,
        inputs,
        outputs or [signal.name for signal in model.outputs],
        disturbances=disturbances or [name for name in acting[len(inputs) :] if name not in inputs],
        reference=reference,
        expected_dt=model.dt,
        **clock,
    )
    for log in data:
        for note in log.notes:
            say(f"{log.source}: {note}")
    validation = pwlnn.validate(model, data, init=init, horizon=horizon)
    if out is not None:
        validation.write_csv(out)
    show(validation, as_json, plot)
