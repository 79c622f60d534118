"""Stursa and Dolezel, "Comparison of ReLU and linear saturated activation functions in neural network for
universal approximation": Tables III and IV, and the box plots of Figures 3-8.

    python examples/relu_against_sls.py [--quick] [--improved] [-o FOLDER]

Each of 200 repeats has 10,000 new samples, Nguyen-Widrow weights and up to 1,000 Levenberg-Marquardt epochs (mu
0.001, x10, x0.1). The paper leaves some things open. Here inputs and target are scaled to [-1, 1], errors are in the
original units, and the 70/15/15 split is random. The networks see the lags that each equation uses. The validation
rows pick the best epoch and meet the goal, and the error is that of the test rows. The paper's Table III repeats its
column for 15 neurons, which is given once here. docs/papers.md says where the results differ from the paper's.
"""

import argparse
from itertools import accumulate
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import pwlnn
from pwlnn.report import render
from pwlnn.results import table

SAMPLES, SETTLING = 10_000, 100
SIZES = 2, 3, 4, 6, 8, 10, 15
PAPER_ERRORS = {  # Table III
    (3, "sls"): (7.59e-5, 2.92e-5, 1.82e-5, 1.09e-5, 6.97e-6, 4.37e-6, 1.99e-6),
    (3, "relu"): (1.07e-4, 6.40e-5, 2.70e-5, 1.22e-5, 7.61e-6, 4.71e-6, 2.19e-6),
    (4, "sls"): (3.09e-6, 2.44e-6, 7.05e-7, 2.49e-7, 1.06e-7, 5.18e-8, 1.77e-8),
    (4, "relu"): (2.11e-5, 2.82e-6, 9.29e-7, 7.01e-7, 2.56e-7, 2.08e-7, 5.70e-8),
    (5, "sls"): (8.84e-4, 8.77e-4, 8.77e-4, 8.75e-4, 8.78e-4, 8.75e-4, 8.73e-4),
    (5, "relu"): (8.80e-4, 8.76e-4, 8.79e-4, 8.72e-4, 8.72e-4, 8.74e-4, 8.78e-4),
}
PAPER_EPOCHS = {  # Table IV
    (3, "sls"): (42, 51, 67, 76, 13, 9, 8),
    (3, "relu"): (42, 53, 59, 70, 17, 10, 8),
    (4, "sls"): (32, 21, 10, 8, 7, 7, 6),
    (4, "relu"): (28, 28, 17, 10, 7, 7, 6),
    (5, "sls"): (72, 88, 102, 114, 152, 190, 254),
    (5, "relu"): (44, 49, 65, 77, 111, 159, 295),
}
GOALS = {3: 9e-6, 4: 1e-6, 5: 8e-4}  # Table II


def coloured_input(rng):
    """Equation (6), driven by white noise of variance 0.001."""
    return lfilter([1.0, 0.5, 0.81], [1.0, -0.59, 0.4], rng.normal(0.0, np.sqrt(0.001), SAMPLES + SETTLING))


def lagged(signal, *lags):
    return np.column_stack([signal[SETTLING - lag : len(signal) - lag] for lag in lags])


def system_3(rng):
    x = lagged(coloured_input(rng), 0, 1, 2, 4, 15)
    sin, cos = np.sin(np.pi * x.T), np.cos(np.pi * x.T)
    return x, 0.9 * x[:, 0] + 0.8 * sin[0] + 0.5 * cos[1] + 0.1 * sin[2] + 0.08 * cos[3] - 0.3 * cos[4]


def system_4(rng):
    x = coloured_input(rng)
    y = np.array(list(accumulate((np.abs(x) ** 3).tolist(), lambda y, push: y / (1.0 + y * y) + push)))
    return np.hstack([lagged(y, 1), lagged(x, 0)]), y[SETTLING:]


def system_5(rng):
    x = lagged(coloured_input(rng), 0, 4)
    return x, 0.6 * np.sin(x[:, 0]) ** 3 - 0.1 * np.cos(4.0 * np.pi * x[:, 1]) + 1.21


def system_5_without_lag(rng):
    """The paper's errors level off at the variance of the x(n-4) term, as if its networks never saw it."""
    x, y = system_5(rng)
    return x[:, :1], y


EXPERIMENTS = [
    ("(3)", 3, system_3),
    ("(4)", 4, system_4),
    ("(5)", 5, system_5),
    ("(5) without x(n-4)", 5, system_5_without_lag),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="3 runs of each instead of 200")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument(
        "--improved", action="store_true", help="pwlnn's own start and revivals, not the paper's"
    )
    parser.add_argument("--jobs", type=int)
    parser.add_argument("-o", "--out", type=Path, default=Path("relu_against_sls"))
    options = parser.parse_args()
    method = {} if options.improved else {"start": "nguyen-widrow", "revive": False}

    errors, epochs = [], []
    for name, number, system in EXPERIMENTS:
        # A run that stops at the goal is the beginning of one that does not, so each run serves both tables.
        result = pwlnn.compare(
            system, activations=("sls", "relu"), neurons=SIZES, repeats=3 if options.quick else options.runs,
            epochs=1000, goal=GOALS[number], jobs=options.jobs, **method,
        )  # fmt: skip
        print(f"System {name}\n{result}\n", flush=True)
        result.to_csv(options.out / f"{system.__name__}.csv")
        render(result).savefig(options.out / f"{system.__name__}.png", dpi=130)
        for activation in ("sls", "relu"):
            rows = [row for row in result.rows if row.activation == activation]
            ours, theirs = [row.error.value for row in rows], PAPER_ERRORS[number, activation]
            ratio = np.exp(np.log(np.divide(ours, theirs)).mean())
            errors.append([name, activation, *(f"{error:.2e}" for error in ours), f"{ratio:.3g}"])
            errors.append(["", "paper", *(f"{error:.2e}" for error in theirs), ""])
            counts = [f"{r.epochs_to_goal.value:g} ({r.reached:.0%})" if r.reached else "never" for r in rows]
            epochs += [[name, activation, *counts], ["", "paper", *PAPER_EPOCHS[number, activation]]]
    print("Table III: median held-out mean squared error, by neurons")
    print(table(errors, ["system", "", *map(str, SIZES), "ours / paper"]))
    print("\nTable IV: median epochs to the goal (and the share of runs that reached it)")
    print(table(epochs, ["system", "", *map(str, SIZES)]))
    print(f"\nThe runs and the figures are in {options.out}")


if __name__ == "__main__":
    main()
