"""Packed and masked values, and coordinates, as the CF conventions define them.

The values are decoded here, by netCDF4's rules, and tested against it. That library cannot do it
itself: it is not thread-safe, and it does not read zarr.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamelm.data import dates
from streamelm.data.inputs import Input
from streamelm.data.schema import Coordinate
from streamelm.data.source import RowFormat, Source
from streamelm.data.steps import ValueStep
from streamelm.matrices import Matrix

# What netCDF writes for a gap when no value is named.
_DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
}
_DEFAULT_FLOAT_FILL = 9.969209968386869e36
_DESCRIPTIVE = ("units", "long_name", "standard_name", "axis", "calendar", "positive")


def with_default_fill(attributes: dict[str, Any], dtype: np.dtype) -> dict[str, Any]:
    """For a netCDF variable. Bytes need all their values, as its guide says."""
    if dtype.kind not in "iuf" or dtype.itemsize == 1:
        return attributes
    return {"_FillValue": _DEFAULT_FILLS.get(dtype.str[1:], _DEFAULT_FLOAT_FILL)} | attributes


def _as_stored(given: object, stored: np.dtype, meant: np.dtype) -> np.ndarray:
    """An attribute's values in the type that the data is meant as, less those that it cannot hold."""
    values = np.ravel(np.asarray(given if given is not None else []))
    if values.dtype.kind in "SU":
        try:
            values = values.astype(float)
        except ValueError:  # a word, such as N/A, matches no value
            values = np.empty(0)
    with np.errstate(invalid="ignore", over="ignore"):
        signed, cast = values.astype(stored), values.astype(meant)
    if stored.kind == "f":
        return signed[~np.isnan(signed)]
    return np.where(signed == values, signed.view(meant), cast)[
        (signed == values) | (cast == values)
    ]


@dataclass(frozen=True, eq=False)
class Decode(ValueStep):
    meant: np.dtype  # of the stored bits, which `_Unsigned` changes
    sentinels: np.ndarray
    low: np.ndarray  # of the valid range, if it has that end
    high: np.ndarray
    factor: float
    offset: float

    @classmethod
    def of(cls, attributes: Mapping[str, Any], stored: np.dtype) -> Decode | None:
        is_unsigned = (
            str(attributes.get("_Unsigned")).strip().lower() == "true" and stored.kind == "i"
        )
        meant = np.dtype(f"u{stored.itemsize}") if is_unsigned else stored
        factor = float(np.ravel(attributes.get("scale_factor", 1))[0])
        offset = float(np.ravel(attributes.get("add_offset", 0))[0])
        bounds = attributes.get("valid_range", ())
        if np.size(bounds) != 2:
            bounds = attributes.get("valid_min"), attributes.get("valid_max")
        # Of packed integers, a range in floats is in the unpacked units as often as not.
        is_in_doubt = (factor, offset) != (1, 0) and stored.kind != "f"
        low, high = (
            _as_stored(
                None if is_in_doubt and np.asarray(end).dtype.kind == "f" else end, stored, meant
            )
            for end in bounds
        )
        named = (attributes.get(name) for name in ("_FillValue", "missing_value"))
        sentinels = np.unique(np.concatenate([_as_stored(each, stored, meant) for each in named]))
        is_plain = meant == stored and (factor, offset) == (1, 0)
        if is_plain and not len(sentinels) + len(low) + len(high):
            return None
        return cls(meant, sentinels, low, high, factor, offset)

    @property
    def _dtype(self) -> np.dtype:
        return np.result_type(self.meant, np.float64 if self.offset else np.float32)

    def format(self, rows: RowFormat) -> RowFormat:
        return rows._replace(dtype=self._dtype)

    def convert(self, values: Matrix) -> Matrix:
        stored = np.asarray(values).view(self.meant)
        gaps = [stored == sentinel for sentinel in self.sentinels]
        gaps += [stored < end for end in self.low] + [stored > end for end in self.high]
        gaps = [mask for mask in gaps if mask.any()]
        is_packed = (self.factor, self.offset) != (1, 0)
        result = stored.astype(self._dtype, copy=is_packed or bool(gaps))
        if is_packed:
            result *= self.factor
        if self.offset:
            result += self.offset
        for mask in gaps:
            np.copyto(result, np.nan, where=mask)
        return result


def decoded(source: Source, attributes: Mapping[str, Any]) -> Input:
    step = None if source.format.is_sparse else Decode.of(attributes, source.format.dtype)
    return replace(Input.of(source), steps=(step,) if step else ())


def described(attributes: Mapping[str, Any]) -> dict[str, str]:
    """Those that say what the values mean, and not how they are stored."""
    return {key: str(attributes[key]) for key in _DESCRIPTIVE if key in attributes}


def coordinate(
    dims: tuple[str, ...], values: np.ndarray, attributes: Mapping[str, Any], *, is_exact: bool
) -> Coordinate:
    """Dates become text: to the microsecond if `is_exact`, and else to the second."""
    meaning = described(attributes)
    if values.dtype.kind in "iuf":
        values = values.astype(values.dtype.newbyteorder("="))
        is_packed = {"scale_factor", "add_offset"} & attributes.keys()
        if is_packed and (step := Decode.of(attributes, values.dtype)):
            values = np.asarray(step.convert(values))
        units = meaning.get("units", "")
        if " since " in units and not units.startswith(("month", "year")):
            import cftime

            counts = values
            if units.startswith("nanoseconds"):  # as xarray may write; cftime stops at microseconds
                counts, units = values // 1000, units.replace("nano", "micro")
            with suppress(
                ValueError, TypeError, OverflowError
            ):  # as for a year 0; they stay numbers
                values = cftime.num2date(counts, units, meaning.get("calendar", "standard"))
                del meaning["units"]
    if values.size and hasattr(values.flat[0], "calendar"):
        meaning.setdefault("calendar", values.flat[0].calendar)
        values = dates.as_text(values, is_exact=is_exact)
    elif values.dtype.kind == "M":
        values = dates.as_text(values, is_exact=is_exact)
    elif values.dtype.kind not in "iuf":
        texts = [_text(value) for value in values.ravel().tolist()]
        values = np.array(texts, str).reshape(values.shape)
    return Coordinate(dims, values, meaning)


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
