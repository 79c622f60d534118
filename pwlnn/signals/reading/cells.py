"""From cells of text to numbers: decimal commas, thousands, glued units and the marks for no value."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pwlnn.arrays import Mask
from pwlnn.signals.reading.names import UNIT, split_unit
from pwlnn.signals.reading.sheet import Column
from pwlnn.signals.reading.stamps import STAMP
from pwlnn.signals.reading.strings import distinct, floats

DASHES = "-\u2013\u2014"
_DIGITS = r"(?:[0-9]+(?:[.,'\u2019\u00a0\u202f][0-9]+)*[.,]?|[.,][0-9]+)"
GLUED_UNIT = r"(?:[^\W\d_]|[%°*℃�])[^\W\d_]{0,7}(?:[/·*][^\W\d_]{1,3})?(?:\^[23])?"
_NUMBER = re.compile(rf"([-+\u2212]?) ?({_DIGITS})([eE][-+]?[0-9]+)?(?:({GLUED_UNIT})|\s+({UNIT}|�[CF]))?")
_PLAIN = re.compile(r"^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?$")
_THREE_DECIMALS = r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$"
_NO_VALUE = re.compile(
    rf"[-+]?(nan|inf|infinity|1\.#\w+)|n/?a|nat|null|none|ovf|err(or)?|[{DASHES}?*]+|#[a-z/0]+[!?]|#n/a|#+",
    re.I,
)
_SWITCHES = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0}
_PREFIXES = {"p": 1e-12, "n": 1e-9, "u": 1e-6, "μ": 1e-6, "µ": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3, "M": 1e6}


class Kind(Enum):
    EMPTY, NUMBER, STAMP, TEXT = range(4)


@dataclass(frozen=True)
class _Number:
    sign: str
    digits: str
    exponent: str
    unit: str

    @property
    def mark(self) -> str | None:
        """The decimal mark that these digits prove: none for `12`, nor for `1,250`, which may be either."""
        marks = re.sub(r"[^.,]", "", self.digits)
        if len(marks) > 1 and len(set(marks)) == 1:
            return "," if marks[0] == "." else "."
        doubtful = not self.exponent and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", self.digits)
        return None if doubtful or not marks else marks[-1]

    def value(self, mark: str) -> float:
        whole, _, fraction = self.digits.partition(mark)
        groups = re.split(r"\D", whole)
        grouped = len(groups) == 1 or (0 < len(groups[0]) <= 3 and all(len(g) == 3 for g in groups[1:]))
        if not grouped or not (fraction or "0").isdigit():
            return np.nan
        return float(f"{self.sign}{''.join(groups)}.{fraction}{self.exponent}")


@lru_cache(maxsize=4096)
def kind(cell: str) -> Kind:
    """What a stripped cell holds. A mark for no value, such as `nan`, stands in a number's place."""
    if not cell:
        return Kind.EMPTY
    if len(cell) > 64:
        return Kind.TEXT
    if _PLAIN.match(cell):
        return Kind.NUMBER
    if STAMP.fullmatch(cell):
        return Kind.STAMP
    number = _number(cell)
    if number and not np.isnan([number.value("."), number.value(",")]).all():
        return Kind.NUMBER
    return Kind.NUMBER if _NO_VALUE.fullmatch(cell) or cell.lower() in _SWITCHES else Kind.TEXT


