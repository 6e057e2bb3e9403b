"""How good a reducer is. Each metric streams, or takes a bounded sample."""

from typing import Any

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.engine.engine import Engine
from streamelm.jobs.prepare import as_model_sees
from streamelm.matrices import Matrix
from streamelm.methods.metrics import explained_fraction
from streamelm.methods.registry import method_of
from streamelm.model.state import Model
from streamelm.quality.neighbours import SampledRows
from streamelm.quality.reconstruction import reconstruction_metrics


def sparsity(components: Matrix) -> float:
    """‖w‖₂ / ‖w‖₁, averaged over the components that are not 0. Higher is sparser."""
    ones = np.asarray(abs(components).sum(1), float)
    twos = np.sqrt(np.asarray((components * components).sum(1), float))
    return float(np.mean(twos[ones > 0] / ones[ones > 0])) if ones.any() else 0.0


def reducer_metrics(
    model: Model, data: Dataset, sample: SampledRows, engine: Engine, scale: str, metric: str
) -> dict[str, float | None]:
    """Those that need no labels, on this scale."""
    solution = model.solution
    cells = 0 if solution.components is None else solution.components.shape[0] * model.n_features
    engine.hold("model", model.n_bytes + 32 * cells)  # and what its pseudo-inverse takes
    metrics = reconstruction_metrics(model, as_model_sees(data, model), engine, scale)
    if solution.components is not None:
        metrics["sparsity"] = sparsity(solution.components)
    return metrics | {"recall": sample.recall(model, scale, metric)}


def by_size(model: Model) -> list[dict[str, Any]]:
    """The training error and the sparsity of `refit` with 1, 2, 5, 10, … outputs."""
    count = model.n_components
    steps = [step * 10**power for power in range(7) for step in (1, 2, 5)]
    sizes = [size for size in steps if size < count and size <= model.n_features]
    ordered = method_of(model).in_order(model, max(sizes)) if sizes else model.solution
    if ordered is None or "nmse" not in model.metrics:
        return []

    def row(size: int, explained: float, components: Matrix) -> dict[str, Any]:
        errors = model.training_error(explained)
        return {"method": model.method, "L": size, **errors, "sparsity": sparsity(components)}

    shares = np.cumsum(ordered.shares) if ordered.shares is not None else np.empty(0)
    return [
        *(
            row(size, explained_fraction(model, shares[size - 1]), ordered.projection[:size])
            for size in sizes
        ),
        row(count, model.metrics["explained"], model.solution.projection),
    ]
