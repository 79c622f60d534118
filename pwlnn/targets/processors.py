"""Which microcontrollers can keep a controller's period, estimated from the benchmarks under emulation."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pwlnn.numerics.activations import activation_named
from pwlnn.targets.cost import device_cost
from pwlnn.targets.model_step import memory
from pwlnn.targets.single import Form
from pwlnn.targets.subject import Subject

BUSY = 0.5
"""The share of a period that the arithmetic may take. The rest is for sensors, actuators and printing."""
SMOOTH_NEURON, KEPT_NUMBER = 10, 2
"""What an exponential or a tanh costs, and each number of a model's state, in multiply-adds."""


class Processor(NamedTuple):
    """The cycles of a float multiply-add among those of a step, and of a scheduled integer PID."""

    name: str
    hertz: float
    multiply_add: float
    integer_pid: float


# The emulator counts a Cortex-M's instructions. Each is taken as two cycles, for loads, jumps and slow flash.
PROCESSORS = (
    Processor("ATmega328P (Uno), 16 MHz", 16e6, 340, 2700),
    Processor("Cortex-M0, 48 MHz", 48e6, 2 * 220, 2 * 170),
    Processor("Cortex-M3, 72 MHz", 72e6, 2 * 115, 2 * 135),
    Processor("Cortex-M4F, 80 MHz", 80e6, 2 * 7, 2 * 135),
)


@dataclass(frozen=True)
class StepTimes:
    """`seconds[processor][code]` for all loops together, which must be done every `dt` seconds."""

    dt: float
    seconds: dict[str, dict[str, float]]

    @classmethod
    def of(cls, subject: Subject, fixed_point: bool) -> "StepTimes":
        model, steps = subject.model, [loop.step for loop in subject.loops]
        work = {"float C": device_cost(None, steps).multiply_adds}
        if model is not None:
            smooth = not activation_named(model.network.activation).linear_piece
            kept = sum(map(len, memory(model, Form.of(model)).values()))
            extra = smooth * SMOOTH_NEURON * model.network.neurons + KEPT_NUMBER * kept
            work["with the model"] = device_cost(model, steps).multiply_adds + extra
        # Feedforward of the set point's motion, that of each disturbance and a notch each cost about as much again.
        loops = sum(
            1 + 1.2 * bool(pid.law.top_change) + 0.6 * len(pid.disturbances) + 1.5 * bool(pid.notch)
            for pid in subject.controllers
            if fixed_point
        )
        seconds = {
            one.name: ({"integer C": loops * one.integer_pid / one.hertz} if fixed_point else {})
            | {code: count * one.multiply_add / one.hertz for code, count in work.items()}
            for one in PROCESSORS
        }
        return cls(subject.controllers[0].dt, seconds)

    def keeps(self, seconds: float) -> bool:
        return seconds <= BUSY * self.dt

    def summary(self) -> list[dict[str, Any]]:
        return [
            {"processor": name, "code": code, "seconds": seconds, "keeps_period": self.keeps(seconds)}
            for name, times in self.seconds.items()
            for code, seconds in times.items()
        ]

    @property
    def headers(self) -> list[str]:
        return [f"keeps the period of {self.dt:.4g} s?", *self.seconds[PROCESSORS[0].name]]

    @property
    def rows(self) -> list[list[str]]:
        return [
            [
                name,
                *(
                    f"{'yes' if self.keeps(one) else 'NO'}, about {1e3 * one:.2g} ms"
                    for one in times.values()
                ),
            ]
            for name, times in self.seconds.items()
        ]
