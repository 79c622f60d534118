"""Free-run errors and CPU time of `identify` with its defaults, beside linear ARX and two peers.

python tools/benchmark_identification.py records FOLDER [--effort normal] [--seeds 5] [--only NAME...] [--peers]
python tools/benchmark_identification.py gains [--seeds 5]

FOLDER has a folder for each record, with train.csv and test.csv as at nonlinearbenchmark.org. A model is made
from the training file alone. On a test file it gets every input and the first rows of the output.
"""

import argparse
import sys
import time
import warnings
from itertools import product
from pathlib import Path

import identification_peers as peers
import numpy as np

import pwlnn
from pwlnn.plants import CSTR, PH, TANK, VALVE

HEATERS = ([2, 3], [4, 5])
# Training file, test files, columns, rows that start the free run, and the factor to the customary unit.
RECORDS = {
    "silverbox": ("silverbox/train.csv", ["silverbox/test.csv", "silverbox/test_arrow.csv"], (2, 3), 50, 1e3),
    "wiener_hammerstein": ("wiener_hammerstein/train.csv", ["wiener_hammerstein/test.csv"], (2, 3), 50, 1e3),
    "cascaded_tanks": ("cascaded_tanks/train.csv", ["cascaded_tanks/test.csv"], (2, 3), 50, 1),
    "emps": ("emps/train.csv", ["emps/test.csv"], (2, 3), 20, 1e3),
    "hair_dryer": ("hair_dryer/train.csv", ["hair_dryer/test.csv"], (2, 3), 50, 1),
    "buck_converter": ("buck_converter/train.csv", ["buck_converter/test.csv"], (2, 3), 50, 1),
    "tclab": ("tclab/sine.csv", ["tclab/step.csv"], ("Q1", "T1"), 50, 1),
    "two_heaters_a": ("tclab/two_heaters_a.txt", ["tclab/two_heaters_b.txt"], HEATERS, 20, 1),
    "two_heaters_b": ("tclab/two_heaters_b.txt", ["tclab/two_heaters_a.txt"], HEATERS, 60, 1),
}


def timed(job, *arguments, **keywords):
    start = time.process_time()
    return job(*arguments, **keywords), time.process_time() - start


def ours(train, tests, init, seed, effort):
    model, seconds = timed(pwlnn.identify, train, seed=seed, effort=effort, jobs=1)
    checks = [pwlnn.validate(model, test, init=init).free_run.values() for test in tests]
    errors = [scores.model.rmse for check in checks for scores in check]
    print(f"{train.source}, {effort}, seed {seed}: {spelled(errors)} in {seconds:.1f} s", file=sys.stderr)
    return errors, seconds


def theirs(train, tests, init, seed, peer):
    fitted = [timed(peer, train.u, y, seed) for y in train.y.T]
    errors = []
    for test in tests:
        first, test = max(round(init * test.dt / train.dt), 10), test.resample(train.dt)
        for (run, _), y in zip(fitted, test.y.T, strict=True):
            errors.append(np.sqrt(np.mean((run(test.u, y[:first]) - y)[first:] ** 2)))
    return np.nan_to_num(errors, nan=np.inf), sum(seconds for _, seconds in fitted)


def spelled(values):
    return " / ".join(f"{value:.3g}" for value in values)


def records(options):
    print("| Record | Method | Median RMSE | Worst | Median CPU s |\n|---|---|---|---|---|")
    for name in options.only or RECORDS:
        train, tests, columns, init, unit = RECORDS[name]
        train, *tests = (pwlnn.read_log(options.folder / file, *columns) for file in (train, *tests))
        methods = [(f"pwlnn {effort}", ours, effort, options.seeds) for effort in options.effort]
        methods.append(("linear ARX", theirs, peers.linear_arx, 1))
        if options.peers:
            methods += [
                ("jax-sysid", theirs, peers.jax_sysid, options.seeds),
                ("SysIdentPy", theirs, peers.sysidentpy, 1),
            ]
        for title, score, how, seeds in methods:
            errors, seconds = zip(
                *(score(train, tests, init, seed, how) for seed in range(seeds)), strict=True
            )
            median, worst = (spelled(unit * pick(errors, axis=0)) for pick in (np.median, np.max))
            print(f"| {name} | {title} | {median} | {worst} | {np.median(seconds):.3g} |", flush=True)


def gains(options):
    print("| Plant | Asked | Most neurons | Median of the worst gain error, % | Worst | Median CPU s |")
    print("|---|---|---|---|---|---|")
    for plant, neurons in product((TANK, PH, CSTR, VALVE), (None, 16)):
        errors, times, sizes = [], [], []
        for seed in range(options.seeds):
            model, seconds = timed(
                pwlnn.identify, plant.log(10_000, seed), neurons=neurons, seed=seed, jobs=1
            )
            ratios = [
                pwlnn.linearize(model, y=y).gain / plant.gain(y) for y in np.linspace(*plant.setpoints, 101)
            ]
            errors.append(100 * np.abs(np.subtract(ratios, 1)).max())
            times.append(seconds)
            sizes.append(model.network.neurons)
        cells = f"{np.median(errors):.1f} | {max(errors):.1f} | {np.median(times):.2g}"
        print(f"| {plant.name} | {neurons or ''} | {max(sizes)} | {cells} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=["records", "gains"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--effort", nargs="*", default=["normal"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=RECORDS)
    parser.add_argument("--peers", action="store_true", help="also run jax-sysid and SysIdentPy")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    pwlnn.identify(VALVE.log(1000), effort="quick")  # Load the compiled kernels.
    {"records": records, "gains": gains}[arguments.table](arguments)
