"""Several methods, sizes and seeds on the same data."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamelm.engine.engine import Engine
from streamelm.errors import UsageError
from streamelm.io.source import Source
from streamelm.jobs import fitting
from streamelm.methods.autoencoder import SparseAutoencoder
from streamelm.methods.base import Method
from streamelm.methods.pca import ALWAYS_GRAM
from streamelm.methods.regressor import Regressor
from streamelm.methods.table import METHODS
from streamelm.model import Model, Tally
from streamelm.options import OPTIONS
from streamelm.quality import measures, scoring
from streamelm.settings import METHOD_SETTINGS, method_settings


class Comparison(NamedTuple):
    rows: list[dict[str, Any]]  # one for each method and L: each measure's mean and deviation
    largest: dict[str, Model]  # for each method, at the largest L
    sample: measures.Sample


def _methods(
    name: str, sizes: Sequence[Any], seeds: int, given: dict[str, Any]
) -> Iterator[list[Method]]:
    """For each size, one for each seed. `name` may end in an activation, as in selm:linear."""
    kind, _, activation = name.partition(":")
    if kind not in METHODS or issubclass(METHODS[kind], Regressor):
        reducers = [other for other, method in METHODS.items() if not issubclass(method, Regressor)]
        raise UsageError(f"--methods takes {', '.join(reducers)}, not {kind}.")
    own = {key: value for key, value in given.items() if hasattr(METHOD_SETTINGS[kind], key)}
    own |= {"activation": activation} if activation else {}
    first = own.get("random_state", 0)
    for size in sizes:
        chosen = (own | {"n_components": size, "random_state": first + i} for i in range(seeds))
        yield [METHODS[kind](method_settings(kind, settings)) for settings in chosen]


class _Fitter:
    """Fits each model, from sums that are already there where it can."""

    def __init__(
        self, source: Source, labelled: Source, engine: Engine, given: dict[str, Any]
    ) -> None:
        self.source, self.labelled, self.engine, self.given = source, labelled, engine, given
        self._shared: dict[Any, tuple[Tally, float]] = {}

    def _once(self, key: Any, make: Callable[[], Tally]) -> tuple[Tally, float]:
        if key not in self._shared:
            started = time.perf_counter()
            self._shared[key] = make(), time.perf_counter() - started
        return self._shared[key]

    def _pca(self, size: Any) -> Tally:
        own = {key: self.given[key] for key in self.given.keys() & {"scale", "missing", "whiten"}}
        return fitting.fit(
            METHODS["pca"](method_settings("pca", own | {"n_components": size})),
            self.source,
            self.engine,
        )

    def _tally(self, method: Method, largest: Any) -> tuple[Tally, float]:
        """And the seconds that the sums took, whoever they were first made for."""
        settings, source = method.settings, self.source
        is_linear = isinstance(method, SparseAutoencoder) and settings.activation == "linear"
        if method.name == "pca" or (
            is_linear and source.width <= ALWAYS_GRAM and not source.is_sparse
        ):
            shared, seconds = self._once("pca", lambda: self._pca(min(largest, source.width)))
            if method.name == "pca":
                return method.resized(dataclasses.replace(shared, settings=settings)), seconds
            if isinstance(method, SparseAutoencoder) and "gram" in shared.sums:
                return method.from_gram(shared), seconds
        if method.name == "srp":
            whole = type(method)(dataclasses.replace(settings, n_components=largest))
            shared, seconds = self._once(
                ("srp", settings.random_state),
                lambda: fitting.fit(whole, self.labelled, self.engine),
            )
            return method.resized(dataclasses.replace(shared, settings=settings)), seconds
        started = time.perf_counter()
        tally = fitting.fit(method, self.labelled if method.uses_labels else source, self.engine)
        return tally, time.perf_counter() - started

    def fit(self, method: Method, largest: Any) -> tuple[Model, float]:
        tally, seconds = self._tally(method, largest)
        started = time.perf_counter()
        return fitting.solve(tally), seconds + time.perf_counter() - started


def compare(
    source: Source,
    engine: Engine,
    names: Sequence[str],
    sizes: Sequence[Any] | None,
    *,
    seeds: int = 1,
    test: Source | None = None,
    nodes: int = measures.NODES,
    given: dict[str, Any],
) -> Comparison:
    """Measures are taken on `test` if there is one. Each of `given` goes to the methods that have it."""
    sizes = (
        [size for size in (10, 20, 40) if size <= source.width] or [source.width]
        if sizes is None
        else sizes
    )
    sizes = sorted(sizes, key=lambda size: OPTIONS["n_components"].checked("n_components", size))
    if seeds < 1 or not sizes or not names:
        raise UsageError("A comparison needs at least one method, one size and one seed.")
    plan = {name: list(_methods(name, sizes, seeds, given)) for name in names}
    for key in given:
        if not any(hasattr(groups[0][0].settings, key) for groups in plan.values()):
            raise UsageError(f"{OPTIONS[key].flag} applies to none of {', '.join(names)}.")
    # All are fitted and measured on one scale, or their errors would not compare.
    first_pass = {key: given[key] for key in given.keys() & {"missing"}} | {"n_components": 1}
    moments = fitting.fit(METHODS["rp"](method_settings("rp", first_pass)), source, engine).moments
    scale = moments.chosen_scale(given.get("scale", "auto"))
    given = given | {"scale": scale}
    for_nmf = {"scale": "minmax" if scale == "minmax" or moments.low.min() < 0 else "none"}
    for name in plan:
        plan[name] = list(_methods(name, sizes, seeds, given | (for_nmf if name == "nmf" else {})))
    for groups in plan.values():
        fitting.dry_run(groups[-1][0], source, engine)  # refuse before any work
    if test and source.labels and not test.labels:
        raise UsageError(f"{test.name} has no labels; name them with --test-labels.")
    seed = given.get("random_state", 0)
    train, held_out = (source, test) if test else scoring.split(source, seed)
    fitter, measured = _Fitter(source, train, engine, given), test or source
    rows, largest, sample = [], {}, None
    for name, groups in plan.items():
        for methods in groups:
            trials: list[dict[str, Any]] = []
            for i, method in enumerate(methods):
                if method.name == "pca" and trials:  # no seed changes it
                    trial = trials[0]
                else:
                    model, seconds = fitter.fit(method, sizes[-1])
                    sample = sample or measures.Sample(model, measured, engine, seed)
                    trial = {"seconds": seconds} | measures.measures(
                        model, measured, sample, engine, scale
                    )
                if source.labels:
                    trial = trial | scoring.judge(model, train, held_out, engine, nodes, seed + i)
                trials.append(trial)
            largest[name], row = (
                model,
                {
                    "method": name,
                    "L": method.settings.n_components,
                    "scale": scale,
                    "trials": len(trials),
                },
            )
            for key in (key for key, value in trials[0].items() if value is not None):
                values = [trial[key] for trial in trials]
                changes = np.subtract(values, values[0])  # equal trials then deviate by exactly 0
                row |= {
                    key: float(np.mean(values)),
                    f"{key}_sd": float(np.std(changes, ddof=1)) if seeds > 1 else 0.0,
                }
            rows.append(row)
            engine.report(f"Done: {name} with L = {row['L']}")
    assert sample
    return Comparison(rows, largest, sample)
