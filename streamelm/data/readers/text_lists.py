"""Lists of numbers in the cells of a text table, as Python, NumPy and PostgreSQL print them."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from streamelm.data.readers.text_numbers import MISSING, is_missing
from streamelm.errors import StreamelmError, reason

if TYPE_CHECKING:
    import pyarrow as pa

_SCALAR_TYPE = r"np\.\w+\("  # as in np.float32(0.5)
_LIST = re.compile(rf"[\[{{]\s*({_SCALAR_TYPE})?([-+]?\.?\d|nan)[^\[\]{{}}:\"']*[\]}}]")
_SEPARATORS = re.compile(r"[,\s]+")


def has_list(line: str) -> bool:
    return any(is_list(match[0]) for match in _LIST.finditer(line))


def is_list(cell: str) -> bool:
    """Whether the cell is several numbers in brackets. A unit such as [1/s] is not."""
    return bool(_LIST.fullmatch(cell)) and _length(cell) > 1


def _length(cell: str) -> int:
    return len(_SEPARATORS.split(cell[1:-1].strip()))


def list_length(cells: Sequence[str]) -> int:
    """The length of the lists in a column, if most of its cells are lists of one length; else 0."""
    present = [cell for cell in cells if not is_missing(cell)]
    lengths = Counter(_length(cell) for cell in present if is_list(cell))
    return next((length for length, count in lengths.items() if 2 * count > len(present)), 0)


def parse_lists(cells: pa.Array, length: int, name: str, first_row: int) -> np.ndarray:
    """One row for each cell; of NaN where the cell is empty."""
    import pyarrow
    import pyarrow.compute as pc

    if pc.any(pc.match_substring(cells, "...")).as_py():
        raise StreamelmError(
            f"The lists in {name} were printed with ... for most of their values; save the table "
            "again as Parquet."
        )
    if pc.any(pc.match_substring(cells, "(")).as_py():
        cells = pc.replace_substring_regex(cells, rf"{_SCALAR_TYPE}|\)", "")
    cells = pc.ascii_trim(pc.replace_substring(cells, ",", " "), "[]{} \t\n")
    is_present = pc.invert(pc.is_in(pc.ascii_lower(cells), pyarrow.array(MISSING)))
    rows = np.flatnonzero(is_present.to_numpy(zero_copy_only=False))
    lists = pc.ascii_split_whitespace(cells.filter(is_present))
    lengths = lists.value_lengths().to_numpy()
    if len(ragged := np.flatnonzero(lengths != length)):
        raise StreamelmError(
            f"Row {first_row + rows[ragged[0]]} of {name} has {lengths[ragged[0]]} values, and "
            f"others have {length}; correct it, or leave the column out with `--drop`."
        )
    values = np.full((len(cells), length), np.nan)
    try:
        values[rows] = lists.flatten().cast(pyarrow.float64()).to_numpy().reshape(-1, length)
    except pyarrow.ArrowInvalid as error:
        raise StreamelmError(
            f"A list in {name} holds more than numbers ({reason(error)}); correct it, or leave the "
            "column out with `--drop`."
        ) from None
    return values
