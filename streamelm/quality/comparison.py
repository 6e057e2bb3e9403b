"""`compare`: several methods, sizes and seeds on the same data."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.engine.engine import Engine
from streamelm.errors import UsageError
from streamelm.jobs.fit import FitJob, solve
from streamelm.jobs.prepare import without_absent_rows
from streamelm.methods.base import Method, resolved_scale
from streamelm.methods.registry import (
    METHODS,
    Trait,
    given_for,
    make_method,
    methods_with,
    settings_of,
)
from streamelm.model.state import FitState, Model
from streamelm.options import OPTIONS, number_or_word
from streamelm.quality import scoring
from streamelm.quality.metrics import reducer_metrics
from streamelm.quality.neighbours import SampledRows, metric_for
from streamelm.quality.report import Report
from streamelm.records import digest

_SHARED_BY_ALL = ("n_components", "random_state", "scale", "missing", "preprocess")


def _parse(name: str) -> tuple[str, dict[str, Any]]:
    """A method, and after each colon an activation, a switch, or a setting=value."""
    kind, *words = (word.strip() for word in name.lower().split(":"))
    if kind not in (reducers := methods_with(Trait.TRANSFORM)):
        raise UsageError(f"`--methods` takes {', '.join(reducers)}, not {kind}.")
    own = settings_of(kind)
    spellings = {spelling.lower(): key for key in own for spelling in (key, OPTIONS[key].flag[2:])}
    settings = {}
    for word in words:
        spelling, has_value, text = (part.strip() for part in word.partition("="))
        if not has_value and spelling.startswith("no-"):
            spelling, text = spelling.removeprefix("no-"), "false"
        elif not has_value and spelling not in spellings:
            spelling, text = "activation", spelling
        if (key := spellings.get(spelling)) is None:
            raise UsageError(f"{spelling}, in {name}, is not a setting of {kind}.")
        if key in _SHARED_BY_ALL:
            raise UsageError(
                f"`{OPTIONS[key].flag}` is the same for all methods, so {name} is wrong."
            )
        switch = {"": True, "true": True, "false": False}
        settings[key] = (
            switch.get(text, text) if OPTIONS[key].kind is bool else number_or_word(text)
        )
    return kind, settings


@dataclass(frozen=True, kw_only=True)
class Trials:
    """What to try. Each of `given` goes to the methods that have such a setting."""

    names: Sequence[str]  # each may be followed by settings of its own, as in selm:linear
    sizes: Sequence[int] | None
    seeds: int
    nodes: int
    metric: str | None
    given: Mapping[str, Any]

    def method(self, name: str, size: int, trial: int = 0, **changes: Any) -> Method:
        kind, own = _parse(name)
        own = given_for(kind, self.given) | own
        return make_method(
            kind, own | changes | {"n_components": size, "random_state": self.seed + trial}
        )

    @property
    def seed(self) -> int:
        return self.given.get("random_state", 0)

    def checked_sizes(self, n_features: int) -> list[int]:
        sizes = self.sizes
        if sizes is None:
            sizes = [size for size in (10, 20, 40) if size <= n_features] or [n_features]
        sizes = sorted(map(OPTIONS["n_components"].checked, sizes))
        if self.seeds < 1 or not sizes or not self.names:
            raise UsageError("A comparison needs at least one method, one size and one seed.")
        taken = {
            key
            for name in self.names
            for key in given_for(self.method(name, sizes[0]).name, self.given)
        }
        if unused := sorted(self.given.keys() - taken):
            raise UsageError(
                f"`{OPTIONS[unused[0]].flag}` applies to none of {', '.join(self.names)}."
            )
        return sizes


class _Fitter:
    """Fits each model, from the sums of an earlier fit where it can."""

    def __init__(self, data: Dataset, labelled: Dataset, engine: Engine, largest: int) -> None:
        self._data, self._labelled, self._engine, self._largest = data, labelled, engine, largest
        self._shared: dict[str, tuple[FitState, float]] = {}

    def _timed(self, method: Method) -> tuple[FitState, float]:
        started = time.perf_counter()
        state = FitJob(method).run(
            self._labelled if method.has(Trait.LABELS) else self._data, self._engine
        )
        return state, time.perf_counter() - started

    def fit(self, method: Method) -> tuple[Model, float]:
        """And the seconds that it took, with those of its sums whoever they were first made for."""
        state, seconds = None, 0.0
        if shared := method.shared_fit(self._data, self._largest):
            key = digest(shared.name, shared.settings)
            if key not in self._shared:
                self._shared[key] = self._timed(shared)
                self._engine.hold(key, self._shared[key][0].n_bytes)
            sums, seconds = self._shared[key]
            state = method.from_shared(sums)
        if state is None:
            state, seconds = self._timed(method)
        started = time.perf_counter()
        return solve(state), seconds + time.perf_counter() - started


def _summary(trials: list[dict[str, float | None]]) -> dict[str, float]:
    """Each metric's mean and standard deviation."""
    row = {}
    for key in (key for key, value in trials[0].items() if value is not None):
        values = np.array([trial[key] for trial in trials])
        row[key] = float(values.mean())
        row[f"{key}_sd"] = float(np.std(values - values[0], ddof=1)) if len(trials) > 1 else 0.0
    return row


