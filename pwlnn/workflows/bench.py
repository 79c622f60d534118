"""What inference costs on this machine: each activation, or the user's own model."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.predictive.mpc import MPC
from pwlnn.edge.bench import Entry, case_of, checked_batches, random_inputs, run_bench
from pwlnn.edge.graphs import open_session
from pwlnn.edge.timing import ROUNDS, Case, measure
from pwlnn.errors import OptionError
from pwlnn.files import scratch_folder
from pwlnn.models.equation import Equation, Packed, advance
from pwlnn.models.lags import Lags
from pwlnn.models.model import Model
from pwlnn.numerics.network import Network
from pwlnn.targets.bench_files import (
    INPUTS,
    SIZES,
    activation_bench,
    network_entry,
    own_bench,
    trial_networks,
)
from pwlnn.targets.c_source import c_sources
from pwlnn.targets.folder import write_files
from pwlnn.targets.onnx_graphs import network_graph, onnx_files
from pwlnn.targets.single import LARGEST
from pwlnn.targets.subject import Subject, is_controller
from pwlnn.targets.timings import Timings

if TYPE_CHECKING:
    from pwlnn.studies.classifier import Classifier

BACKENDS = ("onnx", "numba", "c")
MAX_SIZE = 1024


def bench(
    model: "Model | Network | Classifier | PID | MPC | None" = None,
    *,
    neurons: Sequence[int] = SIZES,
    inputs: int = INPUTS,
    batches: Sequence[int] | None = None,
    backends: Sequence[str] = BACKENDS,
    providers: Sequence[str] = ("cpu",),
    rounds: int = ROUNDS,
) -> Timings:
    """Time networks of `inputs` inputs with each activation and each number of `neurons`, or else `model`.

    The back ends are ONNX Runtime on each of `providers`, the compiled kernel that `simulate` uses, and the
    exported C. A controller is timed as exported, and an MPC beside its model.
    """
    batches = checked_batches(batches)
    if not backends or set(backends) - set(BACKENDS):
        raise OptionError(f"The back ends are {', '.join(backends)}. Choose from {', '.join(BACKENDS)}.")
    if not neurons or not all(1 <= size <= MAX_SIZE for size in (inputs, *neurons)):
        raise OptionError(f"Give from 1 to {MAX_SIZE} inputs and neurons.")
    subjects: Sequence[Model | Network]
    if model is None:
        subjects = networks = trial_networks(inputs, sorted(set(neurons)))
        entries, files = activation_bench(networks)
    else:
        subject = Subject.of(None, [model]) if is_controller(model) else Subject.of(model)
        subjects = [] if is_controller(model) else list(filter(None, [subject.model, subject.network]))
        entries, files = own_bench(subject, "own")
        files |= onnx_files(subject) | {
            f"c/{name}": text.encode() for name, text in c_sources(subject, "own").items()
        }
    compiled = list(_numba_cases(subjects, entries, batches)) if "numba" in backends and subjects else []
    with scratch_folder() as scratch:
        write_files(scratch, files)
        providers = providers if "onnx" in backends else ()
        return Timings(**run_bench(scratch, entries, providers, batches, rounds, "c" in backends, compiled))


def _numba_cases(
    subjects: Sequence[Model | Network], entries: Sequence[Entry], batches: Sequence[int]
) -> Iterator[Case]:
    """A batch is that many steps of a free run. The last entry, the floor, takes no step."""
    for subject, entry in zip([*subjects, subjects[0]], entries, strict=True):
        equation = subject.equation if isinstance(subject, Model) else _static(subject)
        outputs, inputs = len(equation.lags.y), len(equation.lags.u)
        for batch in batches:
            tables = [table.astype(np.float64) for table in random_inputs(entry, batch + 1)]
            y = tables[0][:, inputs:].copy() if isinstance(subject, Model) else np.empty((batch + 1, outputs))
            stop = batch + 1 if entry["activation"] else 1
            run = partial(_advance, equation.packed, y, stop, equation.packed.scratch())
            yield case_of(entry, "numba", batch, run, [table[:, :inputs].copy() for table in tables])


def _advance(equation: Packed, y: Any, stop: int, scratch: Any, u: Any) -> None:
    advance(equation, u, y, 1, stop, scratch)


def _static(network: Network) -> Equation:
    """A network as a model without memory."""
    outputs, inputs = network.bypass.shape
    bound = np.full(outputs, LARGEST)
    return Equation(Lags([[]] * outputs, [[0]] * inputs), network, -bound, bound)


def inference_times(networks: Sequence[Network], batch: int = 1024) -> list[float]:
    """Each network's nanoseconds per sample in ONNX Runtime, at a batch that dwarfs the cost of a call."""
    cases = []
    for network in networks:
        entry, session = network_entry(network, "", "", []), open_session(network_graph(network))
        feeds = [{"x": table} for table in random_inputs(entry, batch)]
        cases.append(case_of(entry, "onnx-cpu", batch, partial(session.run, ["y"]), feeds))
    return [row["median_ns"] / batch for row in measure(cases, rounds=9)]
