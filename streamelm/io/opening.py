"""From whatever the user holds to a source."""

import os
from typing import Any

import numpy as np

from streamelm.errors import StreamelmError, without_credentials
from streamelm.io import locations
from streamelm.io.dask_source import DaskSource
from streamelm.io.grid import GridSource
from streamelm.io.source import Source


def open_data(data: Any, *, array: str | None = None) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, np.ndarray):
        return GridSource(data, "The input")
    if hasattr(data, "dask") and hasattr(data, "map_blocks"):
        return DaskSource(data, "The input")
    import zarr

    from streamelm.io.zarr_source import ZarrSource, open_node

    name = "The input"
    if isinstance(data, str | os.PathLike):
        name = without_credentials(os.fspath(data))
        data = open_node(locations.resolved(data), name)
    if isinstance(data, zarr.Group):
        arrays = {k: v for k, v in data.members(max_depth=None) if isinstance(v, zarr.Array)}
        array = array or ("X" if len(arrays) != 1 else next(iter(arrays)))
        if array not in arrays:
            raise StreamelmError(
                f"{name} is a group with the arrays {', '.join(sorted(arrays))}; choose one with "
                "--array."
            )
        data = arrays[array]
    return ZarrSource(data, name)
