"""The table of steps, and a list of them: parsed, learnt in as few passes as can be, and undone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.source import RowFormat
from streamelm.data.steps import Batch, Step
from streamelm.engine.engine import Engine
from streamelm.errors import UsageError
from streamelm.preprocess.anomalies import Anomalies
from streamelm.preprocess.base import Columns, Fitted, Recipe, Setting
from streamelm.preprocess.logarithm import Log1p
from streamelm.preprocess.measuring import MeasureStep
from streamelm.preprocess.row_norms import L2, NormalizeTotal
from streamelm.preprocess.variable_genes import VariableGenes
from streamelm.preprocess.weights import CosLat, Weights
from streamelm.preprocess.zscore import ZScore

STEPS: dict[str, type[Recipe]] = {
    kind.name: kind
    for kind in (NormalizeTotal, L2, Log1p, VariableGenes, ZScore, Anomalies, CosLat, Weights)
}


def parse(given: str | Sequence[str] | None) -> list[Recipe]:
    words = given if isinstance(given, list | tuple) else str(given or "").split(",")
    recipes = []
    for word in filter(str.strip, map(str, words)):
        name, has_argument, argument = (part.strip() for part in word.partition("="))
        if (kind := STEPS.get(name.lower().replace("_", "-"))) is None:
            raise UsageError(f"`--preprocess` has no step {name}; there are {', '.join(STEPS)}.")
        recipes.append(kind(argument if has_argument else None))
        recipes[-1].check()
    return recipes


def as_text(given: str | Sequence[str] | None) -> str | None:
    """As a model stores it: in one spelling, and with no credentials."""
    return ",".join(map(str, parse(given))) or None


def foreseen(recipes: Sequence[Recipe], data: Dataset, *, centres: bool) -> Dataset:
    """For planning: with the format that the steps will give. Refuses data that they do not suit."""
    rows = data.format
    for i, recipe in enumerate(recipes):
        recipe.check_suits(data)
        rows = recipe.format(rows.as_float(), may_shift=_may_shift(recipes, i, centres=centres))
    return data.with_steps(_Foreseen(rows)) if recipes else data


@dataclass(frozen=True)
class _Foreseen(Step):
    rows: RowFormat

    def format(self, rows: RowFormat) -> RowFormat:
        return self.rows

    def __call__(self, batch: Batch) -> Batch:
        raise AssertionError("A plan reads no rows.")


def _may_shift(recipes: Sequence[Recipe], i: int, *, centres: bool) -> bool:
    return centres and all(isinstance(later, Weights | CosLat) for later in recipes[i + 1 :])


def _stages(recipes: Sequence[Recipe]) -> list[list[int]]:
    """The recipes' numbers. Two that share a pass are in one stage."""
    stages: list[list[int]] = []
    for i, recipe in enumerate(recipes):
        is_shared = i > 0 and recipe.learns and recipes[i - 1].shares_pass_with(recipe)
        if is_shared and len(stages[-1]) == 1:
            stages[-1].append(i)
        else:
            stages.append([i])
    return stages


def count_passes(recipes: Sequence[Recipe]) -> int:
    return sum(recipes[stage[0]].learns for stage in _stages(recipes))


def replayed(steps: Sequence[Fitted], data: Dataset) -> Dataset:
    return data.with_steps(*(step.for_rows(data) for step in steps))


def kept_by(steps: Sequence[Fitted], columns: np.ndarray) -> np.ndarray:
    for step in steps:
        columns = columns if step.selects is None else columns[step.selects]
    return columns


def learn(
    recipes: Sequence[Recipe], data: Dataset, columns: np.ndarray, engine: Engine, *, centres: bool
) -> tuple[Fitted, ...]:
    """`columns` are those of the schema that `data` has. `centres` tells whether the method does."""
    steps: list[Fitted] = []

    def setting(i: int) -> Setting:
        may_shift = _may_shift(recipes, i, centres=centres)
        is_sparse = replayed(steps, data).format.is_sparse
        return Setting(data, kept_by(steps, columns), tuple(recipes[:i]), may_shift and is_sparse)

    for first, *others in _stages(recipes):
        if not recipes[first].learns:
            steps.append(recipes[first].fit(setting(first), None))
            continue
        rows = replayed(steps, data.without_labels())
        step = MeasureStep(tuple(recipes[i].measure(setting(i)) for i in (first, *others)))
        label = f"Learning {recipes[first].name}"
        own, *later = engine.sum(step, rows, step.cost(rows), label=label).listed()
        steps.append(recipes[first].fit(setting(first), own))
        for i, moments in zip(others, later, strict=True):
            steps.append(
                recipes[i].fit(setting(i), recipes[first].passed_on(steps[-1], own, moments))
            )
    return tuple(steps)


class Undoing(NamedTuple):
    steps: tuple[Step, ...]
    n_left: int  # of the first steps, which stay applied


def undone(steps: Sequence[Fitted], data: Dataset) -> Undoing:
    """From the last step back to the first that cannot be. Columns that were left out stay so."""
    back: list[Step] = []
    columns: Columns = slice(None)
    for count, step in reversed(list(enumerate(steps, 1))):
        if step.selects is not None:
            columns = step.selects[columns]
        elif way := step.undo(columns, data):
            back.append(way)
        else:
            return Undoing(tuple(back), count)
    return Undoing(tuple(back), 0)
