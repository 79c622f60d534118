"""How far the default gains move with things that should not matter.

    python tools/benchmark_steadiness.py [--rows 2000] [--plants tank valve]

Each reference plant gives two logs, which are identified together and tuned with the plant's range and limits.
The job is then repeated in other units, with other offsets and signs, with the logs in the other order, and with
other seeds. A cell is the largest change of kp, of ki and of kd at any of 25 set points, in the first job's units.
"""

import argparse

import numpy as np

import pwlnn
from pwlnn.plants import PLANTS
from pwlnn.results import table

CHANGES = {
    "unit": {"u": (2.55, 0.0), "y": (1e-3, 0.0)},
    "offset": {"u": (1.0, -50.0), "y": (1.0, 273.15)},
    "sign": {"u": (-1.0, 0.0), "y": (1.0, 0.0)},
    "both signs": {"u": (-1.0, 0.0), "y": (-1.0, 0.0)},
    "order": {"order": -1},
    "seed 1": {"seed": 1},
    "seed 2": {"seed": 2},
}


def gains(plant, logs, u=(1.0, 0.0), y=(1.0, 0.0), order=1, seed=0):
    """The controller's kind, and its kp, ki and kd across the range. Each signal has a (scale, offset)."""
    data = [pwlnn.Data(np.polyval(u, log.u), np.polyval(y, log.y), log.dt) for log in logs[::order]]
    model = pwlnn.identify(data, seed=seed, jobs=1)
    pid = pwlnn.tune_pid(
        model, sorted(np.polyval(y, plant.setpoints)), limits=sorted(np.polyval(u, plant.limits))
    )
    levels = np.linspace(*plant.setpoints, 25)
    at = (
        np.polyval(u, [plant.equilibrium(level)[0] for level in levels])
        if pid.source
        else np.polyval(y, levels)
    )
    return pid.kind, pid.gains_at(at)[:, :3] * y[0] / u[0]


def cell(first, other):
    if other[0] != first[0]:
        return other[0]
    return " / ".join(f"{change:.0%}" for change in np.abs(other[1] / first[1] - 1).max(axis=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=2000, help="In each of the two logs.")
    parser.add_argument("--plants", nargs="+", default=["tank", "ph", "cstr", "valve"])
    options = parser.parse_args()
    rows = []
    for plant in map(PLANTS.get, options.plants):
        logs = [plant.log(options.rows, seed) for seed in (0, 1)]
        first = gains(plant, logs)
        rows.append(
            [plant.name, first[0], *(cell(first, gains(plant, logs, **one)) for one in CHANGES.values())]
        )
    print(table(rows, ["plant", "kind", *CHANGES]))


if __name__ == "__main__":
    main()
