"""A source whose rows are reduced as they are read, so that nothing is written in between."""

import copy
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamelm.compute.choice import ArithmeticChoice, precision_for
from streamelm.engine.plan import block_rows_for, is_small
from streamelm.engine.tasks import mapped_rows
from streamelm.io.source import Inventory, Layout, Source


class Reduced(Source):
    def __init__(self, inner: Source, step: Any) -> None:
        kept = (
            "name",
            "chunk_rows",
            "locations",
            "is_shared",
            "is_remote",
            "is_in_memory",
            "drops_rows",
            "split",
            "is_strict",
            "labels",
        )
        vars(self).update({name: getattr(inner, name) for name in kept})
        self.inner, self.step, cost = copy.copy(inner), step, step.cost(inner)
        self.inner.labels = self.inner.split = None
        self.layout = Layout((step.width,), (inner.rows,))
        self.dtype = np.result_type(inner.dtype, np.float32)
        self._slab_rows, self._block_rows = inner.slab_rows(1 << 22), block_rows_for(cost)
        self.chunk_bytes = (
            max(inner.chunk_bytes, self._slab_rows * inner.row_bytes) + cost.task_bytes // 4
        )
        precision = precision_for(self.dtype, "auto")
        self._choice = ArithmeticChoice(precision, 1, is_small(inner, cost), inner.is_sparse)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_threads"}

    @property
    def identity(self) -> Any:
        return self.step, self.inner.layout, self.inner.identity

    def _mapped(self, rows: range) -> Iterator[np.ndarray]:
        mine = vars(self).setdefault(
            "_threads", threading.local()
        )  # a bound step has its own buffers
        if not hasattr(mine, "apply"):
            mine.apply = self.step.bind(self._choice.make())
        return mapped_rows(
            self.inner, rows, self._block_rows, self._slab_rows, mine.apply, self.width, self.dtype
        )

    def stream(self, rows: range, slab_rows: int | None = None) -> Iterator[np.ndarray]:
        return self._mapped(rows)

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.concatenate(list(self._mapped(range(start, stop))))

    def inventory(self) -> Inventory:
        return self.inner.inventory()
