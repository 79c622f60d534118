"""`design`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import pwlnn
from pwlnn.cli.models import Reader, identify_options, log_reader
from pwlnn.cli.options import FixedPoint, Json, Prefix, on_all_cores
from pwlnn.cli.output import say, show, warn
from pwlnn.cli.tuning_options import Present, TuningCommand, controller_options, present_gains, tuning_options
from pwlnn.errors import ExportError, TuningError
from pwlnn.numerics.aside import aside
from pwlnn.results import shell_line
from pwlnn.signatures import spliced

commands = typer.Typer()


@commands.command(cls=TuningCommand)
@spliced(read=log_reader, identifying=identify_options, tuning=tuning_options, chosen=controller_options)
def design(
    context: typer.Context,
    read: Reader,
    out: Annotated[
        Path, Option("--out", "-o", metavar="DIR", help="The folder for the results.", show_default=False)
    ],
    identifying: dict[str, Any],
    tuning: dict[str, Any],
    chosen: dict[str, Any],
    present: Present = None,
    prefix: Prefix = "pwlnn",
    fixed_point: FixedPoint = False,
    as_json: Json = False,
) -> None:
    """The whole job: from logs to a model, a controller, a device bundle and a report."""
    options: dict[str, Any] = {
        **identifying,
        **tuning,
        **chosen,
        "present": present_gains(present),
        "prefix": prefix,
        "fixed_point": fixed_point,
    }
    try:
        with on_all_cores(context, identifying.get("jobs")):
            logs = aside(read)
            result = pwlnn.design(logs(), out, progress=say, command=typed(context), **options)
    except (TuningError, ExportError) as refusal:
        kept = refusal.design  # type: ignore[union-attr]
        warn(kept.warnings)
        say(f"\n{kept.model}\n")
        raise
    show(result, as_json)


def typed(context: typer.Context) -> str:
    """The command line that gives the same result, without the options that are at their defaults."""
    words = [
        "pwlnn",
        context.info_name,
        *(
            f"./{log}" if str(log)[0] == "-" else log
            for log in context.params.get("logs") or [context.params["port"]]
        ),
    ]
    for option in context.command.params:
        value = context.params.get(option.name or "")
        if option.name in ("logs", "port", "jobs", "as_json") or value in (None, (), [], option.default):
            continue
        flag = min(option.opts, key=len)
        for one in value if option.multiple else [value]:
            words += [flag] if one is True else [flag, *(one if isinstance(one, tuple) else [one])]
    return shell_line(words)
