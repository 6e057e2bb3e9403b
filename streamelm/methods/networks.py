"""What a network with targets adds up, and the ridge problem that those sums pose.

Rows are multiplied by the root of their class's weight. Classes enter as 0/1 columns, so that one
which appears late only adds a column; their standardizer makes them the papers' ±1.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamelm.backends.base import Backend
from streamelm.backends.standardizer import Standardizer
from streamelm.data.steps import Batch
from streamelm.engine.sums import add
from streamelm.errors import StreamelmError
from streamelm.methods.classes import Classes
from streamelm.model.layers import HiddenLayer
from streamelm.model.state import FitState
from streamelm.stats.moments import ColumnSums
from streamelm.stats.products import CrossProducts, HiddenRows, Rounding, Statistics

STRIP_NODES = 2048  # of H, that are centred at once


def finite_targets(batch: Batch) -> np.ndarray:
    assert batch.labels is not None
    is_missing = ~np.isfinite(batch.labels).all(1)
    if is_missing.any():
        raise StreamelmError(
            f"The target of row {batch.rows[is_missing.argmax()]} is missing (NaN or infinity)."
        )
    return batch.labels


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkStep:
    origin: Standardizer
    hidden: HiddenLayer | None  # None: no hidden layer
    keeps_rows: bool
    target_origin: Standardizer
    classes: Classes | None = None
    class_weights: np.ndarray | None = None

    def _targets(self, batch: Batch) -> np.ndarray:
        if self.classes is None or self.class_weights is None:
            return (finite_targets(batch) - self.target_origin.shift) / self.target_origin.unit
        return self.classes.one_hot(batch.labels) * np.sqrt(self.class_weights)

    def __call__(self, batches: Iterable[Batch], backend: Backend) -> Statistics | None:
        encode = self.hidden and self.hidden.bind(backend, may_round=not self.keeps_rows)
        left = self.hidden.origin if self.hidden else self.origin
        plain_left, plain_right = (
            Standardizer.identity(len(each.shift)) for each in (left, self.target_origin)
        )
        is_weighted = self.class_weights is not None and (self.class_weights != 1).any()
        products = (
            None if self.keeps_rows else backend.products(len(left.shift), len(plain_right.shift))
        )
        totals, squares = np.zeros((2, len(plain_right.shift)))
        columns = None
        kept = []
        for batch in batches:
            x, targets = backend.block(batch.values, self.origin), self._targets(batch)
            h = encode(x) if encode else x
            if is_weighted:
                h = backend.block(h.values * backend.put(targets.sum(1, keepdims=True)), plain_left)
            if products:
                products.add(h, backend.block(targets, plain_right))
            else:
                kept.append((backend.get(h.values), targets))
            totals += targets.sum(0)
            squares += np.sum(targets**2, 0)
            columns = add(columns, ColumnSums.of(x, batch.rows))
        if columns is None:
            return None
        if products is None:
            hidden, targets = map(np.concatenate, zip(*kept, strict=True))
            roots = targets.sum(1) if self.classes else np.ones(len(targets))
            is_rounded = backend.dtype != np.float64
            rows = HiddenRows(
                left=left,
                right=self.target_origin,
                hidden=hidden,
                targets=targets,
                roots=roots,
                is_rounded=is_rounded,
            )
            return Statistics(columns, rows)
        sums = CrossProducts.of(products, backend, left, columns.n_rows)
        sums = replace(sums, right=self.target_origin, right_sum=totals, right_squares=squares)
        if self.classes:  # each row is in one class, so these are the weighted sums
            sums = replace(
                sums,
                weight=float(squares.sum()),
                left_sum=sums.cross.sum(1),
                right_sum=squares.copy(),
            )
        return Statistics(columns, sums, Rounding.of(products))


def target_moments(sums: CrossProducts | HiddenRows) -> tuple[np.ndarray, np.ndarray]:
    """Each target's mean, and its scatter about that."""
    offset = sums.right_sum / sums.weight
    scatter = np.maximum(sums.right_squares - sums.weight * offset**2, 0) * sums.right.unit**2
    return sums.right.shift + offset * sums.right.unit, scatter


class OutputWeights(NamedTuple):
    beta: np.ndarray
    intercept: np.ndarray
    C: float
    explained: float


def solve_network(state: FitState, C: float | None, *, has_intercept: bool) -> OutputWeights:
    """Equation 4 from HᵀH, or equation 5 from HHᵀ where the rows are fewer than the nodes."""
    from streamelm.linalg.cholesky import Gram
    from streamelm.linalg.ridge import Ridge

    sums = state.sums.products
    assert isinstance(sums, CrossProducts | HiddenRows)
    weight, unit = sums.weight, sums.right.unit
    target_mean, scatter = target_moments(sums)
    offset, target_offset = sums.left_sum / weight, sums.right_sum / weight
    centre = sums.left.shift + offset * sums.left.unit
    stretch = sums.left.unit
    if state.context.encoder is None:  # the scaled rows stand in for H
        centre, stretch = (
            (centre - state.scaling.mean) / state.scaling.scale,
            stretch / state.scaling.scale,
        )
    # Without an intercept the means stay in the problem.
    kept_centre, kept_mean = centre * (not has_intercept), target_mean * (not has_intercept)

    def strips(rows: HiddenRows) -> Iterator[np.ndarray]:
        for start in range(0, len(offset), STRIP_NODES):
            own = slice(start, start + STRIP_NODES)
            yield rows.hidden[:, own] + np.outer(rows.roots, (kept_centre - offset)[own])

    if isinstance(sums, HiddenRows):
        kernel = np.zeros((len(sums.roots), len(sums.roots)))
        for strip in strips(sums):
            kernel += strip @ strip.T
        # Centring leaves a null direction, which is lifted so that it counts for nothing.
        gram = Gram(kernel, [(np.trace(kernel) / weight, sums.roots)] if has_intercept else [])
        cross = sums.targets * unit + np.outer(sums.roots, kept_mean - target_offset * unit)
        spread = (np.trace(kernel) - weight * kept_centre @ kept_centre) / len(offset)
        is_double, freedom = not sums.is_rounded, state.n_rows
    else:
        upper = sums.gram if state.context.encoder else sums.gram * np.outer(stretch, stretch)
        gram = Gram(upper, [(-weight, offset * stretch), (weight, kept_centre)])
        cross = sums.centred_cross() * stretch[:, None] * unit + weight * np.outer(
            kept_centre, kept_mean
        )
        spread = (np.trace(upper) - weight * np.sum((offset * stretch) ** 2)) / len(upper)
        # Rows that were added up in less than float64 may be a trifle beside the others.
        is_double = sums.rounded @ stretch**2 <= 1e-6 * spread * len(upper)
        freedom = state.n_rows - has_intercept

    problem = Ridge(
        gram=gram,
        targets=cross,
        target_squares=scatter + weight * kept_mean**2,
        n_rows=freedom,
        unit=max(spread, 1e-30),
        is_dual=isinstance(sums, HiddenRows),
    )
    ridge = (
        1 / C
        if C
        else problem.best_ridge(same_units=state.classes is not None, is_double=is_double)
    )
    beta, residuals, _ = problem.solve(ridge)
    if isinstance(sums, HiddenRows):
        beta = np.vstack([strip.T @ beta for strip in strips(sums)])
    explained = float(np.mean(1 - residuals / np.where(scatter > 0, scatter, np.inf)))
    return OutputWeights(beta, (target_mean - centre @ beta) * has_intercept, 1 / ridge, explained)
