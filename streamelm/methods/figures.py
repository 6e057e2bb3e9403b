"""How well a model fits the rows that it was made from, by the sums alone."""

import numpy as np

from streamelm.model import Tally


def _spread(tally: Tally, size: float) -> tuple[float, float, float]:
    """A scaled row's mean variance and squares, and the range of the values, all over `size`."""
    moments = tally.moments
    mean, scale = moments.scaling(tally.basis.scale)
    scale = scale * size
    variance = np.sum((moments.deviation / scale) ** 2)
    span = ((moments.high - mean) / scale).max() - ((moments.low - mean) / scale).min()
    return variance, variance + np.sum(((moments.mean - mean) / scale) ** 2), span


def residual_figures(tally: Tally, residual: float, size: float = 1) -> dict[str, float]:
    """NMSE and the share of variance, from the squared errors of the scaled data over `size`."""
    (variance, _, span), residual = _spread(tally, size), max(0.0, residual) / tally.rows
    return {
        "nmse": float(size * residual / tally.layout.width / span) if span else 0.0,
        "explained": float(1 - residual / variance) if variance else 1.0,
    }


def error_figures(tally: Tally, explained: float, size: float = 1) -> dict[str, float]:
    """The same, from how far the fit lowers the data's squares."""
    return residual_figures(tally, tally.rows * _spread(tally, size)[1] - explained, size)
