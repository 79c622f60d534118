"""Results go to stdout; progress, notes and warnings go to stderr."""

import io
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pwlnn.errors import OptionError
from pwlnn.files import write_file
from pwlnn.results import Result


def say(line: str) -> None:
    """Print progress or a note."""
    print(f"{line}\n", end="", file=sys.stderr, flush=True)  # In one write: several threads may speak.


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

    print(msgspec.json.encode(content, enc_hook=plain).decode())


def show(result: Result, as_json: bool, plot: Path | None = None) -> None:
    """Print `result` and the warnings that it carries, and draw it if a file is named."""
    if plot is not None:
        write_plot(result, plot)
    warn(getattr(result, "warnings", ()))
    if as_json:
        print_json(result.summary())
    else:
        print(result)


def check_destination(path: Path | None, sources: Iterable[Path]) -> None:
    """Refuse, before the work starts, to write over a folder or over a file that the command reads."""
    if path is not None and path.is_dir():
        raise OptionError(f"{path} is a folder. Give the name of a file to write.")
    if path is not None and path.resolve() in [source.resolve() for source in sources]:
        raise OptionError(
            f"{path} is also read, so -o would overwrite the data in it. Write to another file."
        )


def write_plot(result: Result, path: Path) -> None:
    from pwlnn.report import render

    image = io.BytesIO()
    render(result).savefig(image, format=path.suffix[1:].lower(), dpi=130)
    write_file(path, image.getvalue())
