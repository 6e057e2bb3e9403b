"""Hashes by which a model later knows the rows that it holds.

They depend on the values and on each row's number in its input, and not on blocks, workers, dtype
or sparsity. They add up by segments of 1, 1, 2, 4, … rows, so two inputs that start alike show it.
Only some rows are hashed so. A quick checksum of all rows' bits, and of their labels, shows any edit.
"""

import math
import zlib
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.inputs import Labels
from streamelm.data.steps import Batch, scrambled
from streamelm.engine.sums import Sums
from streamelm.matrices import Matrix, stack_rows

# The first rows are hashed, and then one in so many, which costs under 1% of the cheapest pass.
FIRST_ROWS, STRIDE = 64, 61
STRIP_CELLS = 1 << 17  # stays in the cache
WINDOW_ROWS, WINDOW_CELLS = 1 << 16, 1 << 25  # of the rows that are worked on at once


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
        step = max(1, STRIP_CELLS // values.shape[1])
        strips = (values[start : start + step] for start in range(0, max(1, len(values)), step))
        sums = [np.einsum("ij,j->i", _folded_bits(strip), weights) for strip in strips]
        return scrambled(np.concatenate(sums))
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


class _Taken(NamedTuple):
    bit_sums: np.ndarray
    label_hashes: np.ndarray | None
    chosen_rows: Matrix


class RowHasher:
    """Sees one task's blocks as they are read, before any step.

    It only takes from each what it needs, and works on many at once, since every call of NumPy
    holds the GIL for a while.
    """

    def __init__(self, data: Dataset) -> None:
        self._data, self._hash_labels = data, _label_hashes(data.labels)
        self._total = RowHashes(
            np.empty((0, 6), np.uint64), np.zeros((len(data.inputs), 2), np.uint64)
        )
        self._waiting: list[_Taken] = []
        self._window = range(0)

    def _open_window(self, rows: range) -> None:
        """For each of these rows its number in its own input, and the rows to be hashed."""
        starts = self._data.starts
        self._inputs = np.flatnonzero((starts[:-1] < rows.stop) & (starts[1:] > rows.start))
        numbers = []
        for number in self._inputs.tolist():
            start, stop = max(rows.start, starts[number]), min(rows.stop, starts[number + 1])
            own = np.arange(start - starts[number], stop - starts[number])
            selection = self._data.inputs[number].selection
            numbers.append(own if selection is None else selection.at(own))
        self._firsts = np.maximum(
            starts[self._inputs] - rows.start, 0
        )  # of each input, in the window
        self._own = own = np.concatenate(numbers)
        self._chosen = np.flatnonzero((own // STRIDE * STRIDE == own) | (own < FIRST_ROWS))
        self._chosen_list, self._window = self._chosen.tolist(), rows

    def __call__(self, batch: Batch) -> Batch:
        start, count = int(batch.rows[0]), len(batch.rows)
        if start + count > self._window.stop:
            self._add_waiting()
            length = max(count, min(WINDOW_ROWS, WINDOW_CELLS // self._data.source.format.cells))
            self._open_window(range(start, min(start + length, self._data.n_rows)))
        first = start - self._window.start
        low, high = (bisect_left(self._chosen_list, edge) for edge in (first, first + count))
        chosen = batch.values[self._chosen[low:high] - first]
        labels = None if batch.labels is None else self._hash_labels(batch.labels)
        self._waiting.append(_Taken(_bit_sums(batch.values), labels, chosen))
        return batch

    def _add_waiting(self) -> None:
        if not self._waiting:
            return
        bits, labels, rows = zip(*self._waiting, strict=True)
        self._waiting.clear()
        own = self._own[: sum(map(len, bits))]
        firsts = self._firsts[self._firsts < len(own)]
        weights = scrambled(own.view(np.uint64) + np.uint64(1)) | np.uint64(1)
        checksums = np.zeros_like(self._total.checksums)
        hashed = [scrambled(np.concatenate(bits, dtype=np.uint64))]
        hashed += [np.concatenate(labels)] if self._data.labels else []
        for place, hashes in enumerate(hashed):
            checksums[self._inputs[: len(firsts)], place] = np.add.reduceat(
                hashes * weights, firsts
            )
        hashes = hash_rows(stack_rows(rows))
        chosen = self._chosen[: len(hashes)]
        inputs = self._inputs[firsts.searchsorted(chosen, "right") - 1]
        self._total = self._total.add(RowHashes(hashes_of(inputs, own[chosen], hashes), checksums))

    def sums(self) -> RowHashes:
        self._add_waiting()
        return self._total


def hashes_of(inputs: np.ndarray, rows: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """From each row's input, its number in that, and its hash."""
    inputs, segments, rows = (each.astype(np.uint64) for each in (inputs, np.frexp(rows)[1], rows))
    weighted = hashes * (scrambled(rows + np.uint64(1)) | np.uint64(1))
    return RowHashes.joined(
        np.column_stack([inputs, segments, np.ones_like(rows), weighted, hashes, hashes])
    )
