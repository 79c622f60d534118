"""What the words in a header mean: units, time, counters, and the name that a user asks for."""

import difflib
import re
import unicodedata
from collections.abc import Sequence

from pwlnn.errors import DataError
from pwlnn.signals.reading.sheet import Column

_SECONDS = {
    1e-9: "ns nsec nanos nanosec nanosecond nanoseconds",
    1e-6: "us μs usec μsec micros microsec microsecond microseconds",
    1e-3: "ms msec msecs milli millitm millis millisec millisecond milliseconds",
    1.0: "s sec secs seg sek second seconds segundos sekunden secondes",
    60.0: "min mins minute minutes minuten minutos",
    3600.0: "h hr hrs hour hours stunden horas",
    86400.0: "d day days",
}
TIME_UNITS = {word: seconds for seconds, words in _SECONDS.items() for word in words.split()}

_TIME_WORDS = re.compile(
    r"(date|run|up|sys|sim|unix)?time(stamp|string)?s?|stamp|date|datum|fecha|zeit(stempel|punkt)?|uhrzeit"
    r"|temps|tiempo|tempo|hora|heure|tijd|tid|czas|aika|zaman|время|时间|時間|時刻|시간|elapsed|epoch|clock|utc|unix"
)
_TIME_NAMES = {"t", "ts", "tout", "x value", "x axis"}
_COUNTER_WORDS = re.compile(
    r"(index|idx|sample|iteration|iter|count|counter|sequence|seq|record|entry|row|scan|frame|point|number|unnamed)s?"
)
_COUNTER_NAMES = {"", "i", "k", "n", "no", "nr", "id", "step", "line"}
UNIT = (
    r"(?:[pnuµμmkMGhcd]?(?:V|A|W|Hz|Pa|N|Nm|m|g|s|[lL]|bar|Ω|[Oo]hms?|J|Wh|rad)|°\s?[CFK]?|º[CF]|\*[CF]|℃"
    r"|[CFK]|%(?:RH)?|(?i:deg\s?[CFK]?|degrees?|celsius|rpm|psi|ppm|lbs?|lux|dBm?|volts?|amps?|amperes?|watts?"
    r"|percent|sec|seconds?|min|h|counts?))(?:\^?[23²³])?(?:/[a-z]{1,3}(?:\^?[23²³])?)?"
)
_FULL_WIDTH = str.maketrans("\uff08\uff09\uff3b\uff3d", "()[]")
_BRACKETED = re.compile(r"(.*?)[\s_]*(?:\(([^()]*)\)|\[([^\[\]]*)\])")
_DIVIDED = re.compile(rf"(.+?)\s*(?:/| in |, )\s*({UNIT})")


def fold(name: str) -> str:
    """`name` without the differences that a user does not mean: case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def split_unit(title: str) -> tuple[str, str]:
    """`Flow (l/min)` as its name and unit. The brackets of `gyro[0]` hold an index, which stays."""
    title = title[:200].strip().translate(_FULL_WIDTH)
    if match := _BRACKETED.fullmatch(title):
        unit = (match[2] or match[3] or "").strip()
        known = re.fullmatch(UNIT, unit) or seconds_per(unit)
        if not known and (divided := _DIVIDED.fullmatch(match[1])):  # `Temp, °C (probe 2)`
            return divided[1], divided[2]
        probe = not known and title[:2] in ("V(", "I(")  # SPICE names a node so.
        if match[1] and not probe and not unit.isdigit() and not re.search(r"[(\[{]", unit):
            return match[1], unit
    elif match := _DIVIDED.fullmatch(title):
        return match[1], match[2]
    return title, ""


def bare_unit(cell: str) -> str:
    """A cell of a units row, without its brackets, or empty if it says that there is no unit."""
    unit = cell[1:-1].strip() if cell[:1] + cell[-1:] in ("()", "[]") else cell
    return "" if fold(unit) in ("-", "none", "unit", "units", "n/a") else unit


def is_unit(cell: str) -> bool:
    return cell[:1] + cell[-1:] in ("()", "[]") or bool(re.fullmatch(UNIT, cell))


def seconds_per(unit: str) -> float | None:
    """The length of a unit of time, or None for any other text."""
    return TIME_UNITS.get(fold(unit).rstrip("."))


def stated_time_unit(column: Column) -> float | None:
    """The unit of a time column, from its unit, its name (`time_ms`, `millis`) or a header cell above it."""
    in_name = words(column.name)[::-1]
    in_name = [word for word in in_name if word not in ("d", "day")]  # As in `time of day`.
    above = [split_unit(remark)[1] for remark in column.remarks]
    candidates = [column.unit, *words(column.unit)[:1], *in_name, *above]
    return next(filter(None, map(seconds_per, candidates)), None)


def names_time(name: str) -> bool:
    """Whether a column of this name may be the time. `T`, `t2` and `h` are as likely something else."""
    parts = words(name)
    if any(_TIME_WORDS.fullmatch(word) for word in parts):
        return True
    if parts[:1] == ["t"] and len(parts) == 2:
        return seconds_per(parts[1]) is not None
    whole = " ".join(parts)
    return not re.search(r"\d", name) and (
        (whole in _TIME_NAMES and name != "T") or (len(whole) > 1 and whole in TIME_UNITS)
    )


def names_counter(name: str) -> bool:
    parts = words(name)
    return " ".join(parts) in _COUNTER_NAMES or any(_COUNTER_WORDS.fullmatch(word) for word in parts)


def find(columns: Sequence[Column], wanted: str | int, source: str) -> Column:
    """The column with this name, with or without its unit, or else with this number: `2` or `column 2`."""
    text = str(wanted).strip()
    for key in (str, fold) if isinstance(wanted, str) else ():
        for spelling in ("title", "label"):
            found = [c for c in columns if key(getattr(c, spelling)) == key(text) != ""]
            if len(found) == 1:
                return found[0]
            if found:
                numbers = " or ".join(str(column.number) for column in found)
                raise DataError(f'{source} has several columns "{text}". Give its number: {numbers}.')
    for column in columns:
        if fold(text).removeprefix("column ") == str(column.number):
            return column
    labels = {fold(column.label): column.label for column in columns}
    close = difflib.get_close_matches(fold(text), labels, 1, 0.5) if not text.isdigit() else []
    hint = f' Did you mean "{labels[close[0]]}"?' if close else ""
    listed = ", ".join(column.label for column in columns[:60]) + (", ..." if len(columns) > 60 else "")
    if not any(column.name for column in columns):
        hint = " No line of names fits its rows, so give the column's number."
    raise DataError(f'{source} has no column "{text}".{hint} Columns: {listed}.')
