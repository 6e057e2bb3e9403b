"""Inputs from what people hold in Python. No library is imported to ask what an object is."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from streamelm.data import labels
from streamelm.data.alignment import align_to_schema
from streamelm.data.files import File, Folder, Stored
from streamelm.data.grid import GridSource, is_masked
from streamelm.data.identity import FrameIdentity, GridIdentity
from streamelm.data.inputs import Input, Labels
from streamelm.data.locations import PathLike
from streamelm.data.options import ReadOptions
from streamelm.data.paths import expand
from streamelm.data.raw import Spool
from streamelm.data.readers import cf, formats
from streamelm.data.readers.columns import with_names
from streamelm.data.readers.containers import Container, Member
from streamelm.data.readers.dask_arrays import DaskSource
from streamelm.data.readers.frames import open_frame
from streamelm.data.schema import NoRowsError, Schema
from streamelm.data.source import Source
from streamelm.errors import StreamelmError

NAME = "The input"
# The layers of a dask graph after which each value is still where its store has it.
_KEEPS_PLACES = re.compile(r"original-|from-zarr|array-|astype-|rechunk-")
_CF_ENCODING = {"scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"}


def library_of(data: object) -> str:
    """The package that defines the object's class, or one of its bases, if it is one we know."""
    homes = (kind.__module__.partition(".")[0] for kind in type(data).__mro__)
    return next((home for home in homes if home in OPENERS), "")


def _arrays_in_graph(array: Any) -> Iterator[Any]:
    """What a dask array was made from: the objects in the layers of its graph that hold data."""
    for layer in getattr(array.dask, "layers", {}).values():
        if layer.is_materialized():
            for value in layer.values():
                parts = value if isinstance(value, tuple) else getattr(value, "args", [value])
                yield from (getattr(part, "value", part) for part in parts)


def _files_behind(data: Any) -> Iterator[Stored]:
    """The files and stores that an object reads from, so that no output replaces them."""
    library = library_of(data)
    if library == "zarr" and hasattr(data, "store"):
        from streamelm.data.readers.zarr_arrays import location_of

        yield from map(Folder, filter(None, [location_of(data)]))
    elif library == "h5py" and data.file.driver == "sec2":
        yield File.local(data.file.filename, is_proof=False)
    elif library == "netCDF4":
        yield File.local(
            (data.group() if hasattr(data, "group") else data).filepath(), is_proof=False
        )
    elif library == "xarray":
        for each in (data, *getattr(data, "data_vars", {}).values()):
            if "source" in getattr(each, "encoding", ()):
                yield File.local(each.encoding["source"], is_proof=False)
            if hasattr(each, "variable"):  # `data` would load it
                yield from _files_behind(each.variable._data)
    elif library == "pandas" and data.ndim == 2 and data.size:
        yield from _files_behind(data.iloc[:, 0].to_numpy())
    elif library == "dask" and hasattr(data, "chunks"):
        for held in _arrays_in_graph(data):
            if isinstance(held, str) and held.endswith(".npy"):
                yield File.local(held, is_proof=False)
            elif held is not data:
                yield from _files_behind(held)
    elif isinstance(data, np.ndarray) or library == "anndata":
        while data is not None and not getattr(data, "filename", None):  # a view of a memmap
            data = getattr(data, "base", None)
        if data is not None:
            yield File.local(data.filename, is_proof=False)


def _from_array(data: Any, options: ReadOptions) -> Input:
    array = data if is_masked(data) else np.asarray(data)
    return Input.of(GridSource(array, NAME, options.axes(NAME, array.ndim)))


def _from_scipy(data: Any, options: ReadOptions) -> Input:
    from streamelm.data.sparse import from_scipy

    return Input.of(from_scipy(data, NAME, options.axes(NAME, 2)))


def _from_zarr(node: Any, options: ReadOptions) -> Input:
    """Through the store's top group where it has one, which holds the names and the coordinates."""
    import zarr

    from streamelm.data.readers.zarr_arrays import location_of
    from streamelm.data.readers.zarr_groups import container_of

    location = location_of(node)
    if location and type(node.store) is zarr.storage.LocalStore and expand(location.path)[0].inner:
        return formats.open_part(expand(location.path)[0], options)
    if node.path:
        try:
            top = zarr.open_group(node.store, mode="r", use_consolidated=False)
        except (FileNotFoundError, ValueError):
            pass
        else:
            node, options = (
                top,
                replace(options, array=posixpath.join(node.path, options.array or "")),
            )
    return container_of(node, NAME).open(options)


def _from_h5py(node: Any, options: ReadOptions) -> Input:
    from streamelm.data.readers.hdf5 import members_of

    options = replace(options, array=posixpath.join(node.name, options.array or "").strip("/"))
    members = members_of(node.file, NAME, None)
    return Container(NAME, members, open_root=partial(nullcontext, node.file)).open(options)


