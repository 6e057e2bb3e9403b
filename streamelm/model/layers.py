"""A layer, g((x − mean) / scale @ weights + bias)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamelm.backends.base import Backend, Block, DeviceArray, Projection
from streamelm.backends.standardizer import Affine, Standardizer
from streamelm.matrices import Matrix, row_times
from streamelm.records import Record


class Activation(NamedTuple):
    """g(z) = offset + gain × core(slope × z). Only `core` costs a pass over a block, in place."""

    core: Callable[[DeviceArray], DeviceArray]
    slope: float = 1
    gain: float = 1
    offset: float = 0


def _step(z: DeviceArray) -> DeviceArray:
    z[...] = z >= 0
    return z


def _tanh(z: DeviceArray) -> DeviceArray:
    return np.tanh(z, out=z)


ACTIVATIONS = {
    "sigmoid": Activation(_tanh, slope=0.5, gain=0.5, offset=0.5),
    "linear": Activation(lambda z: z),
    "tanh": Activation(_tanh),
    "relu": Activation(lambda z: np.maximum(z, 0, out=z)),
    "hardlim": Activation(_step),
    "sine": Activation(lambda z: np.sin(z, out=z)),
    "gaussian": Activation(lambda z: np.exp(z, out=z), slope=-1),
    "multiquadric": Activation(lambda z: np.sqrt(np.add(z, 1, out=z), out=z)),
}


def _with_rows_scaled(weights: Matrix, factors: np.ndarray) -> Matrix:
    scaled = weights * factors[:, None]
    return scaled if isinstance(scaled, np.ndarray) else scaled.tocsr()


@dataclass(frozen=True, eq=False)
class Layer(Record, kind="layer"):
    """The weights are held as `pattern` × `gain`, so that ternary ones take a byte each."""

    is_all_arrays = True

    mean: np.ndarray
    scale: np.ndarray
    pattern: Matrix
    gain: float
    bias: np.ndarray
    activation: str = "linear"
    radial: float = 0.0  # times ‖(x − mean) / scale‖², is added too: that makes nodes radial

    @classmethod
    def linear(cls, weights: Matrix, bias: np.ndarray) -> Layer:
        return cls(
            np.zeros(weights.shape[0]), np.ones(weights.shape[0]), weights, gain=1.0, bias=bias
        )

    @cached_property
    def weights(self) -> Matrix:
        return self.pattern * self.gain

    def first_nodes(self, count: int) -> Layer:
        return replace(self, pattern=self.pattern[:, :count], bias=self.bias[:count])

    def stage(self, standardizer: Standardizer) -> Stage:
        """Made ready for rows that come in this way. Radial nodes need their own."""
        standardizer = Standardizer(self.mean, self.scale) if self.radial else standardizer
        slope = ACTIVATIONS[self.activation].slope
        offset = (standardizer.shift - self.mean) / self.scale
        ratio = standardizer.unit / self.scale
        bias = slope * (self.bias + self.gain * row_times(offset, self.pattern))
        if (ratio == ratio[0]).all():
            affine = Affine(self.pattern, float(slope * self.gain * ratio[0]), bias)
        else:
            affine = Affine(_with_rows_scaled(self.pattern, ratio), slope * self.gain, bias)
        return Stage(standardizer, affine, self.activation, self.radial * slope)


@dataclass(frozen=True, eq=False)
class Stage:
    """From standardised rows to the core of a layer's activation."""

    standardizer: Standardizer
    affine: Affine
    activation: str = "linear"
    radial: float = 0.0

    def bind(self, backend: Backend, *, may_round: bool = False) -> Projection:
        """Rounding would flip the signs that hardlim looks at."""
        project = backend.projection(
            self.affine, may_round=may_round and self.activation != "hardlim"
        )

        def apply(block: Block) -> DeviceArray:
            z = project(block)
            if self.radial:
                z += backend.put(self.radial * block.moments.row_squares)[:, None]
            return ACTIVATIONS[self.activation].core(z)

        return apply


@dataclass(frozen=True, eq=False)
class HiddenLayer:
    """How a pass adds up H: less its value at the centre of the rows, to keep its digits."""

    stage: Stage
    core: Standardizer  # for what `stage` gives
    origin: Standardizer  # the same, for H itself

    @classmethod
    def of(cls, stage: Stage) -> HiddenLayer:
        activation, bias = ACTIVATIONS[stage.activation], stage.affine.bias
        if stage.activation == "linear":  # its bias need not be added only to be taken off
            unbiased = replace(stage, affine=replace(stage.affine, bias=0 * bias))
            return cls(
                unbiased, Standardizer.identity(len(bias)), Standardizer(bias, np.ones(len(bias)))
            )
        centre = activation.core(bias + stage.radial * len(stage.standardizer.shift))
        core = Standardizer.around(centre, 1 / activation.gain)
        return cls(
            stage,
            core,
            Standardizer(activation.offset + activation.gain * core.shift, np.ones(len(bias))),
        )

    def bind(self, backend: Backend, *, may_round: bool = True) -> Callable[[Block], Block]:
        if ACTIVATIONS[self.stage.activation].core is _tanh:  # a kernel may apply it as it rounds
            project = backend.projection(self.stage.affine, may_round=may_round)
            return lambda block: backend.tanh_block(project(block), self.core)
        encode = self.stage.bind(backend, may_round=may_round)
        return lambda block: backend.block(encode(block), self.core)
