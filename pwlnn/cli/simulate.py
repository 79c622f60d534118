"""`simulate`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import pwlnn
from pwlnn.cli.options import Json, ModelFile, Pair, PlotFile, Seed
from pwlnn.cli.output import show, warn, write_plot
from pwlnn.errors import OptionError
from pwlnn.files import FileKind, check_destination, write_file

commands = typer.Typer()
_LOOP_RUN = FileKind("simulated run", r"time \(s\),set point,[^\n]*,load\n")


@commands.command()
def simulate(
    model_file: ModelFile,
    controller_files: Annotated[
        list[Path],
        Argument(
            metavar="CONTROLLER...", help="A saved controller, or one for each loop.", show_default=False
        ),
    ],
    setpoint: Annotated[
        list[str] | None,
        Option(
            "--setpoint",
            metavar="VALUE|FILE",
            show_default="steps up and down the controller's range",
            help="A level to step to; it repeats. Or a file of times and the set points that start then.",
        ),
    ] = None,
    disturbances: Annotated[
        Path | None,
        Option(
            "--disturbances",
            metavar="FILE",
            help="Times, and the measured disturbances that start then.",
            show_default="their usual levels",
        ),
    ] = None,
    start: Annotated[
        float | None, Option("--start", help="The output at which the loop rests at first.")
    ] = None,
    dwell: Annotated[
        float | None, Option("--dwell", help="Seconds at each level.", show_default="until it settles")
    ] = None,
    load: Annotated[
        float | None,
        Option(
            "--load",
            help="Added to the input for the middle third of each level; 0 for none.",
            show_default="modest",
        ),
    ] = None,
    noise: Annotated[float, Option("--noise", help="The standard deviation of the sensor's noise.")] = 0.0,
    quantisation: Annotated[float, Option("--quantisation", help="The sensor's resolution.")] = 0.0,
    limits: Annotated[
        Pair,
        Option("--limits", metavar="LO HI", help="The actuator's limits.", show_default="the controller's"),
    ] = None,
    plant: Annotated[
        str | None,
        Option("--plant", help="Run on a reference plant instead: tank, ph, cstr, valve, motor or quad."),
    ] = None,
    ahead: Annotated[bool, Option("--ahead", help="Tell an MPC the coming set points.")] = False,
    seed: Seed = 0,
    out: Annotated[Path | None, Option("--out", "-o", metavar="FILE", help="Write the run as CSV.")] = None,
    plot: PlotFile = None,
    as_json: Json = False,
) -> None:
    """Run a controller in closed loop on the model: set-point steps, load steps and noise."""
    from pwlnn.plants import plant_named

    model, controllers = (
        pwlnn.load(model_file, "model"),
        [pwlnn.load(one, "controller") for one in controller_files],
    )
    check_destination(out, _LOOP_RUN)
    for file, one in zip(controller_files, controllers, strict=True):
        if not plant and one.tuned_on not in (None, model.fingerprint):
            warn([f"{file} was tuned on another model than {model_file}."])
        if len(controllers) > 1 and isinstance(one, pwlnn.MPC):
            raise OptionError(f"{file} moves every actuator, so it runs alone. Give just that controller.")
    controllers = [one.with_limits(*limits) if limits else one for one in controllers]
    options: Any = {"noise": noise, "quantisation": quantisation, "seed": seed, "ahead": ahead}
    system = plant_named(plant) if plant else model
    run = _run(system, controllers, setpoint or [], disturbances, start, dwell, load, options)
    if plot:
        write_plot(run, plot)
    if out:
        write_file(out, run.to_csv(), _LOOP_RUN)
    show(run, as_json)


def _run(
    plant: Any, controllers: list[Any], texts: list[str], disturbances: Path | None, start: float | None,
    dwell: float | None, load: float | None, options: dict[str, Any],
) -> Any:  # fmt: skip
    """Of the set points and the disturbances, whichever ends first holds its last values."""
    import numpy as np

    from pwlnn.controllers.closed_loop import sampled_profile, steps_in_turn
    from pwlnn.controllers.loop_run import LoopRuns
    from pwlnn.controllers.predictive.evidence import Test
    from pwlnn.signals.log import read_setpoints

    def profile(path: Path) -> Any:
        return sampled_profile(*read_setpoints(path), first.dt or first.law.dt, dwell)

    first, moved = controllers[0], sum(len(one.wiring.actuators) for one in controllers)
    outputs = [one.name for controller in controllers for one in controller.wiring.outputs]
    fix = f"Give --setpoint once, as a file with a column of times and one for each of {', '.join(outputs)}."
    if dwell is not None and not 0 < dwell <= 1e6 * first.dt:
        raise OptionError(f"--dwell is {dwell:g}. Give seconds, above 0 and up to {1e6 * first.dt:g}.")
    try:
        levels, r = [float(text) for text in texts], None
    except ValueError:
        if len(texts) > 1:
            raise OptionError("Give --setpoint as numbers, or once as a file.") from None
        levels, r = [], profile(Path(texts[0]))
        if r.shape[1] != len(outputs):
            raise OptionError(f"{texts[0]} has {r.shape[1]} columns of set points. {fix}") from None
    if moved == len(outputs) == 1 and not disturbances:
        test: Any = {"levels": levels or None, "dwell": dwell} if r is None else {"setpoint": r}
        return pwlnn.simulate_loop(plant, first, load=load, y0=start, **test, **options)

    if start is not None:
        raise OptionError("This run starts at its first set points. Leave --start out.")
    if isinstance(first, pwlnn.MPC) and not (texts or disturbances):
        return Test.standard(first, dwell, load).run(plant, first, **options)
    if not (texts or disturbances) and all(one.wiring.setpoints[0] for one in controllers):
        return LoopRuns(steps_in_turn(plant, controllers, dwell, load or 0.0, **options))
    if r is None and not (disturbances and len(levels) == len(outputs)):
        raise OptionError(fix + " Or give a number for each." * bool(disturbances))
    r, d = np.array([levels]) if r is None else r, profile(disturbances) if disturbances else None
    if d is not None:
        r, d = (np.pad(one, ((0, max(len(r), len(d)) - len(one)), (0, 0)), "edge") for one in (r, d))
    loads = np.full((1, moved), load or 0.0)
    return LoopRuns(pwlnn.simulate_loops(plant, controllers, r, load=loads, d=d, **options))
