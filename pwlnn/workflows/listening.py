"""Logging a sketch that prints numbers, or name:value pairs, as for the Arduino serial plotter."""

import math
import re
import time
from collections import Counter
from typing import Any, NamedTuple

from pwlnn.edge.background import Messages
from pwlnn.edge.journal import Journal
from pwlnn.edge.link import number
from pwlnn.edge.port import Port
from pwlnn.edge.stopping import Stop
from pwlnn.errors import DeviceError

NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf|ovf)\b)"
SEPARATORS = r"[\s,;|]+"
PAIR = re.compile(
    r"([^\W\d][^:=,;|\t]{0,63}?)\s*[:=]\s*"
    rf"({NUMBER})(?![\d.:]|,\d)"  # "23,5" and "12:30:01" are not readings.
    r"(?: ?(?:%|[°*]\w|[a-zµ/]{1,4}(?=[,;|\t]|  | \W|$)))?",  # A unit is not the start of the next name.
    re.IGNORECASE,
)
NOTHING_HEARD = "Check --baud. If the device waits to be asked, as the TCLab does, give --dt or --signal."
SETTLING_LINES, SETTLING_SECONDS = 6, 1.0
"""The columns are fixed once some line's form has come back, and this many lines or seconds have passed."""
MOST_WAITING = 100
"""Lines after which the columns are fixed even if no two were alike."""
HINT_SECONDS = 5.0
LATE_NAME_LINES, MOST_LATE_NAMES = 3, 1000
"""A new name that comes this often is a signal, not noise. Only so many names are counted."""


class Line(NamedTuple):
    """Bare numbers have their positions for names."""

    time: float
    values: dict[str | int, float]


def _is_text(text: str) -> bool:
    return "\ufffd" not in text and text.replace("\t", "").isprintable()


def parse(text: str) -> dict[str | int, float]:
    """The readings in a line; none if it is a message, a comment or noise."""
    if text.startswith("#") or not _is_text(text):
        return {}
    words = [word for word in re.split(SEPARATORS, text) if word]
    if all(re.fullmatch(NUMBER, word, re.I) for word in words):
        return dict(enumerate(map(number, words)))
    return {name.strip(): number(value) for name, value in PAIR.findall(text)}


def listen(port: Port, journal: Journal, duration: float, messages: Messages) -> dict[str, Any]:
    """Log until `duration` or a signal. Each row has the time at which its line arrived."""
    table = _Table(journal, messages)
    messages.note(f"Listening to {port.name}, logging to {journal.path}. Ctrl-C stops.")
    start, hinted = time.perf_counter(), False
    with messages.without_waiting(), Stop() as stop:
        try:
            # A line that ends at once may have begun before the port opened: "3.5" may be "23.5".
            first = next(port.lines(0.05), None)
            if first and not parse(first):
                table.take(0.0, first)
            while not stop.reason and time.perf_counter() - start < duration:
                text = next(port.lines(0.05), None)
                table.take(time.perf_counter() - start, text)
                if (
                    not (hinted or table.waiting or table.columns)
                    and time.perf_counter() - start > HINT_SECONDS
                ):
                    hinted = True
                    messages.note(f"No numbers yet. {NOTHING_HEARD}")
        except DeviceError as error:
            table.settle()
            raise DeviceError(f"{error} {journal.kept()}".strip()) from None
        table.settle()
        rows = journal.flush()
    if not rows:
        raise DeviceError(f"{port.name} printed no numbers. {NOTHING_HEARD}")
    if table.skipped:
        messages.note(f"{table.skipped} lines were not readings, and were left out.")
    ending = {"ended_by": stop.reason or "the duration", "warnings": messages.warnings}
    return {"log": str(journal.path), "rows": rows, "skipped_lines": table.skipped, **ending}


class _Table:
    """Turns lines into rows. The first few wait, since the header must name every column."""

    def __init__(self, journal: Journal, messages: Messages) -> None:
        self.journal, self.messages = journal, messages
        self.columns: list[str | int] = []
        self.waiting: list[Line] = []
        self.skipped = 0
        self._title = self._separator = ""
        self._strangers: Counter[str | int] = Counter()

    def take(self, elapsed: float, text: str | None) -> None:
        values = parse(text) if text else {}
        if values and self.columns:
            self._write(Line(elapsed, values))
        elif values:
            self.waiting.append(Line(elapsed, values))
            self._separator = next((mark for mark in ",;|\t" if mark in str(text)), " ")
        elif text:
            self.skipped += 1
            self._title = text if _is_text(text) else self._title
        if self.waiting:
            repeated = len({tuple(line.values) for line in self.waiting}) < len(self.waiting)
            ripe = len(self.waiting) >= SETTLING_LINES or elapsed - self.waiting[0].time > SETTLING_SECONDS
            if (repeated and ripe) or len(self.waiting) > MOST_WAITING:
                self.settle()

    def settle(self) -> None:
        """Fix the columns: the commonest count of bare numbers, or all names since the commonest form."""
        if not self.waiting:
            return
        forms = [tuple(line.values) for line in self.waiting]
        usual = max(reversed(forms), key=forms.count)
        if usual[0] == 0:
            self.columns = list(usual)
            titles = [cell.strip() for cell in self._title.split(self._separator) if cell.strip()]
            fits = len(set(titles)) == len(titles) == len(usual) > 1
            self.journal.header(titles if fits else [f"value{i + 1}" for i in range(len(usual))])
        else:
            start = next(i for i, form in enumerate(forms) if forms.count(form) == forms.count(usual))
            self.columns = list(
                dict.fromkeys(name for form in forms[start:] for name in form if isinstance(name, str))
            )
            self.journal.header([str(name) for name in self.columns])
        waiting, self.waiting = self.waiting, []
        for line in waiting:
            self._write(line)

    def _write(self, line: Line) -> None:
        for name in line.values:
            if name not in self.columns and len(self._strangers) < MOST_LATE_NAMES:
                self._strangers[name] += 1
                if self._strangers[name] == LATE_NAME_LINES:
                    self._admit(name)
        known = [name for name in line.values if name in self.columns]
        if not known or (self.columns[0] == 0 and len(line.values) != len(self.columns)):
            self.skipped += 1
        else:
            self.journal.row(line.time, [line.values.get(name, math.nan) for name in self.columns])

    def _admit(self, name: str | int) -> None:
        """A name gets a column. Among bare numbers, a further one may have shifted the others."""
        if isinstance(name, str) and isinstance(self.columns[0], str):
            self.journal.add_column(name)
            self.columns.append(name)
        else:
            what = f'"{name}"' if isinstance(name, str) else f"A number in column {name + 1}"
            self.messages.warn(f"{what} was not in the first lines, so it is not logged. Record again.")
