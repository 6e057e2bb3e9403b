"""A sample that stands for the whole, also where the rows are sorted or periodic."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from streamelm.backends.buffers import aligned_zeros
from streamelm.data.dataset import Dataset
from streamelm.data.runs import cut
from streamelm.data.source import RowFormat
from streamelm.data.steps import Batch
from streamelm.engine.reading import read_blocks
from streamelm.matrices import stack_rows

RUNS = 8
RUN_ROWS = 512
RUN_CELLS = 1 << 21  # wider rows come in shorter runs
SPARSE_RUN_CELLS = 1 << 18  # sparse values take several times the memory to work on


def run_rows(rows: RowFormat) -> int:
    return min(RUN_ROWS, max(16, (SPARSE_RUN_CELLS if rows.is_sparse else RUN_CELLS) // rows.cells))


def sample_size(data: Dataset) -> int:
    return RUNS * run_rows(data.source.format)


def sample_bytes(data: Dataset) -> int:
    """With what it takes to stack sparse rows and find their moments."""
    rows = data.format
    return (
        min(data.n_rows, sample_size(data))
        * rows.cells
        * (36 if rows.is_sparse else rows.dtype.itemsize)
    )


def sample_runs(data: Dataset, seed: int, count: int, spread: int = 1) -> list[range]:
    """A run of consecutive rows from each of `count` equal stretches. Chunks have no say in it.

    With `spread`, the runs are so many times more, and shorter by as much.
    """
    length = run_rows(data.source.format)
    if data.n_rows <= count * length:
        return list(cut(range(data.n_rows), length))
    count, length = count * spread, max(1, length // spread)
    rng = np.random.default_rng([seed, 1])
    edges = [data.n_rows * i // count for i in range(count + 1)]
    starts = [int(rng.integers(a, b - length + 1)) for a, b in itertools.pairwise(edges)]
    return [range(start, start + length) for start in starts]


def groups_to_read(runs: list[range], slab_rows: int) -> list[list[range]]:
    """Runs that start in the same slab are read together, so that it is decoded once."""
    return [list(group) for _, group in itertools.groupby(runs, lambda run: run.start // slab_rows)]


def read_runs(data: Dataset, runs: Sequence[range], slab_rows: int) -> Iterator[Batch]:
    """After the dataset's steps. Of a run of very long sparse rows, only the first."""
    starts = {run.start for run in runs}
    for batch in read_blocks(
        data, range(runs[0].start, runs[-1].stop), runs, len(runs[0]), slab_rows
    ):
        if batch.rows[0] in starts and len((batch := data.apply_steps(batch)).rows):
            yield batch._replace(values=batch.values.copy())  # not a view of the whole slab


def stack_batches(batches: list[Batch]) -> Batch:
    """Empties the list as it goes, so that dense rows are never held twice."""
    rows = np.concatenate([batch.rows for batch in batches])
    labels = [batch.labels for batch in batches if batch.labels is not None]
    if isinstance(first := batches[0].values, np.ndarray):
        values = aligned_zeros((len(rows), first.shape[1]), first.dtype)
        stop = len(rows)
        del first
        while batches:
            piece = batches.pop().values
            values[stop - len(piece) : stop] = piece
            stop -= len(piece)
    else:
        values = stack_rows([batch.values for batch in batches])
    return Batch(rows, values, np.concatenate(labels) if labels else None)


def in_blocks(samples: Iterable[Batch], block_rows: int) -> Iterator[Batch]:
    for sample in samples:
        for start in range(0, len(sample.rows), block_rows):
            own = slice(start, start + block_rows)
            labels = None if sample.labels is None else sample.labels[own]
            yield Batch(sample.rows[own], sample.values[own], labels)


def thinned(sample: Batch) -> Batch:
    """Enough of it to show what an ordinary row is like, and little to hold through a pass."""
    step = 16 if len(sample.rows) * sample.values.shape[1] > 1 << 20 else 1
    labels = None if sample.labels is None else sample.labels[::step]
    return Batch(sample.rows[::step], sample.values[::step].copy(), labels)
