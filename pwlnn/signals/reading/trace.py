"""A trace from a CODESYS controller: settings, then a block of `; time; value` lines for each variable."""

import re

import numpy as np
import pyarrow as pa

from pwlnn.errors import DataError
from pwlnn.signals.reading.cells import read_column
from pwlnn.signals.reading.sheet import Column, Sheet, check_size

VARIABLE = re.compile(r"\n\d+\.Variable;([^;\n]*)")
_SAMPLE = re.compile(r"\n;([^;\n]*);([^;\n]*)")
_FLAGS = re.compile(r"(?m)^Flags; *([0-9]{1,10})\b")
_TIME_TITLES = {0x10: "Time (ms)", 0x20: "Time (us)"}  # The runtime's TRACE_PACKET_FLAGS_TIMESTAMP bits.


def read_trace(text: str, source: str) -> Sheet:
    """Each variable as a column, to the right of its own time column."""
    settings, *parts = VARIABLE.split(text)
    flags = _FLAGS.search(settings)
    time_title = _TIME_TITLES.get(int(flags[1]) & 0x30 if flags else 0, "Time")
    rows = max(block.count("\n;") for block in parts[1::2])
    check_size(source, rows=rows, columns=len(parts))
    columns: list[Column] = []
    notes = []
    for name, block in zip(map(str.strip, parts[::2]), parts[1::2], strict=True):
        samples = _SAMPLE.findall(block)
        samples += [(None, None)] * (rows - len(samples))
        pair = [
            read_column(len(columns) + j + 1, title, pa.array([s[j] for s in samples], pa.string()))[0]
            for j, title in enumerate((time_title, name))
        ]
        if all(column.values is not None and np.count_nonzero(column.known) > 1 for column in pair):
            columns += pair
        else:
            notes.append(f"Skipped the variable {name}, which has no series of numbers.")
    if not columns:
        raise DataError(f"{source} is a CODESYS trace with no samples. Record the trace, then save it again.")
    return Sheet(source, tuple(columns), rows, notes=tuple(notes))
