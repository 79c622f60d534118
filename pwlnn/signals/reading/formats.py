"""Opening a log of any format. The first bytes tell the format, whatever the file is called."""

import csv
import io
import os
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from pwlnn.errors import DataError, PwlnnError
from pwlnn.signals.reading.cells import read_column
from pwlnn.signals.reading.delimited import read_delimited
from pwlnn.signals.reading.matlab import flatten, load_arrays, unpacked_size
from pwlnn.signals.reading.names import split_unit
from pwlnn.signals.reading.plain import read_plain
from pwlnn.signals.reading.sheet import MAX_BYTES, MAX_COLUMNS, Column, Sheet, check_size
from pwlnn.signals.reading.text import decode, read_text

_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "is an old Excel file or has a password. Save it as .xlsx or CSV",
    b"\x1f\x8b": "is compressed. Unpack it first",
    b"MATLAB 7.3": "is a MATLAB 7.3 file. Save it with save(..., '-v7')",
    b"\x89HDF": "is an HDF5 file. Save the signals as CSV, Parquet or .npz",
    b"TDSm": "is a TDMS file. Save the signals as CSV",
}


def open_sheet(source: Any) -> Sheet:
    """The table in a file, a data frame or a mapping of names to arrays."""
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return _from_frame(source, "the data frame")
    if isinstance(source, Mapping):
        return _from_arrays(source, "the data")
    if not isinstance(source, str | os.PathLike):
        raise DataError(f"Cannot read a log from a {type(source).__name__}. Give a path or a data frame.")
    name = os.fspath(source)
    try:
        size = os.stat(name).st_size
        check_size(name, size=size)
        with open(name, "rb") as file:
            is_text = not file.peek().startswith((*_UNREADABLE, *_READERS))
            if is_text and (sheet := read_plain(file, name, size)):
                return sheet
            if size:  # A pipe has none, and cannot go back.
                file.seek(0)
            content = file.read(size or MAX_BYTES + 1)
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error.strerror}. Check the path.") from None
    check_size(name, size=len(content))
    if len(content) < len("0\n1\n"):
        raise DataError(f"{name} has no data. Check that the log was saved.")
    for start, reason in _UNREADABLE.items():
        if content.startswith(start):
            raise DataError(f"{name} {reason}.")
    for start, read in _READERS.items():
        if content.startswith(start):
            with _damaged(name):
                return read(io.BytesIO(content), name)
    return read_text(decode(content), name)


