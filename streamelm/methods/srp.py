"""srp: Zhao and Mao's semi-random projection."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streamelm.backends.base import Backend
from streamelm.backends.standardizer import Standardizer
from streamelm.data.dataset import Dataset
from streamelm.data.steps import Batch
from streamelm.engine.plan import Cost
from streamelm.engine.sums import add
from streamelm.errors import UsageError
from streamelm.methods.base import Method, Passes, Sample
from streamelm.methods.classes import Classes, check_several, classes_of
from streamelm.methods.registry import make_method
from streamelm.model.layers import Layer
from streamelm.model.state import FitContext, FitState, Solution
from streamelm.settings import MethodSettings, ReducerSettings, setting_names
from streamelm.stats.moments import ColumnSums
from streamelm.stats.products import ClassScatter, Statistics

ETA = 0.1  # unless η is given, it is this fraction of a column's mean within-class scatter


@dataclass(eq=False, repr=False, kw_only=True)
class SubsetSettings(MethodSettings):
    eta: float | None = None
    subset_size: int | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class SRPSettings(SubsetSettings, ReducerSettings):
    pass


@dataclass(frozen=True, eq=False)
class ScatterStep:
    standardizer: Standardizer
    subsets: np.ndarray
    classes: Classes

    def __call__(self, batches: Iterable[Batch], backend: Backend) -> Statistics | None:
        width, count = len(self.standardizer.shift), len(self.classes.names)
        scatter = backend.subset_products(self.subsets, width)
        by_class = backend.products(count, width, may_round=False)
        plain = Standardizer.identity(count)
        columns = None
        for batch in batches:
            x = backend.block(batch.values, self.standardizer)
            scatter.add(x)
            by_class.add(backend.block(self.classes.one_hot(batch.labels), plain), x)
            columns = add(columns, ColumnSums.of(x, batch.rows))
        by_class.finish()
        products = ClassScatter(
            standardizer=self.standardizer,
            subsets=self.subsets,
            scatter=scatter.finish(),
            class_sums=by_class.cross.T,
            class_rows=by_class.left_sum,
        )
        if columns is None:
            return None
        return Statistics(columns, products)


class Discriminants(NamedTuple):
    weights: np.ndarray  # for each subset
    variances: np.ndarray  # of the outputs
    eta: float


def discriminants(state: FitState, eta: float | None) -> Discriminants:
    """Fisher's: for each subset, √λ φ from the top solution of S_b φ = λ (S_w + ηI) φ."""
    from scipy.linalg import lapack

    sums, moments, n_rows = state.products(ClassScatter), state.moments, state.n_rows
    stretch = np.where(moments.varies, sums.standardizer.unit / state.scaling.scale, 0)
    has_rows = sums.class_rows > 0
    roots = np.sqrt(sums.class_rows[has_rows])
    # Their outer products are what centring takes off the scatter; centred, they make S_b.
    means = sums.class_sums[:, has_rows] / roots * stretch[:, None]
    between = means - np.outer(means @ roots / n_rows, roots)
    scatter = n_rows * (moments.std / state.scaling.scale) ** 2
    total = np.mean(scatter)
    if eta is None:
        eta = max(
            ETA * np.mean(scatter - np.sum(between**2, 1)), 1e-5 * total, np.finfo(float).tiny
        )
    size = sums.subsets.shape[1]
    weights, variances = np.zeros(sums.subsets.shape), np.zeros(len(sums.subsets))
    for i, subset in enumerate(sums.subsets):
        # Rows of the packed upper triangle are columns of the lower one, which LAPACK unpacks.
        within = lapack.dtpttr(size, sums.scatter[i], uplo="L")[0]
        within *= stretch[subset]
        within *= stretch[subset, None]
        within -= (means[subset] @ means[subset].T).T
        ridge = eta
        while True:  # η may be lost in the rounding of the sums
            factor, failed = lapack.dpotrf(
                within + ridge * np.eye(size, order="F"), lower=True, overwrite_a=True
            )
            if not failed:
                break
            ridge = max(10 * ridge, 1e-9 * total)
        half = lapack.dtrtrs(factor, between[subset], lower=True)[0]
        left, values, _ = np.linalg.svd(half, full_matrices=False)
        direction = lapack.dtrtrs(factor, left[:, 0], lower=True, trans=True)[0]
        length, strength = np.linalg.norm(direction), values[0] ** 2
        weights[i] = direction / length * values[0]
        variances[i] = strength * max(0, (1 + strength) / length**2 - ridge) / n_rows
    return Discriminants(weights, variances, float(eta))


