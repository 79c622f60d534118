"""`export`, `bench`, `record`, `run`, `device`."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import pwlnn
from pwlnn.cli.options import FixedPoint, Json, Pair, PlotFile, Prefix, Seed
from pwlnn.cli.output import print_json, say, show

commands = typer.Typer()


@commands.command()
def export(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A saved model, or a controller to export without one.")
    ],
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="The bundle's folder.")],
    controllers: Annotated[
        list[Path] | None, Argument(metavar="CONTROLLER", help="A saved controller for each loop.")
    ] = None,
    prefix: Prefix = "pwlnn",
    fixed_point: FixedPoint = False,
    as_json: Json = False,
) -> None:
    """Write the device bundle: ONNX graphs, C code and a runner."""
    subject, loaded = pwlnn.load(model), [pwlnn.load(path, "controller") for path in controllers or ()]
    if hasattr(subject, "wiring"):
        subject, loaded = None, [subject, *loaded]
    show(pwlnn.export(out, subject, loaded or None, prefix=prefix, fixed_point=fixed_point), as_json)


@commands.command()
def bench(
    model: Annotated[
        Path | None,
        Argument(metavar="[MODEL]", help="Time this saved model or controller instead.", show_default=False),
    ] = None,
    neurons: Annotated[list[int] | None, Option(help="A size. Repeats.", show_default="8, 32, 128")] = None,
    inputs: Annotated[int, Option(help="The networks' number of inputs.")] = 5,
    batch: Annotated[list[int] | None, Option(help="A batch size. Repeats.", show_default="1, 1024")] = None,
    backend: Annotated[
        list[str] | None, Option(help="onnx, numba or c. Repeats.", show_default="all")
    ] = None,
    provider: Annotated[str, Option(help="cpu, cuda or tensorrt, or a list: cpu,cuda.")] = "cpu",
    rounds: Annotated[int, Option(help="Interleaved rounds.")] = 21,
    plot: PlotFile = None,
    as_json: Json = False,
) -> None:
    """Time each activation's inference on this machine, or a model's or a controller's step."""
    from pwlnn.workflows import bench as harness

    timings = harness.bench(
        pwlnn.load(model) if model else None,
        neurons=neurons or harness.SIZES,
        inputs=inputs,
        batches=batch,
        backends=backend or harness.BACKENDS,
        providers=provider.split(","),
        rounds=rounds,
    )
    show(timings, as_json, plot)


@commands.command()
def record(
    port: Annotated[str, Argument(help="Such as /dev/ttyACM0 or COM3.", show_default=False)],
    out: Annotated[Path, Option("--out", "-o", metavar="LOG", help="A new CSV file.")],
    signal: Annotated[str | None, Option(help="Drive it with steps, prbs, aprbs or multisine.")] = None,
    limits: Annotated[Pair, Option(metavar="LO HI", help="The signal's range.")] = None,
    safe: Annotated[float | None, Option(help="The actuator's value at the end.")] = None,
    trip: Annotated[Pair, Option(metavar="LO HI", help="Stop if an output passes these.")] = None,
    hold: Annotated[
        float | None, Option(help="Seconds for a level: about the plant's time constant.")
    ] = None,
    dt: Annotated[float | None, Option(help="The period in seconds.", show_default="1 with a signal")] = None,
    duration: Annotated[
        float | None, Option(help="Seconds.", show_default="2000 periods with a signal, else until Ctrl-C")
    ] = None,
    inputs: Annotated[list[str] | None, Option("--input", "-u", help="An input to drive. Repeats.")] = None,
    outputs: Annotated[
        list[str] | None, Option("--output", "-y", help="An output to log. Repeats.", show_default="all")
    ] = None,
    seed: Seed = 0,
    baud: Annotated[int, Option(min=1, help="The port's speed.")] = 115200,
    as_json: Json = False,
) -> None:
    """Log a serial device, and drive it with a test signal.

    With neither --signal nor --dt, this sends nothing, and logs the numbers that the device prints.
    """
    report = pwlnn.record(
        port, out, signal=signal, limits=limits, safe=safe, trip=trip, hold=hold, dt=dt, duration=duration,
        inputs=inputs or (), outputs=outputs or (), seed=seed, baud=baud, progress=say,
    )  # fmt: skip
    show(report, as_json)


@commands.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False
)
def run(context: typer.Context) -> None:
    """Run a bundle's controller against a serial device."""
    from pwlnn.edge.command import Parser, add_control_options, run_control

    parser = Parser(prog="pwlnn run")
    parser.add_argument("bundle", type=Path, metavar="BUNDLE", help="the folder that export wrote")
    add_control_options(parser)
    options = parser.parse(context.args)

    from pwlnn.signals.log import read_setpoints
    from pwlnn.workflows.record import LoopReport

    show(LoopReport(run_control(options.bundle, options, read_setpoints)), options.json)


@commands.command()
def device(
    plant: Annotated[str, Argument(help="tank, ph, cstr, valve, motor or quad.")] = "tank",
    speed: Annotated[float, Option(help="How many times faster than the real plant.")] = 1.0,
    noise: Annotated[float, Option(help="The sensor's noise, as a share of the range.")] = 0.002,
    duration: Annotated[float, Option(min=0, help="Seconds.", show_default="until Ctrl-C")] = float("inf"),
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Simulate a serial device, to try `record` and `run` without hardware. Prints its port."""
    from pwlnn.edge.stopping import Stop

    with pwlnn.SimulatedDevice(plant, speed=speed, noise=noise, seed=seed) as simulated, Stop() as stop:
        facts = simulated.plant
        if as_json:
            print_json({"port": simulated.port, "dt": simulated.dt, "limits": facts.limits})
        else:
            print(simulated.port)
        sys.stdout.flush()
        outputs, inputs = (" and ".join(one.label for one in side) for side in (facts.outputs, facts.inputs))
        say(
            f"Simulating {outputs}, driven by {inputs} from {facts.limits[0]:g} to "
            f"{facts.limits[1]:g}. A period of {simulated.dt:.3g} s suits it. Ctrl-C stops."
        )
        end = time.monotonic() + duration
        while not stop.reason and time.monotonic() < end:
            time.sleep(0.05)
