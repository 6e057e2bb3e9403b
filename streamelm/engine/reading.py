"""Turn a source's slabs into checked blocks whose borders do not depend on its chunks."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from streamelm.engine.plan import SLABS_AHEAD
from streamelm.errors import StreamelmError
from streamelm.io.source import Source, joined


class Batch(NamedTuple):
    """A block's rows as they are stored, and the number of the first."""

    start: int
    values: Any


def is_finite(values: np.ndarray) -> bool:
    if values.itemsize > 2 and values.flags.c_contiguous and np.isfinite(np.vdot(values, values)):
        return True  # twice as fast, but huge values overflow it
    return bool(np.isfinite(values).all())


def check_finite(source: Source, batch: Batch) -> Batch:
    values = batch.values
    if values.dtype.kind == "f" and not is_finite(values):
        row, column = np.argwhere(~np.isfinite(values))[0]
        is_missing = np.isnan(values[row, column])
        place = source.place(batch.start + int(row), int(column))
        raise StreamelmError(
            f"{source.name} has {'NaN' if is_missing else 'an infinity'} at {place}; "
            "remove or replace it."
        )
    return batch


def _slabs(source: Source, rows: range, slab_rows: int) -> Iterator[Any]:
    spans = source.slabs(rows, slab_rows)
    if not source.is_remote:
        yield from (source.read(span.start, span.stop) for span in spans)
        return
    with ThreadPoolExecutor(SLABS_AHEAD) as pool:  # the waits overlap the arithmetic
        ahead: deque[Future] = deque()
        for span in spans:
            ahead.append(pool.submit(source.read, span.start, span.stop))
            if len(ahead) > SLABS_AHEAD:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def read_blocks(
    source: Source, rows: range, blocks: Iterable[range], slab_rows: int
) -> Iterator[Batch]:
    """One batch for each of `blocks`, which cover `rows` in order."""
    slabs, slab, used = _slabs(source, rows, slab_rows), np.empty(0), 0
    for block in blocks:
        pieces, wanted = [], len(block)
        while wanted:
            if used == slab.shape[0]:
                slab = np.empty(0)  # let it go before the next one is decoded
                slab, used = next(slabs), 0
            count = min(wanted, slab.shape[0] - used)
            pieces.append(slab[used : used + count])
            used, wanted = used + count, wanted - count
        yield check_finite(source, Batch(block.start, joined(pieces)))
