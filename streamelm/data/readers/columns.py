"""Which columns of a table are the data, which the labels, and which only say what a row is."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from streamelm.data.inputs import Input
from streamelm.data.names import find_columns, loose
from streamelm.data.options import ReadOptions
from streamelm.data.readers.text_numbers import is_missing, looks_like_number
from streamelm.data.schema import Layout, Schema, named
from streamelm.data.steps import TakeColumns
from streamelm.errors import StreamelmError, listed

HEAD_ROWS = 300  # by which a column is judged
_SAVED_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__|level_0|\.\.\.1")
_ID = re.compile(r"(?i:(.*[\W_])?(id|uid|guid|uuid)|rowid)|.*[a-z](Id|ID)")
# These name a quantity as often as not, so their values must differ in every row.
_PERHAPS_ID = re.compile(
    r"(.*[\W_])?idx|id[\W_].*|(row[\W_]?)?(index|no|nr|num|number)\.?|row|#", re.I
)


class Kind(Enum):
    NUMBER = auto()
    LIST = auto()  # of numbers: an embedding
    INDEX = auto()  # of numbers, saved by pandas or R beside the table
    TEXT = auto()
    OTHER = auto()  # dates, categories and the like


@dataclass(frozen=True)
class Table:
    """A table's columns. `head(i)` gives the first values of one, as numbers or as strings."""

    name: str
    columns: Sequence[str]
    kinds: Sequence[Kind]
    head: Callable[[int], np.ndarray]
    is_bare: bool = False  # an array in a data frame, whose columns are all data

    def is_identity(self, i: int) -> bool:
        """Whether a column of numbers is an id, by its name or because it counts the rows."""
        if self.kinds[i] is Kind.INDEX or _SAVED_INDEX.fullmatch(self.columns[i]):
            return True
        is_id_name = bool(_ID.fullmatch(self.columns[i]))
        is_perhaps_id = bool(_PERHAPS_ID.fullmatch(self.columns[i]))
        if not (is_id_name or is_perhaps_id) and 2 <= i < len(self.columns) - 1:
            return False
        values = self.head(i).astype(float)
        if is_id_name or is_perhaps_id:
            is_whole = bool((values[np.isfinite(values)] % 1 == 0).all())
            return is_whole and (is_id_name or len(np.unique(values)) == len(values))
        return len(values) >= 8 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())

    def check_is_text(self, i: int) -> None:
        """Refuse a text column that is mostly numbers, unless they are all codes of digits."""
        cells = [cell for cell in map(str, self.head(i).tolist()) if not is_missing(cell)]
        is_codes = all(cell.isdigit() for cell in cells)
        if not is_codes and 2 * sum(map(looks_like_number, cells)) >= len(cells):
            raise numbers_as_text(self.name, self.columns[i])


def numbers_as_text(name: str, column: str) -> StreamelmError:
    return StreamelmError(
        f"In {name}, the column {column} holds mostly numbers, but as text or among words; correct "
        "it, or leave it out with `--drop`."
    )


@dataclass(frozen=True)
class Choice:
    """The positions of a table's data and labels, and the names of the columns left out."""

    chosen: list[int]
    label: int | None
    unused: tuple[str, ...]
    taken_for_text: list[int]  # left out unasked, and not known to be ids

    def others(self, table: Table) -> list[str]:
        """The columns that are not data, which an output carries."""
        chosen = set(self.chosen)
        return [name for i, name in enumerate(table.columns) if i not in chosen]

    def schema(self, table: Table, layout: Layout) -> Schema:
        names = [table.columns[i] for i in self.chosen]
        if len(names) == len(table.columns) == layout.n_features:
            return named(layout, names)
        return Schema(layout, tuple(names))


def _remembered(table: Table, like: Schema | None) -> Sequence[str] | None:
    """The columns of `like`, unless only their position can match this table's."""
    if like is None or like.columns is None:
        return None
    is_numbered = all(column == str(i) for i, column in enumerate(table.columns))
    return None if is_numbered and not set(like.columns) <= set(table.columns) else like.columns


