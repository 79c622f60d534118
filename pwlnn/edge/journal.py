"""A CSV log whose rows reach the disk as they come, without ever making the loop wait for it."""

import csv
import io
import math
import os
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Optional, Sequence

from ..errors import FileError
from .background import Background

MOST_WAITING = 500_000
"""Rows that may wait in memory for a slow disk."""


def csv_text(name: str) -> str:
    """A user's name as a CSV cell that a spreadsheet shows as text and does not run as a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name


def _cells(names: Sequence[str]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(map(csv_text, names))
    return line.getvalue()


class Journal:
    """A new file, never an existing one. If it gets no rows, closing removes it.

    It only ever ends in a whole row. Once a write has failed, the next `row` or `flush` raises the error.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("xb", buffering=0)
        except FileExistsError:
            raise FileError(
                f"{path} exists, and a log is never overwritten. Give another name with -o."
            ) from None
        except OSError as error:
            raise self._failed(error.strerror) from None
        self._lines = self._bytes = 0
        self._error: Optional[OSError] = None
        self._writer = Background(self._append, MOST_WAITING)
        self._closing = threading.Event()
        self._syncer = threading.Thread(target=self._sync, daemon=True)
        self._syncer.start()

    def _failed(self, cause: Optional[str]) -> FileError:
        return FileError(f"Cannot write {self.path}: {cause}. Choose another path with -o.")

    def _sync(self) -> None:
        """Against a power cut. On a thread of its own, so that the system has each row at once."""
        closing = False
        while not closing:
            closing = self._closing.wait(1.0)
            with suppress(OSError, ValueError):  # `add_column` closes it for a moment.
                os.fsync(self._file.fileno())

    def _append(self, line: str) -> None:
        if self._error:
            return
        content, written = line.encode("utf-8"), 0
        try:
            while written < len(content):
                written += self._file.write(content[written:]) or 0
        except OSError as error:
            with suppress(OSError):
                self._file.truncate(self._bytes)
            self._error = error
        else:
            self._lines, self._bytes = self._lines + 1, self._bytes + written

    def _check(self) -> None:
        if self._error:
            raise self._failed(self._error.strerror)

    def _put(self, line: str) -> None:
        self._check()
        if not self._writer.put(line):
            raise self._failed("the disk does not keep up")

    def header(self, names: Sequence[str]) -> None:
        self._put(_cells(["time (s)", *names]) + "\n")

    def add_column(self, name: str) -> None:
        """The rows so far are blank there. This waits for the disk, so it is not for a loop that drives anything."""
        self.flush()
        try:
            header, rows = self.path.read_bytes().split(b"\n", 1)
            with tempfile.TemporaryDirectory(dir=str(self.path.parent)) as scratch:
                draft = Path(scratch, self.path.name)
                wider = header + b"," + _cells([name]).encode() + b"\n" + rows.replace(b"\n", b",\n")
                self._bytes = draft.write_bytes(wider)
                self._file.close()  # Windows replaces no open file.
                draft.replace(self.path)
            self._file = self.path.open("ab", buffering=0)
        except OSError as error:
            raise self._failed(error.strerror) from None

    def row(self, time: float, values: Sequence[float]) -> None:
        cells = (f"{value:.15g}" if math.isfinite(value) else "" for value in values)
        self._put(",".join([f"{time:.6f}", *cells]) + "\n")

    def wait(self, seconds: Optional[float] = None) -> int:
        """Wait for the rows so far, and count those that the file has."""
        self._writer.wait(seconds)
        return max(self._lines - 1, 0)

    def flush(self) -> int:
        """As `wait`, but raise the error if a row could not be written."""
        rows = self.wait()
        self._check()
        return rows

    def kept(self) -> str:
        """A sentence for the end of an error."""
        rows = self.wait()
        return f"{self.path} has {rows} whole rows." if rows else ""

    def __enter__(self) -> "Journal":
        return self

    def __exit__(self, *_: Any) -> None:
        self._writer.close()
        self._closing.set()
        self._syncer.join()
        self._file.close()
        if self._lines < 2:
            self.path.unlink()
