"""Inputs and labels from Python objects. `libraries.py` names the function that opens each kind."""

import pkgutil
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from streamelm.data import labels
from streamelm.data.grid import GridSource, is_masked
from streamelm.data.inputs import Input, Labels
from streamelm.data.options import OBJECT_NAME, ReadOptions
from streamelm.data.paths import expand
from streamelm.data.readers import formats
from streamelm.data.readers.backing_files import arrays_in_graph, files_behind
from streamelm.data.readers.dask_arrays import DaskSource
from streamelm.data.readers.libraries import OPENERS, library_of
from streamelm.data.readers.sliceable import SerialArray, is_sliceable
from streamelm.data.readers.xarray_objects import xarray_grid
from streamelm.data.schema import Schema
from streamelm.errors import StreamelmError, listed

# The layers of a dask graph after which each value is still where its store has it.
_KEEPS_PLACES = re.compile(r"original-|from-zarr|array-|astype-|rechunk-")


def open_object(data: Any, options: ReadOptions) -> list[Input]:
    """One input; or several, for batches whose format changes."""
    opener = OPENERS.get(library_of(data))
    if opener is None and isinstance(data, Iterator):
        opener = "batches:open_batches"
    open_it = pkgutil.resolve_name(f"{__package__}.{opener}") if opener else open_array
    opened = open_it(data, options)
    inputs = opened if isinstance(opened, list) else [opened]
    files = tuple(dict.fromkeys(files_behind(data)))
    return [replace(each, files=each.files or files) for each in inputs]


def open_labels(given: Any, schema: Schema) -> Labels:
    library = library_of(given)
    if library in ("zarr", "h5py") and given.dtype.kind in "iuf":
        return Labels(open_object(given, ReadOptions())[0])
    if library == "xarray" and set(schema.sample_dims) == set(given.dims):
        found = labels.from_values(given.to_numpy(), "y")
        return found._replace(grid=xarray_grid(given, is_exact=True))
    return labels.from_values(given[...] if library in ("zarr", "h5py") else given, "y")


def open_array(data: Any, options: ReadOptions) -> Input:
    if is_sliceable(data):
        data = SerialArray(data)
    elif not is_masked(data):
        data = np.asarray(data)
    return Input.of(GridSource(data, OBJECT_NAME, options.axes(OBJECT_NAME, len(data.shape))))


def open_scipy(data: Any, options: ReadOptions) -> Input:
    from streamelm.data.sparse import from_scipy

    return Input.of(from_scipy(data, OBJECT_NAME, options.axes(OBJECT_NAME, 2)))


def open_netcdf(data: Any, options: ReadOptions) -> Input:
    """Opens the object's file again, since netCDF4 may not be used from several threads."""
    is_variable = hasattr(data, "group")
    group = data.group() if is_variable else data
    path = posixpath.join(group.path, data.name if is_variable else options.array or "").strip("/")
    if posixpath.isfile(group.filepath()):
        group.sync()
        return formats.open_part(expand(group.filepath())[0], replace(options, array=path))
    if not is_variable and options.array not in group.variables:
        raise StreamelmError(
            f"{OBJECT_NAME} has the variables {listed(group.variables)}; name one with `--array`."
        )
    variable = data if is_variable else group[options.array]  # in memory, or on a server
    axes = options.axes(OBJECT_NAME, variable.ndim, variable.dimensions)
    return open_array(variable, replace(options, sample_axes=axes)).with_schema(array=path)


def open_dask(data: Any, options: ReadOptions) -> Input | list[Input]:
    if hasattr(data, "columns"):
        return open_object((part.compute() for part in data.to_delayed()), options)
    axes, stored = options.axes(OBJECT_NAME, data.ndim), None
    if hasattr(data._meta, "tocsr"):
        from streamelm.data.readers.dask_sparse import sparse_source

        return Input.of(sparse_source(data, OBJECT_NAME, axes))
    held = [array for array in arrays_in_graph(data) if library_of(array) in ("zarr", "h5py")]
    is_whole = len(held) == 1 and held[0].shape == data.shape
    if is_whole and all(_KEEPS_PLACES.match(str(layer)) for layer in data.dask.layers):
        stored = open_object(held[0], ReadOptions(sample_axes=axes))[0]
    return Input.of(DaskSource(data, OBJECT_NAME, axes, stored))
