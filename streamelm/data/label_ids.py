"""Labels from a table of their own are matched to the rows by an id that both have."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from streamelm.data import labels as label_sets
from streamelm.data.dataset import Dataset
from streamelm.data.inputs import Labels
from streamelm.data.row_ids import TableCursor
from streamelm.errors import StreamelmError


def _ids_of_rows(data: Dataset, column: str) -> Iterator[list[str]]:
    """As text: the data's column of that name, and then its index or the names of its cells."""
    for keep in ([column], []):
        with suppress(StreamelmError):  # it has no such column
            for values in TableCursor(data, keep).take(data.n_rows)[:1]:
                yield list(map(str, values.to_pylist()))


def _order(parts: Sequence[Labels], data: Dataset) -> np.ndarray | None:
    """For each row, the position of its label; None if they share no id."""
    tables = [part.ids or {} for part in parts]
    for column in (name for name in tables[0] if all(name in table for table in tables)):
        for wanted in _ids_of_rows(data, column):
            given = [
                str(each) for table in tables for each in label_sets.values_of(table[column]()).flat
            ]
            positions = {each: i for i, each in enumerate(given)}
            if len(positions) < len(given):  # a group's id, and not a row's
                break
            order = np.array([positions.get(each, -1) for each in wanted])
            if order.min() >= 0:
                return order
            if order.max() >= 0:
                raise StreamelmError(
                    f"{parts[0].source.name} has no label for {wanted[order.argmin()]}, a row of "
                    f"{data.name}; add it, or leave that row out with `--rows`."
                )
    return None


def joined(parts: Sequence[Labels], data: Dataset) -> Labels:
    """The labels of all files: one for each row if ids say which, and otherwise as they come."""
    found = label_sets.concatenated(parts)._replace(ids=None)
    order = _order(parts, data)
    return found if order is None else label_sets.reordered(found, order)
