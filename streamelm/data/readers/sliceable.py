"""Arrays of other libraries that can only be sliced, such as a netCDF4 variable."""

import threading
from typing import Any

import numpy as np

from streamelm.data.grid import Sliceable, is_masked

LOCK = threading.RLock()  # netCDF's C library is not thread-safe, and nothing is known of others


def is_sliceable(data: object) -> bool:
    """Whether it has the shape, the dtype and the slices of a NumPy array, without being one."""
    has_dtype = isinstance(getattr(data, "dtype", None), np.dtype)
    has_axes = bool(getattr(data, "shape", None))
    is_numpy = isinstance(data, np.ndarray)
    return has_dtype and has_axes and hasattr(data, "__getitem__") and not is_numpy


class SerialArray:
    """Takes one slice at a time, with NaN for what is masked."""

    def __init__(self, array: Sliceable) -> None:
        self._array, self.shape = array, tuple(array.shape)
        with LOCK:  # a slice may be unpacked to another dtype than the array's
            corner = array[tuple(slice(0, 1) for _ in self.shape)]
        self.dtype = np.asarray(corner).dtype
        if is_masked(corner):
            self.dtype = np.result_type(self.dtype, np.float32)

    def __getitem__(self, selection: Any) -> np.ndarray:
        with LOCK:
            values = self._array[selection]
        return values.astype(self.dtype).filled(np.nan) if is_masked(values) else np.asarray(values)
