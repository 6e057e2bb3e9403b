"""pca: from XᵀX in one pass where that fits, and otherwise by iterating the linear sketch."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from streamelm.compute.blas import Arithmetic
from streamelm.compute.frame import Affine, Frame
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.reading import Batch
from streamelm.engine.sums import Sums, add_into
from streamelm.errors import StreamelmError, UsageError
from streamelm.io.source import Source
from streamelm.methods.autoencoder import AutoencoderStep
from streamelm.methods.base import Method, MomentsOnly, components_for
from streamelm.methods.figures import error_figures
from streamelm.methods.layers import Stage
from streamelm.model import Basis, Model, Tally
from streamelm.scaling import column_sums

ALWAYS_GRAM = 4096  # columns; above it, sparse data and few rows go faster by the sketch
FEW_ROWS = 2048  # up to which XXᵀ is taken
SMALL_VARIANCE = 1e-6  # of the total: single precision cannot resolve less
NULL_VARIANCE, NULL_VARIANCE_IN_DOUBLE = 1e-7, 1e-12  # of the total
SKETCH_TOLERANCE, MOST_SKETCHES = 2e-4, 100


@dataclass(frozen=True)
class GramStep:
    frame: Frame

    def __call__(self, batches: Iterable[Batch], arithmetic: Arithmetic) -> Sums:
        products = arithmetic.products(len(self.frame.shift))
        sums: Sums = {}
        for batch in batches:
            x = arithmetic.block(batch.values, self.frame)
            products.add(x)
            add_into(sums, column_sums(x, batch.rows))
        return sums | products.sums()


def scaling_terms(tally: Tally) -> tuple[np.ndarray, np.ndarray, float]:
    """The scaled data is size × (stretch × the frame's rows, centred, + centre).

    Working without `size` keeps values of 1e±200 in range.
    """
    moments, frame = tally.moments, tally.basis.frame
    mean, scale = moments.scaling(tally.basis.scale)
    size = float(np.median(frame.unit / scale))
    return (
        np.where(moments.varies, frame.unit / scale / size, 0),
        (moments.mean - mean) / scale / size,
        size,
    )


def second_moments(tally: Tally) -> np.ndarray:
    """XᵀX / N of the scaled data, without its size."""
    from streamelm.compute.solvers import add_outer, symmetric

    (stretch, centre, _), offset = scaling_terms(tally), tally.sums["left_sum"] / tally.rows
    matrix = symmetric(tally.sums["gram"])
    matrix /= tally.rows
    add_outer(matrix, -offset, offset)
    matrix *= stretch
    matrix *= stretch[:, None]
    add_outer(matrix, centre, centre)
    return matrix


class PCA(Method):
    name = "pca"
    auto_scale = "center"
    follows_drift = False
    _is_sketched = False

    def _count(self, rows: int, width: int) -> int:
        """For a share of the variance, all."""
        is_share = isinstance(self.settings.n_components, float)
        return min(rows, width) if is_share else components_for(self.settings, rows, width)

    def _sketch_width(self, source: Source) -> int:
        is_share = isinstance(self.settings.n_components, float)
        wanted = min(100, source.width) if is_share else self._count(source.rows, source.width)
        return min(source.width, wanted + max(12, wanted // 4))

    def _sketch_cost(self, source: Source, count: int) -> Cost:
        cells = count * source.width
        return Cost(
            flops_per_row=4 * count * source.row_cells,
            cells_per_row=source.row_cells + count,
            sums_bytes=8 * (count + 48) * source.width,
            task_bytes=4 * cells,
            shared_bytes=6 * 4 * cells,
            solve_bytes=6 * 4 * cells,
        )

    def cost(self, source: Source) -> Cost:
        width, count = source.width, self._count(source.rows, source.width)
        if self._is_sketched:
            return self._sketch_cost(source, self._sketch_width(source))
        solve_bytes = 8 * width * (2 * width + 4 * count)
        return Cost(width**2, width, 8 * (width + 48) ** 2, solve_bytes=solve_bytes)

    def suited_to(self, source: Source, engine: Engine) -> Method:
        is_worth_it = source.width <= ALWAYS_GRAM or not (
            source.is_sparse or source.rows <= FEW_ROWS
        )
        if is_worth_it and engine.fits(source, self.cost(source)):
            return self
        sketched = PCA(self.settings)
        sketched._is_sketched, sketched.passes = True, 2
        return sketched

    def step(self, basis: Basis, source: Source) -> GramStep:
        return GramStep(basis.frame)

    def needs_double(self, tally: Tally) -> bool:
        from streamelm.compute.solvers import rank_of

        if super().needs_double(tally) or isinstance(self.settings.n_components, float):
            return super().needs_double(tally)
        matrix = second_moments(tally)
        wanted = min(
            self._count(tally.rows, len(matrix)), tally.rows - 1, tally.moments.varies.sum()
        )
        # The pivots of a Cholesky factor follow the eigenvalues, and cost far less.
        return rank_of(matrix, SMALL_VARIANCE * np.trace(matrix)) < wanted

    def fit(self, source: Source, engine: Engine) -> Tally:
        if not self._is_sketched:
            return super().fit(source, engine)
        tally = MomentsOnly(self).fit(source, engine)
        share, count = self.settings.n_components, self._sketch_width(source)
        wanted = (
            min(count, 100) if isinstance(share, float) else self._count(source.rows, source.width)
        )
        is_double = engine.settings.precision == "double"
        while True:
            values, vectors = self._sketch(tally, source, engine, wanted, is_double)
            total = _total(tally)
            if not is_double and values[-1] < 10 * SMALL_VARIANCE * total:
                is_double = True
            elif (
                isinstance(share, float)
                and values.sum() < share * total
                and wanted < min(source.rows, source.width)
            ):
                wanted = min(2 * wanted, source.rows, source.width)
            else:
                break
        basis = dataclasses.replace(tally.basis, arrays={"values": values, "vectors": vectors})
        return dataclasses.replace(tally, basis=basis, is_additive=False, is_double=is_double)

    def _sketch(
        self, tally: Tally, source: Source, engine: Engine, wanted: int, is_double: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        from streamelm.compute import eigen
        from streamelm.compute.solvers import add_outer

        frame, (stretch, centre, _) = tally.basis.frame, scaling_terms(tally)
        offset, dtype = tally.sums["sum"] / tally.rows, np.float64 if is_double else np.float32
        count = min(source.width, wanted + max(12, wanted // 4))
        cost = self._sketch_cost(source, count)

        def multiply(rows: np.ndarray) -> np.ndarray:
            weights = (rows * stretch.astype(dtype)).T
            step = AutoencoderStep(
                Stage(frame, Affine(weights, 1.0, np.zeros(len(rows))), "linear")
            )
            sums = engine.sum(
                step, source, cost, precision="double" if is_double else "single", label="Sketching"
            )
            images = np.array(sums.pop("cross").T, order="C")
            add_outer(images, -offset, sums["left_sum"])
            images *= (stretch / tally.rows)[:, None]
            if centre.any():
                add_outer(images, centre, rows @ centre)
            return images.astype(dtype, copy=False).T

        rng = np.random.default_rng(self.settings.random_state)
        # Columns start with a weight by their spread, which is most of the way in sparse counts.
        spread = np.hypot(tally.moments.deviation / frame.unit * stretch, centre)
        start = rng.standard_normal((count, source.width), dtype) * (
            spread + 1e-3 * spread.mean() + 1e-30
        ).astype(dtype)
        holding = dataclasses.replace(
            cost, shared_bytes=cost.shared_bytes + 24 * source.rows * source.width
        )
        if (
            source.rows <= FEW_ROWS
            and not source.is_sparse
            and not source.drops_rows
            and engine.fits(source, holding)
        ):
            x = (
                (source.read(0, source.rows) - frame.shift) / frame.unit - offset
            ) * stretch + centre
            values, scores = eigen.leading(
                x @ x.T, min(count, source.rows)
            )  # exact; a pass confirms it
            exact = scores[values > 1e-12 * values[0]] @ x
            start[: len(exact)] = exact
        found = eigen.iterate(multiply, start, wanted, SKETCH_TOLERANCE, MOST_SKETCHES)
        if found is None or len(found[0]) < wanted:
            raise StreamelmError(
                f"The variances did not converge in {MOST_SKETCHES} passes; try --precision double, "
                "or enough --memory for XᵀX."
            )
        return found

    def resized(self, tally: Tally) -> Tally:
        held, wanted = tally.basis.arrays.get("values"), self.settings.n_components
        if held is not None and (
            held.sum() < wanted * _total(tally)
            if isinstance(wanted, float)
            else (wanted or 0) > len(held)
        ):
            raise UsageError(f"The model has {len(held)} components; more need a new fit.")
        return tally

    def solve(self, tally: Tally) -> Model:
        from streamelm.compute.eigen import leading, with_sign_rule

        frozen, total, rows = tally.basis.arrays, _total(tally), tally.rows
        count = self._count(rows, tally.layout.width)
        values, vectors = (
            (frozen["values"], frozen["vectors"])
            if frozen
            else leading(second_moments(tally), count)
        )
        if isinstance(share := self.settings.n_components, float):
            count = min(
                len(values), int(np.searchsorted(np.cumsum(values), share * total, "right")) + 1
            )
        values, components = values[:count], with_sign_rule(vectors[:count])
        is_real = values > (NULL_VARIANCE_IN_DOUBLE if tally.is_double else NULL_VARIANCE) * total
        size = scaling_terms(tally)[2]
        deviations = size * np.sqrt(values * rows / max(1, rows - 1))
        if self.settings.whiten:  # a direction with no variance stays at 0
            components *= np.divide(1, deviations, out=np.zeros(count), where=is_real)[:, None]
        mean, scale = tally.moments.scaling(tally.basis.scale)
        with np.errstate(over="ignore"):
            arrays = {
                "components": components,
                "mean": mean,
                "scale": scale,
                "variances": deviations**2,
            }
        arrays["shares"] = values / (total or 1)
        figures = error_figures(tally, rows * values.sum(), size)
        return Model(tally, arrays, figures | {"L": count, "rank": int(is_real.sum())})


def _total(tally: Tally) -> float:
    """The trace of `second_moments`."""
    stretch, centre, _ = scaling_terms(tally)
    return float(
        np.sum((tally.moments.deviation / tally.basis.frame.unit * stretch) ** 2 + centre**2)
    )
