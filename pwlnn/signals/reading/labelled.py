"""Lines of `name: value` pairs among other messages, as a device prints them.

Lines that differ only in their values share a skeleton, and each skeleton is read once.
"""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa

from pwlnn.signals.reading.cells import GLUED_UNIT, decimal_mark, read_column
from pwlnn.signals.reading.layout import COMMENT
from pwlnn.signals.reading.names import UNIT
from pwlnn.signals.reading.sheet import Sheet, check_size, line_note
from pwlnn.signals.reading.stamps import CLOCK, DATE, ZONE

_VALUE = re.compile(
    rf"""(?<=[^\s:=])["']? {{0,20}}[:=][ \t]{{0,20}}["']?"""
    rf"""((?:{DATE}[ T])?{CLOCK}(?<=\d){ZONE}(?<! )(?![\d:])"""
    r"|[-+]?(?:\d+(?:\.\d*|,\d+(?![\d.]*[:=]))?|\.\d+)(?:[eE][-+]?\d+)?"
    r"|(?i:-?nan|-?inf|ovf|null|true|false|on|off)\b)",
    re.ASCII,
)
_UNIT = re.compile(rf"(?:({GLUED_UNIT})|\s({UNIT}|�[CF]))(?=[\s,;|\"'}}\]]|$)")
_SEPARATORS = re.compile(r"[,;|\t{}>]|\s\s+|\s-+\s|^\s*\[\w+\]|\S[:=]\s*\S*\s|^\s*/?[-\d.]+\s")


@dataclass(frozen=True)
class _Skeleton:
    """The names and units of a line's pairs, and whether the line also holds prose."""

    names: tuple[str, ...]
    units: tuple[str, ...]
    prose: bool


def labelled_share(lines: list[str]) -> float:
    """The share of the digits in `lines` that are values under a name that comes again and again."""
    parsed = [_parse(line) for line in lines]
    counts = Counter(name for skeleton, _ in parsed for name in set(skeleton.names))
    values = [
        v for s, vs in parsed for name, v in zip(s.names, vs, strict=True) if counts[name] >= 3 and name
    ]
    return sum(map(str.isdigit, "".join(values))) / max(sum(map(str.isdigit, "".join(lines))), 1)


def read_labelled(lines: list[str], stamps: list[str] | None, source: str) -> Sheet:
    """One column for each name. A row ends at a line that repeats one of its names."""
    parsed = [_parse(line) for line in lines]
    skeletons = Counter(skeleton for skeleton, _ in parsed)
    clean = {name for skeleton in skeletons if not skeleton.prose for name in skeleton.names}
    counts: Counter[str] = Counter()
    for skeleton in list(skeletons):
        # `Too hot! temp: 80` tells of a value; it is not the next sample of it.
        if skeleton.prose and clean & set(skeleton.names):
            del skeletons[skeleton]
        else:
            counts.update(dict.fromkeys(skeleton.names, skeletons[skeleton]))
    names = {name for name, count in counts.items() if name and count > 1}
    check_size(source, rows=max(counts.values(), default=0), columns=len(names))
    used = [
        i for i, (skeleton, _) in enumerate(parsed) if skeleton in skeletons and names & set(skeleton.names)
    ]
    for end in (0, -1):  # A capture starts and stops in the middle of a line.
        if (
            len(used) > 2
            and skeletons[parsed[used[end]][0]] == 1
            and _is_part(parsed[used[end]][0], skeletons)
        ):
            del used[end]

    rows: list[dict[str, str]] = []
    row_stamps = []
    for i in used:
        skeleton, values = parsed[i]
        pairs = {
            n: v + unit
            for n, v, unit in zip(skeleton.names, values, skeleton.units, strict=True)
            if n in names
        }
        if not rows or not pairs.keys().isdisjoint(rows[-1]):
            rows.append({})
            row_stamps.append(stamps[i] or None if stamps else None)
        rows[-1].update(pairs)
    check_size(source, rows=len(rows), columns=len(names))
    mark = decimal_mark(value for row in rows[:200] for value in row.values())
    cells = [("", row_stamps)] if stamps else []
    cells += [(name, [row.get(name) for row in rows]) for name in dict.fromkeys(n for r in rows for n in r)]
    columns = [
        read_column(j + 1, name, pa.array(c, pa.string()), mark)[0] for j, (name, c) in enumerate(cells)
    ]
    skipped = sorted({i for i, line in enumerate(lines) if line.strip()} - set(used))
    notes = line_note("Skipped", "line", " with no samples", [i + 1 for i in skipped])
    settings = tuple(lines[i] for i in skipped[:200])
    unread = tuple(i + 1 for i in skipped if re.search(r"\d", lines[i]) and not COMMENT.match(lines[i]))
    return Sheet(source, tuple(columns), len(rows), settings, notes=tuple(notes), unread=unread)


def _is_part(skeleton: _Skeleton, skeletons: Counter[_Skeleton]) -> bool:
    shared = set(skeleton.names)
    return any(
        count > 1 and shared & set(s.names) and set(s.names) - shared for s, count in skeletons.items()
    )


def _parse(line: str) -> tuple[_Skeleton, list[str]]:
    parts = _VALUE.split(line[:10_000])
    return _skeleton(tuple(parts[::2]) if len(parts) > 1 else ("",)), parts[1::2]


@lru_cache(maxsize=1024)
def _skeleton(between: tuple[str, ...]) -> _Skeleton:
    names: list[str] = []
    units, prose = [], False
    for position, text in enumerate(between):
        is_last = position == len(between) - 1
        if position:
            unit = _UNIT.match(text)
            # In `a: 1 V: 2` the V is a name, and in `a: 1 degrees C: 2` so is `degrees C`.
            if unit and not is_last and unit[2] and re.fullmatch(r"\s*[CF]?", text[unit.end() :]):
                unit = None
            units.append(unit[0] if unit else "")
            text = text[unit.end() :] if unit else text
        *before, name = [text, ""] if is_last else _SEPARATORS.split(text[-200:])
        prose |= any(map(str.isalpha, "".join(before)))
        if not is_last:
            name = " ".join(name.strip("\"' ").split())
            repeats = sum(other.partition(" #")[0] == name for other in names)
            name = f"{name} #{repeats + 1}" if repeats and name else name
            names.append(name if name.strip("0123456789.-+# ") else "")
    return _Skeleton(tuple(names), tuple(units), prose)
