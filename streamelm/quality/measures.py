"""How good a model is on some data. Each measure streams, or takes a bounded sample."""

from functools import cached_property
from typing import Any

import numpy as np

from streamelm.compute.blas import dense
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.io.source import Source
from streamelm.jobs.matching import matched, stored_chunks_note
from streamelm.methods.table import method_of
from streamelm.model import Model
from streamelm.quality.reconstruction import applied, errors
from streamelm.quality.scoring import judge, score, split

NEIGHBOURS = 10
NODES = 1000  # of the network that judges a reduction


def sparsity(components: Any) -> float:
    """‖w‖₂ / ‖w‖₁, averaged over the components that are not 0. Higher is sparser."""
    ones = np.asarray(abs(components).sum(1), float)
    twos = np.sqrt(np.asarray((components * components).sum(1), float))
    return float(np.mean(twos[ones > 0] / ones[ones > 0])) if ones.any() else 0.0


def neighbours(rows: Any) -> np.ndarray:
    """For each row, the numbers of its nearest others."""
    rows = rows - rows.mean(0) if isinstance(rows, np.ndarray) else rows
    count, squares = min(NEIGHBOURS, rows.shape[0] - 1), np.asarray((rows * rows).sum(1))
    found = []
    for start in range(0, rows.shape[0], 256):
        distances = squares - 2 * dense(rows[start : start + 256] @ rows.T)
        own = np.arange(len(distances))
        distances[own, start + own] = np.inf
        found.append(np.argpartition(distances, max(0, count - 1), axis=1)[:, :count].copy())
    return np.concatenate(found)


def recall(wanted: np.ndarray, found: np.ndarray) -> float | None:
    return float((wanted[:, :, None] == found[:, None, :]).any(2).mean()) if wanted.size else None


class Sample:
    """A bounded sample of some data, as models of one layout see it."""

    def __init__(self, model: Model, source: Source, engine: Engine, seed: int) -> None:
        rows = matched(source, model.tally)
        self.batch = engine.sample(
            rows, Cost(rows.row_cells, rows.row_cells, needs_kernels=False), seed
        )
        self.names = source.labels and source.labels.names
        self._neighbours: dict[str, np.ndarray] = {}

    @cached_property
    def labels(self) -> np.ndarray | None:
        if self.batch.labels is None:
            return None
        first = self.batch.labels[:, 0]
        return first if self.names is None else self.names[first]

    def codes(self, model: Model) -> np.ndarray:
        return applied([method_of(model.tally).transform(model)], self.batch.values)

    def recall(self, model: Model, scale_kind: str) -> float | None:
        """The share of each row's nearest neighbours, in the scaled data, that its code keeps."""
        kind = "feature" if scale_kind == "feature" else "global"
        if kind not in self._neighbours:
            values, unit = self.batch.values, model.tally.moments.frame(kind).unit
            self._neighbours[kind] = neighbours(
                values / unit if isinstance(values, np.ndarray) else (values * (1 / unit)).tocsr()
            )
        return recall(self._neighbours[kind], neighbours(self.codes(model)))


def measures(
    model: Model, source: Source, sample: Sample, engine: Engine, scale: str | None = None
) -> dict[str, Any]:
    """Those of a reducer that need no labels; on the model's own scale, unless one is given."""
    kind = model.tally.moments.chosen_scale(scale) if scale else model.tally.basis.scale
    result: dict[str, Any] = errors(model, matched(source, model.tally), engine, kind)
    if "components" in model.arrays:
        result["sparsity"] = sparsity(model.arrays["components"])
    return result | {"recall": sample.recall(model, kind)}


def evaluate(
    model: Model, source: Source, engine: Engine, *, nodes: int = NODES, seed: int = 0
) -> tuple[dict[str, Any], Sample | None]:
    summary, method = model.summary(), method_of(model.tally)
    result = {"method": method.name, "L": summary["L"], "rows": source.rows}
    notes = list(filter(None, [stored_chunks_note(source)]))
    if "beta" in model.arrays and method.uses_labels:
        return result | score(model, source, engine) | {"notes": notes}, None
    sample = Sample(model, source, engine, seed)
    result |= measures(model, source, sample, engine)
    if source.labels:
        result |= judge(model, *split(source, seed), engine, nodes, seed)
        if method.uses_labels:
            notes.append(
                f"{method.name} learns from labels, so the accuracy is too high on rows that "
                "it was fitted on."
            )
    return result | {"notes": notes}, sample


def by_size(model: Model) -> list[dict[str, Any]]:
    """The training error and the sparsity of `refit` with 1, 2, 5, 10, … components."""
    method, count = method_of(model.tally), model.summary()["L"]
    sizes = [
        step * 10**power for power in range(7) for step in (1, 2, 5) if step * 10**power < count
    ]
    smaller = [method.smaller(model, size) for size in sizes]
    if "nmse" not in model.figures or None in smaller:
        return []
    return [
        {
            "method": method.name,
            "L": size,
            "nmse": held.figures["nmse"],
            "explained": held.figures["explained"],
            "sparsity": sparsity(held.arrays["components"]),
        }
        for size, held in zip([*sizes, count], [*smaller, model], strict=True)
        if held
    ]
