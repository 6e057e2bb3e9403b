"""The arrays and groups of a file, by their paths, with their axes and coordinates."""

import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from streamelm.data.grid import GridSource, Sliceable
from streamelm.data.identity import GridIdentity
from streamelm.data.readers import cf
from streamelm.data.schema import Coordinate
from streamelm.data.source import Source
from streamelm.errors import StreamelmError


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
        """The kind of its dtype, as NumPy spells it; "O" for a group."""
        return "O" if self.array is None else self.array.dtype.kind

    @property
    def sparse_format(self) -> str | None:
        """Either "csr" or "csc", for a group that AnnData marks as a sparse matrix."""
        kind = str(self.attributes.get("encoding-type", self.attributes.get("h5sparse_format")))
        return kind[:3] if kind[:3] in ("csr", "csc") else None

    @property
    def is_matrix(self) -> bool:
        return self.array is not None or bool(self.sparse_format)

    @property
    def is_dimension_scale(self) -> bool:
        return self.attributes.get("CLASS") == "DIMENSION_SCALE"

    @property
    def multiscale(self) -> dict[str, Any] | None:
        """The description of its resolution levels, for a group that is an OME-Zarr image."""
        return next(iter(self.attributes.get("ome", self.attributes).get("multiscales", ())), None)


@dataclass(frozen=True)
class Hierarchy:
    """A file's members by path. The root's path is the empty string."""

    name: str
    members: Mapping[str, Member]

    def __contains__(self, path: str) -> bool:
        return path in self.members

    def __getitem__(self, path: str) -> Member:
        """The member at `path`, or an empty group if there is none."""
        return self.members.get(path) or Member()

    def name_of(self, path: str) -> str:
        return f"{self.name}/{path}" if path else self.name

    def matrices(self, group: str = "") -> list[str]:
        """The paths of the arrays of numbers in a group; of coordinates only if there is no other."""
        members = dict(self.members)
        sparse = {path for path, member in members.items() if member.sparse_format}
        dense = {
            path
            for path, member in members.items()
            if member.shape and member.kind in "biufc" and posixpath.dirname(path) not in sparse
        }
        paths = sorted(path for path in sparse | dense if not group or path.startswith(f"{group}/"))
        auxiliary = {
            word
            for member in members.values()
            for key in ("coordinates", "bounds", "grid_mapping")
            for word in str(member.attributes.get(key, "")).split()
        }

        def is_coordinate(path: str) -> bool:
            member, base = members[path], posixpath.basename(path)
            return member.is_dimension_scale or base in auxiliary or member.dims == (base,)

        return [path for path in paths if not is_coordinate(path)] or paths

    def sparse_source(self, path: str, sample_axes: tuple[int, ...]) -> Source:
        from streamelm.data.sparse import from_vectors

        member, name = self[path], self.name_of(path)
        vectors = []
        for part in ("data", "indices", "indptr"):
            found = self[posixpath.join(path, part)]
            if not found.shape:
                raise StreamelmError(f"{name} is a sparse matrix that lacks its {part} array.")
            vectors.append(found.source(f"{name}/{part}") if found.shape[0] else None)
        shape = member.attributes.get("shape", member.attributes.get("h5sparse_shape", ()))
        return from_vectors(vectors, shape, name, sample_axes, is_csr=member.sparse_format == "csr")

    def dims(self, path: str) -> tuple[str | None, ...] | None:
        """The names of an array's axes: its own, or else those of the OME-Zarr image it is in."""
        member = self[path]
        image = self[posixpath.dirname(path)].multiscale
        if image is None or (member.dims and all(member.dims)):
            return member.dims
        systems = image.get("coordinateSystems")  # since OME-Zarr 0.6
        axes = systems[0]["axes"] if systems else image.get("axes", "tczyx")
        names = tuple(axis["name"] if isinstance(axis, dict) else axis for axis in axes)
        return names if len(names) == len(member.shape) else None

    def _sizes(self, path: str) -> dict[str | None, int]:
        return dict(zip(self.dims(path) or (), self[path].shape, strict=True))

    def coordinates(
        self, path: str, dims: tuple[str, ...], *, is_exact: bool = False
    ) -> dict[str, Coordinate]:
        """The coordinates of the array at `path` that lie along `dims` and no other axis."""
        sizes = self._sizes(path)
        found = {}
        for name in (*dims, *str(self[path].attributes.get("coordinates", "")).split()):
            places = (posixpath.join(group, name) for group in (path, posixpath.dirname(path)))
            member = self[next((place for place in places if place in self), name)]
            is_scale = member.is_dimension_scale and len(member.shape) == 1
            own = (name,) if is_scale else member.dims or ()
            if own and set(own) <= set(dims) and member.shape == tuple(sizes[dim] for dim in own):
                found[name] = cf.coordinate(
                    tuple(map(str, own)), member.values(), member.attributes, is_exact=is_exact
                )
        return found

    def grid(self, path: str, dims: tuple[str, ...], *, is_exact: bool = True) -> GridIdentity:
        """These axes of the array at `path`. Their coordinates are read on demand."""
        sizes = self._sizes(path)
        load = partial(self.coordinates, path, dims, is_exact=is_exact)
        return GridIdentity(self.name, sizes={dim: sizes[dim] for dim in dims}, load=load)
