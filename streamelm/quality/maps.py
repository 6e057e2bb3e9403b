"""Lay the columns of a grid out as a map is drawn."""

import numpy as np

from streamelm.data.schema import Schema
from streamelm.preprocess.weights import is_latitude


def _rise(values: np.ndarray, axis: int) -> float:
    """From the first line along `axis` to the last."""
    return float(np.nanmean(values.take(-1, axis) - values.take(0, axis)))


def upright_columns(schema: Schema) -> np.ndarray | None:
    """The columns' numbers as an image with north at the top; None for a grid that is no map.

    Further axes, such as levels, go side by side.
    """
    shape, coordinates = tuple(schema.row_sizes.values()), schema.coordinates
    numeric = {name: each for name, each in coordinates.items() if each.values.dtype.kind in "iuf"}
    northward = [each for name, each in numeric.items() if is_latitude(name, each)] or [
        each
        for each in numeric.values()
        if each.attributes.get("axis", "").upper() == "Y"
        or each.attributes.get("standard_name") == "projection_y_coordinate"
    ]
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if not northward or len(axes) < 2:
        return None
    north = northward[0].spread(schema.row_sizes).reshape(shape).astype(float)
    vertical = max(axes, key=lambda axis: abs(_rise(north, axis)))
    others = [axis for axis in axes if axis != vertical]
    horizontal = max(reversed(others), key=shape.__getitem__)
    columns = np.arange(schema.n_features).reshape(shape)
    if _rise(north, vertical) > 0:
        columns = np.flip(columns, vertical)
    east = numeric.get(list(schema.row_sizes)[horizontal])
    if east and np.median(np.diff(east.values.astype(float))) < 0:  # a longitude may wrap around
        columns = np.flip(columns, horizontal)
    return np.moveaxis(columns, (vertical, horizontal), (0, -1)).reshape(shape[vertical], -1)
