"""NMSE and the explained fraction of the variance, for training rows and for any others."""

import numpy as np

from streamelm.model.state import FitState
from streamelm.stats.moments import Moments, Scaling


def error_metrics(
    moments: Moments, scaling: Scaling, residual: float, size: float = 1
) -> dict[str, float]:
    """From a row's mean squared error on the scaled data, over `size` to keep it in range."""
    mean, scale = scaling.mean, scaling.scale * size
    variance = np.sum((moments.std / scale) ** 2)
    span = ((moments.high - mean) / scale).max() - ((moments.low - mean) / scale).min()
    residual = max(0.0, residual)
    return {
        "nmse": float(size * residual / len(mean) / span) if span else 0.0,
        "explained": float(1 - residual / variance) if variance else 1.0,
    }


def training_metrics(state: FitState, explained: float, size: float = 1) -> dict[str, float]:
    """The same, from how far the fit lowers the scaled data's sum of squares."""
    moments, (mean, scale) = state.moments, state.scaling
    squares = np.sum(
        np.hypot(moments.std / scale / size, (moments.mean - mean) / scale / size) ** 2
    )
    return error_metrics(moments, state.scaling, squares - explained / state.n_rows, size)
