"""Dates as ISO text, which compares and joins whatever units and calendars the files count in."""

import re
from typing import Any

import numpy as np

from streamelm.data.schema import Coordinate
from streamelm.errors import StreamelmError, reason

_DATE = re.compile(r"(-?\d{4,})-(\d\d)-(\d\d)(?:[T ](\d\d):(\d\d)(?::(\d\d)(?:\.(\d{1,6}))?)?)?")
_USUAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")


def as_text(values: np.ndarray, *, is_exact: bool) -> np.ndarray:
    """From NumPy's or cftime's dates; to the second, unless `is_exact` or that would merge some."""
    texts = _as_text(values, is_exact=is_exact)
    return texts if len(set(texts.flat)) == texts.size else _as_text(values, is_exact=True)


def _as_text(values: np.ndarray, *, is_exact: bool) -> np.ndarray:
    if values.dtype.kind == "M":
        return np.datetime_as_string(values, "us" if is_exact else "s")
    timespec = "microseconds" if is_exact else "seconds"
    texts = [date.isoformat(timespec=timespec) for date in values.flat]
    return np.array(texts, str).reshape(values.shape)


def holds_dates(coordinate: Coordinate) -> bool:
    values = coordinate.values
    return values.dtype.kind == "U" and all(map(_DATE.fullmatch, values.flat))


def calendar_of(coordinate: Coordinate) -> str:
    """NumPy's dates name none."""
    return coordinate.attributes.get("calendar", "proleptic_gregorian").lower()


def as_cftime(coordinate: Coordinate) -> np.ndarray:
    import cftime

    calendar = calendar_of(coordinate)

    def parsed(text: str) -> Any:
        match = _DATE.fullmatch(text)
        assert match
        *whole, fraction = match.groups("0")
        numbers: Any = map(int, (*whole, fraction.ljust(6, "0")))
        return cftime.datetime(*numbers, calendar=calendar)  # type: ignore[misc]

    try:
        return np.vectorize(parsed, [object])(coordinate.values)
    except ValueError as error:
        raise StreamelmError(
            f"A date does not suit the {calendar} calendar ({reason(error)})."
        ) from None


def as_numpy(coordinate: Coordinate) -> np.ndarray:
    """Its values, with dates as NumPy's where the calendar allows it."""
    if holds_dates(coordinate) and calendar_of(coordinate) in _USUAL_CALENDARS:
        return coordinate.values.astype("M8[us]")
    return coordinate.values


def as_numbers(coordinate: Coordinate) -> Coordinate:
    """Dates as the CF conventions store them, in the longest unit that counts them exactly."""
    if not holds_dates(coordinate):
        return coordinate
    import cftime

    values, calendar = as_cftime(coordinate), calendar_of(coordinate)
    since = f"since {values.min().isoformat().partition('T')[0]}"
    counts = cftime.date2num(values, f"microseconds {since}", calendar).astype(np.int64)
    lengths = {"days": 86_400_000_000, "seconds": 1_000_000, "microseconds": 1}
    unit = next(unit for unit, length in lengths.items() if not (counts % length).any())
    attributes = coordinate.attributes | {"units": f"{unit} {since}", "calendar": calendar}
    return Coordinate(coordinate.dims, counts // lengths[unit], attributes)
