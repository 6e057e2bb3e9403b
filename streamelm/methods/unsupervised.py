"""us-elm: equation 19 of Kasun et al. (2016), with the Laplacian of an anchor graph.

With Z the rows' weights on the anchors and D its column sums, HᵀLH = HᵀH − (ZᵀH)ᵀ D⁻¹ ZᵀH. All of
that adds up over the rows, so the Laplacian is never formed.
"""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from streamelm.backends.base import Backend
from streamelm.backends.standardizer import Standardizer
from streamelm.data.dataset import Dataset
from streamelm.data.steps import Batch
from streamelm.engine.plan import Cost
from streamelm.engine.sums import add
from streamelm.errors import UsageError
from streamelm.methods import anchors
from streamelm.methods.base import Method, Passes, Sample, hidden_nodes, with_first_nodes
from streamelm.methods.chains import Chain
from streamelm.methods.iterative import with_sample_svd
from streamelm.methods.weights import additive_layer
from streamelm.model.layers import HiddenLayer, Layer
from streamelm.model.state import FitContext, FitState, Model, Solution
from streamelm.options import ACTIVATIONS, OPTIONS, Option
from streamelm.settings import ReducerSettings
from streamelm.stats.moments import ColumnSums
from streamelm.stats.products import CrossProducts, Statistics

NODES = 2000
FEWEST_NODES = 200  # where the rows are fewer still
RIDGE = 1e-4  # of the mean diagonal of the centred HᵀH
SMALLEST_RIDGE, NULL_VARIANCE = 1e-7, 1e-6  # of the same; below them lies the sums' rounding


@dataclass(eq=False, repr=False)
class UnsupervisedSettings(ReducerSettings):
    n_components: int = 10
    _: KW_ONLY
    normalize: bool | None = None  # type: ignore[assignment]
    n_hidden: int | None = None
    activation: str = "tanh"
    C: float | None = None

    @classmethod
    def _option(cls, name: str, value: object) -> Option:
        return (
            replace(OPTIONS[name], choices=ACTIVATIONS) if name == "activation" else OPTIONS[name]
        )


@dataclass(frozen=True, eq=False)
class LaplacianStep:
    """HᵀH, HᵀZ and the column sums of Z."""

    hidden: HiddenLayer
    graph: anchors.AnchorGraph

    def __call__(self, batches: Iterable[Batch], backend: Backend) -> Statistics | None:
        encode, weights_of = self.hidden.bind(backend), self.graph.bind(backend)
        plain = Standardizer.identity(len(self.graph.anchors))
        # Z is sparse, but as a dense operand it meets the same rounded H as HᵀH does. The errors
        # then cancel in HᵀLH, which is the small difference of the two.
        products = backend.products(len(self.hidden.origin.shift), len(plain.shift))
        columns, degrees = None, None
        for batch in batches:
            x = backend.block(batch.values, self.hidden.stage.standardizer)
            z = backend.block(weights_of(x), plain)
            products.add(encode(x), z)
            degrees = add(degrees, ColumnSums.of(z, batch.rows))
            columns = add(columns, ColumnSums.of(x, batch.rows))
        if columns is None:
            return None
        sums = CrossProducts.of(products, backend, self.hidden.origin, columns.n_rows, degrees)
        return Statistics(columns, sums)


def laplacian_sums(products: CrossProducts) -> tuple[np.ndarray, np.ndarray]:
    """HᵀH and HᵀLH, for the centred H."""
    gram, right = products.centred_gram(), products.right
    degrees = products.weight * right.shift + products.right_sum * right.unit
    is_used = degrees > 1e-6
    root = products.centred_cross()[:, is_used] * (right.unit[is_used] / np.sqrt(degrees[is_used]))
    return gram, gram - root @ root.T


