"""Find columns by their names."""

from collections import Counter
from collections.abc import Sequence

from streamelm.errors import StreamelmError, listed


def loose(name: str) -> str:
    """A name without regard to letter case and spacing."""
    return " ".join(name.split()).casefold()


def find_columns(wanted: Sequence[str], columns: Sequence[str], name: str) -> list[int]:
    """The position of each wanted column: by its exact name, or else by its `loose` one."""
    names = set(wanted)
    in_order = [i for i, column in enumerate(columns) if column in names]
    if [columns[i] for i in in_order] == list(wanted):  # even where names repeat
        return in_order
    numbers: dict[tuple[bool, str], list[int]] = {}
    for i, column in enumerate(columns):
        numbers.setdefault((True, column), []).append(i)
        numbers.setdefault((False, loose(column)), []).append(i)
    found = [numbers.get((True, each)) or numbers.get((False, loose(each)), []) for each in wanted]
    if lacking := [each for each, matches in zip(wanted, found, strict=True) if not matches]:
        raise StreamelmError(
            f"{name} has no column {listed(lacking)}; its columns are {listed(columns)}."
        )
    times = Counter(matches[0] for matches in found)
    for each, matches in zip(wanted, found, strict=True):
        if len(matches) > 1 or times[matches[0]] > 1:
            raise StreamelmError(
                f"The name {each} is not unique, so the columns of {name} cannot be matched."
            )
    return [matches[0] for matches in found]
