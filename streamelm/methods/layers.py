"""Rows through a chain of layers: the map step of every projection and network."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamelm.compute.blas import Arithmetic
from streamelm.compute.frame import Affine, Frame
from streamelm.encoder import ACTIVATIONS, Layer
from streamelm.engine.plan import Cost
from streamelm.io.source import Source


def linear_layer(weights: Any, bias: np.ndarray) -> Layer:
    return Layer(np.zeros(weights.shape[0]), np.ones(weights.shape[0]), weights, 1.0, bias)


@dataclass(frozen=True, eq=False)
class Stage:
    """A layer, made ready for rows in a frame. It gives the activation's core."""

    frame: Frame
    affine: Affine
    activation: str
    radial: float = 0.0

    @classmethod
    def of(cls, layer: Layer, frame: Frame) -> "Stage":
        frame = Frame(layer.mean, layer.scale) if layer.radial else frame
        radial = layer.radial * ACTIVATIONS[layer.activation].slope
        return cls(frame, layer.affine(frame), layer.activation, radial)

    def bind(self, arithmetic: Arithmetic, *, may_round: bool = False) -> Callable[[Any], Any]:
        """A function of a block. Rounding would flip the signs that hardlim looks at."""
        may_round = may_round and self.activation != "hardlim"
        project = arithmetic.projection(self.affine, may_round=may_round)

        def apply(block: Any) -> Any:
            z = project(block)
            if self.radial:
                z += arithmetic.put(self.radial * block.moments.row_squares)[:, None]
            return ACTIVATIONS[self.activation].core(z)

        return apply


@dataclass(frozen=True, eq=False)
class Chain:
    """A map step."""

    stages: tuple[Stage, ...]

    @classmethod
    def of(cls, frame: Frame, *layers: Layer) -> "Chain":
        """`frame` lies near the centre of the rows that will come."""
        stages, before = [], ACTIVATIONS["linear"]
        for layer in layers:  # each gets the core of the one before, and makes up the difference
            mean, scale = (layer.mean - before.offset) / before.gain, layer.scale / before.gain
            stages.append(Stage.of(dataclasses.replace(layer, mean=mean, scale=scale), frame))
            frame, before = Frame.identity(len(layer.bias)), ACTIVATIONS[layer.activation]
        return cls(tuple(stages))

    @property
    def width(self) -> int:
        return len(self.stages[-1].affine.bias)

    def cost(self, source: Source) -> Cost:
        shapes = [stage.affine.weights.shape for stage in self.stages]
        weights = sum(stage.affine.weights.size for stage in self.stages)
        shapes[0] = (source.row_cells, shapes[0][1])
        flops, cells = 2 * sum(map(math.prod, shapes)), sum(map(sum, shapes))
        return Cost(flops, cells, task_bytes=8 * weights, shared_bytes=24 * weights)

    def bind(self, arithmetic: Arithmetic) -> Callable[[Any], np.ndarray]:
        bound = [(stage.frame, stage.bind(arithmetic)) for stage in self.stages]
        last = ACTIVATIONS[self.stages[-1].activation]

        def apply(values: Any) -> np.ndarray:
            for frame, stage in bound:
                values = stage(arithmetic.block(values, frame))
            if (last.gain, last.offset) != (1, 0):
                values = last.offset + last.gain * values
            return arithmetic.get(values)

        return apply
