"""tae: the auto-encoder with tied weights (Kasun et al., equations 16 to 18), trained by L-BFGS."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from streamelm.backends.base import Backend, DeviceArray
from streamelm.backends.standardizer import Standardizer
from streamelm.data.dataset import Dataset
from streamelm.data.steps import Batch
from streamelm.engine.plan import Cost
from streamelm.engine.sums import Sums, add
from streamelm.errors import UsageError
from streamelm.matrices import Matrix
from streamelm.methods.chains import Chain, output_layer
from streamelm.methods.iterative import Descent, IterativeMethod, IterativeSettings, with_sample_svd
from streamelm.model.layers import Layer
from streamelm.model.state import FitState, Model
from streamelm.stats.moments import root_mean_square

# Tied weights have no freedom to scale the data, and at unit variance the sigmoids saturate.
INPUT_SIZE = 0.1
CORRECTIONS = 6  # that L-BFGS remembers


@dataclass(eq=False, repr=False, kw_only=True)
class TiedSettings(IterativeSettings):
    decoder: str = "linear"


def _sigmoid(z: DeviceArray) -> DeviceArray:
    return 0.5 + 0.5 * np.tanh(0.5 * z)


@dataclass(eq=False)
class Gradient(Sums, kind="gradient"):
    """Half the squared error, and its derivatives."""

    loss: np.ndarray
    weights: np.ndarray
    hidden_bias: np.ndarray
    output_bias: np.ndarray


@dataclass(frozen=True, eq=False)
class GradientStep:
    standardizer: Standardizer
    weights: np.ndarray
    hidden_bias: np.ndarray
    output_bias: np.ndarray
    has_sigmoid_decoder: bool

    def __call__(self, batches: Iterable[Batch], backend: Backend) -> Gradient | None:
        weights, hidden_bias, output_bias = map(
            backend.put, (self.weights, self.hidden_bias, self.output_bias)
        )
        total = None
        for batch in batches:
            x = backend.block(batch.values, self.standardizer).values
            y = _sigmoid(x @ weights + hidden_bias)
            z = y @ weights.T
            z += output_bias
            z = _sigmoid(z) if self.has_sigmoid_decoder else z
            error = z - x
            loss = np.einsum("ij,ij->i", error, error).sum(dtype=float, keepdims=True) / 2
            if self.has_sigmoid_decoder:
                error *= z * (1 - z)
            back = (error @ weights) * y * (1 - y)
            derivatives = x.T @ back + error.T @ y, back.sum(0), error.sum(0)
            total = add(total, Gradient(loss, *(each.astype(float) for each in derivatives)))
        return total


class _Stop(Exception):
    pass


class TiedAutoencoder(IterativeMethod):
    Settings = TiedSettings
    settings: TiedSettings

    @property
    def _is_sigmoid(self) -> bool:
        return self.settings.decoder == "sigmoid"

    @property
    def auto_scale(self) -> str:  # type: ignore[override]
        return "minmax" if self._is_sigmoid else "auto"

    def cost(self, data: Dataset) -> Cost:
        if self._is_sigmoid and self.settings.scale not in ("auto", "minmax", "none"):
            raise UsageError(
                "A sigmoid decoder gives values from 0 to 1, so it takes `--scale minmax` or none."
            )
        cells = data.n_features * self.count(data)
        cost = Cost(
            flops_per_row=10 * cells,
            cells_per_row=4 * data.n_features,
            sums_bytes=8 * cells,
            task_bytes=24 * cells,
            shared_bytes=8 * (2 * CORRECTIONS + 16) * cells,
        )
        return with_sample_svd(cost, data)

    def _start(
        self, sample: Matrix, standardizer: Standardizer, centre: np.ndarray, count: int
    ) -> list[np.ndarray]:
        """Where the sigmoids are straight, these weights reproduce the sample's PCA."""
        from streamelm.linalg.eigen import randomized_svd

        rng, width = np.random.default_rng(self.settings.random_state), len(centre)
        mean = standardizer.shift + centre * standardizer.unit
        _, directions = randomized_svd(sample, mean, standardizer.unit, count, rng)
        weights = 0.01 * rng.standard_normal((width, count)) / np.sqrt(width)
        weights[:, : directions.shape[1]] += (4 if self._is_sigmoid else 2) * directions
        inside = centre.clip(0.01, 0.99)
        return [
            weights,
            -centre @ weights,
            np.log(inside / (1 - inside)) if self._is_sigmoid else centre,
        ]

    def iterate(self, state: FitState, descent: Descent) -> tuple[dict[str, Matrix], float]:
        from scipy.optimize import minimize

        passes, moments, width = descent.passes, state.moments, state.n_features
        count, cost = self.count(passes.data), self.cost(passes.data)
        mean, scale = state.scaling
        shrink = (
            1.0 if self._is_sigmoid else (root_mean_square(moments.std / scale) or 1) / INPUT_SIZE
        )
        standardizer = Standardizer(mean, scale * shrink)
        squares = state.n_rows * np.sum((moments.std / standardizer.unit) ** 2) or 1.0
        best: dict[str, Matrix] = {"shrink": np.array(shrink)}

        def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
            # The third part is the output where every hidden node is at ½. With the output bias in
            # its place, each change of a weight would also shift the mean, which stalls the search.
            weights, hidden_bias, middle = np.split(
                flat.copy(), [width * count, (width + 1) * count]
            )
            weights = weights.reshape(width, count)
            output_bias = middle - weights.sum(1) / 2
            step = GradientStep(
                standardizer,
                weights,
                hidden_bias,
                output_bias,
                has_sigmoid_decoder=self._is_sigmoid,
            )
            sums = passes.sum(step, cost, label="Training")
            loss = 2 * float(sums.loss[0]) / squares
            if loss < min(descent.losses, default=np.inf):
                best.update(components=weights.T, hidden_bias=hidden_bias, output_bias=output_bias)
            if not descent.should_continue(loss):
                raise _Stop
            parts = sums.weights - sums.output_bias[:, None] / 2, sums.hidden_bias, sums.output_bias
            return loss, 2 / squares * np.concatenate([part.ravel() for part in parts])

        start = self._start(
            passes.sample(self).values,
            standardizer,
            (moments.mean - mean) / standardizer.unit,
            count,
        )
        options = {"maxcor": CORRECTIONS, "ftol": 0, "gtol": 0}
        try:
            flat = np.concatenate([part.ravel() for part in start])
            minimize(loss_and_gradient, flat, jac=True, method="L-BFGS-B", options=options)
            descent.has_converged = True  # no step lowers the loss any more
        except _Stop:
            pass
        return best, descent.losses[-1] * squares * shrink**2

    def encoder(self, state: FitState) -> Layer:
        frozen = {name: np.asarray(array) for name, array in state.context.frozen.items()}
        mean, scale = state.scaling
        weights = frozen["components"].T
        return Layer(
            mean,
            scale * frozen["shrink"],
            weights,
            gain=1.0,
            bias=frozen["hidden_bias"],
            activation="sigmoid",
        )

    def decoder(self, model: Model) -> Chain:
        weights, bias = model.solution.projection, np.asarray(model.context.frozen["output_bias"])
        if not self._is_sigmoid:
            return Chain.of(
                model.standardizer, self.encoder(model), output_layer(model, weights, bias)
            )
        import scipy.sparse

        decoder = replace(Layer.linear(weights, bias), activation="sigmoid")
        back = output_layer(model, scipy.sparse.eye_array(len(bias), format="csr"))
        return Chain.of(model.standardizer, self.encoder(model), decoder, back)