class UnsupervisedELM(Method):
    Settings = UnsupervisedSettings
    settings: UnsupervisedSettings
    sample_spread = 16  # a kind of row that the sample misses would have no anchors

    def _nodes(self, n_rows: int = NODES) -> int:
        count, nodes = self.settings.n_components, self.settings.n_hidden
        if nodes and nodes < count:
            raise UsageError(f"`--hidden` must be at least the {count} outputs, not {nodes}.")
        return nodes or max(min(NODES, n_rows), FEWEST_NODES, 2 * count)

    def cost(self, data: Dataset) -> Cost:
        width, nodes, n_anchors = data.n_features, self._nodes(), anchors.MOST_ANCHORS
        cost = Cost(
            flops_per_row=2 * data.format.cells * (nodes + anchors.DIRECTIONS)
            + nodes * (nodes + 2 * n_anchors),
            cells_per_row=data.format.cells + nodes + 2 * n_anchors,
            sums_bytes=8 * (nodes + 48) * (nodes + n_anchors + 48),
            task_bytes=4 * width * nodes,
            shared_bytes=width * (2 * nodes + 32 * anchors.DIRECTIONS),
            solve_bytes=8 * nodes * (4 * nodes + 2 * n_anchors),
        )
        return with_sample_svd(cost, data)

    def prepare(self, scale: str, sample: Sample, passes: Passes) -> FitContext:
        settings, moments = self.settings, sample.moments
        rng = np.random.default_rng(settings.random_state)
        graph = anchors.find_anchors(sample.batch.values, moments.standardizer(scale), rng)
        nodes = self._nodes(passes.data.n_rows)
        encoder = additive_layer(rng, moments, scale, nodes, settings.activation)
        return FitContext(scale, moments, encoder, graph)

    def step(
        self, context: FitContext, origin: Standardizer, sample: Batch, data: Dataset
    ) -> LaplacianStep:
        assert context.encoder
        frozen, directions = (
            context.sample.standardizer(context.scale),
            context.frozen["directions"],
        )
        bias = np.zeros(directions.shape[1])
        projection = Layer(frozen.shift, frozen.unit, directions, gain=1.0, bias=bias)
        graph = anchors.AnchorGraph(projection.stage(origin), np.asarray(context.frozen["anchors"]))
        return LaplacianStep(HiddenLayer.of(context.encoder.stage(origin)), graph)

    def solve(self, state: FitState) -> Solution:
        """The top solutions of HᵀH v = μ (HᵀLH + I/C) v, scaled to outputs of unit variance."""
        from streamelm.linalg.eigen import generalized_eigenpairs, with_sign_rule

        products = state.products(CrossProducts)
        gram, roughness = laplacian_sums(products)
        unit = float(max(np.trace(gram) / len(gram), np.finfo(float).eps))
        ridge = max(1 / self.settings.C, SMALLEST_RIDGE * unit) if self.settings.C else RIDGE * unit
        while True:
            try:
                found = generalized_eigenpairs(gram, roughness, ridge, self.settings.n_components)
                break
            except np.linalg.LinAlgError:  # the ridge is lost in the sums' rounding
                ridge *= 10
        # With fewer distinct rows than outputs, some directions hold nothing, and stay at 0.
        is_real = found.values > NULL_VARIANCE * unit * np.vecdot(found.vectors, found.vectors)
        std = np.sqrt(np.where(is_real, found.values, np.inf) / state.n_rows)
        beta = with_sign_rule(found.vectors).T / std
        centre = products.left.shift + products.left_sum / state.n_rows
        return Solution(
            mean=state.scaling.mean,
            scale=state.scaling.scale,
            beta=beta,
            intercept=-centre @ beta,
            metrics={"n_hidden": len(beta), "anchors": len(products.right_sum), "C": 1 / ridge},
        )

    def resize(self, state: FitState) -> FitState:
        nodes = self.settings.n_hidden or hidden_nodes(state)
        self.with_settings(n_hidden=nodes)._nodes()
        return with_first_nodes(state, self.settings, nodes, flag="--hidden")

    def shared_fit(self, data: Dataset, largest: int) -> Method | None:
        shared = self.with_settings(n_components=largest)
        return shared if shared._nodes(data.n_rows) == self._nodes(data.n_rows) else None

    def transform(self, model: Model) -> Chain:
        solution, encoder = model.solution, model.context.encoder
        assert encoder
        assert solution.beta is not None
        assert solution.intercept is not None
        return Chain.of(
            model.standardizer, encoder, Layer.linear(solution.beta, solution.intercept)
        )
