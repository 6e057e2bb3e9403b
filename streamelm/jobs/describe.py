"""What `info` says of data and of a model."""

from collections.abc import Callable
from typing import Any

from streamelm.data.dataset import Dataset
from streamelm.errors import for_python
from streamelm.methods.registry import Trait, method_of
from streamelm.model.state import Model


def _column_names(model: Model) -> list[str]:
    """Less those that a step leaves out."""
    names = model.schema.feature_names
    if names and any(step.selects is not None for step in model.steps):
        return [names[i] for i in model.kept_columns]
    return list(model.schema.columns or ())


def notes_on(model: Model) -> list[str]:
    """Those from the last rows that were added, and those on the model as it is solved now."""
    method, count = method_of(model), model.n_components
    notes = [*model.notes, *method.remarks(model)]
    if method.has(Trait.INVERSE) and count > model.n_features:
        remedy = (
            f" For a few outputs from as many nodes, use `--hidden {count}` and a smaller `--L`."
        )
        notes.append(
            f"The {count:,} outputs are more than the {model.n_features:,} columns, so the codes "
            f"are larger than the rows.{remedy if hasattr(model.settings, 'n_hidden') else ''}"
        )
    return notes


def describe_model(model: Model, spell: Callable[[str], str] = for_python) -> dict[str, Any]:
    """Plain values, under the names that the command line uses."""
    settings = dict(vars(model.settings))
    del settings["n_components"]
    summary = {
        "method": model.method,
        "rows": model.n_rows,
        "features": model.n_features,
        "row_shape": [model.n_features] if model.reducer else list(model.schema.layout.row_shape),
        "columns": _column_names(model),
        "always_missing": len(model.missing_columns),
        "L": model.n_components,
        "seed": settings.pop("random_state"),
        **settings,
        "scale": model.context.scale,
        **{name: list(v) if isinstance(v, tuple) else v for name, v in model.metrics.items()},
    }
    if "nmse" in summary:
        summary["error_of"] = "decoder" if method_of(model).has(Trait.DECODER) else "codes"
    files = [holding.name for holding in model.holdings if holding.stop and holding.place]
    if len(files) > 1:
        summary["inputs"] = files
    if model.classes is not None:
        summary["classes"] = model.classes.tolist()
    if model.reducer:
        summary["reducer"] = model.reducer.method
    return summary | {"notes": list(map(spell, notes_on(model)))}


def describe_data(data: Dataset) -> dict[str, Any]:
    absence, rows, layout = data.source.absence(), data.format, data.schema.layout
    chunk_rows = data.source.storage.chunk_rows
    return {
        "data": data.name,
        "inputs": data.input_names,
        "rows": data.n_rows,
        "features": rows.n_features,
        "shape": list(layout.shape),
        "sample_axes": list(layout.sample_axes),
        "dtype": str(rows.dtype),
        "sparse": rows.is_sparse,
        "density": rows.values_per_row and rows.values_per_row / rows.n_features,
        "columns": list(data.schema.columns or ()),
        "unused_columns": data.unused_columns,
        "labels": data.labels and data.labels.source.name,
        "chunk_rows": chunk_rows if chunk_rows > 1 else None,
        "chunks": absence.n_chunks or None,
        "absent_chunks": absence.n_absent if absence.n_chunks else None,
        "absent_rows": len(absence.rows) or None,
    }
