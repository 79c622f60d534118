"""Questions about an Arrow array of text, answered in numpy. An empty cell is null."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pwlnn.arrays import Indices, Mask, Vector


def has_text(cells: Any) -> Mask:
    return cells.is_valid().to_numpy(zero_copy_only=False)


def matches(cells: Any, pattern: str) -> Mask:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def floats(cells: Any) -> Vector:
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def distinct(cells: Any) -> tuple[list[Any], Indices]:
    """The different cells, and each row's place among them. An empty cell's place is past the last."""
    found = pc.unique(cells).drop_null()
    return found.to_pylist(), pc.index_in(cells, found).fill_null(len(found)).to_numpy()
