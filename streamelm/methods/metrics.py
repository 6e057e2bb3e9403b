"""The explained fraction of the variance, on the training rows."""

import numpy as np

from streamelm.model.state import FitState
from streamelm.stats.moments import root_mean_square


def scaled_size(state: FitState) -> float:
    """The root mean square of the scaled data, which counts its mean where that is not taken off."""
    moments, (mean, scale) = state.moments, state.scaling
    return root_mean_square(np.hypot(moments.std, moments.mean - mean) / scale)


def sum_of_squares(state: FitState) -> float:
    """Of the scaled data, or 1 where it is 0 throughout."""
    return state.n_rows * state.n_features * (scaled_size(state) or 1) ** 2


def explained_fraction(state: FitState, share: float) -> float:
    """Of the variance, for a fit that takes this share off the scaled data's sum of squares."""
    std = root_mean_square(state.moments.std / state.scaling.scale)
    return float(1 - max(0.0, 1 - share) * (scaled_size(state) / std) ** 2) if std else 1.0
