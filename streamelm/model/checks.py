"""Whether a model that was read is sound. The kernels would not notice, and would give numbers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamelm.matrices import is_finite
from streamelm.model.state import Model
from streamelm.records import to_json
from streamelm.stats.products import ClassScatter, CrossProducts, HiddenRows

type Shape = tuple[int | None, ...]  # None for any size


def _shapes(model: Model) -> Iterator[tuple[str, Any, Shape]]:
    """Each array's name, the array or None, and the shape that the others imply for it."""
    solution, encoder, columns = model.solution, model.context.encoder, model.sums.columns
    width = model.reducer.n_components if model.reducer else len(model.kept_columns)
    sample = model.context.sample
    for moments in (solution.mean, solution.scale, sample.mean, sample.std, *columns.arrays()):
        yield "the columns' moments", moments, (width,)
    yield "components", solution.components, (model.n_components, width)
    yield "variances", solution.variances, (model.n_components,)
    yield "shares", solution.shares, (model.n_components,)
    nodes = len(encoder.bias) if encoder else width
    if encoder:
        yield "the encoder", encoder.pattern, (width, nodes)
        yield "the encoder", encoder.mean, (width,)
        yield "the encoder", encoder.scale, (width,)
    outputs = width if solution.intercept is None else len(solution.intercept)
    yield "beta", solution.beta, (nodes, outputs)
    yield "classes", model.classes, (None if solution.intercept is None else outputs,)
    products = model.sums.products
    if isinstance(products, CrossProducts):
        yield "gram", products.gram, (nodes, nodes)
        yield "cross", products.cross, (nodes, len(products.right_sum))
        yield "left_sum", products.left_sum, (nodes,)
    elif isinstance(products, HiddenRows):
        yield "hidden", products.hidden, (len(products.roots), nodes)
    elif isinstance(products, ClassScatter):
        yield "class_sums", products.class_sums, (width, len(products.class_rows))


def check_model(model: Model) -> None:
    """Raises a ValueError that names the flaw."""
    for name, array, shape in _shapes(model):
        sizes = () if array is None else zip(array.shape, shape, strict=True)
        if any(wanted not in (None, size) for size, wanted in sizes):
            raise ValueError(f"the shape of {name} does not agree with the rest")
    arrays: dict[str, Any] = {}
    to_json(
        {"": model.solution, "context": model.context, "steps": model.steps, "sums": model.sums},
        "",
        arrays,
    )
    for key, array in arrays.items():
        is_checked = isinstance(array, np.ndarray) and key != "variances"  # which may overflow
        if is_checked and not is_finite(array):
            raise ValueError(f"{key} is not finite")
    if not (model.solution.scale > 0).all() or model.n_rows < 1:
        raise ValueError("its scale, or its count of rows, is not positive")
