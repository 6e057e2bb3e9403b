"""What an input's rows are: a table's other columns, AnnData's obs, or a grid's coordinates.

Nothing is read until an output or a step asks for it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streamelm.data import dates
from streamelm.data.names import find_columns
from streamelm.data.options import OBJECT_NAME
from streamelm.data.schema import Axes, Coordinate
from streamelm.errors import UsageError

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

type Keep = Sequence[str] | None  # the columns that are asked for; None for all that are not data


def kept_names(keep: Keep, names: Sequence[str], owner: str) -> list[str]:
    return list(names) if keep is None else [names[i] for i in find_columns(keep, names, owner)]


@dataclass(frozen=True, eq=False)
class Identity:
    """What a source says of all its rows, as Arrow tables, a data frame or coordinates.

    This base class is for a source that says nothing.
    """

    name: str = OBJECT_NAME
    numbering: range | None = None  # a saved index that only counts

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Pickled as the base class, since a worker has no use for it and it may hold open files."""
        return Identity, (self.name,)

    def tables(self, keep: Keep) -> Iterator[pa.Table]:
        """The kept columns, in tables of any length; no table if there is no column."""
        if keep:
            raise UsageError(f"{self.name} has no other columns, so `--keep` does not apply.")
        return iter(())

    def frame(self, keep: Keep) -> pd.DataFrame | None:
        pieces = list(self.tables(keep))
        if not pieces:
            return None
        import pyarrow

        # Integers with gaps would otherwise become floats, and large ids merge.
        return pyarrow.concat_tables(pieces).to_pandas(integer_object_nulls=True)

    def coordinates(self, keep: Keep) -> dict[str, Coordinate]:
        """The kept columns as coordinates. Those of a table lie along the axis "row"."""
        if (frame := self.frame(keep)) is None:
            return {}
        frame = _with_index_as_columns(frame)
        found = {str(name): Coordinate(("row",), _plain(frame[name])) for name in frame}
        if "calendar" not in found or len(named := np.unique(found["calendar"].values)) > 1:
            return found
        calendar = {"calendar": str(named[0])}
        return {
            name: replace(each, attributes=calendar) if dates.holds_dates(each) else each
            for name, each in found.items()
            if name != "calendar"
        }


def _with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """The index becomes columns, unless it only counts the rows or repeats a column."""
    import pandas as pd

    index = frame.index
    is_count = isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(frame)))
    return frame.reset_index(drop=is_count or index.name in frame.columns)


def _plain(column: pd.Series) -> np.ndarray:
    """The column as an array of numbers, or else of text."""
    if column.dtype.kind == "M":
        in_utc = column.dt.tz_convert(None) if column.dt.tz else column
        return dates.as_text(in_utc.to_numpy(), is_exact=True)
    has_gaps = column.dtype.kind != "f" and column.hasnans
    if not has_gaps and (values := column.to_numpy()).dtype.kind in "biuf":
        return values
    return np.where(column.isna(), "", column.astype(object).map(str).to_numpy()).astype(str)


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameIdentity(Identity):
    """From a pandas data frame, whose index is always kept."""

    load: Callable[[], pd.DataFrame]
    default: Keep = None

    def frame(self, keep: Keep) -> pd.DataFrame:
        frame = self.load().rename(columns=str)
        return frame[kept_names(self.default if keep is None else keep, list(frame), self.name)]

    def tables(self, keep: Keep) -> Iterator[pa.Table]:
        import pyarrow

        if len((frame := _with_index_as_columns(self.frame(keep))).columns):
            yield pyarrow.Table.from_pandas(frame, preserve_index=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class ArrowIdentity(Identity):
    """From a file's columns, which `read` streams by name."""

    columns: Sequence[str]
    default: Sequence[str]
    index: Sequence[str] = ()  # the columns that pandas saved its index in, which are always kept
    read: Callable[[list[str]], Iterator[pa.Table]]

    def tables(self, keep: Keep) -> Iterator[pa.Table]:
        names = kept_names(self.default if keep is None else keep, self.columns, self.name)
        names = list(dict.fromkeys([*names, *self.index]))
        return self.read(names) if names else iter(())


@dataclass(frozen=True, eq=False, kw_only=True)
class GridIdentity(Identity):
    """From the coordinates of an array's sample axes."""

    sizes: dict[str, int]  # of the sample axes, in order
    load: Callable[[], dict[str, Coordinate]]

    def axes(self) -> Axes:
        return Axes(self.sizes, self.load())

    def coordinates(self, keep: Keep) -> dict[str, Coordinate]:
        found = self.load()
        return {name: found[name] for name in kept_names(keep, list(found), self.name)}

    def _columns(self, keep: Keep) -> dict[str, np.ndarray]:
        """The coordinates at each row. Dates that stay text get a column for their calendar."""
        columns = {}
        for name, each in self.coordinates(keep).items():
            columns[name] = Coordinate(each.dims, dates.as_numpy(each)).spread(self.sizes)
            if columns[name].dtype.kind == "U" and "calendar" in each.attributes:
                columns["calendar"] = np.full(len(columns[name]), each.attributes["calendar"])
        return columns

    def tables(self, keep: Keep) -> Iterator[pa.Table]:
        import pyarrow

        if columns := self._columns(keep):
            yield pyarrow.table(columns)

    def frame(self, keep: Keep) -> pd.DataFrame | None:
        import pandas as pd

        if not (columns := self._columns(keep)):
            return None
        frame = pd.DataFrame(columns)
        has_axes = self.sizes.keys() <= columns.keys()
        return frame.set_index(list(self.sizes)) if has_axes else frame


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldIdentity(Identity):
    """Coordinates in memory, for rows that were copied. They outlast pickling."""

    held: dict[str, Coordinate]

    __reduce__ = object.__reduce__  # type: ignore[assignment]

    def coordinates(self, keep: Keep) -> dict[str, Coordinate]:
        return self.held
