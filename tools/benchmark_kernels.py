"""How near the training kernels come to this processor's peak rate of multiply-adds, on one thread.

    python tools/benchmark_kernels.py

Only the multiply-adds that the mathematics needs are counted: no padding, comparison or data movement.
"""

import time
import timeit

import numpy as np
from benchmark_training import make_data
from numba import njit

from pwlnn.network.activations import ACTIVATIONS
from pwlnn.network.lanes import WIDE, load_wide, total
from pwlnn.network.linalg import damped_step, square_buffer
from pwlnn.network.problem import NetworkProblem, PiecewiseProblem
from pwlnn.network.samples import scaled_samples
from pwlnn.results import table

CASES = (5_000, 3, 8), (20_000, 8, 16), (5_000, 16, 32), (100_000, 16, 16)


def seconds(function):
    return min(timeit.repeat(function, timer=time.thread_time, number=1, repeat=15))


@njit
def multiply_adds(rows, count):
    a, b, c, d = load_wide(rows, 0, 0), load_wide(rows, 1, 0), load_wide(rows, 2, 0), load_wide(rows, 3, 0)
    factor = load_wide(rows, 4, 0)
    for _ in range(count):
        a, b, c, d = a * factor + factor, b * factor + factor, c * factor + factor, d * factor + factor
    return total(a + b + c + d)


def rates(samples, inputs, neurons):
    """Multiply-adds per second of each kernel."""
    x, y = make_data(samples, inputs)
    shape = scaled_samples(x, y[:, None], None), ACTIVATIONS["sls"], neurons, False
    kept, whole = PiecewiseProblem(*shape), NetworkProblem(*shape)
    rng, width, size = np.random.default_rng(0), inputs + 1, len(kept.weights)
    weights, nudge = rng.normal(size=(2, size)) / np.sqrt(inputs)
    pair = width * (width + 1) // 2 + 2 * width + 1

    def states(weights):
        return np.digitize(
            kept.samples.x.transpose(0, 2, 1) @ weights[: neurons * width].reshape(-1, width).T, [-1, 1]
        )

    def there_and_back():
        for place in (weights + 0.1 * nudge, weights):
            kept.cost(place)
            kept.normal_equations(place)

    forward = seconds(lambda: kept.cost(weights))
    gradient = seconds(lambda: kept.normal_equations(weights))
    moves = seconds(there_and_back) / 2 - forward - gradient
    moved = np.count_nonzero(states(weights) != states(weights + 0.1 * nudge))
    system = (
        *whole.normal_equations(weights),
        np.zeros(size),
        np.zeros(size),
        1.0,
        weights,
        np.empty(size),
        square_buffer(size),
    )
    return [
        samples * neurons * width / forward,
        samples * neurons * (width + 1) / gradient,
        moved * neurons * pair / moves,
        samples * neurons * (neurons + 1) / 2 * pair / seconds(lambda: whole.normal_equations(weights)),
        size**3 / 6 / seconds(lambda: damped_step(*system)),
    ]


if __name__ == "__main__":
    start = np.random.default_rng(0).random((5, WIDE))
    peak = 4 * WIDE * 100_000 / seconds(lambda: multiply_adds(start, 100_000))
    rows = [[*case, *(f"{rate / peak:.0%}" for rate in rates(*case))] for case in CASES]
    print(f"Shares of the peak, {2 * peak / 1e9:.0f} GFLOP/s")
    print(
        table(rows, ["samples", "inputs", "neurons", "forward", "gradient", "moves", "all moments", "solve"])
    )
