"""Ways to the leading eigenvectors of XᵀX / N for the scaled data, as wide as it may be.

All work without the data's overall size, which keeps values of 1e±200 in range.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from streamelm.backends.base import Backend
from streamelm.backends.standardizer import Affine
from streamelm.data.dataset import Dataset
from streamelm.engine.plan import Cost
from streamelm.engine.reading import read_blocks
from streamelm.engine.sampling import stack_batches
from streamelm.matrices import Matrix, add_outer, with_unit_rows
from streamelm.methods.autoencoder import AutoencoderStep
from streamelm.methods.base import Passes
from streamelm.model.layers import HiddenLayer, Stage
from streamelm.model.state import FitState
from streamelm.stats.products import CrossProducts

if TYPE_CHECKING:
    from streamelm.linalg.eigen import Eigenpairs

FEW_ROWS = 2048  # up to which dense rows are held, and XXᵀ is formed
HELD_SPARSE_BYTES = 128 << 20
START_ROWS = 512  # of the sample, at least, from which the iteration starts
TOLERANCE, MOST_ROUNDS = 1e-4, 100  # on the estimate of a variance's error; 1e-3 is promised


def spare_width(wanted: int, most: int) -> int:
    return min(most, wanted + max(12, wanted // 4))


def sketch_width(wanted: int, data: Dataset) -> int:
    """Beside the reading of dense rows, a few dozen vectors cost little, and they save passes."""
    return spare_width(wanted if data.format.is_sparse else max(wanted, 36), data.n_features)


def sketch_cost(data: Dataset, count: int, itemsize: int = 4) -> Cost:
    cells = count * data.n_features
    return Cost(
        flops_per_row=4 * count * data.format.cells,
        cells_per_row=(1 if data.format.is_sparse else 2) * data.format.cells + count,  # and a copy
        sums_bytes=8 * (count + 48) * data.n_features,
        task_bytes=itemsize * cells,
        shared_bytes=7 * itemsize * cells,
        solve_bytes=5 * itemsize * cells,
    )


def _all_rows(data: Dataset) -> Matrix:
    rows = range(data.n_rows)
    read = read_blocks(data, rows, [rows], data.n_rows, data.source.slab_rows(1 << 23))
    return stack_batches([batch for batch in map(data.apply_steps, read) if len(batch.rows)]).values


@dataclass(frozen=True, eq=False)
class Covariance:
    """The scaled data is size × (stretch × the standardised rows, centred, + centre)."""

    state: FitState
    size: float
    stretch: np.ndarray
    centre: np.ndarray

    @classmethod
    def of(cls, state: FitState) -> Covariance:
        moments, unit = state.moments, state.sums.columns.standardizer.unit
        mean, scale = state.scaling
        size = float(np.median(unit / scale))
        stretch = np.where(moments.varies, unit / scale / size, 0)
        return cls(state, size, stretch, (moments.mean - mean) / scale / size)

    @property
    def diagonal(self) -> np.ndarray:
        return (self.state.moments.std / self.state.scaling.scale / self.size) ** 2 + self.centre**2

    @property
    def rounded(self) -> np.ndarray:
        """The part of the diagonal that was multiplied in less than float64."""
        if not isinstance(products := self.state.sums.products, CrossProducts):
            return self.diagonal * (not self.state.is_double)
        return products.rounded * self.stretch**2 / self.state.n_rows

    @property
    def total(self) -> float:
        return float(self.diagonal.sum())

    def matrix(self) -> np.ndarray:
        """From a state that holds XᵀX."""
        matrix = self.state.products(CrossProducts).centred_gram()
        matrix *= self.stretch / self.state.n_rows
        matrix *= self.stretch[:, None]
        if self.centre.any():
            add_outer(matrix, self.centre, self.centre)
        return matrix

    def can_hold_rows(self, passes: Passes, wanted: int) -> bool:
        """Whether the rows are fewer than the columns, and small enough to work on in memory."""
        data = passes.data
        size = data.n_rows * data.format.cells * 12
        is_few = size <= HELD_SPARSE_BYTES if data.format.is_sparse else data.n_rows <= FEW_ROWS
        held = 3 * size + 32 * spare_width(wanted, data.n_rows) * data.n_features
        is_wide = wanted < self.state.n_rows <= data.n_features
        return is_few and is_wide and passes.fits(Cost.of_reading(data, shared_bytes=held))

    def by_held_rows(
        self, passes: Passes, wanted: int, rng: np.random.Generator
    ) -> Eigenpairs | None:
        """By way of XXᵀ, which has the same eigenvalues and is the smaller."""
        from streamelm.linalg.eigen import Eigenpairs, leading_eigenpairs, orthonormal_columns
        from streamelm.linalg.lobpcg import lobpcg

        x, n_rows, mean = _all_rows(passes.data), self.state.n_rows, self.state.moments.mean
        factor = self.stretch / self.state.sums.columns.standardizer.unit
        if isinstance(x, np.ndarray):
            x = (x - mean) * factor + self.centre
            values, scores = leading_eigenpairs(x @ x.T / n_rows, wanted)
            return Eigenpairs(values, orthonormal_columns(x.T @ scores.T).T)
        from streamelm.backends.sparse import times_row_gram  # dense rows need no numba

        x = x.astype(float)
        x.data *= factor[x.indices]
        offset, by_column = mean * factor - self.centre, x.T.tocsr()
        overlap = x @ offset

        def multiply(scores: np.ndarray) -> np.ndarray:
            images, totals = times_row_gram(scores, by_column, passes.cores), scores.sum(1)
            images -= np.outer(totals, overlap)
            return (images + (totals * (offset @ offset) - scores @ overlap)[:, None]) / n_rows

        start = multiply(rng.standard_normal((spare_width(wanted, n_rows), n_rows)))
        # A little noise keeps its rank full.
        start += 1e-6 * np.abs(start).mean() * rng.standard_normal(start.shape)
        found = lobpcg(multiply, start, wanted, tolerance=TOLERANCE, max_rounds=MOST_ROUNDS)
        if found is None:
            return None
        vectors = by_column @ found.vectors.T
        add_outer(vectors, -offset, found.vectors.sum(1))
        if found.values[-1] < 1e-10 * found.values[0]:  # null directions have to be made up
            return Eigenpairs(found.values, orthonormal_columns(vectors).T)
        vectors /= np.sqrt(np.einsum("ij,ij->j", vectors, vectors))
        return Eigenpairs(found.values, vectors.T)

    def by_sketches(
        self,
        passes: Passes,
        draw_sample: Callable[[], Matrix],
        wanted: int,
        rng: np.random.Generator,
        dtype: type[np.floating],
    ) -> Eigenpairs | None:
        """Each product with the covariance is one pass of a linear auto-encoder."""
        from streamelm.linalg.lobpcg import lobpcg

        count = sketch_width(wanted, passes.data)
        cost = sketch_cost(passes.data, count, np.dtype(dtype).itemsize)
        precision = "double" if dtype == np.float64 else "single"
        origin = self.state.sums.columns.standardizer

        def multiply(rows: np.ndarray) -> np.ndarray:
            affine = Affine((rows * self.stretch.astype(dtype)).T, 1.0, np.zeros(len(rows)))
            step = AutoencoderStep(HiddenLayer.of(Stage(origin, affine)))
            products = passes.sum(step, cost, label="Sketching", precision=precision).products
            assert isinstance(products, CrossProducts)
            images = np.array(products.cross.T, order="C")
            add_outer(images, -products.right_sum / products.weight, products.left_sum)
            del products
            images *= (self.stretch / self.state.n_rows)[:, None]
            if self.centre.any():
                add_outer(images, self.centre, rows @ self.centre)
            return images.astype(dtype, copy=False).T

        # Columns start with a weight by their spread, which is much of the way for sparse counts.
        spread = np.sqrt(self.diagonal) + 1e-2 * np.sqrt(self.diagonal.mean() or 1)
        start = rng.standard_normal((count, self.state.n_features), dtype) * spread.astype(dtype)
        if not passes.data.format.is_sparse and 2 * count <= START_ROWS:
            start = self._start_from(draw_sample, start)
        return lobpcg(multiply, start, wanted, tolerance=TOLERANCE, max_rounds=MOST_ROUNDS)

    def _start_from(self, draw_sample: Callable[[], Matrix], noise: np.ndarray) -> np.ndarray:
        """The sample's leading directions, with a little noise for those that it lacks."""
        sample = draw_sample()
        sample = sample[:: max(1, sample.shape[0] // START_ROWS)]
        if sample.shape[0] < 2 * len(noise):
            return noise
        origin = self.state.sums.columns.standardizer
        rows = Backend(noise.dtype).block(sample, origin).values
        rows *= self.stretch.astype(rows.dtype)
        _, vectors = np.linalg.eigh((rows @ rows.T).astype(float))
        start = vectors[:, -len(noise) :].T.astype(rows.dtype) @ rows
        return with_unit_rows(start) + 0.01 * with_unit_rows(noise)
