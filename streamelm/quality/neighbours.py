"""A bounded sample of some data, and how many of its nearest neighbours the codes keep."""

from functools import cached_property

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.sampling import sample_size
from streamelm.jobs.prepare import as_model_sees
from streamelm.matrices import Matrix, dense
from streamelm.methods.registry import method_of
from streamelm.model.state import Model
from streamelm.quality.reconstruction import applied

NEIGHBOURS = 10


def nearest_neighbours(rows: Matrix) -> np.ndarray:
    """For each row, the numbers of its nearest others. Dense rows are centred in place."""
    if isinstance(rows, np.ndarray):
        rows -= rows.mean(0)
    squares = np.vecdot(rows, rows) if isinstance(rows, np.ndarray) else (rows * rows).sum(1)
    count = min(NEIGHBOURS, rows.shape[0] - 1)
    found = []
    for start in range(0, rows.shape[0], 256):
        distances = squares - 2 * dense(rows[start : start + 256] @ rows.T)
        own = np.arange(len(distances))
        distances[own, start + own] = np.inf
        found.append(np.argpartition(distances, max(0, count - 1), axis=1)[:, :count].copy())
    return np.concatenate(found)


class SampledRows:
    """As models with the schema and the steps of `model` see them."""

    def __init__(self, model: Model, data: Dataset, engine: Engine, seed: int) -> None:
        rows = as_model_sees(data, model)
        cells = min(rows.n_rows, sample_size(rows)) * rows.format.cells
        engine.hold(
            "neighbours",
            cells * (40 if rows.format.is_sparse else rows.format.dtype.itemsize + 8) + (32 << 20),
        )
        self.batch = engine.sample(rows, Cost.of_reading(rows), seed)
        self._names = data.labels and data.labels.names
        self._neighbours: dict[str, np.ndarray] = {}

    @cached_property
    def labels(self) -> np.ndarray | None:
        if self.batch.labels is None:
            return None
        first = self.batch.labels[:, 0]
        return first if self._names is None else self._names[first]

    def codes(self, model: Model) -> np.ndarray:
        return applied([method_of(model).transform(model)], self.batch.values)

    def recall(self, model: Model, scale: str) -> float | None:
        """The fraction of each row's nearest neighbours, in the scaled data, that its code keeps."""
        kind = "feature" if scale == "feature" else "global"
        if kind not in self._neighbours:
            values, unit = self.batch.values, model.moments.standardizer(kind).unit
            scaled = (
                values / unit if isinstance(values, np.ndarray) else (values * (1 / unit)).tocsr()
            )
            self._neighbours[kind] = nearest_neighbours(scaled)
        wanted, found = self._neighbours[kind], nearest_neighbours(self.codes(model))
        return (
            float((wanted[:, :, None] == found[:, None, :]).any(2).mean()) if wanted.size else None
        )
