"""A sample that stands for the whole, also where the rows are sorted or periodic."""

import itertools

import numpy as np

from streamelm.io.source import Source, cut

RUNS = 8
RUN_ROWS = 512
RUN_CELLS = 1 << 21  # wider rows come in shorter runs


def sample_size(source: Source) -> int:
    return RUNS * min(RUN_ROWS, max(16, RUN_CELLS // source.row_cells))


def sample_runs(source: Source, seed: int, count: int = RUNS) -> list[range]:
    """A run of consecutive rows from each of `count` equal stretches. Chunks have no say in it."""
    length = sample_size(source) // RUNS
    if source.rows <= count * length:
        return list(cut(range(source.rows), length))
    rng = np.random.default_rng([seed, 1])
    edges = [source.rows * i // count for i in range(count + 1)]
    starts = [int(rng.integers(a, b - length + 1)) for a, b in itertools.pairwise(edges)]
    return [range(start, start + length) for start in starts]


def spans_to_read(runs: list[range], slab_rows: int) -> list[range]:
    """Runs that start in the same slab are read together, so that it is decoded once."""
    groups = [list(g) for _, g in itertools.groupby(runs, lambda run: run.start // slab_rows)]
    return [range(group[0].start, group[-1].stop) for group in groups]