def _from_netcdf(data: Any, options: ReadOptions) -> Input:
    """By the file's path, since that library may not be used from several threads."""
    is_variable = hasattr(data, "group")
    group = data.group() if is_variable else data
    path = posixpath.join(group.path, data.name if is_variable else options.array or "").strip("/")
    if group.data_model.startswith("NETCDF3_64BIT_DATA") or not posixpath.isfile(group.filepath()):
        return _from_array(group[path][...], options)  # unpacked and masked
    group.sync()
    return formats.open_part(expand(group.filepath())[0], replace(options, array=path))


def _xarray_member(array: Any) -> Member:
    dims = tuple(map(str, array.dims))
    further = [str(name) for name in array.coords if name not in array.dims]
    # Attributes that are left over from a file say nothing of values that xarray has decoded.
    is_packed = _CF_ENCODING & array.attrs.keys()
    attributes = (array.attrs if is_packed else cf.described(array.attrs)) | {
        "coordinates": " ".join(further)
    }
    if array.chunks:
        return Member(array.data, attributes, dims, partial(DaskSource, array.data))
    preferred = array.encoding.get("preferred_chunks", {})
    chunks = tuple(preferred.get(dim, 1) for dim in array.dims)
    return Member(
        array.variable, attributes, dims, partial(GridSource, array.variable, chunks=chunks)
    )


def _xarray_members(data: Any) -> dict[str, Member]:
    """A DataArray is the root."""
    whole = data if hasattr(data, "data_vars") else data.to_dataset(name="\0")
    return {str(name).strip("\0"): _xarray_member(whole[name]) for name in whole.variables}


def xarray_grid(array: Any, *, is_exact: bool) -> GridIdentity:
    """All axes of a DataArray, with their coordinates."""
    sizes = {str(dim): size for dim, size in array.sizes.items()}
    container = Container(NAME, _xarray_members(array))
    load = partial(container.coordinates, "", tuple(sizes), is_exact=is_exact)
    return GridIdentity(sizes=sizes, load=load)


def _with_absence_of(rows: Input, path: PathLike | None, array: object) -> Input:
    """With the absent chunks of the stored array that an object shows whole."""
    with suppress(StreamelmError, OSError):
        if path and os.path.exists(path):
            part = expand(path)[0]
            options = ReadOptions(None if part.inner else str(array), rows.layout.sample_axes)
            stored = formats.open_part(part, options)
            if stored.layout == rows.layout:
                return replace(rows, known_absence=stored.absence())
    return rows


def _from_xarray(data: Any, options: ReadOptions) -> Input:
    rows = Container(NAME, _xarray_members(data)).open(options)
    array = data[rows.schema.array] if rows.schema.array else data
    if array.dtype.kind != "f" or array.encoding.get("_FillValue") is None:  # else they are NaN
        path = array.encoding.get("source") or data.encoding.get("source") or _store_of(array)
        rows = _with_absence_of(rows, path, array.name)
    if rows.schema.array or not isinstance(data.name, str):
        return rows
    attributes = rows.schema.attributes | {"name": data.name}
    return replace(rows, schema=replace(rows.schema, attributes=attributes))


def _store_of(array: Any) -> str | None:
    """The zarr group that xarray reads a variable from. It notes that for the data set alone."""
    held = array.variable._data
    if array.chunks and len(held.dask.layers) <= 2:
        held = next(iter(_arrays_in_graph(held)), None)
    while hasattr(held, "array") or hasattr(held, "_array"):  # xarray's lazy wrappers
        held = held.array if hasattr(held, "array") else held._array
    return next((place.path for each in _files_behind(held) for place in each.locations()), None)


def _from_anndata(data: Any, options: ReadOptions) -> Input:
    asked = options.array or (options.like and options.like.array) or "X"
    names = data.var_names
    if not hasattr(data, "obs"):  # its `raw`
        path, matrix = "raw/X", data.X
    elif asked.strip("/") in ("raw", "raw/X") and data.raw is not None:
        path, matrix, names = "raw/X", data.raw.X, data.raw.var_names
    elif (key := asked.removeprefix("layers/")) in data.layers:
        path, matrix = f"layers/{key}", data.layers[key]
    elif (key := asked.removeprefix("obsm/")) in data.obsm:
        path, matrix, names = f"obsm/{key}", data.obsm[key], []
    elif (key := asked.removeprefix("var/")) != asked and key in data.var:
        source = GridSource(data.var[key].to_numpy(), NAME)
        return Input(source, Schema(source.layout, array=asked))
    elif asked == "X" and data.X is not None:
        path, matrix = "X", data.X
    else:
        raise StreamelmError(f"{NAME} has no array {asked}; name one with `--array`.")
    if library_of(matrix) == "anndata":  # backed, or a view
        matrix = matrix[:] if hasattr(matrix, "to_memory") else matrix.copy()
    (rows,) = open_object(matrix[:] if library_of(matrix) == "h5py" else matrix, ReadOptions())
    found = None
    if options.labels in getattr(data, "obs", ()):
        found = labels.from_values(data.obs[options.labels], str(options.labels))
    schema = replace(rows.schema, array=path, is_annotated=bool(len(names)))
    rows = replace(rows, schema=schema, labels=found)
    rows = _with_absence_of(rows, getattr(data, "filename", None), path)
    if hasattr(data, "obs"):
        rows = replace(rows, identity=FrameIdentity(NAME, load=lambda: data.obs))
    var = data.raw.var if path == "raw/X" and hasattr(data, "raw") else data.var
    column = var.get(options.columns[0]) if options.columns and len(options.columns) == 1 else None
    is_mask = column is not None and column.dtype.kind == "b"
    mask = np.asarray(column) if is_mask else None
    return with_names(rows, list(map(str, names)), options, mask)


