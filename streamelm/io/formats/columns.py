"""Which columns of a table are the data."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from streamelm.errors import StreamelmError
from streamelm.io.request import Request, listed

_SAVED_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?")  # as pandas names one that it reads back


def _key(column: str) -> str:
    return " ".join(column.split()).casefold()


def choose_columns(
    name: str,
    columns: Sequence[str],
    is_numeric: Sequence[bool],
    request: Request,
    preferred: Collection[int] = (),
) -> tuple[list[int], tuple[str, ...], int | None]:
    """The data's columns by number, the names of the others, and the labels' column if it is here.

    Unasked, the data is the `preferred` columns if there are any, or else every numeric one.
    """
    exact, loose = ({make(c): i for i, c in enumerate(columns)} for make in (str, _key))
    exact_counts, loose_counts = Counter(columns), Counter(map(_key, columns))

    def find(column: str) -> int:
        count = exact_counts[column] or loose_counts[_key(column)]
        if count != 1:
            problem = f"{count} columns named" if count else "no column"
            raise StreamelmError(
                f"{name} has {problem} {column}; its columns are {listed(columns)}."
            )
        return exact.get(column, loose[_key(column)])

    label = find(request.labels) if request.labels and _key(request.labels) in loose else None
    dropped = {label, *map(find, request.drop)}
    remembered = request.like.columns if request.like else None
    if asked := request.columns or (remembered if tuple(columns) != remembered else None):
        chosen = [i for i in map(find, asked) if i not in dropped]
        if text := [columns[i] for i in chosen if not is_numeric[i]]:
            raise StreamelmError(f"In {name}, {listed(text)} does not hold numbers.")
    else:
        chosen = [i for i in preferred if i not in dropped]
        chosen = chosen or [
            i
            for i, numeric in enumerate(is_numeric)
            if numeric and i not in dropped and not _SAVED_INDEX.fullmatch(columns[i])
        ]
    if not chosen:
        raise StreamelmError(f"{name} has no column of numbers to use among {listed(columns)}.")
    used = {*chosen, label}
    return (
        chosen,
        tuple(column for i, column in enumerate(columns) if i not in used and column),
        label,
    )
