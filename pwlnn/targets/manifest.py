"""manifest.json: what a bundle's graphs mean, and the checksums of its files."""

import json
from dataclasses import asdict
from typing import Any

import pwlnn
from pwlnn.edge.graphs import VERSION, checksum, manifest_checksum
from pwlnn.targets.loop_step import LIMITS
from pwlnn.targets.mpc_bundle import describe_mpc
from pwlnn.targets.onnx_printer import IR_VERSION, OPSET
from pwlnn.targets.subject import Subject


def describe(subject: Subject) -> dict[str, Any]:
    if network := subject.network:
        kind = "classifier" if subject.classes else "network"
        return {
            "kind": kind,
            "classes": subject.classes,
            "activation": network.activation,
            "neurons": network.neurons,
        }
    state = list(subject.start)
    loops = [
        {
            **loop.controller.summary(),
            "input": loop.input,
            "output": loop.output,
            "limit_columns": [i * len(state) + state.index(name) for name in LIMITS],
            "response_time": subject.response_time(loop),
        }
        for i, loop in enumerate(subject.loops)
    ]
    model, signals = subject.model, [*subject.outputs, *subject.inputs]
    description = {
        "kind": "model" if model else "controller",
        "identified": subject.identified,
        "inputs": [asdict(signal) for signal in subject.inputs],
        "outputs": [asdict(signal) for signal in subject.outputs],
        "resting_inputs": subject.resting_inputs,
        "controller_state": state,
        "measured": subject.measured,
        "loops": loops,
    }
    if subject.mpc:
        description |= describe_mpc(subject.mpc, subject.resting_inputs)
    if model is None:
        return description
    return description | {
        "fingerprint": model.fingerprint,
        "activation": model.network.activation,
        "neurons": model.network.neurons,
        "dt": model.dt,
        "regressors": [{"signal": signals[signal].name, "lag": lag} for signal, lag in model.lags.terms],
        "longest_lag": model.lags.longest,
        "warnings": model.warnings,
        "observer": bool(model.observers),
        "feedthrough": subject.feedthrough,
    }


def manifest(description: dict[str, Any], files: dict[str, bytes]) -> bytes:
    content = {
        "format": "pwlnn bundle",
        "version": VERSION,
        "pwlnn": pwlnn.__version__,
        "onnx": {"ir_version": IR_VERSION, "opset": OPSET},
        **description,
        "files": {name: checksum(content) for name, content in files.items()},
    }
    plain = json.loads(json.dumps(content, default=lambda array: array.tolist()))
    return json.dumps(plain | {"checksum": manifest_checksum(plain)}, indent=1).encode() + b"\n"
