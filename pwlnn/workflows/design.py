"""`design`: the whole job, from logs to a model, controllers, a bundle and a report."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import pwlnn
from pwlnn.controllers.choice import Choice, for_pid_only
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.loops import tune_loops
from pwlnn.controllers.pid.options import Options
from pwlnn.controllers.present.assessment import assess_beside
from pwlnn.controllers.present.history import history_of
from pwlnn.controllers.present.typed import Typed
from pwlnn.errors import DataError, ExportError, IdentificationError, OptionError, RoundingError, TuningError
from pwlnn.files import REPORT_PAGE, PathLike, write_file
from pwlnn.identification.experiment import LEAST_PIECE
from pwlnn.identification.identify import identify
from pwlnn.identification.options import IdentifyOptions
from pwlnn.models.arrangement import as_logs
from pwlnn.models.integrator import with_integrator
from pwlnn.models.loop import index_of, split_loop
from pwlnn.models.validation import validate
from pwlnn.numerics.aside import aside, asides_ended, forking
from pwlnn.numerics.compiled import announcing_compilation
from pwlnn.numerics.parallel import Progress, quiet
from pwlnn.report.brief import Brief
from pwlnn.report.brief_words import as_text
from pwlnn.report.findings import BUNDLE, MODEL, REPORT, Findings, controller_file
from pwlnn.report.page_words import headline
from pwlnn.results import Result
from pwlnn.signals.data import Data
from pwlnn.signatures import called_like
from pwlnn.targets.prefix import check_prefix
from pwlnn.workflows.design_folder import check_folder, replacing_results
from pwlnn.workflows.existing_loop import band_from_logs, check_block, sticking
from pwlnn.workflows.preloading import preload

if TYPE_CHECKING:
    from pwlnn.targets.bundle import ExportedBundle


class Design(Findings, Result):
    """What `design` found and wrote."""

    def to_html(self) -> str:
        """The report: one page that needs no other file."""
        from pwlnn.report.page import controller_images, model_images, page

        return page(self, model_images(self) | controller_images(self))

    def summary(self) -> dict[str, Any]:
        return {
            "model": self.model.summary(),
            "training_scores": self.validation and self.validation.summary(),
            "pairing": self.pairing and self.pairing.summary(),
            "controllers": [brief.tuning.summary() | brief.summary() for brief in self.briefs]
            + ([self.predictive.summary()] if self.predictive else []),
            "mpc_gain": self.mpc_gain and asdict(self.mpc_gain),
            "bundle": self.bundle and self.bundle.summary(),
            "files": self.files,
            "command": self.command,
            "warnings": self.warnings,
        }

    def __str__(self) -> str:
        parts = [headline(self), *map(as_text, self.briefs)] if self.tunings else [str(self.model)]
        parts += map(str, filter(None, [self.predictive, self.mpc_gain and self.mpc_gain.advice]))
        if self.refusal:
            parts.append(f"No {'bundle' if self.controllers else 'controller'}: {self.refusal}")
        if self.directory:
            written = f"Wrote {', '.join(path.name for path in self.files)} to {self.directory}"
            then = f" Then: {self.run_command}" if self.bundle and not self.options.block else ""
            parts.append(f"{written}\nRead {self.directory / REPORT} first.{then}")
        return "\n\n".join(parts)


@dataclass(frozen=True)
class _Arguments(Choice, Options, IdentifyOptions):
    data: Data | Sequence[Data]
    directory: PathLike | None = None
    setpoints: tuple[float, float] | None = field(default=None, kw_only=True)
    command: str | None = field(default=None, kw_only=True)
    prefix: str = field(default="pwlnn", kw_only=True)
    fixed_point: bool = field(default=False, kw_only=True)
    present: PID | Typed | None = field(default=None, kw_only=True)


@called_like(_Arguments)
def design(
    data: Data | Sequence[Data],
    directory: PathLike | None = None,
    *,
    progress: Progress = quiet,
    command: str | None = None,
    present: PID | Typed | None = None,
    **options: Any,
) -> Design:
    """Identify a model from one log or several, validate it, and tune a controller for each output.

    Args:
        directory: Where to write model.json, controller.json, report.html and bundle/. Earlier results move
            to previous/ in it. Without one, nothing is written.
        command: What the report gives as the way to repeat the job. By default, this call.
        present: The gains in use, as `assess` takes them. By default, those that a log with set points shows.
        options: Those of `identify`, of `tune_pid` or `tune_mpc`, and of `export`. `controller` is "pid" or
            "mpc". By default it is a PID for each output, or one predictive controller if no PIDs can serve.
            With "mpc", the result says what that gains over PIDs.

    Raises:
        IdentificationError: No model explains an output. Nothing is written or moved, as after any bad input.
        TuningError: There is a model but no controller. The model and a report that explains it are
            written, and the error's `design` holds them.
        ExportError: In the same way, there are controllers but no bundle.
    """
    logs, folder = as_logs(data), None if directory is None else Path(directory)
    identifying, tuning, chosen, exporting = _by_stage(options)
    check_options(logs[0], present, **options)
    choice, asked = Choice(**chosen), Options(**tuning)
    if folder is not None:
        check_folder(folder)

    with announcing_compilation(progress):
        progress("Identifying the plant")
        identified = aside(lambda: identify(logs, progress=progress, **identifying))
        if forking():
            preload(logs, choice.predictive)
        try:
            model = with_integrator(identified()) if asked.band else identified()
        except IdentificationError as error:
            raise IdentificationError(" ".join([str(error), *sticking(logs)])) from None
        options |= {} if present is None else {"present": ... if isinstance(present, PID) else present}
        result = Design(tuple(logs), model, command or _call(folder, options), asked)
        progress("Validating the model")
        try:
            result = replace(result, validation=validate(model, _startable(logs)))
        except DataError as error:  # The model is sound all the same, and the report says what is missing.
            result = replace(result, unvalidated=str(error))
        drawn = aside(partial(_model_images, result))
        progress("Tuning")
        try:
            result = _tuned(result, choice, present, progress)
        except TuningError as error:
            result = replace(result, refusal=TuningError(" ".join([str(error), *sticking(logs)])))
        if folder is not None:
            result = _write(result, folder, drawn, progress, exporting)

    # Settings for a block need no bundle.
    if result.refusal is not None and not (result.tunings and result.options.block):
        kept = f" The model is kept in {folder}, and {folder / REPORT} shows the evidence." if folder else ""
        refusal: Any = type(result.refusal)(f"{result.refusal}{kept}")
        refusal.design = result
        raise refusal
    return result


def check_options(log: Data, present: PID | Typed | None = None, **options: Any) -> None:
    """Refuse the options of `design` that cannot suit the signals of `log`."""
    _, tuning, chosen, exporting = _by_stage(options)
    check_prefix(exporting.get("prefix", "pwlnn"))
    _check_choice(log, Choice(**chosen), Options(**tuning))
    _check_signals(log, Options(**tuning))
    check_block(log, Options(**tuning), present, Choice(**chosen).predictive)


def _tuned(result: Design, choice: Choice, present: PID | Typed | None, progress: Progress) -> Design:
    model, options, logs = result.model, result.options, result.logs
    if choice.predictive:
        pids = aside(lambda: [one.pid for one in tune_loops(model, **vars(options))])
        result = replace(result, predictive=(predictive := choice.tuned_mpc(model, options)))
        with suppress(TuningError, OptionError):  # No PID loops can serve, or they cannot follow its options.
            return replace(result, mpc_gain=predictive.gain_over(pids()))
        return result
    try:
        tunings = tune_loops(model, **vars(options) | band_from_logs(model, logs, options))
    except TuningError as refusal:
        if choice.controller or for_pid_only(options) or present is not None:
            raise
        progress("No PID loops can serve, so trying a predictive controller")
        try:
            return replace(result, predictive=choice.tuned_mpc(model, options), instead=refusal)
        except (TuningError, OptionError):
            raise refusal from None
    briefs = (
        Brief(
            one,
            assess_beside(model, one, one.options, present, logs),
            in_automatic=history_of(logs, one.pid.input.name, one.pid.output.name) is not None,
            alone=len(tunings) == 1,
        )
        for one in tunings
    )
    return replace(result, briefs=tuple(briefs))


def _model_images(result: Design) -> dict[str, list[str]]:
    from pwlnn.report.page import model_images

    return model_images(result)


def _write(
    result: Design, folder: Path, drawn: Callable[[], Any], progress: Progress, exporting: dict[str, Any]
) -> Design:
    from pwlnn.report.page import controller_images, page

    result, model, controllers = replace(result, directory=folder), result.model, result.controllers
    with replacing_results(folder, progress) as draft, asides_ended():
        progress("Exporting the bundle and drawing the report" if controllers else "Drawing the report")
        exported = controllers and aside(partial(_exported, draft / BUNDLE, result, exporting))
        pwlnn.save(model, draft / MODEL)
        for index, controller in enumerate(controllers):
            pwlnn.save(controller, draft / controller_file(index))
        images = controller_images(result) | drawn()
        try:
            if exported:
                result = replace(result, bundle=replace(exported(), directory=folder / BUNDLE))
        except ExportError as error:
            result = replace(result, refusal=error)
        write_file(draft / REPORT, page(result, images), REPORT_PAGE)
    return result


def _exported(directory: Path, result: Design, exporting: dict[str, Any]) -> "ExportedBundle":
    try:
        return pwlnn.export(directory, result.model, result.controllers, **exporting)
    except RoundingError:
        if not all(isinstance(one, pwlnn.PID) for one in result.controllers):
            raise
    bundle = pwlnn.export(directory, result.controllers, **exporting)
    warning = "float32 cannot hold this model, so the bundle has the PID alone, and cannot tell a runaway by the model."
    return replace(bundle, warnings=(*bundle.warnings, warning))


def _by_stage(options: dict[str, Any]) -> list[dict[str, Any]]:
    """The options of `identify`, those of `tune_pid`, the choice of the controller, and those of `export`."""
    stages = [[one.name for one in fields(stage)] for stage in (IdentifyOptions, Options, Choice)]
    stages.append(["prefix", "fixed_point"])
    known = [name for names in stages for name in names]
    if unknown := [name for name in options if name not in known]:
        raise OptionError(f'design has no option "{unknown[0]}". Choose from {", ".join(known)}.')
    return [{name: options[name] for name in names if name in options} for names in stages]


def _check_choice(log: Data, choice: Choice, options: Options) -> None:
    asked = choice.mpc_options(options)
    asked.weights_of(log.outputs)
    asked.output_limits_of(log.outputs)


def _check_signals(log: Data, options: Options) -> None:
    """Refuse a misspelt loop or held input, or too many ranges, now, and not after the model is found."""
    options.for_signals(log.inputs, 0, log.outputs, 0)
    held = {index_of((*log.inputs, *log.disturbances), name, "input") for name in options.hold or {}}
    movable = set(range(len(log.inputs)))
    if options.loop is not None:
        source, target = split_loop(log.inputs, options.loop)
        movable = {index_of(log.inputs, source, "input")}
        index_of(log.outputs, target, "output")
    if movable <= held:
        name = log.inputs[min(movable)].name
        raise OptionError(f"The controller must move {name}, so it cannot be held. Hold only other inputs.")


def _startable(logs: list[Data]) -> list[Data]:
    """The logs from where their sensors start, less those too short to have been trained on."""
    kept = []
    for log in map(copy, logs):
        log.u = log.u.copy()
        log.u[: np.isfinite(log.y).argmax(axis=0).max()] = np.nan
        if any(np.isfinite(log.y[rows]).sum(axis=0).min() >= LEAST_PIECE for rows in log.pieces()):
            kept.append(log)
    return kept or logs


def _call(folder: Path | None, options: dict[str, Any]) -> str:
    arguments = ["data", *([repr(str(folder))] if folder else [])]
    return f"pwlnn.design({', '.join(arguments + [f'{name}={value!r}' for name, value in options.items()])})"
