"""The quick way through a large table, most of whose rows are alike.

The start of the file gives the layout. Each later block of lines is converted straight from its bytes, if it
can be. The first and last blocks, and any with a message or a cut-off line, are read the usual way.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import csv

from pwlnn.signals.reading.cells import Kind, read_column
from pwlnn.signals.reading.delimited import read_rows
from pwlnn.signals.reading.layout import BLANKS, Layout, find_layout, sample_lines, split
from pwlnn.signals.reading.sheet import Sheet, check_size
from pwlnn.signals.reading.text import decode, find_form

BLOCK = 1_000_000  # Bytes: just under Arrow's own block, so that it gives one batch.
ENDS = 50_000  # The bytes of the first block and of the last.


def read_plain(file: BinaryIO, source: str, size: int) -> Sheet | None:
    """The sheet in a `file` of `size` bytes, or None if it is small or not plain enough."""
    if size < BLOCK:
        return None
    blocks = _blocks(file, size)
    head = decode(next(blocks))
    sample = sample_lines(head, 20)
    separator, lead = find_form(sample)
    layout = None if separator is None or lead else find_layout(head, sample, separator)
    if layout is None or layout.mark == separator:
        return None
    first = split(head[layout.offset :].partition("\n")[0], layout.separator)
    if not len(first.cells) == len(layout.titles) == layout.width:
        return None
    # Until the decimal mark is known, only whole numbers are plain.
    number = pa.float64() if layout.mark else pa.int64()
    wordy = [kind in (Kind.STAMP, Kind.TEXT) for kind in first.kinds]
    schema = pa.schema({str(j): pa.string() if words else number for j, words in enumerate(wordy)})

    texts = [head[layout.offset :]]
    line = head.count("\n") + 1
    lines = [np.arange(layout.start + 1, line)]
    tables: dict[int, Any] = {}
    for block in blocks:
        if file.tell() < size and (table := _convert(block, schema, layout)):
            tables[line] = table
            line += len(table)
        else:
            texts.append(decode(block))
            lines.append(line + np.arange(texts[-1].count("\n") + (not texts[-1].endswith("\n"))))
            line += len(lines[-1])
        if len(texts) > len(tables) + 4:  # Then the start of the file may not speak for the rest.
            return None
        check_size(source, rows=line - layout.start - 1, columns=layout.width)
    if not tables:
        return None
    sheet = read_rows("".join(texts), source, layout, np.concatenate(lines))
    fits = [column.values is None for column in sheet.columns] == wordy and len(sheet.unread) < line / 100 + 5
    return _with_blocks(sheet, tables) if fits else None


def _blocks(file: BinaryIO, size: int) -> Iterator[bytes]:
    yield file.read(ENDS) + file.readline()
    while (left := size - ENDS - file.tell()) > 0:
        yield file.read(min(left, BLOCK)) + file.readline()
    if file.tell() < size:
        yield file.read(size - file.tell())


def _convert(block: bytes, schema: Any, layout: Layout) -> Any:
    """The rows of `block` in Arrow, or None if one of its lines is no whole row."""
    quoted = b'"' in block
    try:
        (rows,) = csv.read_csv(
            pa.BufferReader(_single_spaced(block) if layout.separator == BLANKS else block),
            csv.ReadOptions(column_names=schema.names, use_threads=False),
            csv.ParseOptions(delimiter=layout.separator, quote_char=quoted and '"', ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types=schema,
                strings_can_be_null=True,
                decimal_point=layout.mark or ".",
                check_utf8=not block.isascii(),
            ),
        ).to_batches()
    except ValueError:
        return None
    if rows[0].null_count or (quoted and len(rows) != block.count(b"\n")):  # An unclosed quote joins lines.
        return None
    if rows[0].type == pa.string():  # Time stamps start with a digit, and comments and totals do not.
        _, starts, characters = rows[0].buffers()
        initials = np.frombuffer(characters, np.uint8)[np.frombuffer(starts, np.int32, len(rows))]
        return rows if initials.tobytes().isdigit() else None
    return rows


def _single_spaced(block: bytes) -> bytes:
    """`block` with one space between its cells, and none at either end of a line."""
    codes = np.frombuffer(block, np.uint8)
    for side in (-1, 1):
        spare = (codes == ord(" ")) & (np.roll(codes, side) <= ord(" "))
        codes = np.compress(~spare, codes) if spare.any() else codes
    return codes.tobytes()


def _with_blocks(sheet: Sheet, tables: dict[int, Any]) -> Sheet:
    """`sheet` with the rows of `tables` in their places. Each table's key is its first line."""
    places = np.searchsorted(sheet.lines, list(tables)).tolist()
    own = list(map(slice, [0, *places], [*places, None]))
    columns = []
    for j, column in enumerate(sheet.columns):
        whole = column.cells if column.values is None else pa.array(column.values)
        chunks = [whole[own[0]]]
        for table, rows in zip(tables.values(), own[1:], strict=True):
            chunks += [table[j], whole[rows]]
        if column.values is None:
            cells = read_column(column.number, column.title, pa.concat_arrays(chunks))[0].cells
            columns.append(replace(column, cells=cells))
        else:
            values = np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in chunks])
            columns.append(replace(column, values=values, cells=None))
    return replace(sheet, columns=tuple(columns), rows=sheet.rows + sum(map(len, tables.values())), lines=())
