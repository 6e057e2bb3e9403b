"""Files that hold named arrays: which one is the data, what its axes are, and which the labels."""

import posixpath
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streamelm.data import labels
from streamelm.data.grid import GridSource, Sliceable
from streamelm.data.identity import FrameIdentity, GridIdentity, Identity
from streamelm.data.inputs import Input, Labels
from streamelm.data.options import ReadOptions
from streamelm.data.readers import cf
from streamelm.data.readers.columns import with_names
from streamelm.data.schema import Coordinate, Layout, Schema
from streamelm.data.source import Source
from streamelm.errors import StreamelmError, listed, require

if TYPE_CHECKING:
    import pandas as pd

MARK = "streamelm"  # the attribute in which our own outputs say what they hold
MAIN_ARRAY = "streamelm_array"  # the one in which they name the array of their rows


@dataclass(frozen=True)
class Member:
    """An array in a container, or a group if `array` is None."""

    array: Sliceable | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    dims: tuple[str | None, ...] | None = None
    make_source: Callable[[str, tuple[int, ...]], Source] | None = None  # from a name and axes

    def source(self, name: str, sample_axes: tuple[int, ...] = (0,)) -> Source:
        if self.make_source:
            return self.make_source(name, sample_axes)
        assert self.array is not None
        return GridSource(self.array, name, sample_axes, chunks=getattr(self.array, "chunks", None))

    def values(self) -> np.ndarray:
        assert self.array is not None
        return np.asarray(self.array[...])

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.array is None else self.array.shape

    @property
    def kind(self) -> str:
        """Of its dtype."""
        return "O" if self.array is None else self.array.dtype.kind

    @property
    def sparse_format(self) -> str | None:
        """As AnnData marks it."""
        kind = str(self.attributes.get("encoding-type", self.attributes.get("h5sparse_format")))
        return kind[:3] if kind[:3] in ("csr", "csc") else None


_GROUP = Member()


