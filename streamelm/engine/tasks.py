"""What one task does with one partition. The same code runs in a thread or on a dask worker."""

import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from streamelm.compute.blas import Arithmetic
from streamelm.compute.choice import ArithmeticChoice
from streamelm.compute.threads import blas_threads
from streamelm.engine.plan import Cost
from streamelm.engine.reading import Batch, checked, read_blocks
from streamelm.engine.sums import Sums
from streamelm.errors import StreamelmError
from streamelm.io.locations import is_url
from streamelm.io.sinks import Sink
from streamelm.io.source import Source, cut

Tick = Callable[[int], object]  # told of each block's rows; it may raise to stop the task


class SumStep(Protocol):
    """Says what to add up. A frozen dataclass, since checkpoints know it by its fields."""

    def __call__(self, batches: Iterable[Batch], arithmetic: Arithmetic) -> Sums: ...


class MapStep(Protocol):
    """Says what each row becomes."""

    def cost(self, source: Source) -> Cost: ...

    def bind(self, arithmetic: Arithmetic) -> Callable[[Any], np.ndarray]:
        """A function from stored rows to results, which are valid until its next call."""


@dataclass(frozen=True)
class Task(ABC):
    source: Source
    choice: ArithmeticChoice
    block_rows: int
    slab_rows: int
    checks: bool  # whether values that are not finite are looked for

    @property
    def locations(self) -> tuple[str, ...]:
        return self.source.locations if self.source.is_shared else ()

    def __call__(self, rows: range, tick: Tick) -> Sums:
        for location in self.locations:  # to zarr, a store that is not there is all fill values
            if not is_url(location) and not os.path.exists(location):
                raise StreamelmError(
                    f"A worker cannot see {location}; it must be on storage that all workers share."
                )
        arithmetic = self.choice.make()
        # Values that overflow the frame show in the sums, and the method deals with them there.
        with (
            arithmetic,
            blas_threads(self.choice.threads),
            np.errstate(over="ignore", invalid="ignore"),
        ):
            return self.run(rows, arithmetic, tick)

    def batches(self, rows: range, blocks: Iterable[range], tick: Tick) -> Iterator[Batch]:
        """Those with no row left in them are passed over."""
        for whole in read_blocks(self.source, rows, blocks, self.slab_rows):
            batch = checked(self.source, whole) if self.checks else whole
            if len(batch.rows):
                yield batch
            tick(len(whole.rows))

    @abstractmethod
    def run(self, rows: range, arithmetic: Arithmetic, tick: Tick) -> Sums: ...


@dataclass(frozen=True)
class SumTask(Task):
    step: SumStep

    def run(self, rows: range, arithmetic: Arithmetic, tick: Tick) -> Sums:
        hashes = []

        def hashed(batch: Batch) -> Batch:
            """A little of each block, in order, tells this lot of rows from any other."""
            some = (
                batch.values[:16]
                if isinstance(batch.values, np.ndarray)
                else batch.values.indices[:4096]
            )
            hashes.append(
                zlib.crc32(np.ascontiguousarray(some[..., :4096]).data, int(batch.rows[0]) % 2**32)
            )
            return batch

        sums = self.step(
            map(hashed, self.batches(rows, cut(rows, self.block_rows), tick)), arithmetic
        )
        if "rows" in sums:
            sums["rows_hash"] = np.array(sum(hashes), np.int64)
        return {name: arithmetic.get(array) for name, array in sums.items()}


@dataclass(frozen=True)
class MapTask(Task):
    """Writes whole chunks of the sink, which is what makes concurrent writes safe."""

    step: MapStep
    sink: Sink

    @property
    def locations(self) -> tuple[str, ...]:
        return super().locations + self.sink.locations

    def run(self, rows: range, arithmetic: Arithmetic, tick: Tick) -> Sums:
        apply, sink = self.step.bind(arithmetic), self.sink
        blocks = (b for chunk in cut(rows, sink.chunk_rows) for b in cut(chunk, self.block_rows))
        chunk = np.empty((sink.chunk_rows, sink.width), sink.dtype)
        for batch in read_blocks(self.source, rows, blocks, self.slab_rows):
            first = batch.rows[0] % sink.chunk_rows
            last, stop = first + len(batch.rows), batch.rows[-1] + 1
            map_into(
                chunk[first:last],
                apply,
                batch,
                checked(self.source, batch) if self.checks else batch,
            )
            if last == sink.chunk_rows or stop == rows.stop:
                sink.write(stop - last, chunk[:last])
            tick(len(batch.rows))
        return {}


def map_into(
    out: np.ndarray, apply: Callable[[Any], np.ndarray], whole: Batch, kept: Batch
) -> None:
    """A row that was dropped keeps its place, as a missing value."""
    if kept is whole:
        out[:] = apply(whole.values)
        return
    out[:] = np.nan if out.dtype.kind == "f" else np.zeros((), out.dtype)
    if len(kept.rows):
        out[np.asarray(kept.rows) - whole.rows[0]] = apply(kept.values)


def mapped_rows(
    source: Source,
    rows: range,
    block_rows: int,
    slab_rows: int,
    apply: Callable[[Any], np.ndarray],
    width: int,
    dtype: np.dtype,
) -> Iterator[np.ndarray]:
    """A new array of results for each block."""
    for batch in read_blocks(source, rows, cut(rows, block_rows), slab_rows):
        out = np.empty((len(batch.rows), width), dtype)
        map_into(out, apply, batch, checked(source, batch))
        yield out
