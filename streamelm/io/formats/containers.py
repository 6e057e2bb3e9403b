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
from streamelm.io.outputs import MARK
from streamelm.io.request import Request, listed
from streamelm.io.selected import with_names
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
        remembered = request.like.array if request.like and not asked else None
        if remembered and self._is_matrix(remembered):
            return remembered
        if remembered not in (None, "X") and (len(self._matrices("")) > 1 or "obs" in self.members):
            asked = str(remembered)  # to take another array in its place would be a guess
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

    def _sparse(self, path: str, axes: tuple[int, ...]) -> Source:
        from streamelm.io.sparse import CsrSource, Vector, compressed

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
        source = compressed(data, indices, indptr, shape, name, member.sparse_format == "csr", axes)
        if isinstance(indptr, Vector) and isinstance(source, CsrSource):
            source.is_shared, source.is_remote = indptr.source.is_shared, indptr.source.is_remote
        return source

    def open(self, request: Request) -> Source:
        path = self._choose(request)
        member, name = self.members[path], self._name_of(path)
        dims, attributes = member.dims, member.attributes
        if member.sparse_format:
            source = self._sparse(path, request.axes(name, 2))
        else:
            if pyramid := self._pyramid(posixpath.dirname(path)):
                axes = pyramid.get("axes", "tczyx")
                dims, attributes = tuple(a["name"] if isinstance(a, dict) else a for a in axes), {}
            source = member.source(name, request.axes(name, len(member.array.shape), dims))
            source = unpacked(source, attributes)
        named = tuple(dim for dim in dims or () if dim)
        named = named if len(named) == len(source.layout.shape) else ()
        known = request.like.dims if request.like else ()
        if named != known and sorted(named) == sorted(known):
            raise StreamelmError(
                f"{name} has its axes in the order {listed(named)}, where {listed(known)} is wanted."
            )
        source.layout = dataclasses.replace(source.layout, array=path or None, dims=named)
        asked = request.labels or self.members[""].attributes.get("labels")
        label_dims = self.members.get(asked if isinstance(asked, str) else "", Member()).dims or ()
        if (
            len(label_dims) > 1
            and set(label_dims) <= set(named)
            and label_dims != tuple(d for d in named if d in label_dims)
        ):
            raise StreamelmError(
                f"The axes of the labels {asked} are not in the order of {name}'s."
            )
        source.labels = self.labels(asked)
        return with_names(source, self._column_names(path, source), request)

    def _column_names(self, path: str, source: Source) -> list[str]:
        """AnnData's genes, or the columns of a table that `convert` wrote."""
        index = self.members.get("var", Member()).attributes.get("_index")
        is_genes = (
            index
            and (path == "X" or path.startswith("layers/"))
            and source.layout.sample_axes == (0,)
        )
        if is_genes and (genes := self.labels(f"var/{index}")):
            names = [str(name) for name in labels.values_of(genes).ravel()]
            return [] if names[:2] == ["0", "1"] else names  # those are only AnnData's stand-ins
        return (
            self.members[""].attributes.get(MARK, {}).get("columns", [])
            if path in ("", "X")
            else []
        )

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
