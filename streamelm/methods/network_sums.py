"""What a network with targets adds up, and the ridge problem that those sums pose.

Rows are multiplied by the root of their class's weight. Classes enter as 0/1 columns, so that one
which appears late only adds a column; the solve turns them into the papers' ±1.
"""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamelm.compute.blas import Arithmetic
from streamelm.compute.frame import Frame, row_times
from streamelm.engine.reading import Batch
from streamelm.engine.sums import Sums, add_into
from streamelm.errors import StreamelmError
from streamelm.methods import hidden
from streamelm.methods.classes import Classes
from streamelm.methods.layers import Stage
from streamelm.model import Basis, Tally
from streamelm.scaling import column_sums


def finite_targets(batch: Batch) -> np.ndarray:
    for row in np.flatnonzero(~np.isfinite(batch.labels).all(1)):
        raise StreamelmError(f"The target of row {batch.rows[row]} is missing (NaN or infinity).")
    return batch.labels


def target_frame(basis: Basis) -> Frame:
    return Frame(basis.arrays["target_shift"], basis.arrays["target_unit"])


@dataclass(frozen=True, eq=False)
class NetworkStep:
    frame: Frame
    stage: Stage | None  # None: no hidden layer
    keeps_rows: bool
    targets: Frame | Classes
    weights: np.ndarray | None = None  # by class

    def _targets(self, batch: Batch) -> np.ndarray:
        if isinstance(self.targets, Frame):
            return (finite_targets(batch) - self.targets.shift) / self.targets.unit
        assert self.weights is not None
        return self.targets.one_hot(batch.labels) * np.sqrt(self.weights)

    def __call__(self, batches: Iterable[Batch], arithmetic: Arithmetic) -> Sums:
        encode = self.stage and self.stage.bind(arithmetic, may_round=not self.keeps_rows)
        frame = hidden.hidden_frame(self.stage) if self.stage else self.frame
        prefix = "" if isinstance(self.targets, Frame) else "class_"
        is_weighted = self.weights is not None and (self.weights != 1).any()
        sums: Sums = {}
        products, kept = None, []
        for batch in batches:
            x, targets = arithmetic.block(batch.values, self.frame), self._targets(batch)
            h = arithmetic.block(encode(x), frame) if encode else x
            if is_weighted:
                roots = arithmetic.put(targets.sum(1, keepdims=True))
                h = arithmetic.block(h.values * roots, Frame.identity(len(frame.shift)))
            if self.keeps_rows:
                kept.append((arithmetic.get(h.values), targets))
            else:
                products = products or arithmetic.products(len(frame.shift), targets.shape[1])
                products.add(h, arithmetic.block(targets, Frame.identity(targets.shape[1])))
            totals = {
                f"{prefix}target_sum": targets.sum(0),
                f"{prefix}target_squares": np.sum(targets**2, 0),
            }
            add_into(sums, column_sums(x, batch.rows) | totals)
        if products:
            totals = products.sums()
            sums |= {
                "gram": totals["gram"],
                f"{prefix}cross": totals["cross"],
                "left_sum": totals["left_sum"],
            }
        if kept:
            sums["stack_hidden"], sums[f"stack_{prefix}targets"] = map(
                np.concatenate, zip(*kept, strict=True)
            )
        return sums


def _prefix(sums: Sums) -> str:
    return "class_" if "class_target_sum" in sums else ""


def as_products(tally: Tally) -> Tally:
    """With HᵀH and HᵀT in place of the rows of H, if it has those."""
    sums, prefix = dict(tally.sums), _prefix(tally.sums)
    if "stack_hidden" in sums:
        h, targets = sums.pop("stack_hidden").astype(float), sums.pop(f"stack_{prefix}targets")
        sums |= {"gram": h.T @ h, f"{prefix}cross": h.T @ targets, "left_sum": h.sum(0)}
    return dataclasses.replace(tally, sums=sums)


