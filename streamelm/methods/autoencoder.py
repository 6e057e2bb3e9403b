"""selm and elm: the ELM auto-encoders of Kasun et al. (2016), equations 20, 21 and 33 to 37.

With more nodes than outputs, the components are the leading directions of the decoder's output.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streamelm.backends.base import Backend
from streamelm.backends.standardizer import Standardizer
from streamelm.data.dataset import Dataset
from streamelm.data.steps import Batch
from streamelm.engine.plan import Cost
from streamelm.engine.sums import add
from streamelm.errors import UsageError
from streamelm.matrices import add_outer, row_times, symmetric
from streamelm.methods import weights
from streamelm.methods.base import (
    Method,
    Passes,
    Sample,
    check_orthonormal,
    hidden_nodes,
    too_few_nodes,
    with_first_nodes,
)
from streamelm.methods.chains import Chain, output_layer
from streamelm.methods.metrics import explained_fraction, sum_of_squares
from streamelm.methods.principal import PrincipalSettings, principal_solution, wanted_fraction
from streamelm.methods.registry import make_method
from streamelm.model.layers import HiddenLayer, Layer
from streamelm.model.state import FitContext, FitState, Model, Solution
from streamelm.options import ACTIVATIONS, OPTIONS, Option
from streamelm.stats.moments import ColumnSums, Moments
from streamelm.stats.products import CrossProducts, Rounding, Statistics

# Eigenvalues of HᵀH below this fraction of its centred trace are rounding, and are cut off.
CUTOFF, CUTOFF_IN_DOUBLE = 3e-7, 1e-13
RANK_TOLERANCE = 1e-6  # of a column's mean variance
SHARED_COLUMNS = 4096  # up to which a comparison makes the linear form from PCA's XᵀX

_AS_FOR_PCA = ("scale", "missing", "preprocess", "sample")


@dataclass(eq=False, repr=False, kw_only=True)
class AutoencoderSettings(PrincipalSettings):
    n_hidden: int | None = None  # None: as many as the outputs
    activation: str = "sigmoid"
    C: float | None = None
    orthonormal: bool = False

    @classmethod
    def _option(cls, name: str, value: object) -> Option:
        """Radial functions of XA + b would learn almost nothing."""
        if name == "activation":
            return replace(OPTIONS[name], choices=ACTIVATIONS)
        return super()._option(name, value)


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
        sums = CrossProducts.of(products, backend, self.hidden.origin, columns.n_rows, columns)
        return Statistics(columns, sums, Rounding.of(products))


class CentredSums(NamedTuple):
    """For the exactly scaled X."""

    gram: np.ndarray
    cross: np.ndarray
    hidden_mean: np.ndarray
    row_mean: np.ndarray  # 0 where the scale centres the columns
    cutoff: float  # for the eigenvalues of `gram`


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

    @property
    def _nodes(self) -> int:
        return self.settings.n_hidden or self.settings.n_components

    @property
    def _has_more_nodes(self) -> bool:
        """Than outputs. If not, the components are the paper's β."""
        return self._nodes > self.settings.n_components

    def _check_sizes(self, n_features: int) -> None:
        settings, count = self.settings, self.settings.n_components
        if self._nodes < count:
            raise UsageError(f"`--hidden` must be at least the {count} outputs, not {self._nodes}.")
        if self._has_more_nodes and count > n_features:
            raise UsageError(
                f"With `--hidden`, `--L` can be at most the {n_features} columns, not {count}."
            )
        if wanted_fraction(settings) and not self._has_more_nodes:
            raise UsageError(
                f"`--L` must be a whole number, not {count}, unless `--hidden` is given."
            )
        if settings.whiten and not self._has_more_nodes:
            raise UsageError("`--whiten` needs more nodes than outputs; give them with `--hidden`.")
        if settings.orthonormal:
            check_orthonormal(count, n_features)

    def cost(self, data: Dataset) -> Cost:
        width, nodes = data.n_features, self._nodes
        self._check_sizes(width)
        # Beside a copy of HᵀX, the solve holds a few of the components where it makes them anew.
        count = nodes if wanted_fraction(self.settings) else self.settings.n_components
        copies = 4 if self._has_more_nodes else 2 if self.settings.orthonormal else 0
        is_in_bytes = self.weight_bytes == 1 and data.format.is_sparse
        return Cost(
            flops_per_row=4 * data.format.cells * nodes + nodes**2,
            cells_per_row=data.format.cells + nodes,
            hidden_nodes=nodes,
            sums_bytes=8 * (nodes + 48) * (nodes + width + 96),
            task_bytes=(1 if is_in_bytes else 4) * width * nodes,
            shared_bytes=self.weight_bytes * width * nodes,
            solve_bytes=8 * (6 * nodes**2 + width * (nodes + copies * count)),
        )

    def _context(self, scale: str, moments: Moments) -> FitContext:
        settings, nodes = self.settings, self._nodes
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

    def _centred_sums(self, state: FitState) -> CentredSums:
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
        return CentredSums(gram, cross, centre, (moments.mean - mean) / scale, cutoff)

    def solve(self, state: FitState) -> Solution:
        ridge = None if self.settings.C is None else 1 / self.settings.C
        variance = np.mean((state.moments.std / state.scaling.scale) ** 2)
        solve = self._leading_directions if self._has_more_nodes else self._output_weights
        return solve(state, ridge, RANK_TOLERANCE * variance)

    def _output_weights(self, state: FitState, ridge: float | None, noise: float) -> Solution:
        from streamelm.linalg.cholesky import numerical_rank
        from streamelm.linalg.eigen import orthonormal_columns
        from streamelm.linalg.least_squares import least_squares

        gram, cross, hidden_mean, row_mean, cutoff = self._centred_sums(state)
        add_outer(gram, state.n_rows * hidden_mean, hidden_mean)  # the paper has no intercept
        if row_mean.any():
            add_outer(cross, state.n_rows * hidden_mean, row_mean)
        beta, explained, fitted_gram = least_squares(gram, cross, ridge=ridge, cutoff=cutoff)
        metrics = {
            "explained": explained_fraction(state, explained / sum_of_squares(state)),
            "rank": min(numerical_rank(fitted_gram, state.n_rows * noise), state.n_features),
        }
        mean, scale = state.scaling
        solution = Solution(mean=mean, scale=scale, components=beta, metrics=metrics)
        if self.settings.orthonormal:
            return replace(solution, components=orthonormal_columns(beta.T).T, beta=beta)
        return solution

    def _leading_directions(self, state: FitState, ridge: float | None, noise: float) -> Solution:
        """Reduced-rank regression of X on H, with an intercept."""
        from streamelm.linalg.eigen import right_singular_pairs
        from streamelm.linalg.least_squares import fitted_root

        gram, cross, _, row_mean, cutoff = self._centred_sums(state)
        root = fitted_root(gram, cross, ridge=ridge, cutoff=cutoff)
        if row_mean.any():
            root = np.vstack([root, np.sqrt(state.n_rows) * row_mean])
        fraction = wanted_fraction(self.settings)
        count = min(self._nodes, state.n_features) if fraction else self.settings.n_components
        found = right_singular_pairs(root, count)
        found = found._replace(values=found.values / state.n_rows)
        solution = principal_solution(state, self.settings, found, noise=noise)
        share = np.einsum("ij,ij->", root, root) / sum_of_squares(state)
        solution.metrics["explained_by_all_nodes"] = explained_fraction(state, share)
        return solution

    def resize(self, state: FitState) -> FitState:
        method = self.with_settings(
            n_hidden=self.settings.n_hidden or vars(state.settings)["n_hidden"]
        )
        if self.settings.n_components > hidden_nodes(state):
            raise too_few_nodes(state, "--L")
        method._check_sizes(state.n_features)
        return with_first_nodes(state, method.settings, method._nodes, flag="--hidden")

    def refit_defaults(self, state: FitState, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Fewer outputs keep all the nodes, unless they are more than there are directions."""
        count = changes.get("n_components")
        is_fewer = isinstance(count, Real) and float(count) < hidden_nodes(state)
        if is_fewer and changes["n_components"] <= state.n_features:
            return {"n_hidden": hidden_nodes(state)}
        return {}

    def remarks(self, model: Model) -> list[str]:
        reach = model.solution.metrics.get("explained_by_all_nodes", 1)
        start = f"The {self._nodes:,} nodes explain only {reach:.1%} of the variance, so"
        remedy = "a new fit with more `--hidden` does better"
        if (wanted_fraction(self.settings) or 0) > reach + 1e-3:
            return [f"{start} all their directions are kept; {remedy}."]
        if self.settings.whiten and reach < 0.95:
            return [f"{start} whitened outputs have variances above 1; {remedy}."]
        return []

    def in_order(self, model: Model, count: int) -> Solution:
        if self._has_more_nodes:
            return model.solution
        return self.with_settings(n_components=count, n_hidden=self._nodes).solve(model)

    def shared_fit(self, data: Dataset, largest: int) -> Method | None:
        settings = self.settings
        if (
            settings.activation != "linear"
            or data.n_features > SHARED_COLUMNS
            or data.format.is_sparse
        ):
            return self.with_settings(n_components=largest) if settings.n_hidden else None
        pca = make_method("pca", {name: getattr(settings, name) for name in _AS_FOR_PCA})
        return pca.shared_fit(data, largest)

    def from_shared(self, state: FitState) -> FitState | None:
        """With H = XA, both products follow from XᵀX."""
        if state.method == self.name:
            return self.resize(state)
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

    def decoder(self, model: Model) -> Chain | None:
        if self._has_more_nodes:
            return None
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