class Container:
    """`members` are by path; the root's is the empty string.

    AnnData's layout is read here and not by `anndata.io`, whose import alone takes longer than a
    pass over most files.
    """

    def __init__(
        self,
        name: str,
        members: Mapping[str, Member],
        folder: str = "",
        open_root: Callable[[], AbstractContextManager[Any]] | None = None,
    ) -> None:
        self.name, self.members = name, members
        self._open_root = open_root  # gives the h5py or zarr group
        self._folder = folder  # the name of the one around the members; a path may start with it

    def _member(self, path: str) -> Member:
        return self.members.get(path, _GROUP)

    def _name_of(self, path: str) -> str:
        return f"{self.name}/{path}" if path else self.name

    def _is_matrix(self, path: str) -> bool:
        member = self._member(path)
        return member.array is not None or bool(member.sparse_format)

    def _matrices(self, within: str) -> list[str]:
        """Those that are not coordinates, if there are any."""
        members = dict(self.members)
        sparse = {path for path, member in members.items() if member.sparse_format}
        dense = {
            path
            for path, member in members.items()
            if member.shape and member.kind in "biufc" and posixpath.dirname(path) not in sparse
        }
        paths = sorted(
            path for path in sparse | dense if not within or path.startswith(f"{within}/")
        )
        named = {
            word
            for member in members.values()
            for key in ("coordinates", "bounds", "grid_mapping")
            for word in str(member.attributes.get(key, "")).split()
        }

        def is_coordinate(path: str) -> bool:
            member, base = members[path], posixpath.basename(path)
            is_scale = member.attributes.get("CLASS") == "DIMENSION_SCALE"
            return is_scale or base in named or member.dims == (base,)

        return [path for path in paths if not is_coordinate(path)] or paths

    def _pyramid(self, group: str) -> dict[str, Any] | None:
        """An OME-Zarr image's description."""
        attributes = self._member(group).attributes
        return next(iter(attributes.get("ome", attributes).get("multiscales", ())), None)

    @property
    def _is_anndata(self) -> bool:
        is_marked = self._member("").attributes.get("encoding-type") == "anndata"
        return is_marked or ("obs" in self.members and "var" in self.members)

    def _choose(self, options: ReadOptions) -> str:
        asked = (options.array or "").strip("/")
        if asked not in self.members:
            asked = asked.removeprefix(f"{self._folder}/")
        asked = asked or str(self._member("").attributes.get(MAIN_ARRAY, ""))
        remembered = options.like.array if options.like and not asked else None
        if remembered and self._is_matrix(remembered):
            return remembered
        if remembered and remembered != "X" and (self._is_anndata or len(self._matrices("")) > 1):
            asked = remembered  # to take another array in its place would be a guess
        for path in (asked, posixpath.join(asked, "X"), f"layers/{asked}", f"obsm/{asked}"):
            if not path.endswith("/") and self._is_matrix(path):
                return path
        if pyramid := self._pyramid(asked):  # the finest level
            return posixpath.join(asked, pyramid["datasets"][0]["path"])
        is_group = (not asked and not self._is_anndata) or (bool(asked) and asked in self.members)
        choices = [
            path for path in self._matrices(asked if is_group else "") if path != options.labels
        ]
        if is_group and len(choices) == 1:
            return choices[0]
        problem = f"{self.name} has no array {asked or 'X'}"
        if is_group:
            problem = f"{self._name_of(asked)} holds {len(choices) or 'no'} arrays of numbers"
        remedy = f"; choose one of {listed(choices)} with `--array`" if choices else ""
        raise StreamelmError(f"{problem}{remedy}.")

    def _sparse(self, path: str, axes: tuple[int, ...]) -> Source:
        from streamelm.data.sparse import from_vectors

        member, name = self.members[path], self._name_of(path)
        vectors = []
        for part in ("data", "indices", "indptr"):
            found = self._member(posixpath.join(path, part))
            if not found.shape:
                raise StreamelmError(f"{name} is a sparse matrix that lacks its {part} array.")
            vectors.append(found.source(f"{name}/{part}") if found.shape[0] else None)
        shape = member.attributes.get("shape", member.attributes.get("h5sparse_shape", ()))
        return from_vectors(vectors, shape, name, axes, is_csr=member.sparse_format == "csr")

    def _dims(self, path: str) -> tuple[str | None, ...] | None:
        pyramid = self._pyramid(posixpath.dirname(path))
        if pyramid is None:
            return self.members[path].dims
        systems = pyramid.get("coordinateSystems")  # since OME-Zarr 0.6
        axes = systems[0]["axes"] if systems else pyramid.get("axes", "tczyx")
        names = tuple(axis["name"] if isinstance(axis, dict) else axis for axis in axes)
        own = self.members[path].dims
        if own and all(own):
            return own
        return names if len(names) == len(self.members[path].shape) else None

    def coordinates(
        self, path: str, dims: tuple[str, ...], *, is_exact: bool = False
    ) -> dict[str, Coordinate]:
        """Those of the array at `path` that lie along these axes alone."""
        sizes = dict(zip(self._dims(path) or (), self.members[path].shape, strict=True))
        found = {}
        for name in (*dims, *str(self.members[path].attributes.get("coordinates", "")).split()):
            places = (posixpath.join(posixpath.dirname(path), name), name)
            member = next((self.members[p] for p in places if p in self.members), _GROUP)
            is_scale = (
                member.attributes.get("CLASS") == "DIMENSION_SCALE" and len(member.shape) == 1
            )
            own = (name,) if is_scale else member.dims or ()
            if own and set(own) <= set(dims) and member.shape == tuple(sizes[dim] for dim in own):
                found[name] = cf.coordinate(
                    tuple(map(str, own)), member.values(), member.attributes, is_exact=is_exact
                )
        return found

    def open(self, options: ReadOptions) -> Input:
        path = self._choose(options)
        member, name, dims = self.members[path], self._name_of(path), self._dims(path)
        if dims and dims[-1] == "mode" and MAIN_ARRAY in self._member("").attributes:
            options = replace(options, sample_axes=options.sample_axes or range(len(dims) - 1))
        if member.sparse_format:
            rows = Input.of(self._sparse(path, options.axes(name, 2)))
        else:
            source = member.source(name, options.axes(name, len(member.shape), dims))
            rows = cf.decoded(source, member.attributes)
        schema = Schema(rows.layout, array=path or None, attributes=cf.described(member.attributes))
        if dims and all(dims):
            schema = replace(schema, dims=tuple(map(str, dims)))
            schema = replace(schema, coordinates=self.coordinates(path, schema.row_dims))
        asked = options.labels or self._member("").attributes.get("labels")
        rows = replace(rows, schema=schema, labels=self._labels_for(asked, schema))
        rows = replace(rows, identity=self._identity(path, schema))
        ours = self._member("").attributes.get(MARK)
        ours = ours if isinstance(ours, dict) and path in ("", "X") else {}
        if shapes := ours.get("input"):
            rows = replace(rows, reduced_from=Layout(**{k: tuple(v) for k, v in shapes.items()}))
        if (index := self._index_for(path, schema)) is not None:
            rows = replace(rows, schema=replace(schema, is_annotated=True))
            return with_names(rows, self.index_values(index), options, self._mask(index, options))
        return with_names(rows, ours.get("columns", []), options)

    def _identity(self, path: str, schema: Schema) -> Identity:
        if self._is_anndata and self._open_root and not path.startswith("var"):
            table = "obs" if schema.layout.sample_axes == (0,) else "var"
            return FrameIdentity(self.name, load=partial(self._frame, table))
        if not schema.dims:
            return Identity(self.name)
        sizes = dict(zip(schema.sample_dims, schema.layout.sample_shape, strict=True))
        load = partial(self.coordinates, path, schema.sample_dims, is_exact=True)
        return GridIdentity(self.name, sizes=sizes, load=load)

    def _frame(self, table: str) -> "pd.DataFrame":
        """One of AnnData's tables, whole."""
        read = require("anndata.io", "anndata", f"The {table} of {self.name}").read_elem
        import pandas as pd

        assert self._open_root
        with self._open_root() as root, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of older layouts
            found = read(root[table])
        if isinstance(found, pd.DataFrame):
            return found
        return pd.DataFrame(found, self.index_values(table)).iloc[:, 1:]  # before AnnData 0.7

    def _mask(self, table: str, options: ReadOptions) -> np.ndarray | None:
        """The boolean column of that table, if it is one that `--columns` names."""
        if len(options.columns or ()) != 1 or not options.columns:
            return None
        found = self.labels(f"{table}/{options.columns[0]}")
        if found is None or found.names is None or found.names.dtype.kind != "b":
            return None
        return labels.values_of(found).ravel().astype(bool)

    def _index_for(self, path: str, schema: Schema) -> str | None:
        """The table of AnnData whose rows are the columns of this array."""
        tables = {"X": "var", "raw/X": "raw/var", "raw.X": "raw.var"}
        table = "var" if path.startswith("layers/") else tables.get(path)
        if table is None or not self._is_anndata:
            return None
        return table if schema.layout.sample_axes == (0,) else "obs"

    def index_values(self, table: str) -> list[str]:
        """The names of the rows of one of AnnData's tables; none if they cannot be found."""
        member = self._member(table)
        if member.array is not None and member.array.dtype.names:  # before AnnData 0.7
            found = labels.from_values(member.values()[member.array.dtype.names[0]], table)
        else:
            found = self.labels(f"{table}/{member.attributes.get('_index', 'index')}")  # type: ignore[assignment]
        return list(map(str, labels.values_of(found).ravel())) if found else []

    def _labels_for(self, asked: object, schema: Schema) -> Labels | None:
        if not isinstance(asked, str):
            return None
        member = self._member(asked)
        dims = member.dims or ()
        if len(dims) > 1 and sorted(map(str, dims)) == sorted(schema.sample_dims):
            order = [dims.index(dim) for dim in schema.sample_dims]
            found = self.labels(asked)
            if found and order != sorted(order):
                values = labels.values_of(found).reshape(member.shape).transpose(order)
                return labels.from_values(values, self._name_of(asked))
        return self.labels(asked)

    def labels(self, asked: str) -> Labels | None:
        """An array, or a column of AnnData's `obs`."""
        path = next((p for p in (asked, f"obs/{asked}") if p in self.members), None)
        if path is None:
            return None
        member, name = self.members[path], self._name_of(path)
        older = f"{posixpath.dirname(path)}/__categories/{posixpath.basename(path)}"
        for codes, names in ((f"{path}/codes", f"{path}/categories"), (path, older)):
            if codes in self.members and (categories := self.labels(names)):
                known = labels.values_of(categories).ravel()
                known = known.astype(str) if known.dtype.kind == "O" else known
                return Labels(self.members[codes].source(name), known)
        if member.array is None and f"{path}/values" in self.members:  # a column with gaps
            values, mask = (self.members[f"{path}/{part}"].values() for part in ("values", "mask"))
            return labels.from_values(np.where(mask, np.array(None), values.astype(object)), name)
        if member.array is None:
            return None
        if member.kind in "SUTOb":
            return labels.from_values(member.values(), name)
        return Labels(cf.decoded(member.source(name), member.attributes))

    def open_labels(self, name: str, options: ReadOptions) -> Labels | None:
        if not name and not self._is_matrix(""):
            arrays = [path for path, member in self.members.items() if member.array is not None]
            arrays = arrays if len(arrays) == 1 else self._matrices("")
            name = arrays[0] if len(arrays) == 1 else "y"
        found, member = self.labels(name), self._member(name)
        if found is None or not member.dims or not all(member.dims):
            return found
        dims = tuple(map(str, member.dims))
        load = partial(self.coordinates, name, dims, is_exact=True)
        sizes = dict(zip(dims, member.shape, strict=True))
        return found._replace(grid=GridIdentity(sizes=sizes, load=load))
