"""Sources for what people hold in Python. No library is imported to ask what an object is."""

import dataclasses
import itertools
import posixpath
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.io import labels, locations
from streamelm.io.concatenated import Concatenated
from streamelm.io.dask_source import DaskSource
from streamelm.io.formats import hdf5
from streamelm.io.formats.columns import choose_columns
from streamelm.io.formats.containers import Container, Member
from streamelm.io.grid import GridSource
from streamelm.io.raw import Spool
from streamelm.io.request import Request, listed
from streamelm.io.selected import with_names
from streamelm.io.source import Labels, Layout, Source, check_size

NAME = "The input"
LIBRARIES = (
    "zarr",
    "h5py",
    "dask",
    "xarray",
    "pandas",
    "scipy",
    "anndata",
    "netCDF4",
    "pyarrow",
    "polars",
)


def library_of(data: Any) -> str:
    """The package that defines the object's class, or one of its bases."""
    homes = (kind.__module__.partition(".")[0] for kind in type(data).__mro__)
    return next((home for home in homes if home in LIBRARIES), "")


def _is_embedding(cell: Any) -> bool:
    return isinstance(cell, list | np.ndarray) and np.asarray(cell).dtype.kind in "biuf"


class FrameSource(Source):
    is_in_memory = True

    def __init__(self, frame: Any, request: Request) -> None:
        names, dtypes = [str(name) for name in frame.columns], list(frame.dtypes)
        is_named = (
            any(isinstance(name, str) for name in frame.columns) or request.columns or request.drop
        )
        request = request if is_named else dataclasses.replace(request, like=None)
        check_size(NAME, len(frame), len(names), frame.shape)
        if any(dtype == object for dtype in dtypes):  # noqa: E721
            frame = frame.infer_objects()
            dtypes = list(frame.dtypes)
        is_numeric = [dtype.kind in "biuf" for dtype in dtypes]
        lists = [
            i
            for i, dtype in enumerate(dtypes)
            if dtype.kind == "O" and _is_embedding(frame.iat[0, i])
        ]
        usable = [numeric or i in lists for i, numeric in enumerate(is_numeric)]
        self._chosen, self.unused_columns, label = choose_columns(
            NAME, names, usable, request, lists
        )
        self._is_list = bool(set(self._chosen) & set(lists))
        if self._is_list and len(self._chosen) > 1:
            raise StreamelmError(
                f"{NAME} has list columns ({listed(names[i] for i in lists)}); choose one alone."
            )
        first = np.asarray(frame.iat[0, self._chosen[0]])
        used = (
            {np.result_type(first, np.float32)}
            if self._is_list
            else {dtypes[i] for i in self._chosen}
        )
        is_plain = all(isinstance(dtype, np.dtype) for dtype in used)  # others may hold pd.NA
        self.dtype = np.result_type(*used, np.uint8) if is_plain else np.dtype(np.float64)
        self.name, self._frame, self._gaps = NAME, frame, {} if is_plain else {"na_value": np.nan}
        columns = tuple(names[i] for i in self._chosen) if is_named else None
        self.layout = Layout(
            (first.size if self._is_list else len(self._chosen),), (len(frame),), columns=columns
        )
        if label is not None:
            self.labels = labels.from_values(frame.iloc[:, label], names[label])

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = self._frame.iloc[start:stop].iloc[:, self._chosen]
        if not self._is_list:
            return rows.to_numpy(self.dtype, **self._gaps)
        values = np.full((stop - start, self.width), np.nan, self.dtype)
        for i, cell in enumerate(rows.iloc[:, 0]):
            if np.ndim(cell) and np.size(cell) != self.width:
                raise StreamelmError(
                    f"Row {start + i} of {NAME} has {np.size(cell)} values, not {self.width}."
                )
            values[i] = np.ravel(cell) if np.ndim(cell) else np.nan
        return values


def _xarray_member(array: Any) -> Member:
    dims, attributes = tuple(map(str, array.dims)), dict(array.attrs)
    if array.chunks:
        return Member(array.data, attributes, dims, DaskSource)
    preferred = array.encoding.get("preferred_chunks", {})
    chunks = tuple(preferred.get(dim, 1) for dim in array.dims)
    return Member(array.variable, attributes, dims, lambda *given: GridSource(*given, chunks))  # type: ignore[call-arg]


def _from_xarray(data: Any, request: Request) -> Source:
    if hasattr(data, "data_vars"):
        members = {str(key): _xarray_member(array) for key, array in data.data_vars.items()}
    else:
        members = {"": _xarray_member(data)}
    source = Container(NAME, members).open(dataclasses.replace(request, labels=None))
    found = data.coords if not hasattr(data, "data_vars") else data
    if request.labels and request.labels in found:
        order = [dim for dim in source.layout.dims if dim in found[request.labels].dims]
        source.labels = labels.from_values(
            found[request.labels].transpose(*order, ...).values, request.labels
        )
    return source


