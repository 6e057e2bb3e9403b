"""Products of a left matrix, such as H, with itself and with a right one, such as the targets."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamelm.backends.base import Backend, DeviceArray, Products
from streamelm.backends.standardizer import Standardizer
from streamelm.engine.sums import Sums
from streamelm.matrices import add_outer, row_times, symmetric
from streamelm.stats.moments import ColumnSums, move, moved_sums, pooled_origin

NO_COLUMNS = Standardizer.identity(0)


def _widened(values: np.ndarray, positions: np.ndarray, count: int, fill: float = 0) -> np.ndarray:
    wide = np.full((*values.shape[:-1], count), fill, values.dtype)
    wide[..., positions] = values
    return wide


def _widened_classes(right: Standardizer, positions: np.ndarray, count: int) -> Standardizer:
    """The target of a class that has no rows is −1 throughout, and so 0 about that origin."""
    return Standardizer(
        _widened(right.shift, positions, count, -1), _widened(right.unit, positions, count, 2)
    )


@dataclass(eq=False, kw_only=True)
class CrossProducts(Sums, kind="cross products"):
    """Of the standardised rows, each with its weight. Only the upper triangle of `gram` has meaning."""

    weight: float  # of all rows: their count, unless classes are weighted
    left: Standardizer
    right: Standardizer
    gram: np.ndarray
    cross: np.ndarray
    left_sum: np.ndarray
    right_sum: np.ndarray
    right_squares: np.ndarray
    rounded: np.ndarray  # the part of gram's diagonal that was multiplied in less than float64

    @classmethod
    def of(
        cls,
        products: Products,
        backend: Backend,
        left: Standardizer,
        n_rows: float,
        right: ColumnSums | None = None,
    ) -> Self:
        """From a backend's products after their last block, and the sums of their right matrix."""
        products.finish()
        gram: DeviceArray = backend.get(products.gram)
        return cls(
            weight=n_rows,
            left=left,
            right=right.standardizer if right else NO_COLUMNS,
            gram=gram,
            cross=products.cross,
            left_sum=products.left_sum,
            right_sum=right.total.copy() if right else np.zeros(0),
            right_squares=right.squares.copy() if right else np.zeros(0),
            rounded=np.zeros(len(gram)) if backend.dtype == np.float64 else np.diag(gram).copy(),
        )

    def as_products(self) -> Self:
        return self

    def add(self, other: CrossProducts | HiddenRows) -> CrossProducts:
        more = other.as_products()
        if self.left.matches(more.left) and self.right.matches(more.right):
            self.gram += more.gram
            self.cross += more.cross
            self.left_sum += more.left_sum
            self.right_sum += more.right_sum
            self.right_squares += more.right_squares
            self.rounded += more.rounded
            self.weight += more.weight
            return self
        weights = self.weight, more.weight
        total = replace(
            self,
            weight=0,
            left=pooled_origin(self.left, self.left_sum, more.left, more.left_sum, weights),
            right=pooled_origin(self.right, self.right_sum, more.right, more.right_sum, weights),
            left_sum=0 * self.left_sum,
            right_sum=0 * self.right_sum,
            right_squares=0 * self.right_squares,
            rounded=0 * self.rounded,
        )
        left, right = more.left.unit / self.left.unit, more.right.unit / self.right.unit
        total.gram += more.gram if (left == 1).all() else more.gram * left * left[:, None]
        total.cross += (
            more.cross
            if (left == 1).all() and (right == 1).all()
            else more.cross * right * left[:, None]
        )
        total._add_move(self)
        total._add_move(more)
        return total

    def _add_move(self, part: CrossProducts) -> None:
        """Add all of `part` but its matrices, and what those gain by the move to this origin."""
        left_ratio, left_offset = move(part.left, self.left)
        _, right_offset = move(part.right, self.right)
        left_sum = part.left_sum * left_ratio
        moved_left = left_sum + part.weight * left_offset
        moved_right, squares = moved_sums(
            part.right_sum, part.right_squares, part.weight, part.right, self.right
        )
        add_outer(self.gram, left_offset, moved_left)
        add_outer(self.gram, left_sum, left_offset)
        add_outer(self.cross, left_offset, moved_right)
        add_outer(self.cross, left_sum, right_offset)
        self.left_sum += moved_left
        self.right_sum += moved_right
        self.right_squares += squares
        self.rounded += part.rounded * left_ratio**2
        self.weight += part.weight

    def centred_gram(self) -> np.ndarray:
        """A new, symmetric matrix."""
        gram = symmetric(self.gram)
        add_outer(gram, -self.left_sum / self.weight, self.left_sum)
        return gram

    def centred_cross(self) -> np.ndarray:
        cross = np.array(self.cross, order="C")
        add_outer(cross, -self.left_sum / self.weight, self.right_sum)
        return cross

    def first_nodes(self, count: int) -> Self:
        own = slice(count)
        vectors: dict[str, Any] = {"left_sum": self.left_sum[own], "rounded": self.rounded[own]}
        return replace(
            self,
            left=self.left.first(count),
            gram=self.gram[own, own],
            cross=self.cross[own],
            **vectors,
        )

    def with_classes(self, positions: np.ndarray, count: int) -> Self:
        """With its classes at these positions among `count`."""
        names = "cross", "right_sum", "right_squares"
        widened: dict[str, Any] = {
            name: _widened(getattr(self, name), positions, count) for name in names
        }
        return replace(self, right=_widened_classes(self.right, positions, count), **widened)


