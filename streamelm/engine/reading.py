"""Turn a source's slabs into checked blocks whose borders do not depend on its chunks."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from streamelm.engine.plan import SLABS_AHEAD
from streamelm.errors import MissingValueError, StreamelmError
from streamelm.io.source import Source, joined


class Batch(NamedTuple):
    """A block's rows as they are stored, their numbers, and their labels if the step uses them."""

    rows: range | np.ndarray  # an array where some were dropped
    values: Any
    labels: Any = None


def is_finite(values: np.ndarray) -> bool:
    if values.dtype.kind != "f":
        return True
    if values.itemsize == 2:  # NumPy has no fast loops for float16; these are its exponent's bits
        return bool((values.view(np.uint16) & 0x7C00).max(initial=0) < 0x7C00)
    if values.flags.c_contiguous and np.isfinite(np.vdot(values, values)):
        return True  # twice as fast, but huge values overflow it
    return bool(np.isfinite(values).all())


def _places(values: Any, test: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(values, np.ndarray):
        rows, columns = np.nonzero(test(values))
        return rows, columns
    stored = np.flatnonzero(test(values.data))
    return np.searchsorted(values.indptr, stored, side="right") - 1, values.indices[stored]


def _only(batch: Batch, kept: np.ndarray) -> Batch:
    labels = None if batch.labels is None else batch.labels[kept]
    return Batch(np.asarray(batch.rows)[kept], batch.values[kept], labels)


def checked(source: Source, batch: Batch) -> Batch:
    """`batch`, less the rows with NaN if the source drops those. Any other gap is an error."""
    if source.split:
        batch = _only(batch, np.flatnonzero(source.split.holds(batch.rows)))
    values = batch.values
    stored = values if isinstance(values, np.ndarray) else values.data
    if source.refuses_negatives and stored.dtype.kind != "u" and (stored < 0).any():
        rows, columns = _places(values, lambda part: part < 0)
        raise StreamelmError(
            f"Negative values in data cannot be factored: {source.name} has one at "
            f"{source.place(batch.rows[rows[0]], columns[0])}. Use --scale minmax."
        )
    if is_finite(stored):
        return batch
    for row, column in zip(*_places(values, np.isinf), strict=True):
        place = source.place(batch.rows[row], column)
        raise StreamelmError(f"{source.name} has an infinity at {place}; remove or replace it.")
    rows, columns = _places(values, np.isnan)
    if not source.drops_rows:
        raise MissingValueError(
            f"{source.name} has NaN at {source.place(batch.rows[rows[0]], columns[0])}; remove it, "
            "or use --missing mean or --missing drop."
        )
    return _only(batch, np.delete(np.arange(len(batch.rows)), rows))


def _slabs(source: Source, rows: range, slab_rows: int) -> Iterator[Any]:
    if not source.is_remote:
        yield from source.stream(rows, slab_rows)
        return
    with ThreadPoolExecutor(SLABS_AHEAD) as pool:  # the waits overlap the arithmetic
        ahead: deque[Future] = deque()
        for span in source.slabs(rows, slab_rows):
            ahead.append(pool.submit(source.read, span.start, span.stop))
            if len(ahead) > SLABS_AHEAD:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def _rows_of(slab: Any, start: int, stop: int) -> Any:
    if stop - start == slab.shape[0]:
        return slab
    if isinstance(slab, np.ndarray):
        return slab[start:stop]
    stored = slice(slab.indptr[start], slab.indptr[stop])  # SciPy's own slice would copy, slowly
    parts = slab.data[stored], slab.indices[stored], slab.indptr[start : stop + 1] - stored.start
    return type(slab)(parts, (stop - start, slab.shape[1]))


def _gathered(
    source: Source, rows: range, blocks: Iterable[range], slab_rows: int
) -> Iterator[Any]:
    slabs, slab, held = _slabs(source, rows, slab_rows), None, range(rows.start, rows.start)
    for block in blocks:
        pieces, at = [], block.start
        while at < block.stop:
            while at >= held.stop:
                slab = None  # let it go before the next one is decoded
                slab = next(slabs)
                held = range(held.stop, held.stop + slab.shape[0])
            stop = min(block.stop, held.stop)
            pieces.append(_rows_of(slab, at - held.start, stop - held.start))
            at = stop
        yield joined(pieces)


def read_blocks(
    source: Source, rows: range, blocks: Iterable[range], slab_rows: int
) -> Iterator[Batch]:
    """One unchecked batch for each of `blocks`, which lie within `rows` in order."""
    blocks = [block for block in blocks if block]
    labels: Iterator[Any] = itertools.repeat(None)
    if source.labels:
        targets = source.labels.source
        labels = _gathered(targets, rows, blocks, targets.slab_rows(1 << 20))
    return map(Batch, blocks, _gathered(source, rows, blocks, slab_rows), labels)
