"""What one task does with one partition. The same code runs in a thread or on a dask worker."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from streamelm.backends.base import Backend
from streamelm.backends.choice import BackendChoice
from streamelm.backends.threads import blas_threads
from streamelm.data.dataset import Dataset
from streamelm.data.runs import cut
from streamelm.data.source import RowFormat
from streamelm.data.steps import Batch, Step
from streamelm.data.writers.sinks import Result, Sink
from streamelm.engine.hashing import RowHasher, RowHashes
from streamelm.engine.plan import Cost
from streamelm.engine.reading import read_blocks
from streamelm.engine.sums import Sums
from streamelm.matrices import Matrix

type Tick = Callable[[int], object]  # told of each block's rows; it may raise to stop the task


class SumStep[S: Sums](Protocol):
    """Says what to add up. A frozen dataclass, since checkpoints know it by its fields' values."""

    def __call__(self, batches: Iterable[Batch], backend: Backend) -> S | None:
        """None if there are no batches."""


class MapStep(Protocol):
    """Says what each row becomes."""

    @property
    def width(self) -> int: ...

    def cost(self, rows: RowFormat) -> Cost: ...

    def bind(self, backend: Backend) -> Callable[[Matrix], np.ndarray]:
        """A function from rows to results, which are valid until its next call."""


@dataclass(frozen=True)
class Task(ABC):
    data: Dataset
    choice: BackendChoice
    block_rows: int
    slab_rows: int

    def __call__(self, rows: range, tick: Tick) -> Any:
        backend = self.choice.make()
        # Values that overflow show in the sums, and the driver deals with them there.
        with (
            backend,
            blas_threads(self.choice.threads),
            np.errstate(over="ignore", invalid="ignore"),
        ):
            return self.run(rows, backend, tick)

    def read(self, rows: range, blocks: Iterable[range], tick: Tick) -> Iterator[Batch]:
        for batch in read_blocks(self.data, rows, blocks, self.block_rows, self.slab_rows):
            yield batch
            tick(len(batch.rows))

    @abstractmethod
    def run(self, rows: range, backend: Backend, tick: Tick) -> Sums: ...


@dataclass(eq=False)
class PassSums[S: Sums](Sums, kind="pass"):
    sums: S | None
    hashes: RowHashes | None


@dataclass(frozen=True)
class SumTask(Task):
    step: SumStep[Any]
    is_hashed: bool

    def run(self, rows: range, backend: Backend, tick: Tick) -> PassSums[Any]:
        hasher = RowHasher(self.data)
        read = self.read(rows, cut(rows, self.block_rows), tick)
        batches = map(self.data.apply_steps, map(hasher, read) if self.is_hashed else read)
        sums = self.step((batch for batch in batches if len(batch.rows)), backend)
        return PassSums(
            sums and sums.with_arrays(backend.get), hasher.sums() if self.is_hashed else None
        )


@dataclass(eq=False)
class Chunks(Sums):
    """Mapped rows that the caller is to write, each with the number of its first."""

    pieces: list[tuple[int, np.ndarray]]

    def add(self, other: Self) -> Self:
        return type(self)(self.pieces + other.pieces)


@dataclass(frozen=True)
class MapTask(Task):
    """Makes whole chunks of the result, which is what makes concurrent writes safe."""

    step: MapStep
    after: tuple[Step, ...]  # applied to what `step` gives
    result: Result
    sink: Sink | None  # None: the chunks are returned

    def run(self, rows: range, backend: Backend, tick: Tick) -> Chunks:
        apply, chunk_rows = self.step.bind(backend), self.result.chunk_rows
        shape = min(chunk_rows, len(rows)), self.result.layout.n_features
        blocks = (block for chunk in cut(rows, chunk_rows) for block in cut(chunk, self.block_rows))
        chunk, first = np.empty(shape, self.result.dtype), rows.start
        returned = []
        for whole in self.read(rows, blocks, tick):
            stop = whole.rows[-1] + 1
            out = chunk[whole.rows[0] - first : stop - first]
            kept = self.data.apply_steps(whole)
            is_whole = len(kept.rows) == len(whole.rows)
            if not is_whole:  # a row that was dropped keeps its place, as a missing value
                out[:] = np.nan if out.dtype.kind == "f" else np.zeros((), out.dtype)
            if len(kept.rows):
                mapped = kept._replace(values=apply(kept.values))
                for step in self.after:
                    mapped = step(mapped)
                out[slice(None) if is_whole else np.asarray(kept.rows) - whole.rows[0]] = (
                    mapped.values
                )
            if stop % chunk_rows == 0 or stop == rows.stop:
                if self.sink:
                    self.sink.write(first, chunk[: stop - first])
                else:
                    returned.append((first, chunk[: stop - first]))
                    chunk = np.empty_like(chunk)
                first = stop
        return Chunks(returned)
