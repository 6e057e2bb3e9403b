"""Rows through a chain of layers: the map step of every projection and network."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamelm.backends.base import Backend
from streamelm.backends.choice import BackendChoice, precision_for
from streamelm.backends.standardizer import Standardizer
from streamelm.data.dataset import Dataset
from streamelm.data.source import RowFormat
from streamelm.data.steps import ValueStep
from streamelm.engine.plan import Cost, is_small
from streamelm.engine.tasks import MapStep
from streamelm.matrices import Matrix, with_unit_rows
from streamelm.model.layers import ACTIVATIONS, Layer, Stage
from streamelm.model.state import Model


def output_layer(model: Model, weights: Matrix, bias: np.ndarray | float = 0) -> Layer:
    """Applies `weights` and `bias`, and goes from the scaled data back to its own units."""
    mean, scale = model.solution.mean, model.solution.scale
    scaled = weights * scale
    return Layer.linear(
        scaled if isinstance(scaled, np.ndarray) else scaled.tocsr(), mean + bias * scale
    )


@dataclass(frozen=True, eq=False)
class Chain:
    stages: tuple[Stage, ...]

    @classmethod
    def of(cls, standardizer: Standardizer, *layers: Layer) -> Chain:
        """`standardizer` lies near the centre of the rows that will come."""
        stages = []
        before = ACTIVATIONS["linear"]
        for layer in layers:  # each gets the core of the one before, and makes up the difference
            mean, scale = (layer.mean - before.offset) / before.gain, layer.scale / before.gain
            stages.append(replace(layer, mean=mean, scale=scale).stage(standardizer))
            standardizer = Standardizer.identity(len(layer.bias))
            before = ACTIVATIONS[layer.activation]
        return cls(tuple(stages))

    @classmethod
    def back(cls, model: Model, weights: np.ndarray) -> Chain:
        """From codes to rows."""
        return cls.of(Standardizer.identity(len(weights)), output_layer(model, weights))

    @property
    def width(self) -> int:
        return len(self.stages[-1].affine.bias)

    def cost(self, rows: RowFormat) -> Cost:
        arrays = [stage.affine.weights for stage in self.stages]
        shapes = [array.shape for array in arrays]
        shapes[0] = (rows.cells, shapes[0][1])
        return Cost(
            flops_per_row=2 * sum(map(math.prod, shapes)),
            cells_per_row=sum(map(sum, shapes)),
            task_bytes=sum(8 * array.size for array in arrays),
            shared_bytes=sum(2 * array.size * array.dtype.itemsize for array in arrays),
            is_one_product=self._is_one_product(rows),
        )

    def _is_one_product(self, rows: RowFormat) -> bool:
        first, *others = self.stages
        weights = first.affine.weights
        has_floats = rows.dtype in (np.float32, np.float64) and weights.dtype.kind == "f"
        is_dense = isinstance(weights, np.ndarray) and not rows.is_sparse
        is_alone = not (others or first.radial)
        return has_floats and is_dense and is_alone and first.standardizer.is_near_zero

    def bind(self, backend: Backend) -> Callable[[Matrix], np.ndarray]:
        bound = [(stage.standardizer, stage.bind(backend)) for stage in self.stages]
        last = ACTIVATIONS[self.stages[-1].activation]

        def apply(values: Matrix) -> np.ndarray:
            for standardizer, stage in bound:
                values = stage(backend.block(values, standardizer))
            if (last.gain, last.offset) != (1, 0):
                values = last.offset + last.gain * values
            return backend.get(values)

        return apply


@dataclass(frozen=True, eq=False)
class Composed:
    """One map step, and then another."""

    first: MapStep
    second: MapStep

    @property
    def width(self) -> int:
        return self.second.width

    def cost(self, rows: RowFormat) -> Cost:
        between = RowFormat(self.first.width, rows.as_float().dtype)
        return self.first.cost(rows) + self.second.cost(between)

    def bind(self, backend: Backend) -> Callable[[Matrix], np.ndarray]:
        first, second = self.first.bind(backend), self.second.bind(backend)
        return lambda values: second(first(values))


@dataclass(frozen=True, eq=False)
class UnitLength:
    """Another map step, whose rows then get the length 1. A row of zeros stays so."""

    step: MapStep

    @property
    def width(self) -> int:
        return self.step.width

    def cost(self, rows: RowFormat) -> Cost:
        return self.step.cost(rows)

    def bind(self, backend: Backend) -> Callable[[Matrix], np.ndarray]:
        apply = self.step.bind(backend)
        return lambda values: with_unit_rows(apply(values))


@dataclass(frozen=True, eq=False)
class Project(ValueStep):
    """A dataset's step that reduces its rows as they are read, so nothing is written in between."""

    step: MapStep
    choice: BackendChoice
    held_bytes: int
    needs_blocks = True

    @classmethod
    def after(cls, data: Dataset, step: MapStep) -> Dataset:
        cost = step.cost(data.format)
        choice = BackendChoice(
            precision=precision_for(data.format.dtype, "auto"),
            in_numpy=is_small(data, cost),
            is_sparse=data.format.is_sparse,
        )
        return data.with_steps(cls(step, choice, cost.task_bytes + cost.shared_bytes))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_threads"}

    @cached_property
    def _threads(self) -> threading.local:
        """A bound step has buffers of its own."""
        return threading.local()

    @property
    def task_bytes(self) -> int:
        return self.held_bytes

    def format(self, rows: RowFormat) -> RowFormat:
        return RowFormat(self.step.width, rows.as_float().dtype)

    def convert(self, values: Matrix) -> np.ndarray:
        own = self._threads
        if not hasattr(own, "apply"):
            own.apply = self.step.bind(self.choice.make())
        return own.apply(values).astype(np.result_type(values.dtype, np.float32))
