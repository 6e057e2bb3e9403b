"""The random weights of encoders and projections."""

import numpy as np

from streamelm.model.layers import Layer
from streamelm.stats.moments import Moments

BIAS_SPREAD = 0.5
FEW_COLUMNS = 16  # up to which ternary weights give too few directions


def density_for(density: float | str, inputs: int) -> float:
    return 1 / np.sqrt(inputs) if density == "sqrt" else float(density)


def sparse_weights(
    rng: np.random.Generator, inputs: int, nodes: int, density: float = 1 / 3
) -> tuple[np.ndarray, float]:
    """+1, 0 or −1, as a pattern and the gain that makes their variance 1/L.

    A density of 1/3 gives equation 34: √(3/L) × (+1, 0, −1) with chances 1/6, 2/3, 1/6.
    """

    def draw(columns: int) -> np.ndarray:
        if density == 1 / 3:
            die = rng.integers(6, size=(inputs, columns), dtype=np.uint8)
            return (die == 0).view(np.int8) - (die == 1).view(np.int8)
        weights = np.zeros((inputs, columns), np.int8)
        for column, count in enumerate(np.maximum(1, rng.binomial(inputs, density, columns))):
            places = rng.choice(inputs, count, replace=False, shuffle=False)
            weights[places, column] = 2 * rng.integers(2, size=count) - 1
        return weights

    pattern = draw(nodes)
    while len(blind := np.flatnonzero(~pattern.any(0))):  # likely only with few inputs
        pattern[:, blind] = draw(len(blind))
    return pattern, float(np.sqrt(1 / (density * nodes)))


def sparse_bias(rng: np.random.Generator, nodes: int) -> np.ndarray:
    return np.sqrt(3 / nodes) * rng.choice([-1, 0, 0, 0, 0, 1], nodes)


def orthogonal_weights(rng: np.random.Generator, inputs: int, nodes: int) -> np.ndarray:
    """Equation 20: orthonormal columns, or rows where there are more nodes than inputs."""
    from streamelm.linalg.eigen import orthonormal_columns

    basis = orthonormal_columns(rng.standard_normal((min(inputs, nodes), max(inputs, nodes))).T)
    return np.ascontiguousarray(basis if nodes <= inputs else basis.T)


def additive_layer(
    rng: np.random.Generator, moments: Moments, scale: str, nodes: int, activation: str
) -> Layer:
    """A random hidden layer, scaled so that a node's input has unit variance."""
    origin = moments.standardizer(scale)
    variances = (moments.std / origin.unit) ** 2
    if len(variances) <= FEW_COLUMNS:
        pattern, power = rng.standard_normal((len(variances), nodes)), 1.0
    else:
        pattern, power = sparse_weights(rng, len(variances), nodes)[0], 1 / 3
    if scale == "feature":  # a constant column has no unit, so it gets no weight until it varies
        pattern[variances == 0] = 0
    gain = float(1 / np.sqrt(power * variances.sum() or 1))
    bias = BIAS_SPREAD * rng.standard_normal(nodes)
    return Layer(origin.shift, origin.unit, pattern, gain=gain, bias=bias, activation=activation)


def unit_bias(rng: np.random.Generator, nodes: int) -> np.ndarray:
    bias = rng.standard_normal(nodes)
    return bias / np.linalg.norm(bias)
