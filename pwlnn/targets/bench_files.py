"""A bundle's bench.zip: networks with each activation, and C loops to time. `edge.bench` runs them."""

import io
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pwlnn.edge.bench import Entry
from pwlnn.numerics.activations import ACTIVATIONS
from pwlnn.numerics.network import Network
from pwlnn.targets.c_printer import render
from pwlnn.targets.c_source import network_source
from pwlnn.targets.mpc_bundle import mpc_entry
from pwlnn.targets.onnx_graphs import empty_graph, network_graph, resting_state
from pwlnn.targets.subject import Subject
from pwlnn.targets.vectors import input_reach

INPUTS, SIZES = 5, (8, 32, 128)

Files = dict[str, bytes]


def trial_networks(inputs: int = INPUTS, sizes: Sequence[int] = SIZES) -> list[Network]:
    """Every size with every activation. About half of the neurons are beyond a kink at any time."""
    networks, rng = [], np.random.default_rng(0)
    for neurons in sizes:
        w, b, v = (
            rng.standard_normal(shape).round(2) for shape in ((neurons, inputs), neurons, (1, neurons))
        )
        network = Network("relu", np.zeros(inputs), w, b, v, np.zeros(1), np.zeros((1, inputs)))
        networks += [replace(network, activation=name) for name in ACTIVATIONS]
    return networks


def network_entry(network: Network, graph: str, prefix: str, sources: list[str]) -> Entry:
    (outputs, inputs), reach = network.bypass.shape, input_reach(network)
    return {
        "name": f"{inputs}-{network.neurons}-{outputs}",
        "activation": network.activation,
        "neurons": network.neurons,
        "low": network.center - reach,
        "high": network.center + reach,
        "graph": graph,
        "function": f"time_{prefix}",
        "prefix": prefix,
        "kind": "network",
        "sources": sources,
    }


def activation_bench(networks: Sequence[Network]) -> tuple[list[Entry], Files]:
    files, entries = {}, []
    for network in networks:
        prefix = f"{network.activation}{network.neurons}"
        files[f"bench/{prefix}.onnx"] = network_graph(network)
        files |= {f"bench/{name}": text.encode() for name, text in network_source(network, prefix).items()}
        entries.append(network_entry(network, f"bench/{prefix}.onnx", prefix, [f"bench/{prefix}_step.c"]))
    return _with_driver("activations", entries, files)


def own_bench(subject: Subject, prefix: str) -> tuple[list[Entry], Files]:
    """For the graphs and the C code that a bundle already has."""
    sources = [f"c/{prefix}_step.c"]
    if subject.network:
        return _with_driver("own", [network_entry(subject.network, "model.onnx", prefix, sources)], {})
    model, loops = subject.model, subject.loops

    def entry(kind: str, signals: Sequence[Any], state: Any) -> Entry:
        return {
            "name": f"{kind} step",
            "activation": model.network.activation if model else "none",
            "neurons": model.network.neurons if model and kind == "model" else 0,
            "low": [signal.low for signal in signals],
            "high": [signal.high for signal in signals],
            "state": state,
            "graph": f"{kind}.onnx",
            "function": f"time_{kind}",
            "prefix": prefix,
            "kind": kind,
            "sources": sources,
        }

    entries = [entry("model", [*model.inputs, *model.outputs], resting_state(model))] if model else []
    if loops:
        measured = [subject.outputs[loop.output] for loop in loops]
        signals = [*measured, *measured, *(subject.inputs[i] for i in subject.measured)]
        state = np.zeros(len(loops) * len(subject.start))
        entries.append(entry("controller", signals, state) | {"disturbances": len(subject.measured)})
    if subject.mpc:
        entries.append(mpc_entry(subject.mpc, prefix))
    return _with_driver("own", entries, {})


def zipped(files: Files) -> bytes:
    """With no dates, so that the same export gives the same bytes."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _with_driver(name: str, entries: list[Entry], files: Files) -> tuple[list[Entry], Files]:
    """Add the C loops, and the floor."""
    width, driver = len(entries[0]["low"]), f"bench/{name}.c"
    floor: Entry = {
        "name": "empty call",
        "activation": None,
        "neurons": 0,
        "kind": "empty",
        "function": "time_empty",
    }
    floor |= {"graph": f"bench/{name}_empty.onnx", "low": [0.0] * width, "high": [1.0] * width, "sources": []}
    entries = [*entries, floor]
    files = files | {
        driver: render("timed.c", entries=entries).encode(),
        floor["graph"]: empty_graph(width),
    }
    return [entry | {"sources": [*entry["sources"], driver]} for entry in entries], files