@contextmanager
def _damaged(source: str) -> Iterator[None]:
    """The libraries for binary formats raise errors of every type on a damaged file."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except PwlnnError:
        raise
    except Exception as error:
        raise DataError(f"{source} is damaged or not a log ({str(error)[:200]}). Save it again.") from None


def _read_zip(file: io.BytesIO, source: str) -> Sheet:
    with zipfile.ZipFile(file) as archive:
        check_size(source, size=sum(entry.file_size for entry in archive.infolist()))
        names = archive.namelist()
    if any(name.startswith("xl/") for name in names):
        return _read_workbook(file, source)
    if not all(name.endswith(".npy") for name in names):
        raise DataError(f"{source} is an archive, but neither .xlsx nor .npz. Unpack it, or save it as CSV.")
    file.seek(0)
    return _from_arrays(np.load(file, allow_pickle=False), source)


def _read_npy(file: io.BytesIO, source: str) -> Sheet:
    return _from_arrays({"": np.load(file, allow_pickle=False)}, source)


def _read_workbook(file: io.BytesIO, source: str) -> Sheet:
    """The sheet with most numbers, read as its text would be: it can have all the same titles and notes."""
    from openpyxl import load_workbook

    texts, numbers = {}, Counter[str]()
    for page in load_workbook(file, read_only=True, data_only=True).worksheets:
        page.reset_dimensions()  # Other programs write wrong ones.
        rows, width = [], 0
        for row in page.iter_rows(values_only=True):
            rows.append([_cell_text(cell) for cell in row[: MAX_COLUMNS + 1]])
            while rows[-1] and not rows[-1][-1]:
                rows[-1].pop()
            width = max(width, len(rows[-1]))
            check_size(source, rows=len(rows), columns=width)
            numbers[page.title] += sum(cell[-1:].isdigit() for cell in rows[-1])
        text = io.StringIO()
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
            r + [""] * (width - len(r)) for r in rows
        )
        texts[page.title] = text.getvalue()
    title = max(texts, key=numbers.__getitem__)
    if "\t" not in texts[title]:  # A CSV file that was opened with the wrong separator, then saved.
        return read_text(texts[title], source)
    sheet = read_delimited(texts[title], source, "\t")
    notes = (
        [f'Read the sheet "{title}", which has most numbers, of {len(texts)}.'] if len(+numbers) > 1 else []
    )
    return replace(sheet, notes=(*notes, *sheet.notes))


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float):  # With an exponent, 1.125 cannot be taken for a thousand.
        return repr(cell) if "e" in repr(cell) else f"{cell!r}e0"
    if isinstance(cell, timedelta):
        return f"{cell.total_seconds()}s"
    return "" if cell is None else str(cell).replace("\r", " ").replace("\n", " ").strip()


def _read_parquet(file: io.BytesIO, source: str) -> Sheet:
    from pyarrow.parquet import ParquetFile

    parquet = ParquetFile(file)
    about = parquet.metadata
    size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
    check_size(source, size=size, rows=about.num_rows, columns=about.num_columns)
    return _from_frame(parquet.read(use_threads=False).to_pandas(), source)


def _read_mat(file: io.BytesIO, source: str) -> Sheet:
    check_size(source, size=unpacked_size(file.getvalue(), MAX_BYTES))
    return _from_arrays(load_arrays(file.getvalue()), source, nested=True)


def _from_arrays(arrays: Mapping[Any, Any], source: str, *, nested: bool = False) -> Sheet:
    """Arrays of the usual length are columns, and single numbers are settings."""
    import pandas as pd

    found = dict(flatten(arrays))
    settings = [
        f"{name.rpartition('.')[2]} = {array.item()}" for name, array in found.items() if array.size == 1
    ]
    lengths = Counter[int]()
    for array in found.values():
        if array.size > 1 and array.ndim <= 2:
            lengths[max(array.shape)] += array.size
    if not lengths:
        raise DataError(f"{source} has no arrays of numbers. Save each signal as a plain numeric array.")
    rows = lengths.most_common(1)[0][0]
    columns: list[tuple[str, Any]] = []
    skipped = []
    for name, array in found.items():
        if array.shape == (rows,):
            columns.append((name, array))
        elif array.ndim == 2 and rows in array.shape:
            check_size(source, columns=min(array.shape))
            signals = array.T if len(array) == rows else array
            columns += [(name and f"{name}[{j + 1}]", signal) for j, signal in enumerate(signals)]
        elif array.size > 1:
            skipped.append(name)
    check_size(source, rows=rows, columns=len(columns))
    # The fields of a struct go by their own names, where those are distinct.
    short = [name.rpartition(".")[2] if nested else name for name, _ in columns]
    frame = pd.DataFrame({j: array for j, (_, array) in enumerate(columns)})
    frame.columns = short if len(set(short)) == len(short) else [name for name, _ in columns]
    notes = (
        [f"Skipped {', '.join(skipped[:10])}: not {rows} samples long, as the rest are."] if skipped else []
    )
    return replace(_from_frame(frame, source), settings=tuple(settings), notes=tuple(notes))


def _from_frame(frame: Any, source: str) -> Sheet:
    check_size(source, rows=len(frame), columns=frame.shape[1])
    if frame.empty:
        raise DataError(f"{source} has no data. Give one row for each sample.")
    named = [(title, frame.iloc[:, j]) for j, title in enumerate(frame.columns)]
    for level, title in enumerate(frame.index.names):  # Last, so that the columns keep their numbers.
        index = frame.index.get_level_values(level)
        if title is not None or index.dtype.kind in "fmM":
            named.append((title or "time", index.to_series()))
    columns = [_from_series(j + 1, _title(title), series) for j, (title, series) in enumerate(named)]
    return Sheet(source, tuple(columns), len(frame))


def _title(label: Any) -> str:
    if isinstance(label, tuple):
        return " ".join(str(part) for part in label)
    return label.strip() if isinstance(label, str) else ""


def _from_series(number: int, title: str, series: Any) -> Column:
    name, unit = split_unit(title)
    if series.dtype.kind in "biuf":
        return Column(number, title, name, unit, series.to_numpy(np.float64, na_value=np.nan))
    if series.dtype.kind in "mM" and series.notna().any():
        elapsed = series - series.dropna().iloc[0] if series.dtype.kind == "M" else series
        seconds = elapsed.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        return Column(number, title, name, "s", seconds, dated=True)
    cells = [
        None if missing else _cell_text(cell) for cell, missing in zip(series, series.isna(), strict=True)
    ]
    return read_column(number, title, pa.array(cells, pa.string()))[0]


_READERS = {
    b"PK\x03\x04": _read_zip,
    b"PAR1": _read_parquet,
    b"MATLAB 5.0": _read_mat,
    b"\x93NUMPY": _read_npy,
}
