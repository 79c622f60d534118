"""Running a bundle's controller against a serial device."""

import math
from bisect import bisect_right
from contextlib import closing
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence, Set

import numpy as np

from ..errors import DeviceError, OptionError
from .background import Messages, Say
from .drive import Task, drive, find_channel
from .expectation import guard_for, is_identified, loop_answer, loop_guard, possible_range
from .graphs import Bundle, Planner
from .journal import Journal
from .link import BAUD, Channel, Device, Reading, connect
from .monitor import Monitor
from .port import Port
from .safety import STALE_SAMPLES, Actuator, Answer, FrozenWatch, Guard, Range, RunawayWatch
from .settings import Settings, checked
from .shell import quoted
from .units import unit_key

HELD_TOLERANCE = 0.1
"""The share of its range by which an input that no loop drives may differ from its value in the tuning."""


def control(
    bundle: Bundle,
    port: str,
    settings: Sequence[Settings],
    log: Path,
    say: Say,
    duration: float = math.inf,
    baud: int = BAUD,
    names: Optional[Dict[str, str]] = None,
    units: Optional[Dict[str, str]] = None,
) -> Dict[str, Any]:
    """Control until `duration`, a signal or a fault.

    `names` gives the device's name for a model's signal, and `units` its spelling of a model's unit.
    """
    if not duration > 0:
        raise OptionError(f"--duration is {duration:g}. Give seconds, above 0.")
    messages, dt = Messages(say), bundle.loops[0]["dt"]
    settings = [checked(bundle.manifest, loop, one, messages) for loop, one in zip(bundle.loops, settings)]
    known = [
        *bundle.manifest.get("warnings", ()),
        *(line for loop in bundle.loops for line in loop["warnings"]),
    ]
    for warning in sorted(set(known), key=known.index):
        messages.warn(warning)
    on_cpu = Bundle(bundle.folder)  # Long runs of a small batch are slow on a GPU.
    answers = [
        loop_answer(on_cpu.free_run, bundle.manifest, loop, one.limits or ())
        for loop, one in zip(bundle.loops, settings)
    ]
    _rehearse(bundle)
    with Journal(log) as journal, closing(Port(port, baud)) as line:
        device = connect(line, dt)
        places = _places(bundle.manifest, device, names or {})
        kind = _Predictive if "mpc" in bundle.manifest else _Control
        task = kind(bundle, device, settings, answers, places, units or {}, messages)
        messages.note(
            f"Controlling every {dt:g} s on {bundle.provider_in_use}, logging to {log}. Ctrl-C stops."
        )
        summary = drive(device, task, dt, duration, journal, messages)
    summary["trip"] = [[end if math.isfinite(end) else None for end in one] for one in task.trips]
    return dict(summary, provider=bundle.provider_in_use, **(task.monitor.summary() if task.monitor else {}))


def _rehearse(bundle: Bundle) -> None:
    """Run each graph as the loop will. A provider's first run of a shape can outlast the watchdog."""
    u = bundle.manifest["resting_inputs"]
    y = [(one["low"] + one["high"]) / 2 for one in bundle.manifest["outputs"]]
    measured = [y[loop["output"]] for loop in bundle.loops]
    if "mpc" in bundle.manifest:
        moved, d = ([u[i] for i in bundle.manifest["mpc"][side]] for side in ("actuators", "measured"))
        Planner(bundle, moved, y, d).step(y, y, d)
    else:
        d = [u[i] for i in bundle.manifest.get("measured", ())]
        bundle.controller([u[loop["input"]] for loop in bundle.loops], measured, d=d).step(measured, measured)
    if is_identified(bundle.manifest):
        Monitor(bundle, u, y, lambda _: None).update(0.0, u, y)


def _places(manifest: Dict[str, Any], device: Device, names: Dict[str, str]) -> List[Optional[int]]:
    """Where each of the model's inputs, then outputs, is among the device's inputs, then outputs."""
    signals = [one["name"] for one in manifest["inputs"] + manifest["outputs"]]
    channels = device.inputs + device.outputs
    theirs = [channel.name for channel in channels]
    for name, other in names.items():
        if name not in signals:
            raise OptionError(f'--map: the model has no signal "{name}". Choose from {", ".join(signals)}.')
        find_channel(other, channels, "signal")
    defaults = theirs if len(signals) == len(channels) == 2 else signals
    wanted = [names.get(name, default) for name, default in zip(signals, defaults)]
    return [theirs.index(name) if name in theirs else None for name in wanted]


def _check_unit(ours: Channel, theirs: Channel, spellings: Dict[str, str]) -> None:
    """A set point in °C would drive a heater without end against a reading in volts."""
    keys = {unit_key(ours.unit), unit_key(theirs.unit)}
    if len(keys - {""}) > 1 and keys not in [set(map(unit_key, pair)) for pair in spellings.items()]:
        raise OptionError(
            f"The model has {ours.name} in {ours.unit}, but the device has {theirs.name} in {theirs.unit}. "
            f"Make the device use {ours.unit}. If these are two spellings of one unit, say so with --same-unit."
        )