def compare(
    data: Dataset, test: Dataset | None, engine: Engine, trials: Trials, report: Report | None
) -> list[dict[str, Any]]:
    """A row for each method and size. The metrics are taken on `test`, if there is one."""
    sizes, missing = trials.checked_sizes(data.n_features), trials.given.get("missing", "error")
    if test and data.labels and not test.labels:
        raise UsageError(f"{test.name} has no labels; name them with `--test-labels`.")
    data = without_absent_rows(data, missing)[0]
    test = test and without_absent_rows(test, missing)[0]
    # All are fitted and measured on one scale, or their errors would not compare.
    shared = {key: trials.given[key] for key in trials.given.keys() & {"missing", "preprocess"}}
    moments = FitJob.of("rp", shared | {"n_components": 1}).run(data, engine).moments
    metric = metric_for(trials.metric, normalizes=trials.given.get("normalize", False))
    scale = resolved_scale(trials.given.get("scale", "auto"), moments, is_grid=data.schema.is_grid)
    unsigned_scale = "minmax" if scale == "minmax" or moments.low.min() < 0 else "none"

    def method(name: str, size: int, trial: int = 0) -> Method:
        is_unsigned = Trait.NONNEGATIVE in METHODS[_parse(name)[0]].traits
        return trials.method(name, size, trial, scale=unsigned_scale if is_unsigned else scale)

    for name in trials.names:
        FitJob(method(name, sizes[-1])).dry_run(data, engine)  # refuse before any work
    train, held_out = (data, test) if test else scoring.split(data, trials.seed)
    fitter, measured = _Fitter(data, train, engine, sizes[-1]), test or data
    rows, largest, sample = [], {}, None
    for name, size in ((name, size) for name in trials.names for size in sizes):
        results: list[dict[str, float | None]] = []
        for trial in range(trials.seeds):
            if not (results and method(name, size).has(Trait.SEEDLESS)):
                model, seconds = fitter.fit(method(name, size, trial))
                sample = sample or SampledRows(model, measured, engine, trials.seed)
                metrics = {
                    "seconds": seconds,
                    **reducer_metrics(model, measured, sample, engine, scale, metric),
                }
            if data.labels:
                metrics = metrics | scoring.judge(
                    model, train, held_out, engine, nodes=trials.nodes, seed=trials.seed + trial
                )
            results.append(metrics)
        rows.append(
            {
                "method": name,
                "L": size,
                "scale": scale,
                "metric": metric,
                "trials": trials.seeds,
                **_summary(results),
            }
        )
        if report:
            largest[name] = model
            engine.hold(name, model.n_bytes)
        engine.report(f"Done: {name} with L = {size}")
    measured.check_unchanged()
    if report:
        raw_scores = {}
        if data.labels:
            raw_scores = scoring.baseline(
                model, train, held_out, engine, nodes=trials.nodes, seed=trials.seed
            )
        report.write(f"Methods compared on {data.name}", rows, largest, sample, raw_scores)
    return rows
