"""Files that hold named arrays: which one is the data, and which the labels."""

import dataclasses
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.io import labels
from streamelm.io.formats.packed import unpacked
from streamelm.io.grid import GridSource
from streamelm.io.request import Request, listed
from streamelm.io.source import Labels, Source


@dataclass(frozen=True)
class Member:
    """An array in a container, or a group if `array` is None."""

    array: Any = None  # has a shape and a dtype, and slices
    attributes: dict[str, Any] = field(default_factory=dict)
    dims: tuple[str | None, ...] | None = None
    make_source: Callable[..., Source] | None = None  # by default, a GridSource

    def source(self, name: str, sample_axes: tuple[int, ...] = (0,)) -> Source:
        if self.make_source:
            return self.make_source(self.array, name, sample_axes)
        return GridSource(self.array, name, sample_axes, getattr(self.array, "chunks", None))

    @property
    def sparse_format(self) -> str | None:
        """As AnnData marks it."""
        kind = str(self.attributes.get("encoding-type", self.attributes.get("h5sparse_format")))
        return kind[:3] if kind[:3] in ("csr", "csc") else None


class Container:
    """`members` are by path; the root's is the empty string."""

    def __init__(self, name: str, members: dict[str, Member]) -> None:
        self.name, self.members = name, {"": Member()} | members

    def _name_of(self, path: str) -> str:
        return f"{self.name}/{path}" if path else self.name

    def _is_coordinate(self, path: str) -> bool:
        member, base = self.members[path], posixpath.basename(path)
        named = {
            word
            for other in self.members.values()
            for key in ("coordinates", "bounds", "grid_mapping")
            for word in str(other.attributes.get(key, "")).split()
        }
        is_scale = member.attributes.get("CLASS") == "DIMENSION_SCALE"
        return is_scale or base in named or member.dims == (base,)

    def _matrices(self, within: str) -> list[str]:
        sparse = [path for path, member in self.members.items() if member.sparse_format]
        dense = [
            path
            for path, member in self.members.items()
            if member.array is not None
            and member.array.shape
            and member.array.dtype.kind in "biufc"
            and posixpath.dirname(path) not in sparse
        ]
        return sorted(
            path for path in sparse + dense if not within or path.startswith(f"{within}/")
        )

    def _is_matrix(self, path: str) -> bool:
        member = self.members.get(path)
        return member is not None and (member.array is not None or bool(member.sparse_format))

    def _pyramid(self, group: str) -> dict[str, Any] | None:
        """An OME-Zarr image's description."""
        attributes = self.members.get(group, Member()).attributes
        return next(iter(attributes.get("ome", attributes).get("multiscales", ())), None)

    def _choose(self, request: Request) -> str:
        asked = (request.array or "").strip("/")
        if not asked and request.like and self._is_matrix(request.like.array or ""):
            return request.like.array or ""
        for path in (asked, f"layers/{asked}", f"obsm/{asked}", posixpath.join(asked, "X")):
            if self._is_matrix(path):
                return path
        if pyramid := self._pyramid(asked):  # the finest level
            return posixpath.join(asked, pyramid["datasets"][0]["path"])
        choices = self._matrices(asked if asked in self.members else "")
        if len(choices) < 200:
            choices = [path for path in choices if not self._is_coordinate(path)] or choices
        choices = [path for path in choices if path != request.labels]
        is_anndata = not asked and {"obs", "var"} <= self.members.keys()
        if asked in self.members and len(choices) == 1 and not is_anndata:
            return choices[0]
        if asked not in self.members or is_anndata:
            problem = f"{self.name} has no array {asked or 'X'}"
        else:
            problem = f"{self._name_of(asked)} holds {len(choices) or 'no'} arrays of numbers"
        remedy = f"; choose one of {listed(choices)} with --array" if choices else ""
        raise StreamelmError(f"{problem}{remedy}.")

    def _sparse(self, path: str) -> Source:
        from streamelm.io.sparse import CscSource, CsrSource, Vector

        member, name, parts = self.members[path], self._name_of(path), []
        for part in ("data", "indices", "indptr"):
            if (found := self.members.get(posixpath.join(path, part))) is None:
                raise StreamelmError(f"{name} is a sparse matrix that lacks its {part} array.")
            is_empty = not found.array.shape[0]
            parts.append(
                np.empty(0, found.array.dtype)
                if is_empty
                else Vector(found.source(f"{name}/{part}"))
            )
        data, indices, indptr = parts
        shape = member.attributes.get("shape", member.attributes.get("h5sparse_shape"))
        if member.sparse_format == "csc":
            return CscSource(data, indices, indptr, shape, name)
        source = CsrSource(data, indices, indptr, shape, name)
        if isinstance(indptr, Vector):
            source.is_shared, source.is_remote = indptr.source.is_shared, indptr.source.is_remote
        return source

    def open(self, request: Request) -> Source:
        path = self._choose(request)
        member, name = self.members[path], self._name_of(path)
        if member.sparse_format:
            request.axes(name, 2)
            source = self._sparse(path)
        else:
            dims, attributes = member.dims, member.attributes
            if pyramid := self._pyramid(posixpath.dirname(path)):
                axes = pyramid.get("axes", "tczyx")
                dims, attributes = tuple(a["name"] if isinstance(a, dict) else a for a in axes), {}
            source = member.source(name, request.axes(name, len(member.array.shape), dims))
            source = unpacked(source, attributes)
        source.layout = dataclasses.replace(source.layout, array=path or None)
        source.labels = self.labels(request.labels or self.members[""].attributes.get("labels"))
        return source

    def labels(self, asked: Any) -> Labels | None:
        """An array, or a column of AnnData's `obs`."""
        found = [
            path
            for path in (asked, f"obs/{asked}")
            if isinstance(asked, str) and path in self.members
        ]
        if not found:
            return None
        path = found[0]
        member, name = self.members[path], self._name_of(path)
        older = f"{posixpath.dirname(path)}/__categories/{posixpath.basename(path)}"
        for codes, names in ((f"{path}/codes", f"{path}/categories"), (path, older)):
            if codes in self.members and names in self.members:
                known = labels.values_of(labels.from_values(self.members[names].array[...], name))
                known = known.ravel().astype(str) if known.dtype.kind == "O" else known.ravel()
                return Labels(self.members[codes].source(name), known)
        if member.array is None and f"{path}/values" in self.members:  # a column that may have gaps
            values, mask = (
                self.members[f"{path}/{part}"].array[...] for part in ("values", "mask")
            )
            return labels.from_values(np.where(mask, np.array(None), values.astype(object)), name)
        if member.array is None:
            return None
        if member.array.dtype.kind in "SUTOb":
            return labels.from_values(member.array[...], name)
        return Labels(unpacked(member.source(name), member.attributes))
