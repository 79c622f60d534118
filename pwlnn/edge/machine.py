"""What a timing or a self-test ran on."""

import os
import platform
import re
import subprocess
from pathlib import Path
from typing import Any, Dict, List, Optional

import numpy as np
import onnxruntime


def machine() -> Dict[str, Any]:
    """Entries that this machine does not have are None."""
    processor = re.search(r"model name\s*: (.*)", _text("/proc/cpuinfo") or "")
    jetpack = _text("/etc/nv_tegra_release")
    power_mode = re.search(r"NV Power Mode: *(.*)", output_of(["nvpmodel", "-q"]) or "") if jetpack else None
    return {
        "system": platform.platform(),
        "architecture": platform.machine(),
        "processor": processor.group(1) if processor else platform.processor(),
        "cores": os.cpu_count(),
        "board": _text("/proc/device-tree/model"),
        "governor": _text("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
        "jetson_release": jetpack and jetpack.splitlines()[0],
        "power_mode": power_mode and power_mode.group(1),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "onnxruntime": onnxruntime.__version__,
    }


def _text(path: str) -> Optional[str]:
    try:
        return Path(path).read_text(encoding="utf-8", errors="replace").strip("\0\n ")
    except OSError:
        return None


def output_of(command: List[str]) -> Optional[str]:
    """What `command` prints; None if it cannot run, or fails."""
    try:
        return subprocess.check_output(command, stderr=subprocess.STDOUT, timeout=120).decode(
            errors="replace"
        )
    except (OSError, subprocess.SubprocessError):
        return None