def is_bare_number(cell: str) -> bool:
    number = _number(cell)
    return number is not None and not number.unit


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that most of `cells` prove, if any does."""
    marks = Counter(mark for number in map(_number, cells) if number and (mark := number.mark))
    return marks.most_common(1)[0][0] if marks else None


def read_column(
    number: int, title: str, cells: Any, mark: str | None = None, *, numeric: bool = False
) -> tuple[Column, Mask]:
    """An Arrow array of text as a column, and which of its cells are words where numbers should be.

    `mark` is the decimal mark of the table, for a column whose own cells do not show it. A column that
    is known to be `numeric` stays so, however many messages come between its numbers.
    """
    column = Column(number, title, *split_unit(title), None, cells)
    no_words = np.zeros(len(cells), dtype=bool)
    some = [cell for cell in _some(cells) if cell]
    wordy = some and all(kind(cell) in (Kind.STAMP, Kind.TEXT) and cell == cell.strip() for cell in some)
    if wordy and not numeric and len(cells) > 10_000:  # Then a closer look would cost time.
        return column, no_words
    for tidy in (False, True):  # Most columns are plain numbers, and need no closer look.
        if tidy:
            cells = pc.utf8_trim(cells, characters=' \t"\u00a0')
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
        if mark == "," and pc.any(pc.match_substring(cells, ".")).as_py():
            continue
        with suppress(pa.ArrowInvalid):
            plain = pc.replace_substring(cells, ",", ".") if mark == "," else cells
            pc.cast(plain[:50], pa.float64())  # A cast that is to fail is slow to say so.
            return replace(column, values=floats(plain), cells=cells), no_words
    kinds = Counter(map(kind, _some(cells.drop_null())))
    if not numeric and kinds[Kind.NUMBER] < max(kinds[Kind.TEXT], kinds[Kind.STAMP]):
        return replace(column, cells=cells), no_words
    return _read_mixed(replace(column, cells=cells), mark)


def _read_mixed(column: Column, table_mark: str | None) -> tuple[Column, Mask]:
    """Arrow converts the plain cells; each distinct other cell is read once."""
    cells = column.cells
    plain = pc.match_substring_regex(cells, _PLAIN.pattern)
    pointed = pc.and_(plain, pc.match_substring(cells, "."))
    three_decimals = pc.match_substring_regex(cells, _THREE_DECIMALS)
    proves_point = pc.any(pc.and_not(pointed, three_decimals)).as_py()
    if not proves_point:
        plain = pc.and_not(plain, three_decimals)
    values = floats(pc.if_else(plain, cells, None))
    texts, index = distinct(pc.if_else(plain, None, cells))
    numbers = [_number(text) for text in texts]
    counts = np.bincount(index, minlength=len(texts) + 1)[:-1].tolist()

    own_mark = decimal_mark(texts) or ("." if proves_point else None)
    mark = own_mark or table_mark
    doubt = ""
    if own_mark is None:
        has_whole = np.isfinite(values).any()
        grouping = {",": ".", ".": ",", None: ","}[mark]
        unclear = [n.digits for n in numbers if n and grouping in n.digits]
        if unclear and not (mark and has_whole):
            doubt = (
                f'has numbers such as "{unclear[0]}", where the "{grouping}" may mark thousands or decimals. '
                "Save the file with a decimal point and no thousands separators"
            )

    units: Counter[str] = Counter({"": int(np.isfinite(values).sum())})
    for number, count in zip(numbers, counts, strict=True):
        if number:
            units[number.unit] += count
    unit, scales = _unit_scales(+units, column.unit)
    # Among other numbers, what ON stands for is unknown.
    switches = _SWITCHES if not any(numbers) and np.isin(values[np.isfinite(values)], (0, 1)).all() else {}
    read = [
        (n.value(n.mark or mark or ".") * scales[n.unit]) if n else switches.get(text.lower(), np.nan)
        for text, n in zip(texts, numbers, strict=True)
    ]
    is_word = [np.isnan(v) and not _NO_VALUE.fullmatch(text) for text, v in zip(texts, read, strict=True)]
    values = np.where(index < len(texts), np.array([*read, np.nan])[index], values * scales.get("", 1.0))
    column = replace(column, values=values, unit=column.unit or unit, doubt=doubt)
    return column, np.array([*is_word, False])[index]


def _unit_scales(counts: Counter[str], stated: str) -> tuple[str, dict[str, float]]:
    """The column's unit, and the factor to it from each glued unit: a meter may change from mV to V."""
    glued = [unit for unit, _ in counts.most_common() if unit]
    if not glued:
        return "", {"": 1.0}
    if len(counts) > 1 and all(unit in _PREFIXES for unit in glued) and glued != ["m"]:
        return "", {unit: _PREFIXES[unit] for unit in counts}
    main = stated if re.fullmatch(UNIT, stated) and any(u[1:] == stated for u in glued) else glued[0]
    if counts[""] > counts[main] and not re.fullmatch(UNIT, main):
        return "", {unit: np.nan if unit else 1.0 for unit in counts}
    base = main[1:] if len(main) > 1 and main[0] in _PREFIXES else main

    def size(unit: str) -> float:
        return _PREFIXES.get(unit.removesuffix(base), np.nan) if unit.endswith(base) else np.nan

    return main, {unit: size(unit) / size(main) if unit else 1.0 for unit in counts}


def _number(cell: str) -> _Number | None:
    if not cell.isascii():
        cell = "".join(str(unicodedata.decimal(c, c)) for c in cell[:65]).replace("\uff0e", ".")
    match = _NUMBER.fullmatch(cell) if len(cell) <= 64 else None
    if match is None:
        return None
    return _Number(match[1].replace("\u2212", "-"), match[2], match[3] or "", match[4] or match[5] or "")


def _some(cells: Any) -> list[str]:
    """Cells from all through a column."""
    return [cells[int(i)].as_py() for i in np.linspace(0, len(cells) - 1, min(len(cells), 200))]
