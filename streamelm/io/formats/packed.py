"""Packed and masked values, as the CF conventions define them and xarray writes them."""

from typing import Any

import numpy as np

from streamelm.io.source import Source, Wrapper

NETCDF_FLOAT_FILL = 9.969209968386869e36  # what netCDF writes for a gap when no value is named


def _valid_range(attributes: dict[str, Any], dtype: np.dtype) -> tuple[float, float] | None:
    """Only where it is given in the stored type, since otherwise its units are in doubt."""
    bounds = np.ravel(
        attributes.get("valid_range", [attributes.get("valid_min"), attributes.get("valid_max")])
    )
    given = [bound for bound in bounds if bound is not None]
    if len(bounds) != 2 or not given or any(getattr(b, "dtype", None) != dtype for b in given):
        return None
    return -np.inf if bounds[0] is None else bounds[0], np.inf if bounds[1] is None else bounds[1]


class Unpacked(Wrapper):
    def __init__(self, inner: Source, sentinels: list[Any], attributes: dict[str, Any]) -> None:
        super().__init__(inner)
        self._sentinels, self._valid = sentinels, _valid_range(attributes, inner.dtype)
        self._is_unsigned = str(attributes.get("_Unsigned")) == "true" and inner.dtype.kind == "i"
        self._factor = float(np.ravel(attributes.get("scale_factor", 1))[0])
        self._offset = float(np.ravel(attributes.get("add_offset", 0))[0])
        self.dtype = np.result_type(inner.dtype, np.float64 if self._offset else np.float32)

    def convert(self, values: np.ndarray) -> np.ndarray:
        stored = values.view(f"u{values.itemsize}") if self._is_unsigned else values
        result = stored.astype(self.dtype)
        if (self._factor, self._offset) != (1, 0):
            result *= self._factor
            result += self._offset
        for sentinel in self._sentinels:
            result[values == sentinel] = np.nan
        if self._valid and not self._is_unsigned:
            result[(values < self._valid[0]) | (values > self._valid[1])] = np.nan
        return result


def unpacked(source: Source, attributes: dict[str, Any]) -> Source:
    sentinels = [
        value
        for name in ("_FillValue", "missing_value")
        if attributes.get(name) is not None
        for value in np.ravel(attributes[name]).astype(float).tolist()
        if value == value
    ]
    if (
        sentinels
        or _valid_range(attributes, source.dtype)
        or attributes.keys() & {"scale_factor", "add_offset", "_Unsigned"}
    ):
        return Unpacked(source, sentinels, attributes)
    return source
