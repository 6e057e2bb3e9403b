"""An estimator's fitted state. Each stage is computed when it is first needed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.files import Folder, Stored
from streamelm.data.grid import GridSource
from streamelm.data.identity import GridIdentity, HeldIdentity
from streamelm.data.inputs import Input, Labels
from streamelm.data.locations import Location
from streamelm.data.opening import join_inputs
from streamelm.data.row_ids import axes_of
from streamelm.data.runs import Runs
from streamelm.data.schema import Schema
from streamelm.data.source import ShippedRows
from streamelm.engine.engine import Engine
from streamelm.errors import StreamelmError
from streamelm.jobs.apply import Applier
from streamelm.jobs.fit import FitJob, solve
from streamelm.matrices import dense
from streamelm.model.holdings import place_of
from streamelm.model.state import FitState, Model
from streamelm.settings import RunSettings


def places_of(data: Stored) -> tuple[Folder, ...]:
    """Without credentials, since an estimator may be pickled."""
    return tuple(Folder(Location(place.path, place.name)) for place in data.locations())


@dataclass(frozen=True)
class _Version(Folder):
    """A file as it was when rows were copied from it."""

    version: str | None

    def fingerprint(self) -> str | None:  # type: ignore[override]
        return self.version


def _copied(rows: Input, labels: Labels | None) -> Input:
    if labels:
        values = np.array(labels.source.read(0, rows.n_rows)).reshape(
            -1, *labels.source.layout.row_shape
        )
        labels = labels._replace(source=GridSource(values, "y"))
    files = tuple(_Version(place.location, rows.fingerprint()) for place in places_of(rows)[:1])
    source = ShippedRows(rows, rows.read(0, rows.n_rows).copy())
    schema, held = replace(rows.schema, layout=rows.layout), {}
    if isinstance(rows.identity, GridIdentity):  # a step may need the rows' dates
        held = axes_of(Dataset.of([rows])).coordinates
    return Input(source, schema, labels=labels, files=files, identity=HeldIdentity(held=held))


def with_rows_of(kept: Sequence[Input], data: Dataset, *, copies: bool) -> list[Input]:
    """`kept` and these rows; copies if they are to be kept, since the caller may use its arrays again.

    A file that has grown takes the place of its earlier copy.
    """
    inputs = list(kept)
    for rows, start in zip(data.inputs, data.starts.tolist(), strict=False):
        labels = data.take(Runs.of(range(start, start + rows.n_rows))).labels
        copy = _copied(rows, labels) if copies else replace(rows, labels=labels)
        earlier = [each for each in inputs if place_of(copy) and place_of(each) == place_of(copy)]
        for each in earlier:
            count = min(each.n_rows, copy.n_rows)
            if np.array_equal(
                dense(each.read(0, count)), dense(copy.read(0, count)), equal_nan=True
            ):
                if count == copy.n_rows:
                    raise StreamelmError(f"The model holds all rows of {rows.name} already.")
                inputs.remove(each)
        inputs.append(copy)
    return inputs


class Fitted:
    """Starts from a state, which may be solved, or from the first few rows of `partial_fit`."""

    def __init__(
        self,
        start: FitState | FitJob,
        run: RunSettings,
        places: Sequence[Folder] = (),
        kept_rows: Sequence[Input] = (),
    ) -> None:
        self._start, self._run = start, run
        self.places = tuple(dict.fromkeys(places))  # of the inputs, which `save` never replaces
        self.kept_rows = kept_rows
        self._appliers: dict[str, Applier] = {}

    @property
    def schema(self) -> Schema:
        return self.kept_rows[0].schema if self.kept_rows else self.state.schema

    @cached_property
    def state(self) -> FitState:
        if isinstance(self._start, FitState):
            return self._start
        with Engine(self._run) as engine:
            return self._start.run(join_inputs(self.kept_rows, None), engine, is_partial=True)

    @cached_property
    def model(self) -> Model:
        with Engine(self._run):
            return solve(self.state)

    def applier(self, action: str) -> Applier:
        if action not in self._appliers:
            self._appliers[action] = Applier(self.model, action)
        return self._appliers[action]
