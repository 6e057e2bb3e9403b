"""xarray's DataArray and Dataset."""

from functools import partial
from typing import Any

from streamelm.data.grid import GridSource
from streamelm.data.identity import GridIdentity
from streamelm.data.inputs import Input
from streamelm.data.options import OBJECT_NAME, ReadOptions
from streamelm.data.readers import cf
from streamelm.data.readers.backing_files import arrays_in_graph, files_behind, with_absence_of
from streamelm.data.readers.containers import Container
from streamelm.data.readers.dask_arrays import DaskSource
from streamelm.data.readers.members import Hierarchy, Member

_CF_ENCODING = {"scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"}


def _member(array: Any) -> Member:
    dims = tuple(map(str, array.dims))
    # Attributes that are left over from a file say nothing of values that xarray has decoded.
    is_encoded = _CF_ENCODING & array.attrs.keys()
    attributes = dict(array.attrs) if is_encoded else cf.described(array.attrs)
    attributes["coordinates"] = " ".join(str(key) for key in array.coords if key not in array.dims)
    if array.chunks:
        return Member(array.data, attributes, dims, partial(DaskSource, array.data))
    preferred = array.encoding.get("preferred_chunks", {})
    chunks = tuple(preferred.get(dim, 1) for dim in array.dims)
    make_source = partial(GridSource, array.variable, chunks=chunks)
    return Member(array.variable, attributes, dims, make_source)


def _members(data: Any) -> dict[str, Member]:
    """The variables by name. A DataArray's own values get the root's path, the empty string."""
    whole = data if hasattr(data, "data_vars") else data.to_dataset(name="\0")
    return {str(name).strip("\0"): _member(whole[name]) for name in whole.variables}


def xarray_grid(array: Any, *, is_exact: bool) -> GridIdentity:
    """All axes of a DataArray, with their coordinates."""
    tree = Hierarchy(OBJECT_NAME, _members(array))
    return tree.grid("", tuple(map(str, array.dims)), is_exact=is_exact)


def _stored_at(array: Any) -> str | None:
    """The path that a variable is read from. Of a zarr store, xarray notes it for the Dataset alone."""
    held = array.variable._data
    # With one layer beside the original array's, dask only reads it.
    if array.chunks and sum(not str(key).startswith("original-") for key in held.dask.layers) == 1:
        held = next(arrays_in_graph(held), None)
    return next((place.path for each in files_behind(held) for place in each.locations()), None)


def open_xarray(data: Any, options: ReadOptions) -> Input:
    rows = Container(OBJECT_NAME, _members(data)).open(options)
    array = data[rows.schema.array] if rows.schema.array else data
    is_absence_nan = array.dtype.kind == "f" and array.encoding.get("_FillValue") is not None
    if not is_absence_nan:
        path = array.encoding.get("source") or data.encoding.get("source") or _stored_at(array)
        rows = with_absence_of(rows, path, array.name)
    if rows.schema.array or not isinstance(data.name, str):
        return rows
    return rows.with_schema(attributes=rows.schema.attributes | {"name": data.name})
