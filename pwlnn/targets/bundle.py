"""The device bundle: ONNX graphs, C sources, a runner and test vectors, checked before they are written."""

import io
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pwlnn.controllers.multiloop import Multiloop
from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.together import check_together
from pwlnn.controllers.protocol import Controller
from pwlnn.controllers.stability import check_stable
from pwlnn.edge import graphs
from pwlnn.edge.bench import ARCHIVE
from pwlnn.edge.selftest import Check, selftest
from pwlnn.errors import ExportError, OptionError, RoundingError
from pwlnn.files import PathLike, scratch_folder
from pwlnn.results import Result, table
from pwlnn.targets.bench_files import activation_bench, own_bench, trial_networks, zipped
from pwlnn.targets.c_source import c_files
from pwlnn.targets.cost import Cost, cost_of
from pwlnn.targets.fixed.source import fixed_folder
from pwlnn.targets.folder import install, write_files
from pwlnn.targets.manifest import describe, manifest
from pwlnn.targets.mpc_bundle import check_holds
from pwlnn.targets.mpc_vectors import mpc_vectors
from pwlnn.targets.onnx_graphs import onnx_files
from pwlnn.targets.processors import StepTimes
from pwlnn.targets.subject import Subject, is_controller
from pwlnn.targets.vectors import Arrays, vectors_of

PACKAGE = Path(__file__).parents[1]
TARGETS: list[Callable[[Subject, dict[str, Arrays], str], dict[str, bytes]]] = [onnx_files, c_files]
"""Each gives its files by name, from the subject, the test vectors by case, and the prefix."""


@dataclass(frozen=True, repr=False)
class ExportedBundle(Result):
    """What `export` wrote. `checks` say how far the results of ONNX Runtime and of integer C were from Python's."""

    directory: Path
    files: tuple[str, ...]
    checks: tuple[Check, ...]
    cost: Cost
    warnings: tuple[str, ...] = ()
    times: StepTimes | None = None

    def summary(self) -> dict[str, Any]:
        return {
            "directory": self.directory,
            "files": self.files,
            "checks": [check._asdict() for check in self.checks],
            "cost": asdict(self.cost),
            "processors": self.times.summary() if self.times else [],
            "warnings": self.warnings,
        }

    def __str__(self) -> str:
        checks = table(self.checks, ["against Python", "largest error", "allowed"])
        times = f"\n\n{table(self.times.rows, self.times.headers)}" if self.times else ""
        return f"Bundle in {self.directory}: {self.cost}\n\n{checks}{times}"


def export(
    directory: PathLike,
    model: Any,
    pid: Controller | Sequence[Controller] | None = None,
    *,
    prefix: str = "pwlnn",
    fixed_point: bool = False,
) -> ExportedBundle:
    """Write the bundle of a model and its controllers, or of a static network or a classifier.

    Controllers also export alone, as `export(directory, pid)`, and one exports with a `ProcessModel` or a
    python-control system in place of the model. That becomes a linear model of changes from rest, whose period is
    the manifest's `dt`. Neither knows the plant's levels, so `run` and the sketch predict nothing.
    Nothing is written unless the graphs agree with Python. An earlier bundle in `directory` is replaced;
    other files there stay. `prefix` starts every name in the C code. `fixed_point` adds the PIDs in
    integer C.
    """
    if pid is None and (is_controller(model) or isinstance(model, list | tuple)):
        model, pid = None, model
    controllers: list[Any] = list(pid) if isinstance(pid, Sequence) else [] if pid is None else [pid]
    if fixed_point and not controllers:
        raise OptionError("`fixed_point=` is for a PID, and models have float C only. Give a controller too.")
    if fixed_point and (other := next((one for one in controllers if not isinstance(one, PID)), None)):
        raise ExportError(f"The {other.kind} has float C only. Leave `fixed_point=` out, or export a PID.")
    subject = Subject.of(model, controllers)
    if subject.loops and model is not None:
        check_stable(model, Multiloop(tuple(controllers)))
    if all(isinstance(one, PID) for one in controllers):
        check_together(model, controllers)
    if subject.mpc:
        check_holds(subject.mpc)
    description = describe(subject)
    vectors = vectors_of(subject) | ({"mpc": mpc_vectors(subject.mpc)} if subject.mpc else {})

    files = {
        name: content for target in TARGETS for name, content in target(subject, vectors, prefix).items()
    }
    files["vectors.npz"] = _archive(vectors)
    checks = _check({name: content for name, content in files.items() if "/" not in name}, description)
    if fixed_point:
        integer_files, integer_checks = fixed_folder(subject, prefix)
        files, checks = files | integer_files, checks + integer_checks
    (own, own_files), (trials, trial_files) = own_bench(subject, prefix), activation_bench(trial_networks())
    files |= {ARCHIVE: zipped(own_files | trial_files)} | _runner()
    files["manifest.json"] = manifest(description | {"bench": {"own": own, "activations": trials}}, files)
    warnings = install(Path(directory), files)
    times = StepTimes.of(subject, fixed_point) if subject.loops else None
    return ExportedBundle(
        Path(directory), tuple(files), tuple(checks), cost_of(subject), tuple(warnings), times
    )


def _check(files: dict[str, bytes], description: dict[str, Any]) -> list[Check]:
    with scratch_folder() as scratch:
        write_files(scratch, files | {"manifest.json": manifest(description, files)})
        try:
            return selftest(graphs.Bundle(scratch))
        except ExportError as error:
            raise RoundingError(
                f"{error} float32 cannot hold this model, so nothing was written. "
                "Subtract any large offset from the log's signals, or give fewer lags or a longer `model_dt=`."
            ) from None


def _archive(vectors: dict[str, Arrays]) -> bytes:
    arrays: Any = {f"{case}.{name}": array for case in vectors for name, array in vectors[case].items()}
    archive = io.BytesIO()
    np.savez_compressed(archive, **arrays)
    return archive.getvalue()


def _runner() -> dict[str, bytes]:
    """run.py, and the edge package under a name that cannot clash with an installed pwlnn."""
    sources = [PACKAGE / "errors.py", *sorted((PACKAGE / "edge").glob("*.py"))]
    return {
        "run.py": (PACKAGE / "targets/templates/run.py.txt").read_bytes(),
        "pwlnn_runtime/__init__.py": b"",
        **{f"pwlnn_runtime/{path.relative_to(PACKAGE).as_posix()}": path.read_bytes() for path in sources},
    }
