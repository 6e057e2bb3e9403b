"""Write netCDF-4, with the input's coordinates."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from streamelm.data.readers.containers import MAIN_ARRAY, MARK
from streamelm.data.writers.grids import Grid, grid_of
from streamelm.data.writers.outputs import Output
from streamelm.data.writers.sinks import Meaning, Result, Sink
from streamelm.errors import StreamelmError, UsageError, reason, require


class VariableSink(Sink):
    is_ordered = True  # the library is not thread-safe

    def write(self, start: int, values: np.ndarray) -> None:
        super().write(start, _storable(values))


def _storable(values: np.ndarray) -> np.ndarray:
    dtype = {"U": object, "b": np.int8}.get(values.dtype.kind, values.dtype)
    return values.astype(dtype, copy=False)


def _variable(root: Any, grid: Grid, name: str, dims: tuple[str, ...], dtype: np.dtype) -> Any:
    """Create a variable, which names the auxiliary coordinates that lie along its axes."""
    is_coordinate = name in grid.coordinates
    kind = {"U": str, "b": np.int8}.get(dtype.kind, dtype)
    fill = np.nan if dtype.kind == "f" and not is_coordinate else None
    variable = root.createVariable(name.replace("/", "_"), kind, dims, fill_value=fill)
    auxiliary = [
        key.replace("/", "_")
        for key, each in grid.coordinates.items()
        if key not in dims and set(each.dims) <= set(dims) and " " not in key
    ]
    if auxiliary and not is_coordinate:
        variable.coordinates = " ".join(auxiliary)
    return variable


@contextmanager
def write(output: Output, result: Result, meaning: Meaning) -> Iterator[Sink]:
    netcdf = require("netCDF4", "netcdf", "A netCDF output")
    if result.dtype == np.float16:
        raise UsageError("netCDF has no float16; use `--dtype float32`.")
    grid = grid_of(result, meaning)
    try:
        with output.staged() as stage, netcdf.Dataset(stage, "w") as root:
            root.set_fill_off()
            root.setncatts({MARK: json.dumps(result.attributes), MAIN_ARRAY: grid.name})
            for dim, size in grid.sizes.items():
                root.createDimension(dim, size)
            for name, each in (grid.coordinates | grid.others).items():
                variable = _variable(root, grid, name, each.dims, each.values.dtype)
                variable.setncatts(each.attributes)
                variable[...] = _storable(each.values)
            main = _variable(root, grid, grid.name, grid.dims, result.dtype)
            main.setncatts(grid.attributes)
            yield VariableSink(result, main)
    except RuntimeError as error:  # the library's way of reporting a full disk, or a bad name
        raise StreamelmError(f"{output.name} cannot be written: {reason(error)}.") from None