def _from_h5py(data: Any, request: Request) -> Source:
    location = locations.resolved(data.file.filename)
    if hasattr(data, "shape"):
        member = Member(data, hdf5.attributes_of(data), hdf5.dimension_names(data))
        source = Container(NAME, {"": member}).open(request)
    else:
        path = posixpath.join(data.name, request.array or "")
        source = hdf5.container(location, NAME).open(dataclasses.replace(request, array=path))
    source.locations = (location,) if data.file.driver == "sec2" else ()
    return source


def _from_batches(batches: Iterator[Any], request: Request) -> Source:
    """Kept on disk, because the sample must come from all of them before the pass starts."""
    parts: list[Source] = []
    targets: list[Labels] = []
    first: Source | None = None

    def sources() -> Iterator[Source]:
        nonlocal first
        for batch in batches:
            values, y = batch if isinstance(batch, tuple) and len(batch) == 2 else (batch, None)
            if np.shape(values)[:1] != (0,):
                source = open_object(
                    values,
                    dataclasses.replace(request, like=first.layout if first else request.like),
                )
                first = first or source
                if found := source.labels if y is None else labels.from_values(np.array(y), "y"):
                    targets.append(found)
                yield source

    for (dtype, shape, is_sparse), run in itertools.groupby(
        sources(), lambda s: (s.dtype, s.layout.row_shape, s.is_sparse)
    ):
        pieces = (source.read(0, source.rows) for source in run)
        if is_sparse:
            from streamelm.io.sparse import spooled

            parts.append(spooled(pieces, dtype, NAME))
        else:
            spool = Spool(dtype, shape)
            for piece in pieces:
                spool.append(piece.reshape(-1, *shape))
            parts.append(GridSource(spool.array(), NAME))
    if first is None:
        raise StreamelmError(f"{NAME} has no rows: the iterator is empty or used up.")
    source = Concatenated(parts)
    source.layout = dataclasses.replace(source.layout, columns=first.layout.columns)
    source.labels, source.unused_columns = (
        labels.concatenated(targets) if targets else None,
        first.unused_columns,
    )
    return source


def _zarr_locations(array: Any) -> tuple[str, ...]:
    """The stores that a dask array was opened from, so that no output replaces them."""
    layers = [
        layer
        for key, layer in getattr(array.dask, "layers", {}).items()
        if key.startswith("original-")
    ]
    held = [getattr(value, "value", value) for layer in layers for value in layer.values()]
    stores = [value for value in held if library_of(value) == "zarr"]
    if not stores:
        return ()
    from streamelm.io.zarr_source import location_of

    return tuple(filter(None, map(location_of, stores)))


def open_object(data: Any, request: Request) -> Source:
    if isinstance(data, Iterator):
        return _from_batches(data, request)
    match library_of(data):
        case "zarr":
            from streamelm.io.formats.zarr_groups import open_zarr
            from streamelm.io.zarr_source import location_of

            source = open_zarr(data, NAME, request)
            source.locations = tuple(filter(None, [location_of(data)]))
            return source
        case "scipy":
            from streamelm.io.sparse import from_scipy

            return from_scipy(data, NAME, request.axes(NAME, 2))
        case "pandas":
            return FrameSource(data if data.ndim == 2 else data.to_frame(), request)
        case "xarray":
            return _from_xarray(data, request)
        case "h5py":
            return _from_h5py(data, request)
        case "dask" if hasattr(data, "to_delayed") and hasattr(data, "columns"):
            return _from_batches((part.compute() for part in data.to_delayed()), request)
        case "dask":
            source = DaskSource(data, NAME, request.axes(NAME, data.ndim))
            source.locations = _zarr_locations(data)
            return source
        case "pyarrow" | "polars":
            return open_object(data.to_pandas(), request)
        case "netCDF4":
            data = data[...]  # unpacked and masked
        case "anndata":
            layer = request.array or getattr(request.like, "array", None) or "X"
            matrix = data.X if layer == "X" else data.layers[layer.removeprefix("layers/")]
            source = with_names(
                open_object(matrix[:] if data.isbacked else matrix, Request()),
                list(data.var_names),
                request,
            )
            source.layout = dataclasses.replace(
                source.layout,
                array=layer if layer == "X" else f"layers/{layer.removeprefix('layers/')}",
            )
            if request.labels in data.obs:
                source.labels = labels.from_values(data.obs[request.labels], str(request.labels))
            return source
    array = data if type(data).__name__ == "MaskedArray" else np.asarray(data)
    source = GridSource(array, NAME, request.axes(NAME, array.ndim))
    source.locations = tuple(
        map(locations.resolved, filter(None, [getattr(data, "filename", None)]))
    )  # a memmap
    return source
