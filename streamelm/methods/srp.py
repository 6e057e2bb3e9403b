"""srp: Zhao and Mao's semi-random projection."""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamelm.compute.blas import Arithmetic
from streamelm.compute.frame import Frame
from streamelm.encoder import Layer
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.reading import Batch
from streamelm.engine.sums import Sums, add_into
from streamelm.errors import UsageError
from streamelm.io.source import Source
from streamelm.methods.base import Method
from streamelm.methods.classes import Classes, check_several, classes_of
from streamelm.model import Basis, Model, Tally
from streamelm.scaling import Moments, column_sums
from streamelm.settings import SRPSettings

ETA = 0.1  # without --eta, η is this share of a column's mean within-class scatter


@dataclass(frozen=True, eq=False)
class ScatterStep:
    frame: Frame
    subsets: np.ndarray
    classes: Classes

    def __call__(self, batches: Iterable[Batch], arithmetic: Arithmetic) -> Sums:
        width, count = len(self.frame.shift), len(self.classes.names)
        scatter = arithmetic.subset_products(self.subsets, width)
        by_class, plain = arithmetic.products(count, width, may_round=False), Frame.identity(count)
        sums: Sums = {}
        for batch in batches:
            x = arithmetic.block(batch.values, self.frame)
            scatter.add(x)
            by_class.add(arithmetic.block(self.classes.one_hot(batch.labels), plain), x)
            add_into(sums, column_sums(x, batch.rows))
        totals = by_class.sums()
        return sums | {
            "scatter": scatter.sums(),
            "class_sums": totals["cross"].T,
            "class_rows": totals["left_sum"],
        }


def discriminants(tally: Tally, eta: float | None) -> tuple[np.ndarray, np.ndarray, float]:
    """For each subset, √λ φ from the top solution of S_b φ = λ (S_w + ηI) φ; the variances; and η."""
    from scipy.linalg import lapack

    sums, subsets, moments = tally.sums, tally.basis.arrays["subsets"], tally.moments
    stretch = np.where(
        moments.varies, tally.basis.frame.unit / moments.scaling(tally.basis.scale)[1], 0
    )
    counts = sums["class_rows"][sums["class_rows"] > 0]
    # Their outer products are what centring takes off the scatter; centred, they make S_b.
    means = sums["class_sums"][:, sums["class_rows"] > 0] / np.sqrt(counts) * stretch[:, None]
    between = means - np.outer(means @ np.sqrt(counts) / tally.rows, np.sqrt(counts))
    spread = np.mean(
        tally.rows * (moments.deviation / tally.basis.frame.unit * stretch) ** 2
        - np.sum(between**2, 1)
    )
    total = np.mean(sums["squares"] * stretch**2)
    if eta is None:
        eta = max(spread * ETA, 1e-5 * total, np.finfo(float).tiny)
    size, weights, variances = subsets.shape[1], np.zeros(subsets.shape), np.zeros(len(subsets))
    for i, subset in enumerate(subsets):
        # Rows of the packed upper triangle are columns of the lower one, which LAPACK unpacks.
        within = lapack.dtpttr(size, sums["scatter"][i], uplo="L")[0]
        within *= stretch[subset]
        within *= stretch[subset, None]
        within -= (means[subset] @ means[subset].T).T
        ridge, info = eta, 1
        while info:  # η may be lost in the rounding of the sums
            factor, info = lapack.dpotrf(
                within + ridge * np.eye(size, order="F"), lower=True, overwrite_a=True
            )
            ridge = max(10 * ridge, 1e-9 * total) if info else ridge
        half = lapack.dtrtrs(factor, between[subset], lower=True)[0]
        left, values, _ = np.linalg.svd(half, full_matrices=False)
        direction = lapack.dtrtrs(factor, left[:, 0], lower=True, trans=True)[0]
        length, strength = np.linalg.norm(direction), values[0] ** 2
        weights[i] = direction / length * values[0]
        variances[i] = strength * max(0, (1 + strength) / length**2 - ridge) / tally.rows
    return weights, variances, float(eta)