def choose_columns(table: Table, options: ReadOptions) -> Choice:
    """Unasked, the data is the list column, or else all columns of numbers that are not ids."""
    name, columns, kinds = table.name, table.columns, table.kinds
    label = None
    if options.labels and loose(options.labels) in map(loose, columns):
        (label,) = find_columns([options.labels], columns, name)
    dropped = {label, *find_columns(options.drop, columns, name)}
    if options.selector and not options.like and loose(options.selector) in map(loose, columns):
        dropped.update(find_columns([options.selector], columns, name))
    left = [i for i in range(len(columns)) if i not in dropped]
    text: list[int] = []
    if asked := options.columns or _remembered(table, options.like):
        chosen = find_columns(asked, columns, name)
        if not options.columns and label in chosen:
            raise StreamelmError(
                f"The model takes the column {columns[label]} for data, so it cannot also be the "
                "labels or choose the rows; fit again and leave it out with `--drop`."
            )
        chosen = [i for i in chosen if i not in dropped]
        if wrong := [columns[i] for i in chosen if kinds[i] in (Kind.TEXT, Kind.OTHER)]:
            raise StreamelmError(f"In {name}, {listed(wrong)} does not hold numbers.")
    elif not (chosen := [i for i in left if kinds[i] is Kind.LIST]):
        numbers = [i for i in left if kinds[i] is Kind.NUMBER]
        like = options.like  # a model without names may have been fitted on all of them
        takes_all = len(columns) == 1 or table.is_bare or (like and like.n_features == len(numbers))
        chosen = numbers if takes_all else [i for i in numbers if not table.is_identity(i)]
        text = [i for i in left if kinds[i] is Kind.TEXT and columns[i]]
        text = [i for i in text if not _ID.fullmatch(columns[i])]
        for i in text:
            table.check_is_text(i)
    if not chosen:
        raise StreamelmError(f"{name} has no column of numbers to use among {listed(columns)}.")
    lists = [columns[i] for i in chosen if kinds[i] is Kind.LIST]
    if lists and len(chosen) > 1:
        raise StreamelmError(
            f"{name} has list columns ({listed(lists)}); choose one alone with `--columns`."
        )
    used = {*chosen, label}
    unused = tuple(column for i, column in enumerate(columns) if i not in used and column)
    return Choice(chosen, label, unused, text)


def with_names(
    rows: Input, names: Sequence[str], options: ReadOptions, mask: np.ndarray | None = None
) -> Input:
    """`rows` with these column names, less the columns that the options or `mask` leave out."""
    if len(names) != rows.format.n_features:
        return rows
    known = named(rows.layout, names)
    if mask is None and not (options.columns or options.drop):
        return rows.with_schema(columns=known.columns, is_numbered=known.is_numbered)
    dropped = set(find_columns(options.drop, names, rows.name))
    if mask is None:
        asked = find_columns(options.columns or names, names, rows.name)
    else:
        asked = np.flatnonzero(mask).tolist()
    chosen = [i for i in asked if i not in dropped]
    if not chosen:
        raise StreamelmError(f"No column of {rows.name} is left to use.")
    layout = replace(rows.schema.layout, row_shape=(len(chosen),))
    columns = tuple(names[i] for i in chosen)
    schema = replace(rows.schema, layout=layout, columns=columns, is_numbered=False)
    return rows.with_step(TakeColumns(np.array(chosen)), schema)


def label_column(table: Table, name: str) -> int | None:
    """In a file of labels: the named column, or else the only one beside a saved index."""
    if name:
        return find_columns([name], table.columns, table.name)[0]
    own = [i for i, each in enumerate(table.columns) if each and not _SAVED_INDEX.fullmatch(each)]
    return own[0] if len(own) == 1 else None


def id_columns(table: Table, label: int) -> dict[str, int]:
    """In a file of labels. A saved index of numbers is none, since either may have been reset."""
    return {
        name: i
        for i, (name, kind) in enumerate(zip(table.columns, table.kinds, strict=True))
        if i != label
        and table.kinds[label] is not Kind.LIST
        and (kind is Kind.TEXT or (kind is Kind.NUMBER and _ID.fullmatch(name)))
        and len(set(head := table.head(i).tolist())) == len(head)
    }


def as_targets(table: Table, open_all: Callable[[ReadOptions], Input]) -> Input:
    """All columns of a file of labels as a regressor's targets, unless one may be an id or a class."""
    kinds = {i: kind for i, kind in enumerate(table.kinds) if table.columns[i]}
    if all(
        kind in (Kind.INDEX, Kind.LIST) or (kind is Kind.NUMBER and (table.head(i) % 1 != 0).any())
        for i, kind in kinds.items()
    ):
        return open_all(ReadOptions())
    raise StreamelmError(
        f"{table.name} has the columns {listed(table.columns)}; name the labels as in "
        f"{table.name}/{table.columns[-1]}."
    )
