"""A bounded sample of some data, and how many of its nearest neighbours the codes keep."""

from functools import cached_property

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.sampling import sample_size
from streamelm.errors import UsageError
from streamelm.jobs.prepare import as_model_sees, encoding
from streamelm.matrices import Matrix, dense, with_unit_rows
from streamelm.model.state import Model
from streamelm.options import METRICS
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
        return applied(encoding(model), self.batch.values)

    def _compared(self, model: Model, kind: str) -> Matrix:
        """The rows, such that Euclidean distances between them rank as the metric does."""
        values = self.batch.values
        if kind != "cosine":
            unit = model.moments.standardizer(kind).unit
            return (
                values / unit if isinstance(values, np.ndarray) else (values * (1 / unit)).tocsr()
            )
        if isinstance(values, np.ndarray):
            return with_unit_rows(values.astype(float))
        lengths = np.sqrt(values.astype(float).power(2).sum(1))
        return (values * (1 / np.where(lengths > 0, lengths, 1))[:, None]).tocsr()

    def recall(self, model: Model, scale: str, metric: str) -> float | None:
        """The fraction of each row's nearest neighbours that its code keeps.

        Distances are those of the scaled data, and angles those of the data as it is.
        """
        kind = metric if metric == "cosine" else "feature" if scale == "feature" else "global"
        if kind not in self._neighbours:
            self._neighbours[kind] = nearest_neighbours(self._compared(model, kind))
        codes = with_unit_rows(self.codes(model)) if metric == "cosine" else self.codes(model)
        wanted, found = self._neighbours[kind], nearest_neighbours(codes)
        return (
            float((wanted[:, :, None] == found[:, None, :]).any(2).mean()) if wanted.size else None
        )


def metric_for(asked: str | None, *, normalizes: bool) -> str:
    if asked not in (None, *METRICS):
        raise UsageError(f"`--metric` must be {' or '.join(METRICS)}, not {asked!r}.")
    return asked or ("cosine" if normalizes else "euclidean")
