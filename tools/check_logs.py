"""Check the reading of real instruments' logs against known values.

python tools/check_logs.py FOLDER      # FOLDER/logs holds the files and expected.json
"""

import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pwlnn.signals.inspection import inspect_log


def differences(path: Path, expected: dict[str, Any]) -> Iterator[str]:
    unit = expected.get("options", [None])[-1]
    found = inspect_log(path, time_unit=unit)
    if unit and not any("`time_unit=" in warning for warning in inspect_log(path).warnings):
        yield "does not ask for the time unit"
    names = expected["signals"]
    if len(found.signals) != len(names) or not (expected.get("unnamed") or list(found.signals) == names):
        yield f"signals are {list(found.signals)}"
        return
    signals = dict(zip(names, found.signals.values(), strict=True))
    rows = expected["rows"]
    pairs = [("dt", found.dt, expected["dt"])]
    if isinstance(rows, dict):
        pairs += [(f"samples of {name}", signals[name].samples, count) for name, count in rows.items()]
        rows = expected.get("table_rows", max(rows.values()))
    pairs.append(("rows", found.rows, rows))
    for key, field in (("first", "first"), ("last", "last"), ("dt_by_signal", "dt")):
        pairs += [
            (f"{field} of {n}", getattr(signals[n], field), v) for n, v in expected.get(key, {}).items()
        ]
    for what, value, right in pairs:
        if value != right and (
            value is None or right is None or not math.isclose(value, right, rel_tol=1e-6)
        ):
            yield f"{what} is {value}, not {right}"


def main() -> None:
    folder = Path(sys.argv[1]) / "logs"
    wrong = 0
    for name, expected in json.loads((folder / "expected.json").read_text(encoding="utf-8")).items():
        found = list(differences(folder / name, expected))
        print(f"{name}: {'; '.join(found) or 'right'}")
        wrong += bool(found)
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
