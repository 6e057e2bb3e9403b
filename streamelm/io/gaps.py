"""Missing values: columns that are left out, and cells that are filled."""

import dataclasses
from typing import Any

import numpy as np

from streamelm.io.source import Source, Wrapper


class NotAlwaysMissing(Exception):
    """Its argument is a column that was left out, yet holds a value."""


class Completed(Wrapper):
    """Leaves out columns, and puts `fill` (one value for each kept column) in place of NaN.

    With `checks`, a value in a column that is left out is an error: it was not always missing.
    """

    def __init__(
        self, inner: Source, left_out: np.ndarray, fill: np.ndarray | None, *, checks: bool = False
    ) -> None:
        super().__init__(inner)
        self.layout = dataclasses.replace(inner.layout, left_out=left_out)
        self.fill, self.checks, self._kept = fill, checks, self.layout.kept
        if fill is not None and self.dtype == np.float16:
            self.dtype = np.dtype(np.float32)

    @property
    def identity(self) -> Any:
        return self.fill, self.inner.identity

    def convert(self, values: Any) -> Any:
        left_out = self.layout.left_out
        if self.checks and len(left_out):
            is_present = ~np.isnan(values[:, left_out])
            if is_present.any():
                raise NotAlwaysMissing(int(left_out[is_present.any(0).argmax()]))
        if len(left_out):
            values = values[:, self._kept] if self.is_sparse else values.take(self._kept, 1)
        if self.fill is None or values.dtype.kind != "f":
            return values
        fill = self.fill.astype(self.dtype)
        if not self.is_sparse:
            return np.where(np.isnan(values), fill, values)
        values = values.copy()
        values.data = np.where(np.isnan(values.data), fill[values.indices], values.data)
        return values
