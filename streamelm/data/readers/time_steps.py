"""Files that each hold one time step of a cube, and so have no axis that counts the rows."""

import posixpath
from collections import ChainMap
from dataclasses import replace

import numpy as np

from streamelm.data.options import GEOGRAPHIC, ReadOptions
from streamelm.data.readers.members import Hierarchy, Member
from streamelm.data.runs import NO_ROWS, Runs
from streamelm.data.schema import Layout
from streamelm.data.source import Absence, Source

_SPATIAL = GEOGRAPHIC | {"y", "x"}


class _OneRow(Source):
    """A whole array as a single row."""

    def __init__(self, whole: Source) -> None:
        self._whole, self.name = whole, whole.name
        self.layout = Layout(whole.layout.shape, (1,))
        self.format = whole.format._replace(n_features=self.layout.n_features)
        self.storage = replace(whole.storage, chunk_rows=1)

    @property
    def parts(self) -> list[Source]:
        return [self._whole]

    def absence(self) -> Absence:
        absence = self._whole.absence()
        return absence.at(Runs.of(range(1)) if len(absence.rows) == self._whole.n_rows else NO_ROWS)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._whole.read(0, self._whole.n_rows).reshape(1, -1)


def _times(tree: Hierarchy, path: str) -> dict[str, Member]:
    """The array's coordinates that are times, by name."""
    coordinates = str(tree[path].attributes.get("coordinates", "")).split()
    names = (*map(str, tree.dims(path) or ()), "time", *coordinates)
    found = {name: tree[posixpath.join(posixpath.dirname(path), name)] for name in names}
    return {
        name: member
        for name, member in found.items()
        if member.array is not None
        and (
            name == "time" or member.kind == "M" or " since " in str(member.attributes.get("units"))
        )
    }


def is_time_step(tree: Hierarchy, path: str, options: ReadOptions) -> bool:
    """Whether the array is one row: as asked, as the model's rows are, or as one of several maps."""
    named = tree.dims(path) or ()
    dims = [dim.casefold() for dim in named if dim]
    if not dims or len(dims) < len(tree[path].shape):
        return False
    if not options.sample_axes and options.like:
        return sorted(dims) == sorted(dim.casefold() for dim in options.like.row_dims)
    if not (options.sample_axes or options.later_files):
        return False
    times = _times(tree, path)
    if "time" in dims or any(member.shape for member in times.values()):
        return False
    if options.sample_axes:
        return len(options.sample_axes) == 1 and options.sample_axes[0] in times
    # A first axis that means nothing, as in samples × features, still counts the rows.
    is_field = not _SPATIAL.isdisjoint(dims) or tree.coordinates(path, tuple(map(str, named[:1])))
    return dims[0] in GEOGRAPHIC or bool(times and is_field)


def with_time_axis(tree: Hierarchy, path: str) -> ChainMap[str, Member]:
    """The members, with a first axis of length 1 on the array and on its time."""
    member, folder = tree[path], posixpath.dirname(path)
    assert member.array is not None
    times = {name: each for name, each in _times(tree, path).items() if not each.shape}
    dim = next(iter(times), "time")
    changed = {
        posixpath.join(folder, name): Member(each.values().reshape(1), each.attributes, (dim,))
        for name, each in times.items()
    }
    changed[path] = Member(
        np.broadcast_to(np.zeros((), member.array.dtype), (1, *member.shape)),  # for its shape
        member.attributes,
        (dim, *(tree.dims(path) or ())),
        lambda name, _: _OneRow(member.source(name)),
    )
    return ChainMap(changed, tree.members)  # type: ignore[arg-type]
