"""The options of tuning, which `tune`, `design` and `autotune` share."""

import re
from collections import deque
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand

import pwlnn
from pwlnn.cli.options import assignments
from pwlnn.errors import OptionError

_PAIRS = ("--range", "--limits", "--output-limits", "--span", "--output-span", "--band")
_GAIN = re.compile(r"(\w+=|[PID])?[-+]?\.?\d[-+.,\deE]*$")


def _option(*names: str, **settings: Any) -> Any:
    return Option(*names, rich_help_panel="Tuning", **settings)


class TuningCommand(TyperCommand):
    """typer cannot repeat an option that takes two values, so the two are joined into one. So are gains."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words, joined = deque(args), []
        while words:
            word = words.popleft()
            values: list[str] = []
            while words and (
                len(values) < 2 if word in _PAIRS else word == "--present" and _GAIN.match(words[0])
            ):
                values.append(words.popleft())
            joined.append(f"{word}={' '.join(values)}" if values else word)
        return super().parse_args(ctx, joined)


def _ranges(flag: str, what: str, signal: str, default: str) -> Any:
    def pairs(texts: list[str] | None) -> Any:
        try:
            return texts and [(float(low), float(high)) for low, high in map(str.split, texts)]
        except ValueError:
            raise typer.BadParameter("Give two numbers, LO HI.") from None

    text = f"{what}: once, or once for each {signal}."
    return _option(flag, metavar="LO HI", callback=pairs, help=text, show_default=default)


LoopName = Annotated[
    str | None, _option("--loop", metavar="IN:OUT", help="The loop, if there are several signals.")
]
Hold = Annotated[
    list[str] | None,
    _option(
        "--hold",
        metavar="NAME=VALUE",
        help="Where another input stays. Repeats.",
        show_default="anywhere in the log",
    ),
]
Present = Annotated[
    str | None,
    _option(
        "--present",
        metavar="GAINS",
        help="The gains in use: kp=2 ki=0.1, Kc=2 Ti=20, the block's own settings, or a saved controller.",
    ),
]


def load_pid(path: Path | str) -> Any:
    if not isinstance(pid := pwlnn.load(path, "controller"), pwlnn.PID):
        raise OptionError(f"{path} holds a {pid.kind}. Give a PID here.")
    return pid


def present_gains(text: str | None) -> Any:
    return load_pid(text) if text and text.lower().endswith(".json") else text


def tuning_options(
    setpoints: Annotated[
        list[str] | None, _ranges("--range", "The set points", "-y", "what the data supports")
    ] = None,
    limits: Annotated[
        list[str] | None, _ranges("--limits", "The actuator's limits", "-u", "the input's range in the log")
    ] = None,
    ms: Annotated[
        float, _option("--ms", help="The bound on Ms and Mt: 1.2 is cautious, and 2 is bold.")
    ] = 1.4,
    pi: Annotated[bool, _option("--pi", help="No derivative action.")] = False,
    fixed: Annotated[bool, _option("--fixed", help="One set of gains instead of a schedule.")] = False,
    schedule_on: Annotated[
        str | None,
        _option(
            "--schedule-on",
            metavar="NAME",
            help="What the gains follow: the measurement, a disturbance or the actuator.",
            show_default="whichever pays most",
        ),
    ] = None,
    no_feedforward: Annotated[
        bool,
        _option("--no-feedforward", help="Feed neither disturbances nor the set point's motion forward."),
    ] = False,
    no_notch: Annotated[bool, _option("--no-notch", help="No filter against a resonance.")] = False,
    method: Annotated[
        str, _option("--method", help="optimal, amigo, simc, lambda, ziegler-nichols or pole-placement.")
    ] = "optimal",
    setpoint_weight: Annotated[
        float | None,
        _option(
            "--setpoint-weight", help="From 0 to 1.", show_default="the largest with under 10% overshoot"
        ),
    ] = None,
    control_dt: Annotated[
        float | None,
        _option("--control-dt", help="The controller's period in seconds.", show_default="the model's"),
    ] = None,
    loop: LoopName = None,
    hold: Hold = None,
    rate_limit: Annotated[
        float | None, _option("--rate-limit", help="The actuator's fastest move, per second.")
    ] = None,
    noise_limit: Annotated[
        float, _option("--noise-limit", help="Sensor noise at the actuator (rms), as a share of its limits.")
    ] = 0.03,
    closed_loop_time: Annotated[
        float | None,
        _option(
            "--closed-loop-time",
            help="The time constant in seconds that simc, lambda or pole-placement aims at.",
        ),
    ] = None,
    block: Annotated[
        str | None,
        _option(
            "--for",
            metavar="BLOCK",
            help="Give the settings of pid-compact, pide-independent, pide-dependent, deltav, arduino, simple-pid, "
            "wpilib, marlin, klipper or esphome.",
        ),
    ] = None,
    span: Annotated[
        list[str] | None, _ranges("--span", "The sensor's span in the block", "-y", "asked for if needed")
    ] = None,
    output_span: Annotated[
        list[str] | None,
        _ranges("--output-span", "The logged input at the block's 0% and 100%", "-u", "asked for if needed"),
    ] = None,
    band: Annotated[
        list[str] | None,
        _ranges("--band", "Keep a level within this, as calmly as can be", "-y", "hold it tightly"),
    ] = None,
    upset: Annotated[
        float | None,
        _option(
            "--upset",
            help="The swing of the load that the band holds, in the actuator's units.",
            show_default="the log's",
        ),
    ] = None,
) -> dict[str, Any]:
    """The keywords of `tune_pid`."""
    keywords = {
        name: value
        for name, value in locals().items()
        if name not in ("pi", "control_dt", "no_feedforward", "no_notch")
    }
    keywords |= {name: None for name, value in keywords.items() if value in ([], ())}
    keywords |= {"feedforward": not no_feedforward, "notch": not no_notch}
    return keywords | {"derivative": not pi, "dt": control_dt, "hold": assignments(hold, "--hold")}


def controller_options(
    controller: Annotated[
        str | None,
        _option(
            "--controller",
            metavar="pid|mpc",
            help="A PID for each loop, or one predictive controller.",
            show_default="pid; design takes mpc if no PID can serve",
        ),
    ] = None,
    output_limits: Annotated[
        list[str] | None,
        _ranges("--output-limits", "Where an MPC keeps the outputs; inf is open", "-y", "none"),
    ] = None,
    weights: Annotated[
        list[str] | None,
        _option(
            "--weight",
            metavar="OUT=VALUE",
            help="How much an output's error counts for an MPC; with 0 it has no set point. Repeats.",
            show_default="1",
        ),
    ] = None,
) -> dict[str, Any]:
    """The fields of `Choice`."""
    given = assignments(weights, "--weight")
    return {"controller": controller, "output_limits": output_limits or None, "weights": given or None}