def first_nodes(sums: Sums, nodes: int) -> Sums:
    kept = slice(nodes)
    cuts: dict[str, Any] = {"gram": (kept, kept), "stack_hidden": (slice(None), kept)}
    cuts |= dict.fromkeys(("cross", "class_cross", "left_sum"), kept)
    return {name: array[cuts[name]] if name in cuts else array for name, array in sums.items()}


class Solution(NamedTuple):
    beta: np.ndarray
    intercept: np.ndarray
    C: float
    explained: float


def solve(tally: Tally, stage: Stage | None, C: float | None, has_intercept: bool) -> Solution:
    from streamelm.compute.ridge import Gram, Ridge

    sums, prefix = tally.sums, _prefix(tally.sums)
    squares, is_dual = sums[f"{prefix}target_squares"], "stack_hidden" in sums
    # T = target_shift + stored targets × target_unit. For classes, the totals are the weights.
    total = squares.sum() if prefix else float(tally.rows)
    stored_mean = (squares if prefix else sums["target_sum"]) / total
    targets = (
        Frame(np.full(len(squares), -1.0), np.full(len(squares), 2.0))
        if prefix
        else target_frame(tally.basis)
    )
    target_mean = targets.shift + stored_mean * targets.unit
    variance = np.maximum(squares - total * stored_mean**2, 0) * targets.unit**2
    if is_dual:
        h, stored = sums["stack_hidden"], sums[f"stack_{prefix}targets"]
        roots = stored.sum(1) if prefix else np.ones(len(h))
        offset = row_times(roots, h) / total
    else:
        offset = (sums["class_cross"].sum(1) if prefix else sums["left_sum"]) / total

    if stage:
        centre, stretch = hidden.hidden_shift(stage) + offset, np.ones(len(offset))
    else:
        mean, scale = tally.moments.scaling(tally.basis.scale)
        stretch = tally.basis.frame.unit / scale
        centre = (tally.basis.frame.shift - mean) / scale + offset * stretch
    # Without an intercept the means stay in the problem.
    kept_centre, kept_mean = centre * (not has_intercept), target_mean * (not has_intercept)
    target_squares = variance + total * kept_mean**2

    if is_dual:

        def strips() -> Iterable[tuple[slice, np.ndarray]]:
            for start in range(0, h.shape[1], 2048):
                own = slice(start, start + 2048)
                yield own, h[:, own] + np.outer(roots, (kept_centre - offset)[own])

        kernel = np.zeros((len(h), len(h)))
        for _, strip in strips():
            kernel += strip @ strip.T
        # Centring leaves a null direction, which is lifted so that it counts for nothing.
        lift = has_intercept * np.trace(kernel) / total
        gram = Gram(kernel, lift * roots[:, None], roots[:, None])
        cross = stored * targets.unit + np.outer(roots, kept_mean - stored_mean * targets.unit)
        spread = (np.trace(kernel) - total * kept_centre @ kept_centre) / h.shape[1]
    else:
        upper = sums["gram"] if stage else sums["gram"] * np.outer(stretch, stretch)
        offset = offset * stretch
        left, right = (
            np.column_stack([offset, kept_centre]),
            total * np.column_stack([-offset, kept_centre]),
        )
        gram = Gram(upper, left, right)
        cross = (
            sums[f"{prefix}cross"] * stretch[:, None] - total * np.outer(offset, stored_mean)
        ) * targets.unit
        cross += total * np.outer(kept_centre, kept_mean)
        spread = (np.trace(upper) - total * offset @ offset) / len(upper)

    problem = Ridge(
        gram,
        cross,
        target_squares,
        tally.rows - (has_intercept and not is_dual),
        max(spread, 1e-30),
        is_dual,
    )
    ridge = 1 / C if C else problem.best_ridge(share_units=bool(prefix))
    beta, residual, _ = problem.solve(ridge)
    if is_dual:
        beta = np.vstack([strip.T @ beta for _, strip in strips()])
    intercept = (target_mean - centre @ beta) * has_intercept
    return Solution(
        beta,
        intercept,
        1 / ridge,
        float(np.mean(1 - residual / np.where(variance > 0, variance, np.inf))),
    )
