"""Halatek and Noras, "Comparison of neural network efficiency, learning process in relation to various
activation functions": Table 1, and the loss curves of Figures 5-10.

    python examples/activations_and_learning_rates.py [WEIGHT_HEIGHT.csv] [--quick] [--shuffles N] [-o FOLDER]

The file has the columns Gender, Height and Weight. It is the data of Conway and White's "Machine Learning for
Hackers". A 2-4-1 classifier takes 20,000 iterations of gradient descent on 70% of the rows. Here the inputs are scaled
to [0, 1], and the weights start standard normal. The paper has one shuffle, whose accuracy has a standard error of
0.005. docs/papers.md says where the results differ from the paper's.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import pwlnn
from pwlnn.report import render
from pwlnn.results import table
from pwlnn.signals.log import read_table

ACTIVATIONS = "tanh", "sigmoid", "relu", "gaussian"
PAPER = {  # Table 1: the loss after 20,000 iterations, and the accuracy
    1.0: ((0.212108, 0.9233), (0.211931, 0.9253), (0.211752, 0.9250), (0.691669, 0.5350)),
    0.4: ((0.211822, 0.9253), (0.212207, 0.9253), (0.212012, 0.9250), (0.690369, 0.5466)),
    0.3: ((0.211924, 0.9250), (0.211958, 0.9247), (0.212010, 0.9246), (0.689610, 0.5510)),
    0.1: ((0.211942, 0.9243), (0.213456, 0.9207), (0.212097, 0.9250), (0.214163, 0.9243)),
    0.01: ((0.237134, 0.9067), (0.425782, 0.8833), (0.238158, 0.9070), (0.260963, 0.8960)),
    0.001: ((0.671695, 0.5730), (0.694981, 0.5047), (0.618996, 0.7687), (0.489547, 0.8696)),
}


def stand_in(people=10_000):
    """Simulated heights (in) and weights (lb), from two overlapping normal populations."""
    rng = np.random.default_rng(0)
    male = np.arange(people) % 2
    taller = rng.normal(0.0, 2.8, people)
    weight = 136.0 + 51.0 * male + 6.0 * taller + rng.normal(0.0, 10.0, people)
    return np.column_stack([63.7 + 5.3 * male + taller, weight]), np.where(male, "Male", "Female")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument(
        "--quick", action="store_true", help="a tenth of the iterations, on a tenth of the rows"
    )
    parser.add_argument(
        "--shuffles", type=int, default=1, help="give medians over this many; the paper has one"
    )
    parser.add_argument("--jobs", type=int)
    parser.add_argument("-o", "--out", type=Path, default=Path("activations_and_learning_rates"))
    options = parser.parse_args()
    if options.file is None:
        print("No file was given: these results are for a simulated stand-in, not for the paper's data.")
        x, labels = stand_in()
    else:
        people = read_table(options.file, ["Height", "Weight"], ["Gender"])
        x, labels = people.x, people.y if people.labels is None else people.labels
    iterations = 2_000 if options.quick else 20_000
    if options.quick:
        rows = np.random.default_rng(0).permutation(len(x))[: len(x) // 10]
        x, labels = x[rows], labels[rows]

    checkpoints = [iterations * quarter // 4 for quarter in (1, 2, 3, 4)]
    setting = {
        "activations": ACTIVATIONS,
        "neurons": 4,
        "validation": 0.0,
        "test": 0.3,
        "repeats": options.shuffles,
    }
    started = time.perf_counter()
    result = pwlnn.compare(
        x,
        labels,
        learning_rates=PAPER,
        epochs=iterations,
        checkpoints=checkpoints,
        jobs=options.jobs,
        **setting,
    )
    seconds = time.perf_counter() - started
    result.to_csv(options.out / "runs.csv")
    render(result).savefig(options.out / "losses.png", dpi=110)

    columns = [*(f"loss_at_{n}" for n in checkpoints), "accuracy"]
    medians = result.runs.groupby(["learning_rate", "activation"])[columns].median()
    lines = [
        [rate, activation, *(f"{value:.4f}" for value in (*medians.loc[rate, activation], *theirs))]
        for rate, results in PAPER.items()
        for activation, theirs in zip(ACTIVATIONS, results, strict=True)
    ]
    print(
        f"Table 1: training loss by iteration; held-out accuracy ({len(result.runs)} runs, {seconds:.1f} s)"
    )
    print(table(lines, ["rate", "", *map(str, checkpoints), "accuracy", "paper: last loss", "accuracy"]))

    runs = pwlnn.compare(x, labels, jobs=options.jobs, **setting).runs
    medians = runs.groupby("activation", sort=False)[
        ["training_loss", "accuracy", "epochs", "seconds"]
    ].median()
    print("\nThe same networks by Levenberg-Marquardt, pwlnn's default")
    print(table(medians.itertuples(), ["", "loss", "accuracy", "epochs", "seconds"]))
    print(f"\nThe runs and the figure are in {options.out}")


if __name__ == "__main__":
    main()
