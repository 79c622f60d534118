"""A bundle's c/ folder: the steps' headers and sources, their self-test, and the sketch."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from pwlnn.controllers.pid.law import PID
from pwlnn.edge import safety
from pwlnn.models.model import Model
from pwlnn.numerics.network import Network
from pwlnn.targets.c_printer import CPrinter, render
from pwlnn.targets.cost import device_cost
from pwlnn.targets.model_step import ModelStep, memory, network_step
from pwlnn.targets.mpc_source import mpc_source
from pwlnn.targets.pid_step import START, TRIMS, disturbances_read, pid_step, state_names
from pwlnn.targets.prefix import check_prefix
from pwlnn.targets.single import Form
from pwlnn.targets.sketch_rules import sketch_rules
from pwlnn.targets.step import Value, given
from pwlnn.targets.subject import Subject
from pwlnn.targets.vectors import Arrays, short_steps

UNO_CONSTANTS, UNO_RAM = 12_000, 800
"""Bytes that a model may take and leave an Uno room for the sketch and for its user's own code."""


def network_source(network: Network, prefix: str, probability: bool = False) -> dict[str, str]:
    """The header and the source of a static network, by file name."""
    printer, x = CPrinter(), given("x", network.center.size)
    body = printer.body(_each({x: "x[{}]"}), _each({network_step(network, x, probability): "y[{}]"}))
    return _pair(prefix, printer, network=network, probability=probability, bodies={"network": body})


def model_source(subject: Subject, prefix: str) -> dict[str, str]:
    """The header and the source of a model, its local models and its controllers, by file name."""
    printer, form = CPrinter(), subject.model and Form.of(subject.model)
    bodies: dict[str, Any] = _model_bodies(printer, subject.model, form) if subject.model and form else {}
    start = START | {f"d{j}": f"d[{j}]" for j in range(disturbances_read(subject.pids))}
    return _pair(
        prefix,
        printer,
        **vars(subject),
        disturbances=[subject.inputs[i] for i in subject.measured],
        form=form,
        memory=subject.model and form and memory(subject.model, form),
        bodies=bodies | {"loops": [_pid_body(printer, pid) for pid in subject.pids]},
        start={
            name: start.get(name, "0.0f") for name in state_names(subject.pids) if name not in ("low", "high")
        },
        limits=[(pid.law.low, pid.law.high) for pid in subject.pids],
    )


def _model_bodies(printer: CPrinter, model: Model, form: Form) -> dict[str, str]:
    """`local` reads what the last step left in the struct."""
    terms = [f"m->u{i}[{lag}]" for i, lags in enumerate(model.lags.u) for lag in lags]
    inputs, y_prev = given("inputs", len(terms)), given("y_prev", len(model.outputs))
    last = {name: given(name, len(rest)) for name, rest in memory(model, form).items()}
    step = ModelStep(model, form, inputs, y_prev, last)
    known, local = {inputs: terms}, step.local()
    before = _each({y_prev: "y_prev[{}]"} | {value: f"m->{name}[{{}}]" for name, value in last.items()})
    kept = _each({value: f"m->{name}[{{}}]" for name, value in step.state.items()})
    # Backwards, so that a line of old values is read before it is overwritten.
    stores = {value.columns(range(value.width)[::-1]): names[::-1] for value, names in kept.items()}
    coefficients = [f"coefficients[{o}][{i}]" for o, i in np.ndindex(model.network.bypass.shape)]
    others = _each({local["offset"]: "offset[{}]", local["inside"]: "const float inside"})
    return {
        "model": printer.body(known | before, stores | _each({step.y.columns(range(step.y.width)): "y[{}]"})),
        "local": printer.body(known | kept, {local["coefficients"]: coefficients} | others),
    }


def _pid_body(printer: CPrinter, pid: PID) -> str:
    last = {name: given(name) for name in (*state_names([pid]), *TRIMS)}
    ports, d = (
        (given("setpoint"), given("measurement")),
        [given(f"d[{j}]") for j in range(len(pid.disturbances))],
    )
    move = pid_step(pid, *ports, last, d)
    known = {port: [port.data] for port in (*ports, *d)} | {last[name]: [f"pid->{name}"] for name in last}
    return printer.body(
        known, {move.state[name]: [f"pid->{name}"] for name in move.state}, (move.sound, move.held)
    )


def _each(names: Mapping[Value, str]) -> dict[Value, list[str]]:
    return {value: [name.format(i) for i in range(value.width)] for value, name in names.items()}


def _pair(prefix: str, printer: CPrinter, **values: Any) -> dict[str, str]:
    check_prefix(prefix)
    functions = re.findall(r"\b([a-z]+)f\(", str([printer.kernels, values["bodies"]]))
    values = {"network": None, "model": None, "loops": (), "functions": sorted(set(functions))} | values
    values |= {"prefix": prefix, "kernels": printer.kernels, "ops": printer.ops}
    return {f"{prefix}_step.{kind}": render(f"step.{kind}", **values) for kind in "hc"}


def selftest_files(cases: dict[str, Arrays], prefix: str) -> dict[str, str]:
    sources = [f"{prefix}_step.c"] + [f"{prefix}_mpc.c"] * ("mpc" in cases)
    return {
        name: render(name, prefix=prefix, cases=cases, sources=sources)
        for name in ("selftest.c", "vectors.h", "Makefile")
    }


def model_folder(subject: Subject, cases: dict[str, Arrays], prefix: str) -> dict[str, str]:
    source, model, loops = model_source(subject, prefix), subject.model, subject.loops
    short = {name: dict(arrays) for name, arrays in cases.items() if name != "closed_loop"}
    if model:
        short["free_run"] |= {
            name: short["free_run"][name][: short_steps(model)] for name in ("u", "y", "restart")
        }
        del short["free_run"]["u_start"]
    files = source | selftest_files(short, prefix) | (mpc_source(subject.mpc, prefix) if subject.mpc else {})
    if loops:
        cost = device_cost(model)
        sketch = render(
            "sketch.ino",
            prefix=prefix,
            model=subject,
            loops=loops,
            safety=safety,
            rules=sketch_rules(subject),
            warnings=[
                *(model.warnings if model else ()),
                *(line for pid in subject.pids for line in pid.warnings),
            ],
            resting=subject.resting_inputs,
            response_times=[subject.response_time(pid) for pid in subject.pids],
            feedthrough=subject.feedthrough,
            same_period=bool(model and subject.identified and np.isclose(model.dt, loops[0].pid.dt)),
            fits=cost.flash_bytes < UNO_CONSTANTS and cost.ram_bytes < UNO_RAM,
        )
        # The Arduino tools compile only what lies in the sketch's own folder.
        name = f"{prefix}_control"
        files |= {f"arduino/{name}/{file}": text for file, text in {f"{name}.ino": sketch, **source}.items()}
    return files
