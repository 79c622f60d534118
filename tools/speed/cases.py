"""Logs of any size, from plants that no setting of pwlnn was chosen on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import pwlnn

SETS = {
    "small": ["500,1,1,sls", "1000,2,2,relu", "2000,6,3,tanh"],
    "medium": ["10000,1,1,sigmoid", "30000,3,1,gaussian"],
    "large": ["1000000,1,1,sls", "1000000,6,3,sls"],
}


@dataclass(frozen=True)
class Case:
    rows: int
    inputs: int = 1
    outputs: int = 1
    activation: str = "sls"

    def __str__(self) -> str:
        return f"{self.rows:,} rows, {self.inputs} x {self.outputs}, {self.activation}"

    def data(self) -> pwlnn.Data:
        """Random steps, through a mixer with delays, two lags and a parabola, with 0.5% of sensor noise.

        Input i is the strongest on output i, and the gain doubles over the range.
        """
        random, moves = np.random.default_rng(0), self.rows // 5
        u, y = np.empty((self.rows, self.inputs)), np.empty((self.rows, self.outputs))
        for column in u.T:
            ends = np.cumsum(random.integers(5, 60, moves))
            column[:] = random.uniform(0, 10, moves)[np.searchsorted(ends, np.arange(self.rows))]
        for o, column in enumerate(y.T):
            mixed = sum(
                (1.0 if i == o else 0.25 / (1 + abs(i - o)))
                * u[np.maximum(np.arange(self.rows) - 1 - (i + 2 * o) % 4, 0), i]
                for i in range(self.inputs)
            )
            lags = np.poly([0.9 - 0.03 * o, 0.6])
            x = lfilter([lags.sum()], lags, mixed - mixed[0]) + mixed[0]
            column[:] = 20 + 3 * x + 0.15 * x**2
            column += 0.005 * column.std() * random.standard_normal(self.rows)
        return pwlnn.Data(u.round(3), y.round(4), 1.0, inputs=self.input_names, outputs=self.output_names)

    def in_automatic(self) -> pwlnn.Data:
        """As many rows of one loop under a slow PI, with steps of its set point and of a measured disturbance."""
        random = np.random.default_rng(1)
        r, d = (
            np.repeat(random.uniform(2, 8, self.rows // hold + 1), hold)[: self.rows] for hold in (60, 85)
        )
        # In powers of 1/z, lags y = push u + upset d, and (1 - 1/z) u = law (r - y).
        lags, push, upset, law = np.poly([0.9, 0.6]), [0, 0, 0, 0.12], [0, 0.05], [0.11, -0.1]
        closed = np.pad(np.convolve(lags, [1, -1]), (0, 1)) + np.convolve(push, law)
        unforced = lfilter(upset, lags, d - d[0]) + 0.01 * random.standard_normal(self.rows)
        error = lfilter(np.convolve(lags, [1, -1]), closed, r - r[0] - unforced)
        u, y = 5 + lfilter(law, [1, -1], error), r - error
        names = {"inputs": ["OP"], "outputs": ["PV"], "disturbances": ["feed"], "reference": ["SP"]}
        return pwlnn.Data(u.round(4), y.round(4), 1.0, d=d.round(3), r=r.round(3), **names)

    def automatic_arguments(self, folder: Path) -> list[str]:
        path, data = folder / f"automatic-{self.rows}.csv", self.in_automatic()
        table = np.column_stack([data.t, data.u, data.y, data.d, data.r])
        pd.DataFrame(table, columns=["time (s)", "OP", "PV", "feed", "SP"]).to_csv(path, index=False)
        return [str(path), "-u", "OP", "-y", "PV"]

    @property
    def kinked(self) -> bool:
        """Whether the model has linear regions."""
        return self.activation in ("sls", "relu")

    @property
    def input_names(self) -> list[str]:
        return [f"u{number + 1}" for number in range(self.inputs)]

    @property
    def output_names(self) -> list[str]:
        return [f"y{number + 1}" for number in range(self.outputs)]

    @property
    def held(self) -> dict[str, float]:
        """Values for the inputs that the loop from u1 to y1 does not move."""
        return dict.fromkeys(self.input_names[1:], 5.0)

    def log(self, folder: Path) -> Path:
        """The data as a CSV file."""
        path = folder / f"log-{self.rows}-{self.inputs}-{self.outputs}.csv"
        if not path.exists():
            data, names = self.data(), ["time (s)", *self.input_names, *self.output_names]
            pd.DataFrame(np.column_stack([data.t, data.u, data.y]), columns=names).to_csv(path, index=False)
        return path

    def log_arguments(self, folder: Path) -> list[str]:
        """The log and its signals, as commands take them."""
        signals = [("-u", name) for name in self.input_names] + [("-y", name) for name in self.output_names]
        return [str(self.log(folder)), *(word for pair in signals for word in pair)]


def cases_named(names: list[str]) -> list[Case]:
    fields = [text.split(",") for name in names for text in SETS.get(name, [name])]
    return [Case(*map(int, one[:3]), *one[3:]) for one in fields]
