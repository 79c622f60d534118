"""`autotune`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import pwlnn
from pwlnn.cli.design import typed
from pwlnn.cli.models import identify_options
from pwlnn.cli.options import FixedPoint, Json, Prefix
from pwlnn.cli.output import say, show
from pwlnn.cli.tuning_options import Present, TuningCommand, controller_options, present_gains, tuning_options
from pwlnn.errors import OptionError
from pwlnn.signatures import spliced

commands = typer.Typer()


@commands.command(cls=TuningCommand)
@spliced(identifying=identify_options, tuning=tuning_options, chosen=controller_options)
def autotune(
    context: typer.Context,
    port: Annotated[str, Argument(help="Such as /dev/ttyACM0 or COM3.", show_default=False)],
    out: Annotated[
        Path, Option("--out", "-o", metavar="DIR", help="The folder for the log and the results.")
    ],
    trip: Annotated[
        tuple[float, float], Option(metavar="LO HI", help="The measurement must stay within these.")
    ],
    safe: Annotated[float, Option(metavar="VALUE", help="The actuator's value at the end.")],
    identifying: dict[str, Any],
    tuning: dict[str, Any],
    chosen: dict[str, Any],
    dt: Annotated[float, Option(help="The period in seconds, of the test and of the controller.")] = 1.0,
    patience: Annotated[
        float | None, Option(help="Seconds in which the plant must first answer.", show_default="640 periods")
    ] = None,
    actuator: Annotated[
        str | None, Option("--input", "-u", help="The actuator, if there are several.")
    ] = None,
    sensor: Annotated[str | None, Option("--output", "-y", help="The sensor, if there are several.")] = None,
    baud: Annotated[int, Option(min=1, help="The port's speed.")] = 115200,
    present: Present = None,
    prefix: Prefix = "pwlnn",
    fixed_point: FixedPoint = False,
    as_json: Json = False,
) -> None:
    """Test an unknown plant on a serial port, tune a controller, and prove it. Needs --range and --limits."""
    for name, flag, what in (
        ("setpoints", "--range", "the set points"),
        ("limits", "--limits", "the actuator"),
    ):
        if len(tuning[name] or ()) != 1:
            raise OptionError(f"Give {flag} LO HI once, for {what}: there is no log to take it from.")
        tuning[name] = tuning[name][0]
    tuning["control_dt"] = tuning.pop("dt")
    result = pwlnn.autotune(
        port, out, trip=trip, safe=safe, dt=dt, patience=patience, input=actuator, output=sensor, baud=baud,
        progress=say, command=typed(context), present=present_gains(present), prefix=prefix, fixed_point=fixed_point,
        **identifying, **tuning, **chosen,
    )  # fmt: skip
    show(result, as_json)