class _Control(Task):
    def __init__(
        self,
        bundle: Bundle,
        device: Device,
        settings: Sequence[Settings],
        answers: Sequence[Answer],
        places: List[Optional[int]],
        units: Dict[str, str],
        messages: Messages,
    ) -> None:
        super().__init__(device)
        manifest, first_output = bundle.manifest, len(device.inputs)
        self._bundle, self._messages = bundle, messages
        self._profiles = {loop["output"]: one.setpoint for loop, one in zip(bundle.loops, settings)}
        self._places, self._inputs = places, len(manifest["inputs"])
        self._signals = [
            Channel(one["name"], one["unit"]) for one in manifest["inputs"] + manifest["outputs"]
        ]
        self._controller: Any = None
        self.monitor: Optional[Monitor] = None
        self._measured: List[int] = []
        self._sensors = self._measured
        self._unstable = any(
            not (answer.settles or manifest["outputs"][loop["output"]]["integrating"])
            for loop, answer in zip(bundle.loops, answers)
        )
        self._k = self._monitor_start = 0

        for loop, one, answer in zip(bundle.loops, settings, answers):
            u = self._channel(loop["input"], device.inputs, 0, "input")
            y = self._channel(self._inputs + loop["output"], device.outputs, first_output, "output")
            for signal in (loop["input"], self._inputs + loop["output"]):
                if any(places[other] == places[signal] for other in self._used(manifest) - {signal}):
                    raise OptionError("--map gives two loops the same signal. Give each loop its own.")
            low, high = one.limits or ()
            least, most = min(one.setpoint[1]), max(one.setpoint[1])
            messages.note(
                f"{device.inputs[u].label}, from {low:g} to {high:g} and safe at {one.safe:g}, is to hold "
                f"{device.outputs[y].label} at {least:g}" + (f" to {most:g}." if most > least else ".")
            )
            self._add_loop(loop, one, Actuator(u, low, high, one.safe), y, answer)
        self._disturbances = [
            (
                self._channel(i, device.inputs + device.outputs, 0, "signal"),
                Guard(manifest["inputs"][i]["name"], possible=possible_range(manifest["inputs"][i])),
            )
            for i in manifest.get("measured", ())
        ]
        self.trips = [self.rules.guards[y].trip for y in self._measured]
        known = [(signal, place) for signal, place in zip(self._signals, self._places) if place is not None]
        for signal, place in known:
            _check_unit(signal, (device.inputs + device.outputs)[place], units)
        device.wanted = {place - first_output for _, place in known if place >= first_output}
        self.columns = [signal.label for signal, _ in known]
        self.columns += [f"{self.rules.guards[y].name} set point" for y in self._measured]
        if None in self._places[self._inputs :]:
            messages.warn(
                "The device does not report all of the model's outputs, so the model is not watched."
            )

    def _used(self, manifest: Dict[str, Any]) -> Set[int]:
        """The signals that the controller moves or reads."""
        wired = {one for loop in manifest["loops"] for one in (loop["input"], self._inputs + loop["output"])}
        return wired | set(manifest.get("measured", ()))

    def _add_loop(
        self, loop: Dict[str, Any], settings: Settings, actuator: Actuator, y: int, answer: Answer
    ) -> None:
        guard = loop_guard(self._bundle.manifest, loop, actuator, settings.setpoint[1], settings.trip)
        if settings.runaway is not None:
            answer = answer._replace(seconds=(settings.runaway, settings.runaway))
        self.actuators += [actuator] * (actuator not in self.actuators)
        self._measured += [y] * (y not in self._measured)
        guard = self.rules.guards.setdefault(y, guard)
        self.rules.watches.append(FrozenWatch(guard.name, y, actuator, settings.frozen or math.inf))
        self.rules.watches.append(RunawayWatch(guard.name, y, actuator, answer))
        waits = [
            f"{seconds:.3g} s at {limit:g}"
            for seconds, limit in zip(answer.seconds, (actuator.low, actuator.high))
            if seconds < math.inf and actuator.pinned(limit)
        ]
        self._messages.note(
            f"{guard.name} trips below {guard.trip[0]:.6g} and above {guard.trip[1]:.6g}"
            + (" (derived; --trip sets your own)" if settings.trip is None else "")
            + (f", or if it does not answer the actuator within {' or '.join(waits)}." if waits else ".")
        )

    def _channel(self, signal: int, channels: List[Channel], first: int, kind: str) -> int:
        """The number, among the device's `channels`, of a signal that a loop uses."""
        place, name = self._places[signal], self._signals[signal].name
        if place is None or not 0 <= place - first < len(channels):
            raise OptionError(
                f'The device has no {kind} "{name}", only {", ".join(one.name for one in channels)}. '
                f"Say which is meant, as in --map {quoted(name + '=' + channels[0].name)}."
            )
        return place - first

    def _setpoints(self) -> List[float]:
        time = (self._k + 1e-6) * self._bundle.loops[0]["dt"]
        return [values[max(bisect_right(times, time) - 1, 0)] for times, values in self._profiles.values()]

    def setpoints(self) -> Dict[int, float]:
        return dict(zip(self._measured, self._setpoints()))

    def decide(self, k: int, time: float, reading: Reading) -> Sequence[float]:
        self._k, y = k, [reading.y[channel] for channel in self._sensors]
        d = [guard.check((reading.u + reading.y)[place]) for place, guard in self._disturbances]
        if self._controller is not None:
            u = self._step(y, d)
        elif np.isfinite(y + d).all():
            # The first step keeps the actuators where they are; the set points act from the second.
            present = [
                reading.u[one.channel] if math.isfinite(reading.u[one.channel]) else one.safe
                for one in self.actuators
            ]
            self._controller = self._start(present, y, d, [(one.low, one.high) for one in self.actuators])
            u = self._controller.step(y, y, d)
        else:
            return [math.nan] * len(self.actuators)
        return [float(str(value)) for value in np.ravel(u)]  # The shortest decimal of each float32

    def _start(self, u: List[float], y: List[float], d: List[float], limits: Sequence[Range]) -> Any:
        return self._bundle.controller(u, y, limits, d)

    def _step(self, y: List[float], d: List[float]) -> np.ndarray:
        return self._controller.step(self._setpoints(), y, d)

    def row(self, time: float, reading: Reading) -> Sequence[float]:
        both = reading.u + reading.y
        values = [math.nan if place is None else both[place] for place in self._places]
        self._watch(values[: self._inputs], values[self._inputs :])
        return [value for value, place in zip(values, self._places) if place is not None] + self._setpoints()

    def _watch(self, u: List[float], y: List[float]) -> None:
        manifest = self._bundle.manifest
        if not is_identified(manifest):
            return
        if self.monitor is None and self._controller is not None and np.isfinite(y).all():
            u = np.where(np.isfinite(u), u, manifest["resting_inputs"]).tolist()
            self.monitor = Monitor(self._bundle, u, y, self._messages.warn, self._unstable)
            self._monitor_start = self._k
            driven = self._used(manifest)
            anywhere = [loop.get("anywhere", ()) for loop in manifest["loops"]]
            driven |= {
                i for i, one in enumerate(manifest["inputs"]) if all(one["name"] in own for own in anywhere)
            }
            for i, (one, held) in enumerate(zip(manifest["inputs"], manifest["resting_inputs"])):
                if i not in driven and abs(u[i] - held) > HELD_TOLERANCE * (one["high"] - one["low"]):
                    self._messages.warn(
                        f"{one['name']} is {u[i]:g}, but the tuning took it to be {held:.4g}."
                    )
        if self.monitor is not None:
            self.monitor.update((self._k - self._monitor_start) * self._bundle.loops[0]["dt"], u, y)


