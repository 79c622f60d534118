"""The public names. `lazy_loader` reads this file too, so that a name is listed once."""

from . import plants as plants
from .controllers.closed_loop import simulate_loop as simulate_loop
from .controllers.closed_loop import simulate_loops as simulate_loops
from .controllers.pid.cascade import with_inner_loop as with_inner_loop
from .controllers.pid.controller import PID as PID
from .controllers.pid.loops import tune_loops as tune_loops
from .controllers.pid.tune import tune as tune, tune_pid as tune_pid
from .controllers.pid.evidence import Tuning as Tuning
from .controllers.predictive.mpc import MPC as MPC
from .controllers.predictive.tune import tune_mpc as tune_mpc
from .controllers.present.assessment import assess as assess
from .models.process import ProcessModel as ProcessModel
from .errors import (
    DataError as DataError,
    DeviceError as DeviceError,
    ExportError as ExportError,
    FileError as FileError,
    IdentificationError as IdentificationError,
    OptionError as OptionError,
    PwlnnError as PwlnnError,
    PwlnnWarning as PwlnnWarning,
    TuningError as TuningError,
)
from .identification.identify import identify as identify
from .models.lags import Lags as Lags
from .models.local import LocalModel as LocalModel, linearize as linearize
from .models.model import Model as Model
from .models.pairing import pair_signals as pair_signals
from .models.static_curve import static_curve as static_curve
from .models.validation import validate as validate
from .models.visits import visited_regions as visited_regions
from .numerics.network import Network as Network
from .signals.data import Data as Data, Signal as Signal
from .signals.excitation import aprbs as aprbs, multisine as multisine, prbs as prbs, steps as steps
from .signals.inspection import inspect_log as inspect_log
from .signals.log import read_log as read_log, read_logs as read_logs
from .storage import load as load, save as save
from .studies.classifier import Classifier as Classifier, fit_classifier as fit_classifier
from .studies.fit import fit_network as fit_network
from .targets.bundle import export as export
from .workflows.autotuning.on_port import autotune as autotune
from .workflows.autotuning.tuner import Autotuner as Autotuner
from .workflows.bench import bench as bench
from .workflows.compare import compare as compare
from .workflows.design import design as design
from .workflows.record import record as record
from .workflows.simulated_device import SimulatedDevice as SimulatedDevice

__version__: str
