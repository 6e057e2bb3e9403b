"""selm and elm: the ELM auto-encoders of Kasun et al. (2016), equations 20, 21 and 33 to 37."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamelm.backends.base import Backend
from streamelm.backends.standardizer import Standardizer
from streamelm.data.dataset import Dataset
from streamelm.data.steps import Batch
from streamelm.engine.plan import Cost
from streamelm.engine.sums import add
from streamelm.matrices import add_outer, row_times, symmetric
from streamelm.methods import weights
from streamelm.methods.base import Method, Passes, Sample, check_orthonormal, with_first_nodes
from streamelm.methods.chains import Chain, output_layer
from streamelm.methods.metrics import training_metrics
from streamelm.methods.registry import make_method
from streamelm.model.layers import HiddenLayer, Layer
from streamelm.model.state import FitContext, FitState, Model, Solution
from streamelm.options import ACTIVATIONS, OPTIONS, Option
from streamelm.settings import ReducerSettings
from streamelm.stats.moments import ColumnSums, Moments
from streamelm.stats.products import CrossProducts, Statistics

# Eigenvalues of HᵀH below this fraction of its centred trace are rounding, and are cut off.
CUTOFF, CUTOFF_IN_DOUBLE = 3e-7, 1e-13
RANK_TOLERANCE = 1e-6  # of a column's mean variance
SHARED_COLUMNS = 4096  # up to which a comparison makes the linear form from PCA's XᵀX

_AS_FOR_PCA = ("scale", "missing", "preprocess", "sample")


@dataclass(eq=False, repr=False, kw_only=True)
class AutoencoderSettings(ReducerSettings):
    activation: str = "sigmoid"
    C: float | None = None
    orthonormal: bool = False

    @classmethod
    def _option(cls, name: str, value: object) -> Option:
        """Radial functions of XA + b would learn almost nothing."""
        return (
            replace(OPTIONS[name], choices=ACTIVATIONS) if name == "activation" else OPTIONS[name]
        )


@dataclass(eq=False, repr=False, kw_only=True)
class SparseAutoencoderSettings(AutoencoderSettings):
    density: float | str = 1 / 3


@dataclass(frozen=True)
class AutoencoderStep:
    """HᵀH and HᵀX."""

    hidden: HiddenLayer

    def __call__(self, batches: Iterable[Batch], backend: Backend) -> Statistics | None:
        stage, encode = self.hidden.stage, self.hidden.bind(backend)
        products = backend.products(*reversed(stage.affine.weights.shape))
        columns = None
        for batch in batches:
            x = backend.block(batch.values, stage.standardizer)
            products.add(encode(x), x)
            columns = add(columns, ColumnSums.of(x, batch.rows))
        if columns is None:
            return None
        return Statistics(
            columns,
            CrossProducts.of(products, backend, self.hidden.origin, columns.n_rows, columns),
        )


class RandomWeights(NamedTuple):
    pattern: np.ndarray
    gain: float
    bias: np.ndarray


class OrthogonalAutoencoder(Method):
    Settings = AutoencoderSettings
    settings: AutoencoderSettings
    weight_bytes = 24  # the draw, its factorisation and the result

    def draw(self, rng: np.random.Generator, inputs: int, nodes: int) -> RandomWeights:
        return RandomWeights(
            weights.orthogonal_weights(rng, inputs, nodes), 1.0, weights.unit_bias(rng, nodes)
        )

    def cost(self, data: Dataset) -> Cost:
        width, nodes = data.n_features, self.settings.n_components
        if self.settings.orthonormal:
            check_orthonormal(nodes, width)
        is_in_bytes = self.weight_bytes == 1 and data.format.is_sparse
        return Cost(
            flops_per_row=4 * data.format.cells * nodes + nodes**2,
            cells_per_row=data.format.cells + nodes,
            sums_bytes=8 * (nodes + 48) * (nodes + width + 96),
            task_bytes=(1 if is_in_bytes else 4) * width * nodes,
            shared_bytes=self.weight_bytes * width * nodes,
            solve_bytes=8 * nodes * (6 * nodes + width * (3 if self.settings.orthonormal else 1)),
        )

    def _context(self, scale: str, moments: Moments) -> FitContext:
        settings, nodes = self.settings, self.settings.n_components
        rng = np.random.default_rng(settings.random_state)
        # A constant column has no unit to be scaled by, so it gets no weight until it varies.
        is_used = moments.varies | (scale != "feature") | (not moments.varies.any())
        pattern, gain, bias = self.draw(rng, int(is_used.sum()), nodes)
        if not is_used.all():
            used, pattern = pattern, np.zeros((len(is_used), nodes), pattern.dtype)
            pattern[is_used] = used
        bias = np.zeros(nodes) if settings.activation == "linear" else bias
        encoder = Layer(
            *moments.scaling(scale), pattern, gain=gain, bias=bias, activation=settings.activation
        )
        return FitContext(scale, moments, encoder)

    def prepare(self, scale: str, sample: Sample, passes: Passes) -> FitContext:
        return self._context(scale, sample.moments)

    def step(
        self, context: FitContext, origin: Standardizer, sample: Batch, data: Dataset
    ) -> AutoencoderStep:
        assert context.encoder
        return AutoencoderStep(HiddenLayer.of(context.encoder.stage(origin)))

    def encoder(self, state: FitState) -> Layer:
        """The frozen encoder. A linear one takes the exact mean, and a common scale exactly too."""
        layer = state.context.encoder
        assert layer
        if layer.activation != "linear":
            return layer
        mean, scale = state.scaling
        return replace(
            layer, mean=mean, scale=layer.scale if state.context.scale == "feature" else scale
        )

    def normal_equations(self, state: FitState) -> tuple[np.ndarray, np.ndarray, float]:
        """HᵀH and HᵀX for the exactly scaled X, and the cut-off for HᵀH."""
        products, moments, layer = state.products(CrossProducts), state.moments, self.encoder(state)
        assert state.context.encoder
        mean, scale = state.scaling
        gram, cross = products.centred_gram(), products.centred_cross()
        to_scaled = np.where(moments.varies, products.right.unit / scale, 0)
        centre = products.left.shift + products.left_sum / state.n_rows
        if layer.activation == "linear":
            stretch = state.context.encoder.scale[0] / layer.scale[0]
            gram *= stretch**2
            to_scaled *= stretch
            centre = row_times((moments.mean - mean) / layer.scale, layer.pattern) * layer.gain
        cross *= to_scaled
        cutoff = (CUTOFF_IN_DOUBLE if state.is_double else CUTOFF) * np.trace(gram)
        add_outer(gram, state.n_rows * centre, centre)  # there is no intercept, so the means count
        if (mean != moments.mean).any():
            add_outer(cross, state.n_rows * centre, (moments.mean - mean) / scale)
        return gram, cross, cutoff

    def solve(self, state: FitState) -> Solution:
        from streamelm.linalg.cholesky import numerical_rank
        from streamelm.linalg.eigen import orthonormal_columns
        from streamelm.linalg.least_squares import least_squares

        gram, cross, cutoff = self.normal_equations(state)
        ridge = None if self.settings.C is None else 1 / self.settings.C
        beta, explained, fitted_gram = least_squares(gram, cross, ridge=ridge, cutoff=cutoff)
        mean, scale = state.scaling
        tolerance = RANK_TOLERANCE * state.n_rows * np.mean((state.moments.std / scale) ** 2)
        rank = min(numerical_rank(fitted_gram, tolerance), len(mean))
        solution = Solution(
            mean=mean,
            scale=scale,
            components=beta,
            metrics=training_metrics(state, explained) | {"rank": rank},
        )
        if self.settings.orthonormal:
            return replace(solution, components=orthonormal_columns(beta.T).T, beta=beta)
        return solution

    def resize(self, state: FitState) -> FitState:
        if self.settings.orthonormal:
            check_orthonormal(self.settings.n_components, state.n_features)
        return with_first_nodes(state, self.settings)

    def smaller(self, model: Model, size: int) -> Solution:
        method = self.with_settings(n_components=size)
        return method.solve(method.resize(model))

    def shared_fit(self, data: Dataset, largest: int) -> Method | None:
        settings = self.settings
        if (
            settings.activation != "linear"
            or data.n_features > SHARED_COLUMNS
            or data.format.is_sparse
        ):
            return None
        pca = make_method("pca", {name: getattr(settings, name) for name in _AS_FOR_PCA})
        return pca.shared_fit(data, largest)

    def from_shared(self, state: FitState) -> FitState | None:
        """With H = XA, both products follow from XᵀX."""
        if not isinstance(covariance := state.sums.products, CrossProducts):
            return None
        context = self._context(state.context.scale, state.moments)
        assert context.encoder
        hidden = HiddenLayer.of(context.encoder.stage(covariance.left))
        matrix = hidden.stage.affine.weights * hidden.stage.affine.gain
        cross = matrix.T @ symmetric(covariance.gram)
        gram = cross @ matrix
        products = CrossProducts(
            weight=covariance.weight,
            left=hidden.origin,
            right=covariance.left,
            gram=gram,
            cross=cross,
            left_sum=covariance.left_sum @ matrix,
            right_sum=covariance.left_sum,
            right_squares=np.diag(covariance.gram).copy(),
            rounded=np.diag(gram) * covariance.rounded.any(),
        )
        sums = Statistics(state.sums.columns, products)
        return state.replace(method=self.name, settings=self.settings, context=context, sums=sums)

    def reconstruct(self, model: Model) -> Chain:
        beta = model.solution.projection if model.solution.beta is None else model.solution.beta
        return Chain.of(model.standardizer, self.encoder(model), output_layer(model, beta))


class SparseAutoencoder(OrthogonalAutoencoder):
    Settings = SparseAutoencoderSettings
    settings: SparseAutoencoderSettings
    weight_bytes = 1

    def draw(self, rng: np.random.Generator, inputs: int, nodes: int) -> RandomWeights:
        density = weights.density_for(self.settings.density, inputs)
        return RandomWeights(
            *weights.sparse_weights(rng, inputs, nodes, density), weights.sparse_bias(rng, nodes)
        )
