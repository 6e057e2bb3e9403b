"""Hashes by which a model later knows the rows that it holds.

They depend on the values and on each row's number in its input, and not on blocks, workers, dtype
or sparsity. They add up by segments of 1, 1, 2, 4, … rows, so two inputs that start alike show it.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.steps import Batch, scrambled
from streamelm.engine.sums import Sums
from streamelm.matrices import Matrix

# The first rows are hashed, and then one in so many, which costs under 1% of the cheapest pass.
FIRST_ROWS, STRIDE = 64, 61


@lru_cache(maxsize=2)
def _column_weights(n_features: int) -> np.ndarray:
    return scrambled(np.arange(1, n_features + 1, dtype=np.uint64)) | np.uint64(1)


def _folded_bits(values: np.ndarray) -> np.ndarray:
    bits = np.add(values, 0.0, dtype=np.float64, order="C").view(np.uint64)  # −0 becomes 0
    bits ^= bits >> np.uint64(32)  # or two changes of sign would cancel
    return bits


def hash_rows(values: Matrix) -> np.ndarray:
    weights = _column_weights(values.shape[1])
    if isinstance(values, np.ndarray):
        return scrambled(_folded_bits(values) @ weights)
    terms = _folded_bits(values.data) * weights[values.indices]
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
    return scrambled(np.diff(running[values.indptr]))


@dataclass(eq=False)
class RowHashes(Sums, kind="row hashes"):
    """A line for each segment of each input: their numbers, then its rows' count, sum, min and max."""

    table: np.ndarray

    def add(self, other: Self) -> Self:
        return type(self).of(np.concatenate([self.table, other.table]))

    @classmethod
    def of(cls, lines: np.ndarray) -> Self:
        """From lines that may repeat a segment."""
        keys = lines[:, 0] << np.uint64(8) | lines[:, 1]
        order = np.argsort(keys, kind="stable")
        lines = lines[order]
        starts = np.unique(keys[order], return_index=True)[1]
        joins = np.minimum, np.minimum, np.add, np.add, np.minimum, np.maximum
        return cls(
            np.column_stack([join.reduceat(lines[:, i], starts) for i, join in enumerate(joins)])
        )


class RowHasher:
    """Sees one task's blocks as they are read, before any step."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._found: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def __call__(self, batch: Batch) -> Batch:
        starts, row = self._data.starts, batch.rows[0]
        while row <= batch.rows[-1]:
            number = int(np.searchsorted(starts, row, "right")) - 1
            stop = min(batch.rows[-1] + 1, int(starts[number + 1]))
            own = np.arange(row - starts[number], stop - starts[number])
            if (selection := self._data.inputs[number].selection) is not None:
                own = selection.at(own)
            chosen = np.flatnonzero((own % STRIDE == 0) | (own < FIRST_ROWS))
            hashes = hash_rows(batch.values[chosen + (row - batch.rows[0])])
            self._found.append((np.full(len(chosen), number), own[chosen], hashes))
            row = stop
        return batch

    def sums(self) -> RowHashes:
        return hashes_of(*map(np.concatenate, zip(*self._found, strict=True)))


def hashes_of(inputs: np.ndarray, rows: np.ndarray, hashes: np.ndarray) -> RowHashes:
    """From each row's input, its number in that, and its hash."""
    inputs, segments, rows = (each.astype(np.uint64) for each in (inputs, np.frexp(rows)[1], rows))
    weighted = hashes * (scrambled(rows + np.uint64(1)) | np.uint64(1))
    return RowHashes.of(
        np.column_stack([inputs, segments, np.ones_like(rows), weighted, hashes, hashes])
    )
