"""What a model and its controllers need on a microcontroller, counted from their sizes."""

from collections.abc import Sequence
from dataclasses import dataclass

from pwlnn.controllers.predictive.mpc import MPC
from pwlnn.models.model import Model
from pwlnn.numerics.network import Network
from pwlnn.targets.c_printer import LANES
from pwlnn.targets.loop_step import LoopStep
from pwlnn.targets.model_step import memory
from pwlnn.targets.mpc_source import template_values
from pwlnn.targets.single import Form
from pwlnn.targets.subject import Subject


@dataclass(frozen=True)
class Cost:
    """One step of the model and of each controller, in C.

    `flash_bytes` are the constants and `ram_bytes` the state and scratch arrays. The code itself adds about
    6 kB of flash on an ATmega328P, with its floating-point library.
    """

    weights: int
    multiply_adds: int
    flash_bytes: int
    ram_bytes: int

    def __str__(self) -> str:
        return (
            f"{self.weights:,} weights, {self.multiply_adds:,} multiply-adds a step, "
            f"{self.flash_bytes:,} bytes of constants, {self.ram_bytes:,} bytes of RAM"
        )


def device_cost(model: Model | Network | None, steps: Sequence[LoopStep] = ()) -> Cost:
    weights, products = 0, sum(step.multiply_adds for step in steps)
    floats, constants = sum(step.floats for step in steps), sum(step.constants for step in steps)
    if model is not None:
        network = model.network if isinstance(model, Model) else model
        outputs, inputs = network.bypass.shape
        bypass = network.bypass.size if isinstance(model, Model) or network.bypass.any() else 0
        padded = -(-network.neurons // LANES) * LANES
        weights = network.neurons * (inputs + 1 + outputs) + bypass + outputs
        products += padded * (inputs + outputs) + bypass
        constants += padded * (inputs + 1 + outputs) + bypass + outputs + inputs
        floats += inputs + LANES * (outputs + 1)
    if isinstance(model, Model):
        form = Form.of(model)
        kept = sum(map(len, memory(model, form).values()))
        floats += kept + sum(form.input_depths)
    return Cost(weights, products, 4 * constants, 4 * floats)


def cost_of(subject: Subject) -> Cost:
    if subject.mpc:
        return _mpc_cost(subject.mpc)
    return device_cost(subject.model or subject.network, [loop.step for loop in subject.loops])


def _mpc_cost(mpc: MPC) -> Cost:
    """Of a step that meets no limit. Each limit that the plan meets adds a solve."""
    values, samples = template_values(mpc), mpc.horizon
    parts, size, own = values["parts"], values["size"], values["law"]
    weights = sum(part["hidden"].size + 2 * part["bias"].size + len(part["terms"]) + 1 for part in parts)
    products = samples * (3 * weights + len(parts) * size * (size + values["memory"] + 2)) + size**3 // 2
    constants = weights + sum(part["lift"].size + part["bias"].size for part in parts)
    constants += sum(one.size for one in (own.basis, own.bend, own.penalty, own.gains, own.edges))
    floats = (2 * len(own.span) - len(parts)) * values["columns"] + 3 * values["rows"] + 3 * size**2
    floats += sum((samples + values["memory"] + 1) * (size + 1) + part["bias"].size for part in parts)
    return Cost(weights, products, 4 * constants, 4 * floats)
