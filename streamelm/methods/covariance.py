"""Ways to the leading eigenvectors of XᵀX / N for the scaled data, as wide as it may be.

All work without the data's overall size, which keeps values of 1e±200 in range.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamelm.compute.frame import Affine
from streamelm.compute.threads import in_threads
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.reading import Batch, checked
from streamelm.io.source import Source
from streamelm.methods.autoencoder import AutoencoderStep
from streamelm.methods.layers import Stage
from streamelm.model import Tally

FEW_ROWS = 2048  # up to which dense rows are held, and XXᵀ is formed
HELD_SPARSE_BYTES = 128 << 20
STRIP_VECTORS = 32  # multiplied by held sparse rows at once
TOLERANCE, MOST_ROUNDS = 1e-4, 100  # on the estimate of a variance's error; 1e-3 is promised

Eigenpairs = tuple[np.ndarray, np.ndarray]


def spare_width(wanted: int, most: int) -> int:
    return min(most, wanted + max(12, wanted // 4))


def sketch_cost(source: Source, count: int, itemsize: int = 4) -> Cost:
    cells = count * source.width
    return Cost(
        flops_per_row=4 * count * source.row_cells,
        cells_per_row=source.row_cells + count,
        sums_bytes=8 * (count + 48) * source.width,
        task_bytes=itemsize * cells,
        shared_bytes=7 * itemsize * cells,
        solve_bytes=5 * itemsize * cells,
    )


@dataclass(frozen=True, eq=False)
class Covariance:
    """The scaled data is size × (stretch × the frame's rows, centred, + centre)."""

    tally: Tally
    stretch: np.ndarray
    centre: np.ndarray
    size: float
    diagonal: np.ndarray

    @classmethod
    def of(cls, tally: Tally) -> "Covariance":
        moments, unit = tally.moments, tally.basis.frame.unit
        mean, scale = moments.scaling(tally.basis.scale)
        size = float(np.median(unit / scale))
        stretch, centre = (
            np.where(moments.varies, unit / scale / size, 0),
            (moments.mean - mean) / scale / size,
        )
        return cls(
            tally, stretch, centre, size, (moments.deviation / unit * stretch) ** 2 + centre**2
        )

    @property
    def total(self) -> float:
        return float(self.diagonal.sum())

    def matrix(self) -> np.ndarray:
        """From a tally that holds the Gram matrix."""
        from streamelm.compute.solvers import add_outer, symmetric

        sums, rows = self.tally.sums, self.tally.rows
        matrix = symmetric(sums["gram"])
        add_outer(matrix, -sums["left_sum"] / rows, sums["left_sum"])
        matrix *= self.stretch / rows
        matrix *= self.stretch[:, None]
        if self.centre.any():
            add_outer(matrix, self.centre, self.centre)
        return matrix

    def can_hold(self, source: Source, engine: Engine, wanted: int) -> bool:
        """Whether the rows are fewer than the columns, and small enough to work on in memory."""
        size = source.rows * source.row_cells * 12
        is_few = size <= HELD_SPARSE_BYTES if source.is_sparse else source.rows <= FEW_ROWS
        cost = Cost(
            0, 1, shared_bytes=3 * size + 32 * spare_width(wanted, source.rows) * source.width
        )
        return is_few and wanted < self.tally.rows <= source.width and engine.fits(source, cost)

    def by_held_rows(
        self, source: Source, engine: Engine, wanted: int, rng: np.random.Generator
    ) -> Eigenpairs | None:
        """By way of XXᵀ, which has the same eigenvalues and is the smaller."""
        from streamelm.compute import eigen
        from streamelm.compute.solvers import add_outer, orthonormal_columns

        x: Any = checked(source, Batch(range(source.rows), source.read(0, source.rows))).values
        factor, rows, mean = (
            self.stretch / self.tally.basis.frame.unit,
            self.tally.rows,
            self.tally.moments.mean,
        )
        if not source.is_sparse:
            x = (x - mean) * factor + self.centre
            values, scores = eigen.leading(x @ x.T / rows, wanted)
            return values, orthonormal_columns(x.T @ scores.T).T
        x = x.astype(float)
        x.data *= factor[x.indices]
        offset, by_column = mean * factor - self.centre, x.T.tocsr()
        overlap = x @ offset

        def multiply(scores: np.ndarray) -> np.ndarray:
            images, totals = np.empty(scores.shape), scores.sum(1)

            def fill(share: tuple[int, int]) -> None:
                """Both products go by column, so that only the short side is read out of order."""
                for start in range(0, len(scores), STRIP_VECTORS)[share[0] :: share[1]]:
                    strip = slice(start, start + STRIP_VECTORS)
                    images[strip] = (by_column.T @ (by_column @ scores[strip].T)).T

            in_threads(fill, engine.cores)
            images -= np.outer(totals, overlap)
            return (images + (totals * (offset @ offset) - scores @ overlap)[:, None]) / rows

        start = multiply(rng.standard_normal((spare_width(wanted, rows), rows)))
        start += (
            1e-6 * np.abs(start).mean() * rng.standard_normal(start.shape)
        )  # keeps its rank full
        if (found := eigen.iterate(multiply, start, wanted, TOLERANCE, MOST_ROUNDS)) is None:
            return None
        values, scores = found
        vectors = by_column @ scores.T
        add_outer(vectors, -offset, scores.sum(1))
        if values[-1] < 1e-10 * values[0]:  # null directions have to be made up
            return values, orthonormal_columns(vectors).T
        vectors /= np.sqrt(np.einsum("ij,ij->j", vectors, vectors))
        return values, vectors.T

    def by_sketches(
        self, source: Source, engine: Engine, wanted: int, rng: np.random.Generator, dtype: Any
    ) -> Eigenpairs | None:
        """Each product with the covariance is one pass of a linear auto-encoder."""
        from streamelm.compute import eigen
        from streamelm.compute.solvers import add_outer

        tally, stretch, centre = self.tally, self.stretch, self.centre
        count = spare_width(wanted, source.width)
        cost = sketch_cost(source, count, np.dtype(dtype).itemsize)
        precision = "double" if dtype == np.float64 else "single"

        def multiply(rows: np.ndarray) -> np.ndarray:
            affine = Affine((rows * stretch.astype(dtype)).T, 1.0, np.zeros(len(rows)))
            step = AutoencoderStep(Stage(tally.basis.frame, affine, "linear"))
            sums = engine.sum(step, source, cost, precision=precision, label="Sketching")
            images = np.array(sums.pop("cross").T, order="C")
            add_outer(images, -tally.sums["sum"] / tally.rows, sums["left_sum"])
            images *= (stretch / tally.rows)[:, None]
            if centre.any():
                add_outer(images, centre, rows @ centre)
            return images.astype(dtype, copy=False).T

        # Columns start with a weight by their spread, which is much of the way for sparse counts.
        spread = np.sqrt(self.diagonal) + 1e-2 * np.sqrt(self.diagonal.mean() or 1)
        start = rng.standard_normal((count, source.width), dtype) * spread.astype(dtype)
        return eigen.iterate(multiply, start, wanted, TOLERANCE, MOST_ROUNDS)
