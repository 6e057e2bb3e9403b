"""elm-regressor: a random hidden layer, then equation 4 or 5."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from streamelm.backends.base import Backend
from streamelm.backends.standardizer import Standardizer
from streamelm.data.dataset import Dataset
from streamelm.data.source import RowFormat
from streamelm.data.steps import Batch
from streamelm.engine.plan import Cost
from streamelm.engine.tasks import MapStep
from streamelm.errors import StreamelmError
from streamelm.matrices import Matrix, dense
from streamelm.methods.base import Method, Passes, Sample, with_first_nodes
from streamelm.methods.chains import Chain
from streamelm.methods.networks import NetworkStep, finite_targets, solve_network, target_moments
from streamelm.methods.weights import FEW_COLUMNS, additive_layer
from streamelm.model.layers import HiddenLayer, Layer
from streamelm.model.state import FitContext, FitState, Model, Solution
from streamelm.options import RADIAL_ACTIVATIONS
from streamelm.settings import MethodSettings
from streamelm.stats.diagnostics import has_weak_directions
from streamelm.stats.moments import Moments
from streamelm.stats.products import CrossProducts, HiddenRows

FAR_TARGETS = 10  # standard deviations from 0
CHECKED_COLUMNS = 256  # of the sample, for columns that nearly cancel


@dataclass(eq=False, repr=False)
class RegressorSettings(MethodSettings):
    n_components: int = 1000
    _: KW_ONLY
    activation: str = "sigmoid"
    C: float | None = None


@dataclass(frozen=True, eq=False)
class Prediction:
    """A map step that turns a network's scores into classes, or adds the targets' offset.

    That is added in float64, so that it takes no digits from the scores.
    """

    scores: Chain
    offset: np.ndarray | None = None
    classes: np.ndarray | None = None

    @property
    def width(self) -> int:
        return self.scores.width if self.classes is None else 1

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64) if self.classes is None else self.classes.dtype

    def cost(self, rows: RowFormat) -> Cost:
        return self.scores.cost(rows)

    def bind(self, backend: Backend) -> Callable[[Matrix], np.ndarray]:
        score, classes = self.scores.bind(backend), self.classes
        if classes is None:
            return lambda values: score(values) + self.offset
        return lambda values: classes[score(values).argmax(1), None]


def n_targets(data: Dataset) -> int:
    assert data.labels
    if data.labels.names is not None:
        raise StreamelmError(
            f"{data.labels.source.name} holds text; use elm-classifier for classes."
        )
    return data.labels.source.format.n_features


class Regressor(Method):
    Settings = RegressorSettings
    settings: RegressorSettings

    @property
    def _is_linear(self) -> bool:
        return self.settings.activation == "linear"

    def _n_outputs(self, data: Dataset) -> int:
        return n_targets(data)

    def _keeps_rows(self, data: Dataset) -> bool:
        """Equation 5 needs H itself, which with few rows is smaller than HᵀH."""
        return not self._is_linear and data.n_rows < self.settings.n_components

    def cost(self, data: Dataset) -> Cost:
        width, outputs = data.n_features, self._n_outputs(data)
        nodes = width if self._is_linear else self.settings.n_components
        is_ternary = self.settings.activation not in RADIAL_ACTIVATIONS and width > FEW_COLUMNS
        n_weights = 0 if self._is_linear else width * nodes
        size = data.n_rows if self._keeps_rows(data) else nodes  # of the matrix that is factored
        # Half of it for the factor; and all of it again where it is not the stored one.
        matrices = 3 if self._is_linear or self._keeps_rows(data) else 1
        return Cost(
            flops_per_row=2 * n_weights * data.format.cells / width
            + nodes * (min(nodes, data.n_rows) + 2 * outputs),
            cells_per_row=data.format.cells + nodes + outputs,
            hidden_nodes=0 if self._is_linear else nodes,
            sums_bytes=8
            * (nodes + 48)
            * ((2 * size if self._keeps_rows(data) else nodes) + outputs + 96),
            task_bytes=4 * n_weights,
            shared_bytes=n_weights * (1 if is_ternary else 32),
            solve_bytes=4 * size * (matrices * size + 4 * min(size, 2048) + 8 * outputs + 512),
        )

    def _radial_layer(self, rng: np.random.Generator, scale: str, sample: Sample) -> Layer:
        """Centres lie between two sampled rows, near the first, so that no two are alike."""
        nodes, origin = self.settings.n_components, sample.moments.standardizer(scale)
        rows = sample.batch.values
        near = dense(rows[np.resize(rng.permutation(rows.shape[0]), nodes)])
        far = dense(rows[rng.integers(rows.shape[0], size=nodes)])
        fraction = 0.2 * rng.random((nodes, 1))
        centres = ((1 - fraction) * near + fraction * far - origin.shift) / origin.unit
        width = float(0.5 / (np.sum((sample.moments.std / origin.unit) ** 2) or 1))
        return Layer(
            origin.shift,
            origin.unit,
            np.ascontiguousarray(centres.T),
            gain=-2 * width,
            bias=width * np.sum(centres**2, 1),
            activation=self.settings.activation,
            radial=width,
        )

    def prepare(self, scale: str, sample: Sample, passes: Passes) -> FitContext:
        rng = np.random.default_rng(self.settings.random_state)
        if self._is_linear:
            return FitContext(scale, sample.moments)
        if self.settings.activation in RADIAL_ACTIVATIONS:
            return FitContext(scale, sample.moments, self._radial_layer(rng, scale, sample))
        nodes, activation = self.settings.n_components, self.settings.activation
        encoder = additive_layer(rng, sample.moments, scale, nodes, activation)
        return FitContext(scale, sample.moments, encoder)

    def step(
        self, context: FitContext, origin: Standardizer, sample: Batch, data: Dataset
    ) -> NetworkStep:
        targets = Moments.of(finite_targets(sample)).standardizer("feature")
        return self._step(context, origin, data, targets)

    def _step(
        self, context: FitContext, origin: Standardizer, data: Dataset, targets: Standardizer
    ) -> NetworkStep:
        hidden = HiddenLayer.of(context.encoder.stage(origin)) if context.encoder else None
        origin = hidden.stage.standardizer if hidden else origin  # radial nodes have their own
        return NetworkStep(
            origin=origin, hidden=hidden, keeps_rows=self._keeps_rows(data), target_origin=targets
        )

    def needs_double(self, sample: Sample, unit: np.ndarray, state: FitState | None) -> bool:
        """The target may be the small difference of large columns."""
        from streamelm.linalg.cholesky import numerical_rank

        if super().needs_double(sample, unit, state):
            return True
        if state is None:
            return has_weak_directions(sample.batch.values, CHECKED_COLUMNS)
        if (
            not self._is_linear
            or not CHECKED_COLUMNS < state.n_features < state.n_rows
            or not isinstance(sample.batch.values, np.ndarray)
        ):
            return False
        products = state.products(CrossProducts)
        noise = np.sqrt(np.where(state.moments.varies, np.diag(products.gram), np.inf))
        return (
            numerical_rank(products.centred_gram() / noise / noise[:, None], 1e-6)
            < state.moments.varies.sum()
        )

    def resize(self, state: FitState) -> FitState:
        if self._is_linear:
            return super().resize(state)
        return with_first_nodes(state, self.settings, self.settings.n_components)

    def _has_intercept(self, sums: CrossProducts | HiddenRows) -> bool:
        """With C the network is the papers' own, which has none, unless it could not do without."""
        mean, scatter = target_moments(sums)
        std = np.where(scatter > 0, np.sqrt(scatter / sums.weight), 1)
        return (
            self._is_linear
            or self.settings.C is None
            or bool((np.abs(mean) > FAR_TARGETS * std).any())
        )

    def solve(self, state: FitState) -> Solution:
        sums = state.sums.products
        assert isinstance(sums, CrossProducts | HiddenRows)
        found = solve_network(state, self.settings.C, has_intercept=self._has_intercept(sums))
        return Solution(
            mean=state.scaling.mean,
            scale=state.scaling.scale,
            beta=found.beta,
            intercept=found.intercept,
            target_mean=target_moments(sums)[0],
            metrics={"L": len(found.beta), "C": found.C, "explained": found.explained},
        )

    def _scores(self, model: Model, offset: np.ndarray | float = 0) -> Chain:
        solution, encoder = model.solution, model.context.encoder
        assert solution.beta is not None
        assert solution.intercept is not None
        output = Layer.linear(solution.beta, solution.intercept - offset)
        if encoder:
            return Chain.of(model.standardizer, encoder, output)
        return Chain.of(
            model.standardizer, replace(output, mean=solution.mean, scale=solution.scale)
        )

    def scores(self, model: Model) -> MapStep:
        return self._scores(model)

    def predict(self, model: Model) -> Prediction:
        offset = model.solution.target_mean
        assert offset is not None
        return Prediction(self._scores(model, offset), offset=offset)
