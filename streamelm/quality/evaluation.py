"""`evaluate`: measure one model on some data."""

from typing import Any

from streamelm.data.dataset import Dataset
from streamelm.engine.engine import Engine
from streamelm.jobs.prepare import without_absent_rows
from streamelm.methods.registry import Trait, method_of
from streamelm.model.state import Model
from streamelm.quality.metrics import by_size, reducer_metrics
from streamelm.quality.neighbours import SampledRows, metric_for
from streamelm.quality.report import Report
from streamelm.quality.scoring import baseline, judge, score, split


def evaluate(
    model: Model,
    data: Dataset,
    engine: Engine,
    report: Report | None,
    *,
    nodes: int,
    seed: int,
    metric: str | None,
) -> dict[str, Any]:
    """`data` is aligned to the model's schema. A network of `nodes` nodes judges the codes."""
    method, metric = method_of(model), metric_for(metric, normalizes=model.normalizes)
    engine.hold("model", model.n_bytes)
    data, note = without_absent_rows(data, model.settings.missing)
    result: dict[str, Any] = {"method": method.name, "L": model.n_components, "rows": data.n_rows}
    notes = [note] if note else []
    sample, raw_scores = None, {}
    if method.has(Trait.PREDICT):
        result |= score(model, data, engine)
    else:
        sample = SampledRows(model, data, engine, seed)
        result |= reducer_metrics(model, data, sample, engine, model.context.scale, metric)
        result["metric"] = metric
    if sample and data.labels:
        result |= judge(model, *split(data, seed), engine, nodes=nodes, seed=seed)
        if report:
            raw_scores = baseline(model, *split(data, seed), engine, nodes=nodes, seed=seed)
        if method.has(Trait.LABELS):
            notes.append(
                f"{method.name} learns from labels, so the accuracy is too high on rows that it "
                "was fitted on."
            )
    data.check_unchanged()
    result["notes"] = notes
    if report:
        title, models = f"{method.name} on {data.name}", {method.name: model}
        report.write(title, [result], models, sample, raw_scores, training_curve=by_size(model))
    return result
