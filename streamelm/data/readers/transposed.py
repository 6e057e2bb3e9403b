"""Tables with a sample in each column, such as genes × cells."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamelm.data.grid import Box, GridSource
from streamelm.data.identity import ArrowIdentity, GridIdentity, Identity
from streamelm.data.inputs import Input
from streamelm.data.options import ReadOptions
from streamelm.data.raw import Spool
from streamelm.data.readers.columns import Table
from streamelm.data.schema import Coordinate

DIMS = ("variable", "sample")  # by which a model remembers that its table was transposed
_STRIP_BYTES = 1 << 25


class _Columns(GridSource):
    """A column touches all pages of the mapped file, so only a strip of it is mapped at a time."""

    def select(self, selection: Box) -> np.ndarray:
        height, width = self.array.shape
        step = max(1, _STRIP_BYTES // (width * self.array.dtype.itemsize))
        strips = (slice(start, start + step) for start in range(0, height, step))
        return np.concatenate([self.array[strip, selection[1]].copy() for strip in strips])


def is_transposed(table: Table, options: ReadOptions) -> bool:
    """As asked; or else as the model's table was, unless this one has its names as columns."""
    if options.sample_axes:
        return options.axes(table.name, 2, DIMS) == (1,)
    like = options.like
    if like is None or like.dims != DIMS:
        return False
    return not (like.columns and set(like.columns) <= set(table.columns))


def _names_of_rows(identity: Identity) -> tuple[str, ...] | None:
    """The column beside the numbers that has the most distinct values; an index, in a tie."""
    if isinstance(identity, ArrowIdentity):  # which needs no pandas
        found: dict[str, list[object]] = {name: [] for name in identity.index}
        for table in identity.tables(None):
            for name, values in table.to_pydict().items():
                found.setdefault(name, []).extend(values)
    else:
        found = {name: each.values.tolist() for name, each in identity.coordinates(None).items()}
    texts = (tuple(map(str, values)) for values in found.values())
    return max(texts, key=lambda names: len(set(names)), default=None)


def open_transposed(open_table: Callable[[ReadOptions], Input], options: ReadOptions) -> Input:
    """The table is copied to disk, where it can be read by its columns."""
    like = options.like and replace(options.like, columns=None, dims=())
    table = open_table(replace(options, sample_axes=None, labels=None, selector=None, like=like))
    spool = Spool(table.format.dtype, (table.format.n_features,))
    for slab in table.stream_all():
        spool.append(slab)
    source = _Columns(spool.array(), table.name, (1,))
    names = _names_of_rows(table.identity)
    schema = replace(
        table.schema, layout=source.layout, columns=names, is_numbered=names is None, dims=DIMS
    )
    samples = {"sample": Coordinate(("sample",), np.array(table.schema.names_or_numbers))}
    identity = GridIdentity(table.name, sizes={"sample": source.n_rows}, load=lambda: samples)
    return Input(source, schema, unused_columns=table.unused_columns, identity=identity)
