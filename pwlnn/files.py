"""Writing results. A failure never leaves half a file, and only an earlier result of the same kind is replaced."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias
from uuid import uuid4

from pwlnn.errors import FileError

PathLike: TypeAlias = str | os.PathLike[str]

_LARGEST_PLOT = 50_000_000  # Bytes. A PDF names its maker at the end.


@dataclass(frozen=True)
class FileKind:
    """What a result is called, and a regular expression that the start of such a file matches."""

    name: str
    pattern: str

    def describes(self, path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(self.pattern.encode(), file.read(_LARGEST_PLOT), re.DOTALL))


PLOT_MARK = "pwlnn plot"
PLOT = FileKind("plot", rf"(\x89PNG|<\?xml|%PDF).*?{PLOT_MARK}")
REPORT_PAGE = FileKind("report", r'(?i).{0,1000}<meta name="generator" content="pwlnn')


def saved_kind(kind: str) -> FileKind:
    """A file that `save` wrote, perhaps laid out anew by an editor. Any controller may replace another."""
    kind = kind.rpartition(" ")[2]
    return FileKind(kind, rf'\W*"format":\s*"pwlnn",\s*"version":\s*\d+,\s*"kind":\s*"([^"]* )?{kind}"')


def numbered(path: Path, index: int) -> Path:
    """A file holds one controller, so that every command can read it. Further loops are numbered from 2."""
    return path.with_stem(f"{path.stem}-{index + 1}") if index else path


def check_destination(path: PathLike | None, kind: FileKind) -> None:
    """Refuse to write over anything but an empty file or an earlier result of this kind."""
    if path is None:
        return
    target = Path(path)
    with writing(target):
        if target.is_dir():
            raise FileError(f"Cannot write {target}: it is a folder. Give the name of a file.")
        if target.exists() and not (
            target.is_file() and (not target.stat().st_size or kind.describes(target))
        ):
            raise FileError(
                f"{target} is not an earlier {kind.name} from pwlnn, and writing would overwrite the data in it. "
                "Write to another file, or remove that one."
            )


def write_file(path: PathLike, content: str | bytes, kind: FileKind) -> None:
    """Put `content` at `path` in one step, making its folder if need be. Text is UTF-8."""
    check_destination(path, kind)
    target = Path(path)
    draft = target.parent / f".{uuid4().hex}.tmp"
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in whatever the system refuses."""
    try:
        yield
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder among the system's temporary files, for as long as the block lasts."""
    try:
        with TemporaryDirectory() as name:
            yield Path(name)
    except OSError as error:
        raise FileError(
            f"Cannot use the folder for temporary files: {error.strerror}. Free some space, or set TMPDIR to another."
        ) from None