@dataclass(eq=False, kw_only=True)
class HiddenRows(Sums, kind="hidden rows"):
    """H and T themselves, which are smaller than HᵀH while the rows are fewer than the nodes.

    Both are standardised, and then each row is multiplied by the root of its weight.
    """

    left: Standardizer
    right: Standardizer
    hidden: np.ndarray
    targets: np.ndarray
    roots: np.ndarray
    is_rounded: bool

    @property
    def weight(self) -> float:
        return float(self.roots @ self.roots)

    @property
    def left_sum(self) -> np.ndarray:
        return row_times(self.roots, self.hidden)

    @property
    def right_sum(self) -> np.ndarray:
        return self.roots @ self.targets

    @property
    def right_squares(self) -> np.ndarray:
        return np.sum(self.targets**2, 0)

    def as_products(self) -> CrossProducts:
        hidden = self.hidden.astype(float)
        gram = hidden.T @ hidden
        return CrossProducts(
            weight=self.weight,
            left=self.left,
            right=self.right,
            gram=gram,
            cross=hidden.T @ self.targets,
            left_sum=self.left_sum,
            right_sum=self.right_sum,
            right_squares=self.right_squares,
            rounded=np.diag(gram) * self.is_rounded,
        )

    def _moved(self, rows: np.ndarray, old: Standardizer, new: Standardizer) -> np.ndarray:
        ratio, offset = move(old, new)
        return rows if old.matches(new) else rows * ratio + np.outer(self.roots, offset)

    def add(self, other: CrossProducts | HiddenRows) -> CrossProducts | HiddenRows:  # type: ignore[override]
        if not isinstance(other, HiddenRows) or len(self.roots) + len(other.roots) >= len(
            self.left.shift
        ):
            return self.as_products().add(other)
        return replace(
            self,
            hidden=np.concatenate([self.hidden, other._moved(other.hidden, other.left, self.left)]),
            targets=np.concatenate(
                [self.targets, other._moved(other.targets, other.right, self.right)]
            ),
            roots=np.concatenate([self.roots, other.roots]),
            is_rounded=self.is_rounded or other.is_rounded,
        )

    def first_nodes(self, count: int) -> CrossProducts | HiddenRows:
        first = replace(self, left=self.left.first(count), hidden=self.hidden[:, :count])
        return first if len(self.roots) < count else first.as_products()

    def with_classes(self, positions: np.ndarray, count: int) -> Self:
        right = _widened_classes(self.right, positions, count)
        return replace(self, right=right, targets=_widened(self.targets, positions, count))


@dataclass(eq=False, kw_only=True)
class ClassScatter(Sums, kind="class scatter"):
    """XᵀX within each of some subsets of the columns, and each class's sum of rows."""

    standardizer: Standardizer
    subsets: np.ndarray
    scatter: np.ndarray  # for each subset, a packed upper triangle
    class_sums: np.ndarray  # columns × classes
    class_rows: np.ndarray

    def _moved(self, new: Standardizer) -> tuple[np.ndarray, np.ndarray]:
        """The scatter and the classes' sums about another origin."""
        if self.standardizer.matches(new):
            return self.scatter, self.class_sums
        ratio, offset = move(self.standardizer, new)
        class_sums = self.class_sums * ratio[:, None]
        total = class_sums.sum(1)
        moved = total + self.class_rows.sum() * offset
        rows, columns = np.triu_indices(self.subsets.shape[1])
        scatter = np.empty_like(self.scatter)
        for k, subset in enumerate(self.subsets):
            i, j = subset[rows], subset[columns]
            scatter[k] = (
                self.scatter[k] * ratio[i] * ratio[j] + offset[i] * moved[j] + total[i] * offset[j]
            )
        return scatter, class_sums + np.outer(offset, self.class_rows)

    def add(self, other: Self) -> Self:
        if not self.standardizer.matches(other.standardizer):
            sums = self.class_sums.sum(1), other.class_sums.sum(1)
            counts = self.class_rows.sum(), other.class_rows.sum()
            origin = pooled_origin(self.standardizer, sums[0], other.standardizer, sums[1], counts)
            self.scatter, self.class_sums = self._moved(origin)
            self.standardizer = origin
        scatter, class_sums = other._moved(self.standardizer)
        self.scatter += scatter
        self.class_sums += class_sums
        self.class_rows += other.class_rows
        return self

    def first_nodes(self, count: int) -> Self:
        return replace(self, subsets=self.subsets[:count], scatter=self.scatter[:count])

    def with_classes(self, positions: np.ndarray, count: int) -> Self:
        sums, rows = (
            _widened(values, positions, count) for values in (self.class_sums, self.class_rows)
        )
        return replace(self, class_sums=sums, class_rows=rows)


@dataclass(eq=False)
class Rounding(Sums, kind="rounding"):
    """The errors of rounding to 8 bits, for the columns on the left and on the right.

    Each has three rows: the sums of their squares, of their products with a sign that is random
    but the same for equal rows, and of their products with the centred values.
    """

    left: np.ndarray
    right: np.ndarray
    dithered_rows: int  # of the left side

    @classmethod
    def of(cls, products: Products) -> Self | None:
        return cls(*products.rounding, products.dithered_rows) if products.rounding else None


@dataclass(eq=False)
class Statistics(Sums, kind="statistics"):
    """The sufficient statistics of a fit: those of the columns, and the method's own."""

    columns: ColumnSums
    products: Sums | None = None
    rounding: Rounding | None = None  # only until the pass is checked