class SRP(Method):
    name = "srp"
    uses_labels = True
    follows_drift = False

    def _size(self, width: int) -> int:
        if (self.settings.subset_size or 0) > width:
            raise UsageError(f"--subset-size must be at most the {width} columns.")
        return self.settings.subset_size or math.isqrt(width)

    def cost(self, source: Source) -> Cost:
        size, count, classes = (
            self._size(source.width),
            self.settings.n_components,
            len(self.classes(source)),
        )
        share = source.row_cells / source.width
        class_bytes = 8 * (classes + 16) * source.width
        return Cost(
            flops_per_row=10 * count * (1 + size * share) ** 2 + 2 * classes * source.row_cells,
            cells_per_row=2 * source.row_cells
            + classes
            + source.is_sparse * math.ceil(3 * count * size * share),
            sums_bytes=4 * count * size * (size + 1) + class_bytes,
            task_bytes=class_bytes
            + (8 * source.width**2 + 12 * count * size**2) * (source.width <= 2048),
            solve_bytes=4 * class_bytes,
        )

    def classes(self, source: Source) -> np.ndarray:
        return classes_of(source).names

    def basis(self, moments: Moments, sample: Batch) -> Basis:
        basis, width = super().basis(moments, sample), len(moments.mean)
        rng, size = np.random.default_rng(self.settings.random_state), self._size(width)
        subsets = np.sort(
            [rng.choice(width, size, replace=False) for _ in range(self.settings.n_components)]
        )
        is_sparse = not isinstance(sample.values, np.ndarray)
        # With no shift, the products of sparse rows follow their non-zeros.
        frame = Frame(np.zeros(width), basis.frame.unit) if is_sparse else basis.frame
        return dataclasses.replace(basis, frame=frame, arrays={"subsets": subsets})

    def step(self, basis: Basis, source: Source) -> ScatterStep:
        return ScatterStep(basis.frame, basis.arrays["subsets"], classes_of(source))

    def resized(self, tally: Tally) -> Tally:
        subsets, count = tally.basis.arrays["subsets"], self.settings.n_components
        if count > len(subsets):
            raise UsageError(f"The model has {len(subsets)} outputs; a larger L needs a new fit.")
        basis = dataclasses.replace(
            tally.basis, arrays=tally.basis.arrays | {"subsets": subsets[:count]}
        )
        return dataclasses.replace(
            tally, basis=basis, sums=tally.sums | {"scatter": tally.sums["scatter"][:count]}
        )

    def solve(self, tally: Tally) -> Model:
        import scipy.sparse

        from streamelm.compute.eigen import with_sign_rule

        subsets, (weights, variances, eta) = (
            tally.basis.arrays["subsets"],
            discriminants(tally, self.settings.eta),
        )
        parts = (
            with_sign_rule(weights).ravel(),
            subsets.ravel(),
            np.arange(0, subsets.size + 1, subsets.shape[1]),
        )
        components = scipy.sparse.csr_array(parts, (len(subsets), tally.layout.width))
        mean, scale = tally.moments.scaling(tally.basis.scale)
        return Model(
            tally,
            {"components": components, "mean": mean, "scale": scale, "variances": variances},
            {"eta": eta},
        )


def srp_layer(
    settings: Any, count: int, activation: str, source: Source, engine: Engine
) -> tuple[Layer, Tally]:
    """SRP whose outputs are centred and share one deviation; or else a sigmoid is nearly straight."""
    check_several(classes_of(source).names)
    method = SRP(SRPSettings.of(dataclasses.replace(settings, n_components=count)))
    model = method.solve(method.fit(source, engine))
    arrays, tally = model.arrays, model.tally
    gain = 1 / (np.sqrt(arrays["variances"].mean()) or 1)
    layer = Layer(
        tally.moments.mean,
        arrays["scale"],
        arrays["components"].T.tocsr(),
        float(gain),
        np.zeros(count),
        activation,
    )
    sums = {
        name: array for name, array in tally.sums.items() if name not in ("scatter", "class_sums")
    }
    return layer, dataclasses.replace(tally, sums=sums)
