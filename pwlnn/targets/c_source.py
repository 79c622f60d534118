"""A bundle's c/ folder: the steps' headers and sources, their self-test, and the sketch."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from pwlnn.edge import safety
from pwlnn.models.model import Model
from pwlnn.numerics.network import Network
from pwlnn.numerics.step import Value, given
from pwlnn.targets.c_printer import CPrinter, render
from pwlnn.targets.cost import device_cost
from pwlnn.targets.loop_step import LIMITS
from pwlnn.targets.model_step import ModelStep, memory, network_step
from pwlnn.targets.mpc_source import mpc_source
from pwlnn.targets.prefix import check_prefix
from pwlnn.targets.single import Form
from pwlnn.targets.sketch_rules import sketch_rules
from pwlnn.targets.subject import Loop, Subject
from pwlnn.targets.vectors import Arrays, short_steps

UNO_CONSTANTS, UNO_RAM = 12_000, 800
"""Bytes that a model may take and leave an Uno room for the sketch and for its user's own code."""


def network_source(network: Network, prefix: str, probability: bool = False) -> dict[str, str]:
    """The header and the source of a static network, by file name."""
    printer, x = CPrinter(), given("x", network.center.size)
    body = printer.body(_each({x: "x[{}]"}), _each({network_step(network, x, probability): "y[{}]"}))
    return _pair(prefix, printer, network=network, probability=probability, bodies={"network": body})


def c_sources(subject: Subject, prefix: str) -> dict[str, str]:
    """The headers and the sources, by file name."""
    if subject.network:
        return network_source(subject.network, prefix, bool(subject.classes))
    printer, form = CPrinter(), subject.model and Form.of(subject.model)
    bodies: dict[str, Any] = _model_bodies(printer, subject.model, form) if subject.model and form else {}
    return _pair(
        prefix,
        printer,
        **vars(subject),
        disturbances=[subject.inputs[i] for i in subject.measured],
        form=form,
        memory=subject.model and form and memory(subject.model, form),
        bodies=bodies | {"loops": [_loop_body(printer, loop) for loop in subject.loops]},
        start={
            name: re.sub(r"^d(\d+)", r"d[\1]", source or "0.0f")
            for name, source in subject.start.items()
            if name not in LIMITS
        },
        trims=list(dict.fromkeys(trim for loop in subject.loops for trim in loop.step.trims)),
        limits=[one.wiring.limits[0] for one in subject.controllers],
    ) | (mpc_source(subject.mpc, prefix) if subject.mpc else {})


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


def _loop_body(printer: CPrinter, loop: Loop) -> str:
    last = {name: given(name) for name in (*loop.step.start, *loop.step.trims)}
    ports = given("setpoint"), given("measurement")
    d = [given(f"d[{j}]") for j in range(len(loop.controller.disturbances))]
    move = loop.step.move(*ports, last, d)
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


def c_files(subject: Subject, cases: dict[str, Arrays], prefix: str) -> dict[str, bytes]:
    source, model = c_sources(subject, prefix), subject.model
    short = {name: dict(arrays) for name, arrays in cases.items() if name != "closed_loop"}
    if model:
        short["free_run"] |= {
            name: short["free_run"][name][: short_steps(model)] for name in ("u", "y", "restart")
        }
        del short["free_run"]["u_start"]
    sources = [name for name in source if name.endswith(".c")]
    files = source | {
        name: render(name, prefix=prefix, cases=short, sources=sources)
        for name in ("selftest.c", "vectors.h", "Makefile")
    }
    if subject.loops:
        # The Arduino tools compile only what lies in the sketch's own folder.
        name = f"{prefix}_control"
        own = {f"{name}.ino": _sketch(subject, prefix), **source}
        files |= {f"arduino/{name}/{file}": text for file, text in own.items()}
    return {f"c/{name}": text.encode() for name, text in files.items()}


def _sketch(subject: Subject, prefix: str) -> str:
    model, controllers, cost = subject.model, subject.controllers, device_cost(subject.model)
    return render(
        "sketch.ino",
        prefix=prefix,
        model=subject,
        loops=subject.loops,
        safety=safety,
        rules=sketch_rules(subject),
        warnings=[line for part in filter(None, (model, *controllers)) for line in part.warnings],
        resting=subject.resting_inputs,
        response_times=list(map(subject.response_time, subject.loops)),
        feedthrough=subject.feedthrough,
        same_period=bool(model and subject.identified and np.isclose(model.dt, controllers[0].dt)),
        fits=cost.flash_bytes < UNO_CONSTANTS and cost.ram_bytes < UNO_RAM,
    )
