"""Apply a model to rows: transform, inverse, reconstruct and predict."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamelm.backends.base import Backend
from streamelm.backends.choice import BackendChoice, precision_for
from streamelm.data.dataset import Dataset
from streamelm.data.opening import open_like
from streamelm.data.schema import Layout, Schema
from streamelm.data.steps import (
    BadValue,
    Batch,
    CheckFinite,
    PadColumns,
    SkipRows,
    Step,
    TakeColumns,
)
from streamelm.data.writers.outputs import Output
from streamelm.data.writers.sinks import MemorySink, Result, Sink, open_sink
from streamelm.engine.engine import Engine
from streamelm.engine.plan import block_rows_for
from streamelm.engine.tasks import MapStep, MapTask
from streamelm.errors import StreamelmError, UsageError
from streamelm.jobs.prepare import as_model_sees, checked_absence
from streamelm.matrices import Matrix
from streamelm.methods.registry import Trait, method_of, methods_with
from streamelm.model.state import Model
from streamelm.settings import RunSettings

if TYPE_CHECKING:
    import dask.array

FEW_CELLS = 1 << 22  # an array this small is mapped at once, with no plan

_TRAITS = {"transform": Trait.TRANSFORM, "inverse": Trait.INVERSE, "reconstruct": Trait.RECONSTRUCT}
_TRAITS |= dict.fromkeys(("predict", "scores"), Trait.PREDICT)

logger = logging.getLogger("streamelm")


class Prepared(NamedTuple):
    """All that it takes to map one dataset, however that is then run."""

    data: Dataset  # with the model's steps
    after: tuple[Step, ...]  # for what the model gives
    result: Result
    precision: str


def _map_dask_chunk(values: np.ndarray, task: MapTask, block_info: dict[Any, Any]) -> np.ndarray:
    rows = range(*block_info[0]["array-location"][0])
    pieces = replace(task, data=task.data.shipped(values, rows.start))(rows, lambda _: None).pieces
    empty = np.empty((0, task.result.layout.n_features), task.result.dtype)
    return np.concatenate([empty, *(piece for _, piece in pieces)])


class Applier:
    """One of a model's actions, made ready once for any number of inputs."""

    def __init__(self, model: Model, action: str) -> None:
        self.model, self.action = model, action
        if not method_of(model).has(_TRAITS[action]):
            able = ", ".join(methods_with(_TRAITS[action]))
            raise UsageError(
                f"{model.method} cannot {action.replace('scores', 'predict')}; {able} can."
            )
        self._at_once: dict[object, Callable[[np.ndarray], np.ndarray | None]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_at_once": {}}

    @cached_property
    def step(self) -> MapStep:
        return getattr(method_of(self.model), self.action)(self.model)

    @property
    def schema(self) -> Schema | None:
        """That the input is to be aligned to."""
        return None if self.action == "inverse" else self.model.schema

    def _input(self, data: Dataset, missing: str | None) -> Dataset:
        missing = missing or self.model.settings.missing
        data = data.without_labels()
        absence, note = checked_absence(data)
        if note:
            logger.warning(note)
        if absence.rows and missing == "drop":
            data = data.with_steps(SkipRows(absence.rows))
        if self.action != "inverse":
            return as_model_sees(data, self.model, missing)
        if data.n_features != self.model.n_components:
            raise StreamelmError(
                f"{data.name} has {data.n_features} columns, but the model's codes have "
                f"{self.model.n_components}."
            )
        return data.with_steps(CheckFinite(drops=missing != "error"))  # rows that are NaN stay so

    def _output(self, data: Dataset) -> tuple[Layout, tuple[Step, ...]]:
        """The result's layout, and the steps that lead to it from what the model gives."""
        model = self.model
        if self.action not in ("inverse", "reconstruct"):
            is_flat = self.action == "predict" and self.step.width == 1
            return Layout(() if is_flat else (self.step.width,), (data.n_rows,)), ()
        padding = (
            (PadColumns(model.kept_columns, model.schema.n_features),)
            if len(model.missing_columns)
            else ()
        )
        if self.action == "inverse":
            noted = data.inputs[0].reduced_from
            is_noted = noted and (noted.n_rows, noted.n_features) == (
                data.n_rows,
                model.schema.n_features,
            )
            return noted if noted and is_noted else model.schema.layout.with_rows(
                data.n_rows
            ), padding
        first = data.inputs[0]
        stored = first.source.layout
        if (
            first.schema.dims
            and first.steps
            and isinstance(aligning := first.steps[-1], TakeColumns)
        ):
            # A grid goes back in the order in which it is stored.
            layout = replace(data.schema.layout, row_shape=stored.row_shape)
            return layout, (*padding, TakeColumns(np.argsort(aligning.columns)))
        return data.schema.layout, padding

    def prepare(self, data: Dataset, precision: str, missing: str | None) -> Prepared:
        rows = self._input(data, missing)
        layout, after = self._output(data)
        precision = precision_for(data.format.dtype, precision)
        dtype = getattr(
            self.step, "dtype", np.dtype(np.float64 if precision == "double" else np.float32)
        )
        if rows.drops_rows and dtype.kind in "biu":  # a row that is passed over needs a NaN
            dtype = np.dtype(np.float64)
        attributes: dict[str, Any] = {"action": self.action, "method": self.model.method}
        if len(data.inputs) > 1:
            attributes["inputs"] = [
                {"name": each.name, "rows": each.n_rows} for each in data.inputs
            ]
        if self.action == "transform":  # `inverse` finds the input's shape here
            attributes["input"] = vars(data.schema.layout)
        return Prepared(rows, after, Result(layout, dtype, attributes), precision)

    def _hold_memory(self, engine: Engine) -> None:
        """Before the step is made, since that copies the weights, and `inverse` factors them."""
        solution = self.model.solution
        weights = solution.beta if solution.components is None else solution.components
        cells = 0 if weights is None else weights.shape[0] * weights.shape[1]
        engine.hold("model", self.model.n_bytes + (32 * cells if self.action == "inverse" else 0))

    def _map(self, prepared: Prepared, engine: Engine, sink: Sink) -> None:
        label = self.action.capitalize()
        engine.map(
            self.step,
            prepared.data,
            sink,
            label=label,
            precision=prepared.precision,
            after=prepared.after,
        )

    def write(self, data: Dataset, engine: Engine, output: Output, missing: str | None) -> Result:
        self._hold_memory(engine)
        prepared = self.prepare(data, engine.settings.precision, missing)
        with open_sink(output, prepared.result) as sink:
            self._map(prepared, engine, sink)
        return prepared.result

    def to_array(self, data: Dataset, engine: Engine, missing: str | None) -> np.ndarray:
        self._hold_memory(engine)
        prepared = self.prepare(data, engine.settings.precision, missing)
        self._map(prepared, engine, sink := MemorySink(prepared.result))
        data.check_unchanged()
        return sink.array

    def lazily(self, data: Dataset, run: RunSettings, missing: str | None) -> "dask.array.Array":
        """A dask array of the results, in the chunks of the input's rows."""
        import dask.array

        rows, after, result, precision = self.prepare(data, run.precision, missing)
        layout, chunks = result.layout, data.source.lazy()
        assert chunks is not None
        choice = BackendChoice(
            precision="double" if precision == "double" else "single",
            in_numpy=True,
            device=run.device,
        )
        block_rows = block_rows_for(rows, self.step.cost(rows.format))
        task = MapTask(
            rows.shipped(),
            choice,
            block_rows,
            data.n_rows,
            step=self.step,
            after=after,
            result=result,
            sink=None,
        )
        mapped = chunks.map_blocks(
            _map_dask_chunk,
            dask.delayed(task, traverse=False),
            chunks=(chunks.chunks[0], layout.n_features),
            meta=np.empty((0, 0), result.dtype),
        )
        mapped = mapped.reshape(*layout.sample_shape, *layout.row_shape)
        return dask.array.moveaxis(mapped, range(len(layout.sample_axes)), layout.sample_axes)

    def at_once(self, values: object, precision: str, missing: str) -> np.ndarray | None:
        """For rows that are too few to be worth a plan. None if they need one after all."""
        if type(values) is not np.ndarray or values.ndim != 2 or not 0 < values.size <= FEW_CELLS:
            return None
        key = values.dtype, values.shape[1], precision, missing
        if key not in self._at_once:
            self._at_once[key] = self._bound_for(values, precision, missing)
        return self._at_once[key](values)

    def _bound_for(
        self, values: np.ndarray, precision: str, missing: str
    ) -> Callable[[np.ndarray], np.ndarray | None]:
        """The same steps as any other rows take, prepared once for arrays like this one."""
        schema = self.model.schema
        is_plain = schema.layout.sample_axes == (0,) and values.shape[1] == schema.n_features
        if self.action != "transform" or values.dtype.char not in "fdB" or not is_plain:
            return lambda _: None
        rows, after, result, _ = self.prepare(open_like(values, schema), precision, missing)
        steps, apply = rows.steps, self.step.bind(Backend(result.dtype))

        def map_rows(values: Matrix) -> np.ndarray | None:
            batch = Batch(range(values.shape[0]), values)
            with suppress(BadValue):  # the long way names its place
                for step in steps:
                    batch = step(batch)
                    if len(batch.rows) < values.shape[0]:
                        return None
                batch = Batch(batch.rows, apply(batch.values))
                for step in after:
                    batch = step(batch)
                return np.asarray(batch.values)
            return None

        return map_rows
