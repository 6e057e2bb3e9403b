"""Labels in text files. They become numbers only where no two that differ would merge."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from streamelm.data import labels
from streamelm.data.inputs import Labels
from streamelm.data.readers.text_numbers import NotANumber, NumberParser, is_number

if TYPE_CHECKING:
    import pyarrow as pa

_CODE = re.compile(r"0\d+|true|false|[1-9]\d+e\d+", re.I)  # 007 is not 7, nor 10E1 the same as 1E2
_INTEGER = re.compile(r"[-+]?\d+")


def texts(cells: pa.Array) -> list[str]:
    """The cells stripped of spaces, and empty where a label is missing."""
    stripped = (cell.strip() for cell in cells.to_pylist())
    return ["" if cell.upper() in ("NA", "NAN", "#N/A") else cell for cell in stripped]


def has_header(cells: list[str]) -> bool:
    """Whether the first of a file's labels is a header: a word that no other line holds.

    The count of the rows is no evidence, since a file may have one label too few or too many.
    """
    first, others = cells[0], set(cells[1:])
    if not first or not others or first in others:
        return False
    if first == "0" and len(others) < len(cells) / 10:  # pandas' name for an unnamed column
        return True
    return not is_number(first) or not all(is_number(cell) for cell in others if cell)


def as_numbers_if_all_are(found: Labels, parser: NumberParser, n_rows: int) -> Labels:
    """The first `n_rows` labels: as integers or floats if all are numbers, and else as text."""
    import pyarrow

    assert found.names is not None
    codes, name = found.source.read(0, n_rows)[:, 0], found.source.name
    names = found.names[: codes.max() + 1].tolist()
    is_too_long = any(_INTEGER.fullmatch(name) and abs(int(name)) >= 2**63 for name in names)
    if names and not is_too_long and not any(map(_CODE.fullmatch, names)):
        if all(map(_INTEGER.fullmatch, names)) and codes.min() >= 0:
            return labels.from_values(np.array(list(map(int, names)))[codes], name)
        with suppress(NotANumber):
            values = np.append(parser.parse(pyarrow.array(names, "string")), np.nan)[codes]
            return labels.from_parsed(values, name)
    return Labels(labels.from_values(codes, name).source, np.array(names, str))
