"""Time `read_log` against `pandas.read_csv` on a million rows of five columns.

python tools/bench_read_log.py [ROWS]

The two take turns, and the best CPU time of each counts.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from pwlnn import inspect_log, read_log


def cpu_seconds(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def compare(name: str, path: Path, plain: Path, options: dict, read: Callable = read_log) -> None:
    jobs = partial(read, path, ["u1", "u2"], ["y1", "y2"]), partial(pd.read_csv, plain, **options)
    ours, theirs = np.min([[cpu_seconds(job) for job in jobs] for _ in range(9)], axis=0)
    print(f"{name:18} pwlnn {ours:.2f} s, pandas.read_csv {theirs:.2f} s: {ours / theirs:.2f}x")


def main() -> None:
    rows = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    rng = np.random.default_rng(0)
    t = 0.01 * np.arange(rows)
    full = pd.DataFrame({"time": t, **{name: rng.normal(50, 10, rows) for name in ("u1", "u2", "y1", "y2")}})
    short = full.round(2)
    holes = short.assign(y1=short["y1"].mask(rng.random(rows) < 0.001))
    forms = {
        "2 decimals": (short, {}),
        "17 digits": (full, {}),
        "jitter and holes": (holes.assign(time=np.round(t + rng.uniform(0, 3e-4, rows), 5)), {}),
        "decimal commas": (short, {"sep": ";", "decimal": ","}),
        "date-times": (short.assign(time=pd.date_range("2024-03-05", periods=rows, freq="10ms")), {}),
        "spaces": (short, {"sep": " "}),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log.csv"
        for name, (frame, options) in forms.items():
            frame.to_csv(path, index=False, **options)
            compare(name, path, path, options)

        # pandas gives text for a column with a message in it, so it is timed on the clean file.
        clean = Path(folder) / "clean.csv"
        short.to_csv(clean, index=False)
        lines = clean.read_text().splitlines()
        flaws = {
            "one message": {rows // 2: f"{lines[rows // 2]}\nfan stalled"},
            "two cut-off lines": {k: lines[k][:12] for k in (rows // 2, rows)},
            "1,000 messages": {k: f"{lines[k]}\nfan stalled" for k in range(1, rows, rows // 1000)},
        }
        for name, changed in flaws.items():
            path.write_text("".join(f"{changed.get(k, line)}\n" for k, line in enumerate(lines)))
            compare(name, path, clean, {})
        compare("inspect_log", clean, clean, {}, inspect_log)


if __name__ == "__main__":
    main()
