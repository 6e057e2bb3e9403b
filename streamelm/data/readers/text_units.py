"""The line of units that instruments and spreadsheets put under a table's header."""

import re
from collections.abc import Sequence

from streamelm.data.readers.text_numbers import is_missing, is_number
from streamelm.errors import StreamelmError

_SYMBOL = (
    r"([pnuµμmcdhkMG]?(m|g|s|l|L|K|V|W|J|Hz|Pa|Wh|eV|mol|bar)|mA|min|h|pp[mb]|rpm|dB|deg ?[CF]?"
    r"|°[CF]?|[%‰$€£¥])(\^?-?\d|[²³])?"
)
_UNIT = re.compile(rf"\[.*\]|\(.*\)|(1/)?{_SYMBOL}([/·*. ]{_SYMBOL})*")
_CAPTION = re.compile(r"\W*(units?|einheit(en)?|unités?)\W*", re.I)


def is_units(name: str, rows: Sequence[list[str]], numeric: Sequence[int]) -> bool:
    """Whether the first of `rows` holds units. Raises an error if it may as well be data.

    `numeric` are the positions of the columns of numbers.
    """
    line = rows[0]
    cells = [line[i] for i in numeric if line[i] != "1"]  # 1 is the unit of a ratio
    if not cells or any(map(is_number, cells)):
        return False
    others = [line[i] for i in set(range(len(line))) - set(numeric)]
    if any(map(_UNIT.fullmatch, cells)) or any(map(_CAPTION.fullmatch, others)):
        return True
    if len(cells) < len(numeric):
        return False
    # A dash stands for no unit, and also for no value.
    is_dash_usual = any(row[i] == "-" for row in rows[1:] for i in numeric)
    is_unnamed = bool(others) and all(map(is_missing, others))
    if not all(map(is_missing, cells)) or ("-" in cells and (is_unnamed or not is_dash_usual)):
        raise StreamelmError(
            f"The line under the header of {name} ({', '.join(line[:5])}) may hold units or missing "
            "values; delete it, or write NA for a value that is missing."
        )
    return False