class _Predictive(_Control):
    """One controller for all the loops, which also reads the disturbances and the set points to come."""

    def __init__(self, bundle: Bundle, device: Device, *rest: Any) -> None:
        super().__init__(bundle, device, *rest)
        manifest, self._facts = bundle.manifest, bundle.manifest["mpc"]
        self._sensors = [
            self._channel(self._inputs + o, device.outputs, len(device.inputs), "output")
            for o in range(len(manifest["outputs"]))
        ]
        for y, output in zip(self._sensors, manifest["outputs"]):
            self.rules.guards.setdefault(y, guard_for(output, possible_range(output), None, 0))
        by_channel = {one.channel: one for one in self.actuators}
        self.actuators = [by_channel[self._places[i] or 0] for i in self._facts["actuators"]]
        self._coming = {
            o: (np.array(times), np.array(values)) for o, (times, values) in self._profiles.items()
        }

    def _used(self, manifest: Dict[str, Any]) -> Set[int]:
        outputs = range(self._inputs, len(self._places))
        return {*manifest["mpc"]["actuators"], *manifest["mpc"]["measured"], *outputs}

    def _start(self, u: List[float], y: List[float], d: List[float], limits: Sequence[Range]) -> Any:
        return Planner(self._bundle, np.clip(u, *np.transpose(limits)), y, d, limits)

    def _step(self, y: List[float], d: List[float]) -> np.ndarray:
        due = (self._k + 1e-6 + np.arange(self._facts["horizon"] + 1)) * self._facts["dt"]
        r = np.zeros((len(due), len(y)))
        for o, (times, values) in self._coming.items():
            r[:, o] = values[np.maximum(np.searchsorted(times, due, side="right") - 1, 0)]
        u = self._controller.step(r[0], y, d, r[1:])
        if self._controller.failures >= STALE_SAMPLES:
            raise DeviceError(
                f"The controller found no plan for {STALE_SAMPLES} samples in a row. "
                "Run the bundle's selftest, and check that the readings are near those of the model's log."
            )
        return u
