"""Hashes by which a model later knows the rows that it holds.

They depend on the values and on each row's number in its input, and not on blocks, workers, dtype
or sparsity. They add up by segments of 1, 1, 2, 4, … rows, so two inputs that start alike show it.
Only some rows are hashed so. A quick checksum of all rows' bits, and of their labels, shows any edit.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.inputs import Labels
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


def _bit_sums(values: Matrix) -> np.ndarray:
    """Of each row, in the widest words that fit it, so that this runs at the speed of memory."""
    if not isinstance(values, np.ndarray):
        is_filled = np.diff(values.indptr) > 0
        bits = values.data.view(f"u{values.dtype.itemsize}")
        sums = np.zeros(len(is_filled), bits.dtype)
        sums[is_filled] = np.add.reduceat(bits, values.indptr[:-1][is_filled], dtype=bits.dtype)
        return sums
    rows = np.ascontiguousarray(values)
    word = np.dtype(f"u{math.gcd(8, rows[0].nbytes)}")
    return np.einsum("ij->i", rows.view(word))


def _label_hashes(labels: Labels | None) -> Callable[[np.ndarray], np.ndarray]:
    """Text is hashed as it reads, since its numbers differ between data sets."""
    if labels is None or labels.names is None:
        return hash_rows
    names = [*labels.names.tolist(), ""]
    hashes = np.array([zlib.crc32(str(name).encode(errors="replace")) for name in names], np.uint64)
    return lambda codes: scrambled(hashes[codes[:, 0]])


@dataclass(eq=False)
class RowHashes(Sums, kind="row hashes"):
    """A line for each segment of each input: their numbers, then its rows' count, sum, min and max."""

    table: np.ndarray
    checksums: np.ndarray  # for each input: that of its values, and that of its labels

    def add(self, other: Self) -> Self:
        lines = np.concatenate([self.table, other.table])
        return type(self)(self.joined(lines), self.checksums + other.checksums)

    @staticmethod
    def joined(lines: np.ndarray) -> np.ndarray:
        """From lines that may repeat a segment."""
        keys = lines[:, 0] << np.uint64(8) | lines[:, 1]
        order = np.argsort(keys, kind="stable")
        lines = lines[order]
        starts = np.unique(keys[order], return_index=True)[1]
        joins = np.minimum, np.minimum, np.add, np.add, np.minimum, np.maximum
        return np.column_stack([join.reduceat(lines[:, i], starts) for i, join in enumerate(joins)])


class RowHasher:
    """Sees one task's blocks as they are read, before any step."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._found: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._checksums = np.zeros((len(data.inputs), 2), np.uint64)
        self._hash_labels = _label_hashes(data.labels)

    def __call__(self, batch: Batch) -> Batch:
        starts, row = self._data.starts, batch.rows[0]
        sums = np.zeros((len(batch.rows), 2), np.uint64)
        sums[:, 0] = scrambled(_bit_sums(batch.values).astype(np.uint64))
        if batch.labels is not None:
            sums[:, 1] = self._hash_labels(batch.labels)
        while row <= batch.rows[-1]:
            number = int(np.searchsorted(starts, row, "right")) - 1
            stop = min(batch.rows[-1] + 1, int(starts[number + 1]))
            own = np.arange(row - starts[number], stop - starts[number])
            if (selection := self._data.inputs[number].selection) is not None:
                own = selection.at(own)
            chosen = np.flatnonzero((own % STRIDE == 0) | (own < FIRST_ROWS))
            hashes = hash_rows(batch.values[chosen + (row - batch.rows[0])])
            self._found.append((np.full(len(chosen), number), own[chosen], hashes))
            weights = scrambled(own.astype(np.uint64) + np.uint64(1)) | np.uint64(1)
            self._checksums[number] += weights @ sums[row - batch.rows[0] :][: len(own)]
            row = stop
        return batch

    def sums(self) -> RowHashes:
        table = hashes_of(*map(np.concatenate, zip(*self._found, strict=True)))
        return RowHashes(table, self._checksums)


def hashes_of(inputs: np.ndarray, rows: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """From each row's input, its number in that, and its hash."""
    inputs, segments, rows = (each.astype(np.uint64) for each in (inputs, np.frexp(rows)[1], rows))
    weighted = hashes * (scrambled(rows + np.uint64(1)) | np.uint64(1))
    return RowHashes.joined(
        np.column_stack([inputs, segments, np.ones_like(rows), weighted, hashes, hashes])
    )