def _from_dask(data: Any, options: ReadOptions) -> Input | list[Input]:
    if hasattr(data, "columns"):
        return _from_batches((part.compute() for part in data.to_delayed()), options)
    axes, stored = options.axes(NAME, data.ndim), None
    held = [array for array in _arrays_in_graph(data) if library_of(array) in ("zarr", "h5py")]
    if (
        len(held) == 1
        and held[0].shape == data.shape
        and all(map(_KEEPS_PLACES.match, map(str, data.dask.layers)))
    ):
        stored = open_object(held[0], ReadOptions(sample_axes=axes))[0]
    return Input.of(DaskSource(data, NAME, axes, stored))


def _copy_of(run: Iterable[Input]) -> Input:
    """Batches of one format, on disk."""
    batches: list[Input] = []
    found: list[Labels] = []

    def pieces() -> Iterator[Any]:
        for batch in run:
            batches[:] = batches or [batch]
            if batch.labels:  # the caller may use its arrays again for the next batch
                values = np.array(batch.labels.source.read(0, batch.labels.source.n_rows))
                found.append(batch.labels._replace(source=GridSource(values, "y")))
            yield batch.read(0, batch.n_rows)

    values = pieces()
    first = next(values)
    source: Source
    if isinstance(first, np.ndarray):
        spool = Spool(first.dtype, batches[0].layout.row_shape)
        for piece in (piece for pieces in ([first], values) for piece in pieces):
            spool.append(piece)
        source = spool.array().source(NAME)
    else:
        from streamelm.data.sparse import spooled

        source = spooled(
            (piece for pieces in ([first], values) for piece in pieces), first.dtype, NAME
        )
    schema = batches[0].schema
    schema = replace(schema, layout=source.layout, dims=schema.dims and ("row", *schema.row_dims))
    joined = labels.concatenated(found) if found else None
    files = tuple(Folder(place) for place in batches[0].locations())
    return Input(
        source, schema, labels=joined, files=files, unused_columns=batches[0].unused_columns
    )


def _from_batches(batches: Iterator[Any], options: ReadOptions) -> list[Input]:
    """Kept on disk, because the sample must come from all of them before the pass starts."""

    def each() -> Iterator[Input]:
        like = options.like
        for batch in batches:
            values, y = batch if isinstance(batch, tuple) and len(batch) == 2 else (batch, None)
            if np.shape(values)[:1] == (0,):
                continue
            (rows,) = open_object(values, replace(options, like=like))
            rows = align_to_schema(rows, like, "the first batch") if like else rows
            like = like or rows.schema
            yield rows if y is None else replace(rows, labels=labels.from_values(y, "y"))

    runs = groupby(each(), lambda rows: (rows.format.dtype, rows.format.is_sparse))
    if inputs := [_copy_of(run) for _, run in runs]:
        return inputs
    raise NoRowsError(f"{NAME} has no rows: the iterator is empty or used up.")


def _from_table(data: Any, options: ReadOptions) -> Input:
    frame = data.to_pandas() if hasattr(data, "to_pandas") else data
    return open_frame(frame if frame.ndim == 2 else frame.to_frame(), NAME, options)


OPENERS: dict[str, Callable[[Any, ReadOptions], Input | list[Input]]] = {
    "zarr": _from_zarr,
    "h5py": _from_h5py,
    "netCDF4": _from_netcdf,
    "xarray": _from_xarray,
    "anndata": _from_anndata,
    "dask": _from_dask,
    "scipy": _from_scipy,
    **dict.fromkeys(("pandas", "pyarrow", "polars"), _from_table),
}


def open_object(data: Any, options: ReadOptions) -> list[Input]:
    opener = (
        _from_batches if isinstance(data, Iterator) else OPENERS.get(library_of(data), _from_array)
    )
    opened = opener(data, options)
    files = tuple(_files_behind(data))
    return [
        replace(each, files=each.files or files)
        for each in (opened if isinstance(opened, list) else [opened])
    ]


def open_labels(given: Any, schema: Schema) -> Labels:
    library = library_of(given)
    if library in ("zarr", "h5py") and given.dtype.kind in "iuf":
        return Labels(open_object(given, ReadOptions())[0])
    if library == "xarray" and set(schema.sample_dims) == set(given.dims):
        found = labels.from_values(given.to_numpy(), "y")
        return found._replace(grid=xarray_grid(given, is_exact=True))
    return labels.from_values(given[...] if library in ("zarr", "h5py") else given, "y")
