"""The files behind a Python object. No output may replace them, and they may lack chunks."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from streamelm.data.files import File, Folder, Stored
from streamelm.data.inputs import Input
from streamelm.data.locations import PathLike
from streamelm.data.options import ReadOptions
from streamelm.data.paths import expand
from streamelm.data.readers import formats
from streamelm.data.readers.libraries import library_of
from streamelm.errors import StreamelmError


def arrays_in_graph(array: Any) -> Iterator[Any]:
    """The objects held in a dask array's graph, among them the arrays that it was made from."""
    for layer in getattr(array.dask, "layers", {}).values():
        if layer.is_materialized():
            for value in layer.values():
                parts = value if isinstance(value, tuple) else getattr(value, "args", [value])
                yield from (getattr(part, "value", part) for part in parts)
        else:  # an inlined array is an argument without axes
            yield from (held for held, axes in getattr(layer, "indices", ()) if axes is None)


def _unwrapped(held: Any) -> Any:
    """What xarray's lazy wrappers read from: a zarr array, or a variable of a netCDF back end."""
    while library_of(held) == "xarray" and (hasattr(held, "array") or hasattr(held, "_array")):
        held = held.array if hasattr(held, "array") else held._array
    return held


def _file(path: PathLike) -> File:
    return File.local(path, is_proof=False)


def _behind_xarray(data: Any) -> Iterator[Stored]:
    """Arithmetic drops an array's `encoding`, but keeps its dask graph and its coordinates'."""
    variables = [*getattr(data, "variables", {}).values()]  # of a Dataset
    if hasattr(data, "variable"):  # of a DataArray
        variables = [data.variable, *data.coords.variables.values()]
    for each in (data, *variables):
        if "source" in getattr(each, "encoding", ()):
            yield _file(each.encoding["source"])
    for each in variables:
        yield from files_behind(each._data)  # `data` would load it
    held = _unwrapped(data)
    if held is not data:
        yield from files_behind(held)
    elif hasattr(data, "datastore"):  # no public attribute gives the path for every back end
        opened_with = getattr(getattr(data.datastore, "_manager", None), "_args", ())
        yield from (_file(path) for path in opened_with[:1] if isinstance(path, str | os.PathLike))


def files_behind(data: Any) -> Iterator[Stored]:
    """The files and stores that an object reads from."""
    library = library_of(data)
    if library == "zarr" and hasattr(data, "store"):
        from streamelm.data.readers.zarr_arrays import location_of

        if location := location_of(data):
            yield Folder(location)
    elif library == "h5py" and data.file.driver == "sec2":
        yield _file(data.file.filename)
    elif library == "netCDF4":
        yield _file((data.group() if hasattr(data, "group") else data).filepath())
    elif library == "xarray":
        yield from _behind_xarray(data)
    elif library == "pandas" and data.ndim == 2 and data.size:
        yield from files_behind(data.iloc[:, 0].to_numpy())
    elif library == "pyarrow":
        yield from (_file(path) for path in getattr(data, "files", ()) if os.path.isfile(path))
    elif library == "dask" and hasattr(data, "chunks"):
        for held in arrays_in_graph(data):
            if isinstance(held, str) and held.endswith(".npy"):
                yield _file(held)
            elif held is not data:
                yield from files_behind(held)
    elif isinstance(data, np.ndarray) or library == "anndata":
        while data is not None and not getattr(data, "filename", None):  # a view of a memmap
            data = getattr(data, "base", None)
        if data is not None:
            yield _file(data.filename)


def with_absence_of(rows: Input, path: PathLike | None, array: object) -> Input:
    """`rows` with the absent chunks of that array in that file, if the two have one shape."""
    with suppress(StreamelmError, OSError):
        if path and os.path.exists(path):
            part = expand(path)[0]
            options = ReadOptions(None if part.inner else str(array), rows.layout.sample_axes)
            stored = formats.open_part(part, options)
            if stored.layout == rows.layout:
                return replace(rows, known_absence=stored.absence())
    return rows
