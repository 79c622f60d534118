"""Results go to stdout; progress, notes and warnings go to stderr."""

import io
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pwlnn.files import PLOT, PLOT_MARK, write_file
from pwlnn.results import Result, as_flags, shell_line


def say(line: str) -> None:
    """Print progress or a note."""
    print(
        f"{as_flags(line)}\n", end="", file=sys.stderr, flush=True
    )  # In one write: several threads may speak.


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        say(f"Warning: {message}")


def print_json(content: dict[str, Any]) -> None:
    """NaN and infinity become null, and a complex number becomes [real, imaginary]."""
    import msgspec

    def plain(value: Any) -> Any:
        if isinstance(value, complex):
            return [value.real, value.imag]
        return str(value) if isinstance(value, Path) else value.tolist()

    print(as_flags(msgspec.json.encode(content, enc_hook=plain).decode()))


def show(result: Result, as_json: bool, plot: Path | None = None) -> None:
    """Print `result` and the warnings that it carries, and draw it if a file is named."""
    if plot is not None:
        write_plot(result, plot)
    warn(getattr(result, "warnings", ()))
    if as_json:
        print_json(result.summary())
    else:
        print(as_flags(str(result)))


def stale_bundle(saved: Path, model: Path | None = None) -> list[str]:
    """A warning if there is a bundle beside the model, or the controller for `model`, that was just `saved`."""
    bundle = saved.parent / "bundle"
    if not (bundle / "manifest.json").exists():
        return []
    if model is None:
        return [
            f"{bundle} still has the old model, and any gains for it. Tune and export again to replace them."
        ]
    several = any(saved.parent.glob("controller-[1-9].json"))
    command = shell_line(["pwlnn", "export", model, saved, *["OTHER_CONTROLLERS"] * several, "-o", bundle])
    return [f"{bundle} still has the old gains. To run the new ones: {command}"]


def write_plot(result: Result, path: Path) -> None:
    from pwlnn.report.figures import render

    image = io.BytesIO()
    render(result).savefig(image, format=path.suffix[1:].lower(), dpi=130, metadata={"Creator": PLOT_MARK})
    write_file(path, image.getvalue(), PLOT)
