"""A layer, g((x − mean) / scale @ weights + bias), and the random ones that serve as encoders."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamelm.compute.frame import Affine, Frame, row_times


class Activation(NamedTuple):
    """g(z) = offset + gain × core(slope × z). Only `core` costs a pass over a block, in place."""

    core: Callable[[Any], Any]
    slope: float = 1
    gain: float = 1
    offset: float = 0


def _step(z: Any) -> Any:
    z[...] = z >= 0
    return z


ACTIVATIONS = {
    "sigmoid": Activation(lambda z: np.tanh(z, out=z), slope=0.5, gain=0.5, offset=0.5),
    "linear": Activation(lambda z: z),
    "tanh": Activation(lambda z: np.tanh(z, out=z)),
    "relu": Activation(lambda z: np.maximum(z, 0, out=z)),
    "hardlim": Activation(_step),
    "sine": Activation(lambda z: np.sin(z, out=z)),
    "gaussian": Activation(lambda z: np.exp(z, out=z), slope=-1),
    "multiquadric": Activation(lambda z: np.sqrt(np.add(z, 1, out=z), out=z)),
}
RADIAL = ("gaussian", "multiquadric")


def _with_rows_scaled(weights: Any, factors: np.ndarray) -> Any:
    scaled = weights * factors[:, None]
    return scaled if isinstance(scaled, np.ndarray) else scaled.tocsr()


@dataclass(frozen=True, eq=False)
class Layer:
    """The weights are held as `pattern` × `gain`, so that ternary ones take a byte each."""

    mean: np.ndarray
    scale: np.ndarray
    pattern: Any  # an array, or a CSR array
    gain: float
    bias: np.ndarray
    activation: str = "linear"
    radial: float = 0.0  # times ‖(x − mean) / scale‖², is added too: that makes nodes radial

    @cached_property
    def weights(self) -> np.ndarray:
        return self.pattern * self.gain

    def affine(self, frame: Frame) -> Affine:
        """From rows in `frame` to the argument of the activation's core."""
        slope = ACTIVATIONS[self.activation].slope
        offset, ratio = (frame.shift - self.mean) / self.scale, frame.unit / self.scale
        bias = slope * (self.bias + self.gain * row_times(offset, self.pattern))
        if (ratio == ratio[0]).all():
            return Affine(self.pattern, float(slope * self.gain * ratio[0]), bias)
        return Affine(_with_rows_scaled(self.pattern, ratio), slope * self.gain, bias)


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
    from streamelm.compute.solvers import orthonormal_columns

    basis = orthonormal_columns(rng.standard_normal((min(inputs, nodes), max(inputs, nodes))).T)
    return np.ascontiguousarray(basis if nodes <= inputs else basis.T)


def unit_bias(rng: np.random.Generator, nodes: int) -> np.ndarray:
    bias = rng.standard_normal(nodes)
    return bias / np.linalg.norm(bias)
