"""Apply a model to rows: transform, inverse, reconstruct and predict."""

import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streamelm.compute.blas import Arithmetic
from streamelm.compute.choice import ArithmeticChoice, precision_for
from streamelm.compute.threads import blas_threads
from streamelm.engine.engine import Engine
from streamelm.engine.plan import block_rows_for
from streamelm.engine.tasks import mapped_rows
from streamelm.errors import StreamelmError
from streamelm.io.outputs import Output
from streamelm.io.sinks import memory_sink, open_sink
from streamelm.io.source import Elsewhere, Layout, Source
from streamelm.jobs.matching import matched, stored_chunks_note, without_labels
from streamelm.jobs.missing import completed
from streamelm.methods.reduced import Reduced
from streamelm.methods.table import method_of
from streamelm.model import Model
from streamelm.settings import RunSettings

logger = logging.getLogger("streamelm")


def _map_dask_chunk(
    values: np.ndarray, job: tuple[list[Any], Elsewhere, Any], block_info: Any
) -> np.ndarray:
    (steps, source, choice), (start, stop) = job, block_info[0]["array-location"][0]
    dtype, rows, held = block_info[None]["dtype"], range(start, stop), source.holding(values, start)
    *fronts, step = steps
    reduced: Source = Reduced(held, fronts[0]) if fronts else held
    arithmetic = choice.make()
    with arithmetic, blas_threads(1):
        apply, block_rows = step.bind(arithmetic), block_rows_for(step.cost(reduced))
        blocks = mapped_rows(reduced, rows, block_rows, max(1, len(rows)), apply, step.width, dtype)
        return np.concatenate([np.empty((0, step.width), dtype), *blocks])


class Mapping:
    """One of a model's actions, made ready once for any number of inputs."""

    def __init__(self, model: Model, action: str) -> None:
        self.model, self.action = model, action
        self.step = getattr(method_of(model.tally), action)(model)
        self._bound: dict[np.dtype, Callable[[Any], np.ndarray]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bound": {}}

    def _working_dtype(self, dtype: Any, precision: str) -> np.dtype:
        """float32, unless the input or the user asks for more."""
        if precision == "auto":
            return np.result_type(dtype, np.float32)
        return np.dtype(np.float64 if precision == "double" else np.float32)

    def _result_dtype(self, source: Source, working: np.dtype) -> np.dtype:
        dtype = getattr(self.step, "dtype", working)  # a row that is passed over needs a NaN
        return np.dtype(np.float64) if source.drops_rows and dtype.kind in "biu" else dtype

    def takes_at_once(self, values: Any) -> bool:
        """Whether `few_rows` can have these values as they are."""
        layout = self.model.tally.layout
        return (
            self.action == "transform"
            and self.model.tally.method != "nmf"  # which must look for negative values
            and type(values) is np.ndarray
            and values.shape[1:] == (layout.width,) == (layout.full_width,)
            and values.size > 0
            and values.dtype.char in "fdB"
        )

    def few_rows(self, values: np.ndarray, precision: str) -> np.ndarray:
        """For checked rows that are too few to be worth a plan."""
        dtype = self._working_dtype(values.dtype, precision)
        if dtype not in self._bound:
            self._bound[dtype] = self.step.bind(Arithmetic(dtype))
        return self._bound[dtype](values)

    def lazily(self, source: Source, run: RunSettings, missing: str | None = None) -> Any:
        """A dask array of the results, in the chunks of the input's rows."""
        import dask.array

        source, layout = self._prepared(source, missing), self._layout_for(source)
        working = self._working_dtype(source.dtype, run.precision)
        choice = ArithmeticChoice(
            "double" if working == np.float64 else "single", in_numpy=True, device=run.device
        )
        dtype, steps = self._result_dtype(source, working), [self.step]
        if isinstance(source, Reduced):
            steps, source = [source.step, self.step], source.inner
        rows = source.lazy_rows(0, source.rows)
        result = dask.array.map_blocks(
            _map_dask_chunk,
            rows,
            dask.delayed((steps, Elsewhere(source), choice), traverse=False),
            chunks=(rows.chunks[0], self.step.width),
            meta=np.empty((0, 0), dtype),
            dtype=dtype,
        )
        result = result.reshape(*layout.sample_shape, *layout.row_shape)
        return dask.array.moveaxis(result, range(len(layout.sample_axes)), layout.sample_axes)

    def _prepared(self, source: Source, missing: str | None) -> Source:
        source, tally = without_labels(source), self.model.tally
        if self.action != "inverse":
            return matched(source, tally, missing)
        components = self.model.arrays["components"].shape[0]
        if source.width != components:
            raise StreamelmError(
                f"{source.name} has {source.width} columns, but the model's codes have {components}."
            )
        # Rows that `transform` passed over are NaN, and stay so.
        missing = "error" if (missing or tally.settings.missing) == "error" else "drop"
        return completed(source, missing, source.layout.left_out, None)

    def _layout_for(self, source: Source) -> Layout:
        if self.action == "reconstruct":
            return source.layout
        if self.action != "inverse":
            is_flat = self.action == "predict" and self.step.width == 1
            return Layout(() if is_flat else (self.step.width,), (source.rows,))
        fitted = self.model.tally.layout
        for known in filter(None, (source.origin, fitted)):
            if (
                math.prod(known.sample_shape) == source.rows
                and known.full_width == fitted.full_width
            ):
                return known
        axes = fitted.sample_axes if len(fitted.sample_axes) == 1 else (0,)
        return Layout(fitted.row_shape, (source.rows,), axes)

    def run(
        self,
        source: Source,
        engine: Engine,
        output: Output | None = None,
        missing: str | None = None,
    ) -> Any:
        """The result as an array, or its shape once it is written to `output`."""
        source, layout = self._prepared(source, missing), self._layout_for(source)
        if note := stored_chunks_note(source):
            logger.warning(note)
        working = self._working_dtype(source.dtype, engine.settings.precision)
        dtype, precision = (
            self._result_dtype(source, working),
            precision_for(working, engine.settings.precision),
        )
        label = self.action.capitalize()
        if output is None:
            sink = memory_sink(layout, dtype)
            engine.map(self.step, source, sink, precision=precision, label=label)
            return sink.array
        attributes: dict[str, Any] = {"action": self.action, "method": self.model.tally.method}
        if self.action == "transform":  # `inverse` finds the input's shape here
            shapes = ("row_shape", "sample_shape", "sample_axes")
            attributes["input"] = {name: getattr(source.layout, name) for name in shapes}
        with open_sink(output, layout, dtype, attributes) as sink:
            engine.map(self.step, source, sink, precision=precision, label=label)
        return layout.shape