class SRP(Method):
    Settings = SRPSettings
    settings: SRPSettings

    def _subset_size(self, width: int) -> int:
        if (self.settings.subset_size or 0) > width:
            raise UsageError(f"`--subset-size` must be at most the {width} columns.")
        return self.settings.subset_size or math.isqrt(width)

    def cost(self, data: Dataset) -> Cost:
        width, cells = data.n_features, data.format.cells
        size, count, classes = (
            self._subset_size(width),
            self.settings.n_components,
            len(classes_of(data).names),
        )
        class_bytes = 8 * (classes + 16) * width
        spread_cells = math.ceil(3 * count * size * cells / width) if data.format.is_sparse else 0
        whole_bytes = 8 * width**2 + 12 * count * size**2 if width <= 2048 else 0
        return Cost(
            flops_per_row=10 * count * (1 + size * cells / width) ** 2 + 2 * classes * cells,
            cells_per_row=2 * cells + classes + spread_cells,
            sums_bytes=4 * count * size * (size + 1) + class_bytes,
            task_bytes=class_bytes + whole_bytes,
            solve_bytes=4 * class_bytes,
        )

    def prepare(self, scale: str, sample: Sample, passes: Passes) -> FitContext:
        rng, width = np.random.default_rng(self.settings.random_state), len(sample.moments.mean)
        size = self._subset_size(width)
        subsets = np.sort(
            [rng.choice(width, size, replace=False) for _ in range(self.settings.n_components)]
        )
        return FitContext(scale, sample.moments, frozen={"subsets": subsets})

    def step(
        self, context: FitContext, origin: Standardizer, sample: Batch, data: Dataset
    ) -> ScatterStep:
        if data.format.is_sparse:  # with no shift, the products follow the non-zeros
            origin = Standardizer(0 * origin.shift, origin.unit)
        return ScatterStep(origin, np.asarray(context.frozen["subsets"]), classes_of(data))

    def resize(self, state: FitState) -> FitState:
        sums, count = state.products(ClassScatter), self.settings.n_components
        if count > len(sums.subsets):
            raise UsageError(
                f"The model has {len(sums.subsets)} outputs; a larger `--L` needs a new fit."
            )
        context = replace(state.context, frozen={"subsets": sums.subsets[:count]})
        return state.replace(
            settings=self.settings,
            context=context,
            sums=Statistics(state.sums.columns, sums.first_nodes(count)),
        )

    def shared_fit(self, data: Dataset, largest: int) -> Method:
        return self.with_settings(n_components=largest)

    def solve(self, state: FitState) -> Solution:
        import scipy.sparse

        from streamelm.linalg.eigen import with_sign_rule

        subsets = state.products(ClassScatter).subsets
        weights, variances, eta = discriminants(state, self.settings.eta)
        parts = (
            with_sign_rule(weights).ravel(),
            subsets.ravel(),
            np.arange(0, subsets.size + 1, subsets.shape[1]),
        )
        components = scipy.sparse.csr_array(parts, (len(subsets), state.n_features))
        mean, scale = state.scaling
        return Solution(
            mean=mean, scale=scale, components=components, variances=variances, metrics={"eta": eta}
        )


def srp_like(settings: SubsetSettings, **changes: Any) -> Method:
    """SRP itself, with the settings of a method that is built on it."""
    return make_method(
        "srp", {name: getattr(settings, name) for name in setting_names(SubsetSettings)} | changes
    )


def srp_layer(state: FitState) -> Layer:
    """Sigmoid nodes on SRP's outputs, centred and at one std, or else they would be nearly straight."""
    assert state.classes is not None
    check_several(state.classes)
    solution = SRP("srp", state.settings).solve(state)
    assert solution.variances is not None
    gain = float(1 / (np.sqrt(solution.variances.mean()) or 1))
    pattern = solution.projection.T.tocsr()  # type: ignore[union-attr]
    return Layer(
        state.moments.mean,
        solution.scale,
        pattern,
        gain=gain,
        bias=np.zeros(pattern.shape[1]),
        activation="sigmoid",
    )
