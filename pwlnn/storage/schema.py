"""What a file of the present format version holds. docs/formats.md says what the fields mean.

Saving reads each field from the attribute of its name, and loading passes it to the class's field of that name.
An attribute that is not named here is not saved. The classes check what types cannot, such as shapes.
A field that changes after a release needs a new `VERSION`, and a step in `migration.py`.
"""

from dataclasses import fields
from typing import get_type_hints

from msgspec import Struct, defstruct, field

from pwlnn.arrays import Matrix, Vector

VERSION = 2


class Saved(Struct, forbid_unknown_fields=True):
    """A misspelt field would otherwise take its default in silence."""


class SavedTraining(Saved):
    reason: str
    kept: int
    loss: Vector
    validation_loss: Vector
    mu: Vector


class SavedNetwork(Saved):
    activation: str
    center: Vector
    hidden_weights: Matrix
    hidden_bias: Vector
    output_weights: Matrix
    output_bias: Vector
    bypass: Matrix
    training: SavedTraining | None = None


class SavedClassifier(Saved):
    network: SavedNetwork
    classes: tuple[bool | int | float | str, bool | int | float | str]


class SavedSignal(Saved):
    name: str
    unit: str = ""


class SavedInput(SavedSignal):
    low: float = 0.0
    high: float = 1.0
    role: str = "actuator"
    backlash: float = 0.0
    dead_zone: tuple[float, float] | None = None


class SavedOutput(SavedSignal):
    low: float = 0.0
    high: float = 1.0
    noise: float = 0.0
    integrating: bool = False
    saturates: tuple[bool, bool] = (False, False)
    friction: float = 0.0
    sliding: float = 0.0


class SavedLags(Saved):
    y: tuple[tuple[int, ...], ...]
    u: tuple[tuple[int, ...], ...]


class SavedEquation(Saved):
    lags: SavedLags
    network: SavedNetwork
    low: Vector
    high: Vector


class SavedRegion(Saved):
    center: Vector
    directions: Matrix
    low: Vector
    high: Vector
    samples: Matrix
    rows: int


class SavedScores(Saved):
    rmse: float
    fit: float
    linear_rmse: float
    linear_fit: float


class SavedBlock(Saved):
    log: int
    start: float
    stop: float
    fold: int


class SavedOrigin(Saved):
    version: str
    sources: tuple[str, ...]
    rows: int
    effort: str
    seed: int
    fixed: dict[str, str]
    blocks: tuple[SavedBlock, ...]
    notes: tuple[str, ...]


class SavedUnmodelled(Saved):
    frequencies: Vector
    shares: Matrix


class SavedObserver(Saved):
    levels: Vector
    load_gain: float
    transition: Matrix
    gains: Vector


class SavedModel(Saved):
    equation: SavedEquation
    dt: float
    inputs: tuple[SavedInput, ...]
    outputs: tuple[SavedOutput, ...]
    region: SavedRegion
    alternatives: tuple[SavedEquation, ...] = ()
    linear: SavedEquation | None = None
    warnings: tuple[str, ...] = ()
    held_out: tuple[SavedScores, ...] = ()
    origin: SavedOrigin | None = None
    unmodelled: SavedUnmodelled | None = None
    observers: tuple[SavedObserver, ...] = ()


class SavedFeedforward(Saved):
    rows: tuple[tuple[float, ...], ...]
    knots: tuple[float, ...] = ()
    top_speed: float = 0.0
    reach: tuple[tuple[float, float], ...] = ()


class SavedNotch(Saved):
    frequency: float
    width: float
    depth: float | None = None


class SavedPID(Saved):
    kp: float | tuple[float, ...]
    ki: float | tuple[float, ...] = 0.0
    kd: float | tuple[float, ...] = 0.0
    tf: float | tuple[float, ...] = 0.0
    dt: float = 0.0
    knots: tuple[float, ...] = ()
    setpoint_weight: float = 1.0
    setpoint_lag: float = 1.0
    limits: tuple[float, float] | None = None
    limits_assumed: bool = False
    rate_limit: float | None = None
    input: SavedSignal = field(default_factory=lambda: SavedSignal("u"))
    output: SavedSignal = field(default_factory=lambda: SavedSignal("y"))
    held: dict[str, float] = field(default_factory=dict)
    setpoints: tuple[float, float] | None = None
    tuned_on: str | None = None
    warnings: tuple[str, ...] = ()
    ms_95: float | None = None
    schedule_on: str | None = None
    disturbances: tuple[SavedSignal, ...] = ()
    feedforward: SavedFeedforward | None = None
    group: str | None = None
    anywhere: tuple[str, ...] = ()
    notch: SavedNotch | None = None


class SavedMPC(Saved):
    model: SavedModel
    horizon: int
    effort: float
    gains: Matrix
    points: Matrix
    limits: tuple[tuple[float, float], ...]
    setpoints: tuple[tuple[float, float], ...]
    weights: tuple[float, ...]
    rate_limit: tuple[float | None, ...]
    output_limits: tuple[tuple[float | None, float | None], ...]
    spare: Matrix
    stray: float
    blur: float
    limits_assumed: bool = False
    held: dict[str, float] = field(default_factory=dict)
    ms_95: float | None = None
    warnings: tuple[str, ...] = ()


KINDS: dict[str, tuple[type[Saved], str]] = {
    "model": (SavedModel, "Model"),
    "controller": (SavedPID, "PID"),
    "predictive controller": (SavedMPC, "MPC"),
    "network": (SavedNetwork, "Network"),
    "classifier": (SavedClassifier, "Classifier"),
}
"""Each kind of file: its schema, and the name of its public class, which is imported only when it is needed."""


def schema_from_fields(controller: type) -> type[Saved]:
    """That of a `SingleLoop`. Before a release changes its fields, it needs a schema here."""
    hints = get_type_hints(controller)
    return defstruct("Saved", [(one.name, hints[one.name]) for one in fields(controller)], bases=(Saved,))  # type: ignore[return-value]
