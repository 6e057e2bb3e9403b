"""Apply a model to rows: transform, inverse, reconstruct and predict."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from streamelm.backends.base import Backend
from streamelm.backends.choice import BackendChoice, precision_for
from streamelm.data.dataset import Dataset
from streamelm.data.identity import Keep
from streamelm.data.opening import open_like
from streamelm.data.schema import Layout, Schema, made_up_dims
from streamelm.data.steps import (
    BadValue,
    Batch,
    CheckFinite,
    SkipRows,
    Step,
)
from streamelm.data.writers.outputs import Output
from streamelm.data.writers.sinks import WRITE_GRIDS, Meaning, MemorySink, Result, Sink, open_sink
from streamelm.engine.engine import Engine
from streamelm.engine.plan import block_rows_for
from streamelm.engine.tasks import MapStep, MapTask
from streamelm.errors import StreamelmError, UsageError
from streamelm.jobs.prepare import as_model_sees, checked_absence, encoding
from streamelm.jobs.results import CheckRange, in_order_of_codes, rebuilt_rows, reducer_of
from streamelm.matrices import Matrix
from streamelm.methods.registry import Trait, method_of, methods_with
from streamelm.model.state import Model
from streamelm.options import DTYPES
from streamelm.settings import RunSettings

if TYPE_CHECKING:
    import dask.array

FEW_CELLS = 1 << 22  # an array this small is mapped at once, with no plan

_TRAITS = {"transform": Trait.TRANSFORM, "inverse": Trait.INVERSE, "reconstruct": Trait.INVERSE}
_TRAITS |= dict.fromkeys(("predict", "scores"), Trait.PREDICT)
# The name of a result that is not rows, and that of its second axis.
_NAMES = {
    "transform": ("scores", "mode"),
    "predict": ("prediction", "target"),
    "scores": ("scores", "class"),
}

logger = logging.getLogger("streamelm")


class Prepared(NamedTuple):
    """All that it takes to map one dataset, however that is then run."""

    data: Dataset  # with the model's steps
    after: tuple[Step, ...]  # for what the model gives
    result: Result
    meaning: Meaning
    precision: str


class Form(NamedTuple):
    """What the user asks of a result."""

    keep: Keep = None
    dtype: DTypeLike | None = None

    @classmethod
    def of(cls, keep: str | Sequence[str] | None, dtype: DTypeLike | None) -> Form:
        words = keep.split(",") if isinstance(keep, str) else keep
        return cls(
            None if words is None else [word.strip() for word in words if word.strip()], dtype
        )

    def checked_dtype(self) -> np.dtype | None:
        if self.dtype is None:
            return None
        with suppress(TypeError):
            if (dtype := np.dtype(self.dtype)).name in DTYPES:
                return dtype
        raise UsageError(f"`--dtype` must be one of {', '.join(DTYPES)}, not {self.dtype!r}.")


AS_USUAL = Form()


def _sample_dims(schema: Schema, shape: tuple[int, ...]) -> Sequence[str]:
    if len(schema.sample_dims) == len(shape):
        return schema.sample_dims
    return made_up_dims("row", len(shape))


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
        if action == "inverse" and model.normalizes:
            raise UsageError("`--normalize` has taken the codes' lengths, so there is no way back.")
        self._at_once: dict[object, Callable[[np.ndarray], np.ndarray | None]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_at_once": {}}

    @cached_property
    def step(self) -> MapStep:
        if self.action == "transform":
            return encoding(self.model)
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
        check = CheckFinite(drops=missing != "error")  # rows that are NaN stay so
        return data.with_steps(*in_order_of_codes(data), check)

    def _dtype(self, rows: Dataset, precision: str, asked: DTypeLike | None) -> np.dtype:
        usual = np.dtype(np.float64 if precision == "double" else np.float32)
        dtype = getattr(self.step, "dtype", usual)
        if asked is None:  # a row that is passed over needs a NaN
            return np.dtype(np.float64) if rows.drops_rows and dtype.kind in "biu" else dtype
        if self.action == "predict" and self.model.classes is not None:
            raise UsageError("Classes keep their own type, so `--dtype` does not apply.")
        return np.dtype(asked)

    def _codes_or_predictions(
        self, data: Dataset, keep: Keep, *, is_grid: bool
    ) -> tuple[Schema, Meaning]:
        """With `is_grid`, the result has all the input's sample axes."""
        is_flat = self.action == "predict" and self.step.width == 1
        shape = data.schema.layout.sample_shape if is_grid else (data.n_rows,)
        layout = Layout(() if is_flat else (self.step.width,), shape, tuple(range(len(shape))))
        name, dim = _NAMES[self.action]
        dims = (*_sample_dims(data.schema, shape), *(() if is_flat else (dim,)))
        reducer = reducer_of(self.model) if self.action == "transform" else None
        classes = self.model.classes if self.action == "scores" else None
        return Schema(layout, dims=dims), Meaning(data, name, keep, reducer, classes=classes)

    def prepare(
        self,
        data: Dataset,
        precision: str,
        missing: str | None,
        form: Form = AS_USUAL,
        *,
        is_grid: bool = False,
    ) -> Prepared:
        asked = form.checked_dtype()
        rows = self._input(data, missing)
        precision = precision_for(data.format.dtype if asked != np.float64 else asked, precision)
        dtype = self._dtype(rows, precision, asked)
        attributes: dict[str, Any] = {"action": self.action, "method": self.model.method}
        after: tuple[Step, ...] = ()
        if self.action in _NAMES:
            schema, meaning = self._codes_or_predictions(data, form.keep, is_grid=is_grid)
        else:
            rebuilt = rebuilt_rows(self.model, data, from_codes=self.action == "inverse")
            schema, after, attributes["units"] = rebuilt
            meaning = Meaning(data, rebuilt.name, form.keep, columns=schema)
        if asked is not None and asked != np.float64:
            after += (CheckRange(asked),)
        if len(data.inputs) > 1:
            attributes["inputs"] = [
                {"name": each.name, "rows": each.n_rows} for each in data.inputs
            ]
        if meaning.classes is not None:  # in the order of their scores
            attributes["classes"] = meaning.classes.tolist()
        if self.action == "transform":  # `inverse` finds the input's shape here
            attributes["input"] = vars(data.schema.layout)
        layout = schema.layout
        dims = layout.interleaved(_sample_dims(schema, layout.sample_shape), list(schema.row_sizes))
        return Prepared(rows, after, Result(layout, dtype, attributes, dims), meaning, precision)

    def _hold_memory(self, engine: Engine) -> None:
        """Before the step is made, since that copies the weights, and the way back factors them."""
        solution = self.model.solution
        weights = solution.beta if solution.components is None else solution.components
        cells = 0 if weights is None else weights.shape[0] * weights.shape[1]
        engine.hold("model", self.model.n_bytes + (0 if self.action in _NAMES else 32 * cells))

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

    def write(
        self, data: Dataset, engine: Engine, output: Output, missing: str | None, form: Form
    ) -> Result:
        self._hold_memory(engine)
        is_grid = output.location.suffix in WRITE_GRIDS
        prepared = self.prepare(data, engine.settings.precision, missing, form, is_grid=is_grid)
        with open_sink(output, prepared.result, prepared.meaning) as sink:
            self._map(prepared, engine, sink)
        return prepared.result

    def to_array(
        self, data: Dataset, engine: Engine, missing: str | None, form: Form = AS_USUAL
    ) -> np.ndarray:
        self._hold_memory(engine)
        prepared = self.prepare(data, engine.settings.precision, missing, form)
        self._map(prepared, engine, sink := MemorySink(prepared.result))
        data.check_unchanged()
        return sink.array

    def lazily(
        self, data: Dataset, run: RunSettings, missing: str | None, form: Form
    ) -> dask.array.Array:
        """A dask array of the results, in the chunks of the input's rows."""
        import dask.array

        rows, after, result, _, precision = self.prepare(data, run.precision, missing, form)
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
        rows, after, result, *_ = self.prepare(open_like(values, schema), precision, missing)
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
