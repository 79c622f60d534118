"""Dates and times of day, as seconds."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pwlnn.arrays import Mask, Vector
from pwlnn.signals.reading.strings import distinct, floats, has_text

DAY = 86400.0

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}\.?"
_WEEKDAY = r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)"
    rf"|{_WEEKDAY}(?:\d\d?[- /]{_MONTH}[- /]\d{{2,4}}|{_MONTH} +\d\d?(?:,? \d{{4}})?|\d{{4}}-{_MONTH}-\d\d?))"
)
CLOCK = r"\d{1,4}:\d\d?(?::\d\d?(?::\d{3})?)?(?:[.,]\d+)?(?:\s?[AaPp]\.?[Mm]\.?)?"
ZONE = r"(?: ?(?:Z|UTC|GMT|[A-Z]{1,3}[SDE]T)?(?:[-+]\d\d(?::?\d\d)?)?)"
_ELAPSED_DAYS = r"\d+ days?,?"
STAMP = re.compile(
    rf"\[?(?:(?:(?:{DATE}|{_ELAPSED_DAYS})(?:,? +|[T_-]| \([A-Za-z]+\) ))?{CLOCK}{ZONE}|{DATE})\]?"
    rf"|\[?{_WEEKDAY}{_MONTH} +\d\d? {CLOCK}{ZONE} \d{{4}}\]?"
    r"|(?:19|20)\d{6}[T_ -]\d{6}(?:\.\d+)?Z?",
    re.ASCII,
)
_PARTS = (
    r"^\[?(?:(?P<date>.*?)(?:,? +|[T_-]| \([A-Za-z]+\) ))??"
    r"(?P<a>\d{1,4}):(?P<b>\d\d?)(?::(?P<c>\d\d?))?(?:[.,:](?P<fraction>\d{1,18}))?"
    r"[\s\x{202f}]?(?:(?P<half>[AaPp])\.?[Mm]\.?)?"
    r" ?[A-Z]{0,5}(?:(?P<sign>[-+])(?P<zone_h>\d\d):?(?P<zone_m>\d\d)?)?(?P<year> \d{4})?\]?$"
)


@dataclass(frozen=True)
class Stamps:
    """Seconds from the first stamp, NaN where a cell has none, once for each way to read the dates.

    `cycles` are the lengths after which a clock with no date starts again. `short` clocks have two fields
    and no date, such as 12:30, and were read as minutes and seconds.
    """

    readings: tuple[Vector, ...]
    cycles: tuple[float, ...] = ()
    short: bool = False


def read_stamps(cells: Any, dates: Any = None) -> Stamps:
    """Read an Arrow array of date-times, or of times of day whose `dates` are in a column of their own."""
    if dates is not None:
        cells = pc.binary_join_element_wise(dates.cast(pa.string()), cells.cast(pa.string()), " ")
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            pc.cast(cells[:50], pa.timestamp("ns", zone))
            ticks = pc.cast(pc.cast(cells, pa.timestamp("ns", zone)), pa.int64())
            since = pc.subtract(ticks, ticks.drop_null()[0]) if ticks.null_count < len(ticks) else ticks
            return Stamps((since.to_numpy(zero_copy_only=False) / 1e9,))
    cells = pc.replace_substring_regex(
        cells.cast(pa.string()), r"^(\d{4})(\d\d)(\d\d)[T_ -](\d\d)(\d\d)(\d\d)", r"\1-\2-\3 \4:\5:\6"
    )
    # A spreadsheet shows midnight as the bare date.
    cells = pc.replace_substring_regex(cells, r"^\[?([^:\]]+)\]?$", r"\1 0:00:00")
    parts = pc.extract_regex(cells, _PARTS)

    def text(name: str) -> Any:
        return pc.struct_field(parts, name)

    def number(name: str, prefix: str = "0") -> Vector:
        return floats(pc.binary_join_element_wise(prefix, text(name), ""))

    def equals(name: str, value: str) -> Mask:
        return pc.equal(pc.ascii_lower(text(name)), value).fill_null(False).to_numpy(zero_copy_only=False)

    matched = has_text(parts)
    undated = equals("date", "")
    has_dates = undated.sum() < matched.sum() / 2
    twelve_hours = equals("half", "a") | equals("half", "p")
    short = not has_dates and not twelve_hours.any() and equals("c", "").sum() > matched.sum() / 2
    hours = np.where(twelve_hours, number("a") % 12 + 12 * equals("half", "p"), number("a"))
    whole = 3600 * hours + 60 * number("b") + number("c")
    whole -= np.where(equals("sign", "-"), -1, 1) * (3600 * number("zone_h") + 60 * number("zone_m"))
    fraction = number("fraction", "0.")
    if not has_dates:
        whole = np.where(undated, np.where(equals("c", "") & short, whole / 60, whole), np.nan)
        return Stamps((_since(whole, fraction),), (3600.0, 1440.0) if short else (DAY, DAY / 2), short)

    days, index = distinct(pc.binary_join_element_wise(text("date"), text("year"), ""))
    orders = np.array([*map(_day_numbers, days), [np.nan] * 3]).T
    readings = [_since(DAY * order[index] + whole, fraction) for order in orders]
    readable = [np.isfinite(reading).sum() for reading in readings]
    return Stamps(tuple(r for r, count in zip(readings, readable, strict=True) if count == max(readable)))


def _since(whole: Vector, fraction: Vector) -> Vector:
    first = np.isfinite(whole).argmax()
    return np.round((whole - whole[first]) + (fraction - fraction[first]), 9)


def _day_numbers(text: str) -> list[float]:
    """The day that `text` means if it starts with the day, with the month, or with the year."""
    if match := re.fullmatch(r"(\d{1,4})[-/.](\d\d?)[-/.](\d{1,4})", text, re.ASCII):
        a, b, c = map(int, match.groups())
        if len(match[1]) == 4:
            return [_day(a, b, c)] * 3
        return [_day(c, b, a), _day(c, a, b), _day(a, b, c)]
    if re.fullmatch(r"\d{1,6} days?", text, re.ASCII):
        return [float(text.split()[0])] * 3
    if re.fullmatch(rf"{DATE}(?: \d{{4}})?", text):
        from pandas import Timestamp

        # With no year, as in a system log, only the differences matter.
        has_year = len(re.findall(r"\d+", text)) > 1
        with suppress(ValueError, OverflowError):
            return [float(Timestamp(text if has_year else f"{text} 2001").toordinal())] * 3
    return [np.nan] * 3


def _day(year: int, month: int, day: int) -> float:
    try:
        return date(year + 2000 * (year < 100), month, day).toordinal()
    except ValueError:
        return np.nan
