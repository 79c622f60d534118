"""What the user may ask of an identification, checked once."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import TypeAlias

import numpy as np

from pwlnn.errors import OptionError
from pwlnn.models.lags import MAX_LAG, Lags
from pwlnn.numerics.activations import activation_named
from pwlnn.numerics.parallel import Progress, quiet

MOST_FIXED_LAGS, MOST_FIXED_NEURONS, MOST_FIXED_WEIGHTS = 200, 500, 3200

InputLags: TypeAlias = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Effort:
    """`work` scales the budget for networks. A network's shape is chosen on `search_rows`, and it ends on `rows`.

    Plants are fitted to `plant_rows`. A network is the average of at most `starts`, and has at most `neurons`.
    """

    work: float
    plant_rows: int
    search_rows: int
    rows: int
    starts: int
    neurons: int


EFFORTS = {
    "quick": Effort(0.15, 4_000, 8_000, 50_000, 8, 128),
    "normal": Effort(1.0, 8_000, 20_000, 130_000, 32, 256),
    "thorough": Effort(4.0, 30_000, 50_000, 400_000, 64, 512),
}


@dataclass(frozen=True)
class IdentifyOptions:
    """The keyword arguments of `identify`, which describes them."""

    _: KW_ONLY
    lags: Lags | None = None
    na: int | None = None
    nb: int | Sequence[int] | None = None
    delay: int | Sequence[int] | None = None
    neurons: int | None = None
    activation: str = "sls"
    model_dt: float | None = None
    effort: str = "normal"
    seed: int = 0
    jobs: int | None = None
    progress: Progress = quiet

    @property
    def fixed(self) -> dict[str, str]:
        """What the user chose in the search's place."""
        names = ("lags", "na", "nb", "delay", "neurons", "model_dt")
        return {name: str(value) for name in names if (value := getattr(self, name)) is not None}


@dataclass(frozen=True)
class Choices:
    """The options for one output, in the search's terms. None leaves something to the search."""

    y_lags: tuple[int, ...] | None
    u_lags: InputLags | None
    counts: tuple[int, ...] | None
    delays: tuple[int, ...] | None
    neurons: int | None
    activation: str
    effort: Effort
    seed: tuple[int, ...]
    jobs: int | None

    @classmethod
    def for_each(cls, options: IdentifyOptions, outputs: int, inputs: int) -> list["Choices"]:
        effort, lags = str(options.effort).strip().lower(), options.lags
        if effort not in EFFORTS:
            raise OptionError(f'There is no effort "{effort}". Choose from {", ".join(EFFORTS)}.')
        if not isinstance(lags, Lags | None):
            raise OptionError("Give lags as pwlnn.Lags(y=[1, 2], u=[3, 4]).")
        if lags is not None and (options.na, options.nb, options.delay) != (None, None, None):
            raise OptionError("lags already fixes na, nb and delay. Give one or the other.")
        lags = lags and lags.for_signals(outputs, inputs)
        if lags and (not all(lags.u) or lags.memory > MOST_FIXED_LAGS):
            raise OptionError(
                f"Give each input at least one lag, and no output a lag over {MOST_FIXED_LAGS}."
            )
        shared = cls(
            None if options.na is None else tuple(range(1, 1 + _whole("na", options.na, 0, MOST_FIXED_LAGS))),
            lags.u if lags else None,
            _per_input("nb", options.nb, inputs, 1, MOST_FIXED_LAGS),
            _per_input("delay", options.delay, inputs, 0, MAX_LAG - MOST_FIXED_LAGS),
            None if options.neurons is None else _whole("neurons", options.neurons, 0, MOST_FIXED_NEURONS),
            activation_named(options.activation).name,
            EFFORTS[effort],
            (_whole("seed", options.seed, 0, 2**63),),
            options.jobs,
        )
        return [
            replace(shared, y_lags=lags.y[i] if lags else shared.y_lags, seed=(*shared.seed, i))
            for i in range(outputs)
        ]

    @property
    def fixes_lags(self) -> bool:
        return (self.y_lags, self.u_lags, self.counts) != (None, None, None)

    @property
    def has_room_for_chords(self) -> bool:
        return activation_named(self.activation).linear_piece is not None and (
            self.neurons is None or self.neurons >= 4
        )

    def lags(self, y_lags: tuple[int, ...], u_lags: InputLags) -> tuple[tuple[int, ...], InputLags]:
        """The nearest lags that honour what is fixed."""
        firsts = self.delays or [lags[0] if lags else 1 for lags in u_lags]
        counts = self.counts or [max(len(lags), bool(self.delays)) for lags in u_lags]
        u_lags = tuple(
            tuple(range(first, first + count)) for first, count in zip(firsts, counts, strict=True)
        )
        return y_lags if self.y_lags is None else self.y_lags, self.u_lags or u_lags


def _whole(name: str, value: object, least: int, most: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise OptionError(f"{name} is {value}. Give a whole number from {least} to {most}.")
    return int(value)


def _per_input(
    name: str, given: int | Sequence[int] | None, inputs: int, least: int, most: int
) -> tuple[int, ...] | None:
    if given is None:
        return None
    values = tuple(_whole(name, value, least, most) for value in np.atleast_1d(given).tolist())
    if len(values) not in (1, inputs):
        raise OptionError(f"{name} has {len(values)} values for {inputs} inputs. Give one, or one per input.")
    return values * (inputs // len(values))
