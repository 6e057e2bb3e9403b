"""An iterator of batches. It is copied to disk, since the sample must come from all of them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, groupby
from typing import Any

import numpy as np

from streamelm.data import labels
from streamelm.data.alignment import align_to_schema
from streamelm.data.files import Folder
from streamelm.data.grid import GridSource
from streamelm.data.inputs import Input, Labels
from streamelm.data.options import OBJECT_NAME, ReadOptions
from streamelm.data.raw import Spool
from streamelm.data.readers.objects import open_object
from streamelm.data.schema import NoRowsError
from streamelm.data.source import Source
from streamelm.matrices import Matrix


def _opened(batches: Iterator[Any], options: ReadOptions) -> Iterator[Input]:
    """Each batch that has rows, aligned to the model or else to the first."""
    like = options.like
    for batch in batches:
        values, y = batch if isinstance(batch, tuple) and len(batch) == 2 else (batch, None)
        if np.shape(values)[:1] == (0,):
            continue
        (rows,) = open_object(values, replace(options, like=like))
        rows = align_to_schema(rows, like, "the first batch") if like else rows
        like = like or rows.schema
        yield rows if y is None else replace(rows, labels=labels.from_values(y, "y"))


def _copy_of(batches: Iterator[Input]) -> Input:
    """Batches of one format, as one input on disk."""
    first = next(batches)
    found: list[Labels] = []

    def blocks() -> Iterator[Matrix]:
        for batch in chain([first], batches):
            if batch.labels:  # copied, since the caller may use its arrays again for the next batch
                values = np.array(batch.labels.source.read(0, batch.labels.source.n_rows))
                found.append(batch.labels._replace(source=GridSource(values, "y")))
            yield batch.read(0, batch.n_rows)

    source: Source
    if first.format.is_sparse:
        from streamelm.data.sparse import spooled

        source = spooled(blocks(), first.format.dtype, OBJECT_NAME)
    else:
        spool = Spool(first.format.dtype, first.layout.row_shape)
        for block in blocks():
            spool.append(block)
        source = spool.array().source(OBJECT_NAME)
    dims = first.schema.dims and ("row", *first.schema.row_dims)
    return Input(
        source,
        replace(first.schema, layout=source.layout, dims=dims),
        labels=labels.concatenated(found) if found else None,
        files=tuple(map(Folder, first.locations())),
        unused_columns=first.unused_columns,
    )


def open_batches(batches: Iterator[Any], options: ReadOptions) -> list[Input]:
    """One input for each run of batches that have the same dtype and are dense or sparse alike."""
    runs = groupby(_opened(batches, options), lambda b: (b.format.dtype, b.format.is_sparse))
    if inputs := [_copy_of(run) for _, run in runs]:
        return inputs
    raise NoRowsError(f"{OBJECT_NAME} has no rows: the iterator is empty or used up.")
