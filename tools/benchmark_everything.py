"""Time every command and every public function, with peak memory, and measure the speed targets.

python tools/benchmark_everything.py headline
python tools/benchmark_everything.py targets [--only WORD]...
python tools/benchmark_everything.py commands [CASE]... [--only WORD]... [--effort quick]
python tools/benchmark_everything.py functions [CASE]... [--only WORD]... [--effort quick]

A CASE is ROWS,INPUTS,OUTPUTS,ACTIVATION, such as 2000,6,3,tanh, or one of the sets small, medium and large.
`--only` keeps the rows whose names contain a word. Each prints a Markdown table. Memory is read from Linux.
"""

import argparse
import tempfile
from pathlib import Path

from speed import commands, functions, targets
from speed.cases import cases_named


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["headline", "targets", "commands", "functions"])
    parser.add_argument("cases", nargs="*", default=["small"], metavar="CASE")
    parser.add_argument("--only", action="append", metavar="WORD")
    parser.add_argument("--effort", default="normal")
    options = parser.parse_args()

    def wanted(name: str) -> bool:
        return not options.only or any(word in name for word in options.only)

    with tempfile.TemporaryDirectory() as folder:
        if options.what in ("headline", "targets"):
            print("| What | Target | Measured | |\n|---|---|---|---|")
            parts = "headline".__eq__ if options.what == "headline" else wanted
            for what, target, measured, met in targets.measure(Path(folder), parts):
                print(f"| {what} | {target} | {measured} | {'met' if met else '**missed**'} |", flush=True)
            return
        door = commands if options.what == "commands" else functions
        cases = cases_named(options.cases)
        columns = [door.measure(case, options.effort, Path(folder), wanted) for case in cases]
    print("Wall seconds / CPU seconds / peak MB\n")
    print("| | " + " | ".join(map(str, cases)) + " |\n" + "|---" * (len(cases) + 1) + "|")
    for name in dict.fromkeys(name for column in columns for name in column):
        print(f"| `{name}` | " + " | ".join(str(column.get(name, "")) for column in columns) + " |")


if __name__ == "__main__":
    main()
