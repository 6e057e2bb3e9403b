"""An estimator's state. Each stage is computed when it is first needed."""

from functools import cached_property

from streamelm.engine.engine import Engine
from streamelm.io.opening import concatenated
from streamelm.io.source import Layout, Source
from streamelm.jobs import fitting
from streamelm.jobs.applying import Mapping
from streamelm.methods.base import Method
from streamelm.model import Model, Tally
from streamelm.settings import RunSettings


class Fitted:
    """Starts from a model, a tally, or the first few rows that `partial_fit` was given."""

    def __init__(
        self, start: Model | Tally | tuple[Method, list[Source]], run: RunSettings
    ) -> None:
        self._start, self._run = start, run
        self._mappings: dict[str, Mapping] = {}

    @property
    def kept_rows(self) -> list[Source]:
        return self._start[1] if isinstance(self._start, tuple) else []

    @property
    def layout(self) -> Layout:
        return self.kept_rows[0].layout if self.kept_rows else self.tally.input_layout

    @cached_property
    def tally(self) -> Tally:
        if not isinstance(self._start, tuple):
            return self._start.tally if isinstance(self._start, Model) else self._start
        with Engine(self._run) as engine:
            return fitting.fit(
                self._start[0], concatenated(self.kept_rows), engine, is_partial=True
            )

    @cached_property
    def model(self) -> Model:
        if isinstance(self._start, Model):
            return self._start
        with Engine(self._run):
            return fitting.solve(self.tally)

    def mapping(self, action: str) -> Mapping:
        if action not in self._mappings:
            self._mappings[action] = Mapping(self.model, action)
        return self._mappings[action]
