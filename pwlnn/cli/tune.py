"""`tune` and `cascade`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import pwlnn
from pwlnn.cli.options import Json, ModelFile, PlotFile
from pwlnn.cli.output import print_json, say, show, stale_bundle, warn, write_plot
from pwlnn.cli.tuning_options import (
    Present,
    TuningCommand,
    controller_options,
    load_pid,
    present_gains,
    tuning_options,
)
from pwlnn.errors import OptionError
from pwlnn.files import check_destination, numbered, saved_kind
from pwlnn.results import as_flags, shell_line
from pwlnn.signatures import spliced

commands = typer.Typer()


@commands.command(cls=TuningCommand)
@spliced(keywords=tuning_options, chosen=controller_options)
def tune(
    model_file: ModelFile,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE", help="Where to save the controller.")
    ] = None,
    *,
    keywords: dict[str, Any],
    chosen: dict[str, Any],
    present: Present = None,
    plot: PlotFile = None,
    as_json: Json = False,
) -> None:
    """Tune a PID on a model, and show it beside the best fixed gains and the classical rules. Or tune an MPC."""
    from pwlnn.controllers.choice import Choice
    from pwlnn.controllers.pid.options import Options
    from pwlnn.controllers.present.assessment import assess_beside
    from pwlnn.models.loop import has_one_loop

    choice, model, gains = Choice(**chosen), pwlnn.load(model_file, "model"), present_gains(present)
    check_destination(out, saved_kind("controller"))
    if gains and choice.predictive:
        raise OptionError("The present gains are compared with a PID. Leave out --present, or the MPC.")
    tunings: Any
    several = not (choice.predictive or gains or keywords["loop"] or has_one_loop(model, keywords["hold"]))
    if choice.predictive:
        tunings = [choice.tuned_mpc(model, Options(**keywords))]
    else:
        tunings = pwlnn.tune_loops(model, **keywords) if several else [pwlnn.tune(model, **keywords)]
    now = gains and assess_beside(model, tunings[0], tunings[0].options, gains, ())

    # Whatever can still fail does so before a file is replaced.
    summaries = [one.summary() for one in tunings]
    files = [numbered(out, index) for index in range(len(tunings))] if out else []
    for file in files:
        check_destination(file, saved_kind("controller"))
    for index, drawn in enumerate(tunings):
        if plot:
            write_plot(drawn, numbered(plot, index))
    for tuning, file in zip(tunings, files, strict=False):
        pwlnn.save(tuning.mpc if choice.predictive else tuning.pid, file)
    warn(dict.fromkeys(message for tuning in tunings for message in tuning.warnings))
    if as_json:
        print_json({"loops": summaries} if several else summaries[0] | {"present": now and now.summary()})
    else:
        print(as_flags("\n\n".join(map(str, filter(None, (*tunings, now))))))
    if out:
        warn(stale_bundle(out, model_file))
        say(f"Saved the controller{'s' * several} to {', '.join(map(str, files))}.")
    else:
        say(f"Nothing is saved. Add -o controller.json to keep {'them' if several else 'it'}.")


@commands.command()
def cascade(
    model_file: ModelFile,
    inner_file: Annotated[
        Path, Argument(metavar="INNER", help="The inner loop's saved PID.", show_default=False)
    ],
    out: Annotated[Path, Option("--out", "-o", metavar="FILE", help="Where to save the new model.")],
    as_json: Json = False,
) -> None:
    """Close an inner loop, and save the model on which to tune the outer one."""
    model, inner = pwlnn.load(model_file, "model"), load_pid(inner_file)
    if out.resolve() == model_file.resolve():
        raise OptionError("The inner loop still needs its model. Give -o another file.")
    closed = pwlnn.with_inner_loop(model, inner)
    pwlnn.save(closed, out)
    show(closed, as_json)
    outer = next(one.name for one in model.outputs if one.name != inner.output.name)
    command = shell_line(["pwlnn", "tune", out, "--loop", f"{inner.output.name} set point:{outer}"])
    say(f"Saved the model to {out}. Then: {command}")
