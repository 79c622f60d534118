"""What a report shows, and the files that it names."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pwlnn.controllers.pid.controller import PID
from pwlnn.controllers.pid.evidence import Tuning
from pwlnn.controllers.pid.options import Options
from pwlnn.controllers.predictive.evidence import Gain, MPCTuning
from pwlnn.controllers.predictive.mpc import MPC
from pwlnn.controllers.present.assessment import Assessment
from pwlnn.errors import OptionError, PwlnnError
from pwlnn.files import numbered
from pwlnn.models.model import Model
from pwlnn.models.pairing import Pairing, pair_signals
from pwlnn.models.validation import Validation
from pwlnn.report.brief import Brief
from pwlnn.results import shell_line
from pwlnn.signals.data import Data

if TYPE_CHECKING:
    from pwlnn.targets.bundle import ExportedBundle

MODEL, REPORT, BUNDLE = "model.json", "report.html", "bundle"


def controller_file(index: int) -> str:
    return numbered(Path("controller.json"), index).name


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """A model and one tuning for each loop, with the evidence.

    `validation` is on `logs`, which the model was trained on: the held-out scores are `model.held_out`.
    Where it is None, `unvalidated` says why. `refusal` says why there is no controller, or no bundle.
    A `predictive` tuning takes the place of the `tunings`, and `instead` then says why, unless it was asked for.
    If it was, `mpc_gain` says what it gains over PIDs.
    """

    logs: tuple[Data, ...]
    model: Model
    command: str
    options: Options
    validation: Validation | None = None
    unvalidated: str = ""
    briefs: tuple[Brief, ...] = ()
    directory: Path | None = None
    bundle: "ExportedBundle | None" = None
    refusal: PwlnnError | None = None
    predictive: MPCTuning | None = None
    instead: PwlnnError | None = None
    mpc_gain: Gain | None = None

    @property
    def tunings(self) -> tuple[Tuning, ...]:
        return tuple(brief.tuning for brief in self.briefs)

    @property
    def presents(self) -> tuple[Assessment | None, ...]:
        """For each loop, the gains now in use if they are known."""
        return tuple(brief.present for brief in self.briefs)

    @property
    def mpc(self) -> MPC | None:
        return self.predictive.mpc if self.predictive else None

    @property
    def controllers(self) -> tuple[Any, ...]:
        """The PIDs, or the predictive controller."""
        return (self.mpc,) if self.mpc else self.pids

    @property
    def pids(self) -> tuple[PID, ...]:
        return tuple(tuning.pid for tuning in self.tunings)

    @property
    def tuning(self) -> Tuning:
        """The only loop's."""
        if len(self.tunings) != 1:
            raise OptionError(f"This design has {len(self.tunings)} loops. Use .pids, .tunings or .mpc.")
        return self.tunings[0]

    @property
    def pid(self) -> PID:
        """The only loop's controller."""
        return self.tuning.pid

    @cached_property
    def pairing(self) -> Pairing | None:
        """The relative gains, if there are several inputs or outputs."""
        several = max(len(self.model.inputs), len(self.model.outputs)) > 1
        return pair_signals(self.model, self.options.hold) if several else None

    @property
    def warnings(self) -> tuple[str, ...]:
        parts: tuple[Any, ...] = (self.model, *self.tunings, *filter(None, [self.predictive, self.bundle]))
        chosen = [f"The controller is predictive, because no PID loops can serve. {self.instead}"] * bool(
            self.instead
        )
        return tuple(dict.fromkeys(chosen + [message for part in parts for message in part.warnings]))

    @property
    def files(self) -> tuple[Path, ...]:
        names = [
            MODEL,
            *map(controller_file, range(len(self.controllers))),
            REPORT,
            *[BUNDLE] * bool(self.bundle),
        ]
        return tuple(self.directory / name for name in names) if self.directory else ()

    @property
    def run_command(self) -> str:
        """How to start the loops on a serial device. The capitals are for the user to fill in."""
        words = ["pwlnn", "run", self.bundle.directory if self.bundle else BUNDLE, "--port", "PORT"]
        moved = len(self.mpc.inputs) if self.mpc else len(self.pids)
        steered = sum(map(bool, self.mpc.weights)) if self.mpc else moved
        words += ["--setpoint", "VALUE"] * steered + ["--safe", "VALUE"] * moved
        if any(one.limits_assumed for one in self.controllers):
            words += ["--limits", "LO", "HI"] * moved
        return shell_line(words)
