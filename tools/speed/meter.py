"""The wall time, CPU time and peak memory of a call or of a command."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PWLNN = [sys.executable, "-m", "pwlnn"]

# A child's peak memory starts from its parent's, so a small process stands between.
_PARENT = """
import json, os, subprocess, sys, time
start = time.perf_counter()
_, status, used = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(json.dumps([time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024e-6]))
sys.exit(os.waitstatus_to_exitcode(status))
"""
# pip compiles the bytecode of what it installs. A checkout has it only if Python may write it.
_ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


@dataclass(frozen=True)
class Cost:
    """Seconds, megabytes, and what a command wrote to stderr."""

    wall: float
    cpu: float
    memory: float
    said: str = ""

    def __str__(self) -> str:
        wall, cpu = (
            f"{value:.{1 if value >= 1 else 2 if value >= 0.1 else 4}f}" for value in (self.wall, self.cpu)
        )
        return f"{wall} / {cpu} / {self.memory:.0f}"


def of_process(words: list[object], folder: Path, **environment: str) -> Cost:
    """Run a program in `folder`. It must succeed. `memory` is that of the largest of its processes."""
    command = [sys.executable, "-c", _PARENT, *map(str, words)]
    run = subprocess.run(command, cwd=folder, env=_ENVIRONMENT | environment, capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(f"{' '.join(map(str, words))} failed:\n{run.stderr}")
    return Cost(*json.loads(run.stdout), run.stderr)


def memory_together(words: list[object], folder: Path, **environment: str) -> float:
    """The most MB that a program and its forks hold at once, counting shared pages once. Looking slows it down."""
    quiet, peak = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}, 0.0
    with subprocess.Popen(
        list(map(str, words)), cwd=folder, env=_ENVIRONMENT | environment, **quiet
    ) as process:
        while process.poll() is None:
            with suppress(FileNotFoundError, ProcessLookupError):  # One has just ended.
                forks = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
                peak = max(
                    peak, sum(_megabytes(f"{one}/smaps_rollup", "Pss") for one in (process.pid, *forks))
                )
            time.sleep(0.02)
    assert process.returncode == 0
    return peak


def of_call(job: Callable[[], object]) -> Cost:
    """`memory` is how far the call raises this process's resident size."""
    Path("/proc/self/clear_refs").write_text("5")
    before, wall, cpu = _megabytes("self/status", "VmHWM"), time.perf_counter(), time.process_time()
    job()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return Cost(wall, cpu, max(_megabytes("self/status", "VmHWM") - before, 0.0))


def _megabytes(file: str, field: str) -> float:
    return sum(map(int, re.findall(rf"(?m)^{field}:\s*(\d+)", Path("/proc", file).read_text()))) * 1024e-6
