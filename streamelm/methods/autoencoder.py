"""selm and elm: the ELM auto-encoders of Kasun et al. (2016), equations 20, 21 and 33 to 37."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from streamelm import encoder
from streamelm.compute.blas import Arithmetic
from streamelm.compute.frame import Frame, row_times
from streamelm.encoder import Layer
from streamelm.engine.plan import Cost
from streamelm.engine.reading import Batch
from streamelm.engine.sums import Sums, add_into
from streamelm.errors import UsageError
from streamelm.io.source import Source
from streamelm.methods import hidden
from streamelm.methods.base import Method, input_frame, output_layer
from streamelm.methods.figures import error_figures
from streamelm.methods.layers import Chain, Stage
from streamelm.model import Basis, Model, Tally
from streamelm.scaling import Moments, column_sums

# Eigenvalues of HᵀH below this share of its centred trace are rounding, and are cut off.
CUTOFF, CUTOFF_IN_DOUBLE = 3e-7, 1e-13
RANK_TOLERANCE = 1e-6  # of a column's mean variance


@dataclass(frozen=True)
class AutoencoderStep:
    stage: Stage

    def __call__(self, batches: Iterable[Batch], arithmetic: Arithmetic) -> Sums:
        encode = self.stage.bind(arithmetic, may_round=True)
        hidden_frame = hidden.hidden_frame(self.stage)
        products = arithmetic.products(*reversed(self.stage.affine.weights.shape))
        sums: Sums = {}
        for batch in batches:
            x = arithmetic.block(batch.values, self.stage.frame)
            products.add(arithmetic.block(encode(x), hidden_frame), x)
            add_into(sums, column_sums(x, batch.rows))
        return sums | products.sums()


def _stage(basis: Basis) -> Stage:
    assert basis.encoder
    layer = basis.encoder
    if layer.activation == "linear":  # added up about the frame; the solve puts the mean back
        layer = dataclasses.replace(layer, mean=basis.frame.shift)
    return Stage.of(layer, basis.frame)


class SparseAutoencoder(Method):
    name = "selm"
    weight_bytes = 1

    def draw(self, rng: np.random.Generator, inputs: int) -> tuple[np.ndarray, float, np.ndarray]:
        """The weights' pattern and gain, and the bias."""
        nodes, density = (
            self.settings.n_components,
            encoder.density_for(self.settings.density, inputs),
        )
        return *encoder.sparse_weights(rng, inputs, nodes, density), encoder.sparse_bias(rng, nodes)

    def cost(self, source: Source) -> Cost:
        width, nodes = source.width, self.settings.n_components
        if self.settings.orthonormal and nodes > width:
            raise UsageError(f"--orthonormal needs L of at most the {width} columns, not {nodes}.")
        return Cost(
            flops_per_row=4 * source.row_cells * nodes + nodes**2,
            cells_per_row=source.row_cells + nodes,
            sums_bytes=8 * (nodes + 48) * (nodes + width + 96),
            task_bytes=(4 if self.weight_bytes > 1 or not source.is_sparse else 1) * width * nodes,
            shared_bytes=self.weight_bytes * width * nodes,
            solve_bytes=8 * nodes * (6 * nodes + width * (1 + 2 * self.settings.orthonormal)),
        )

    def basis(self, moments: Moments, sample: Batch | None) -> Basis:
        settings, scale = self.settings, self.scale_for(moments)
        rng, nodes = np.random.default_rng(settings.random_state), settings.n_components
        # A column with no deviation has no unit to be scaled by, so it gets no weight.
        is_used = moments.varies if scale == "feature" else np.full(len(moments.mean), True)
        if is_used.all() or not is_used.any():
            pattern, gain, bias = self.draw(rng, len(is_used))
        else:
            used, gain, bias = self.draw(rng, int(is_used.sum()))
            pattern = np.zeros((len(is_used), nodes), used.dtype)
            pattern[is_used] = used
        bias = np.zeros(nodes) if settings.activation == "linear" else bias
        layer = Layer(*moments.scaling(scale), pattern, gain, bias, settings.activation)
        return Basis(scale, moments, moments.frame(scale), layer)

    def step(self, basis: Basis, source: Source) -> AutoencoderStep:
        return AutoencoderStep(_stage(basis))

    def encoder(self, tally: Tally) -> Layer:
        """The frozen encoder. A linear one takes the exact mean, and a common scale exactly too."""
        layer = tally.basis.encoder
        assert layer
        if layer.activation != "linear":
            return layer
        mean, scale = tally.moments.scaling(tally.basis.scale)
        is_per_column = tally.basis.scale == "feature"
        return dataclasses.replace(layer, mean=mean, scale=layer.scale if is_per_column else scale)

    def normal_equations(self, tally: Tally) -> tuple[np.ndarray, np.ndarray, float]:
        """HᵀH and HᵀX for the exactly scaled X, and the cut-off for HᵀH."""
        from streamelm.compute.solvers import add_outer

        basis, sums, moments, layer = tally.basis, tally.sums, tally.moments, self.encoder(tally)
        assert basis.encoder
        mean, scale = moments.scaling(basis.scale)
        gram, cross = hidden.centred_products(sums, sums["sum"])
        to_scaled = np.where(moments.varies, basis.frame.unit / scale, 0)
        if layer.activation == "linear":
            stretch = basis.encoder.scale[0] / layer.scale[0]
            gram *= stretch**2
            to_scaled *= stretch
            centre = row_times((moments.mean - mean) / layer.scale, layer.pattern) * layer.gain
        else:
            centre = hidden.hidden_shift(_stage(basis)) + sums["left_sum"] / tally.rows
        cross *= to_scaled
        cutoff = (CUTOFF_IN_DOUBLE if tally.is_double else CUTOFF) * np.trace(gram)
        add_outer(gram, tally.rows * centre, centre)  # there is no intercept, so the means count
        if (mean != moments.mean).any():
            add_outer(cross, tally.rows * centre, (moments.mean - mean) / scale)
        return gram, cross, cutoff

    def solve(self, tally: Tally) -> Model:
        from streamelm.compute import solvers

        gram, cross, cutoff = self.normal_equations(tally)
        ridge = None if self.settings.C is None else 1 / self.settings.C
        beta, explained, fitted = solvers.least_squares(gram, cross, ridge=ridge, cutoff=cutoff)
        moments = tally.moments
        mean, scale = moments.scaling(tally.basis.scale)
        arrays = {"components": beta, "mean": mean, "scale": scale}
        if self.settings.orthonormal:
            arrays |= {"components": solvers.orthonormal_columns(beta.T).T, "beta": beta}
        tolerance = RANK_TOLERANCE * tally.rows * np.mean((moments.deviation / scale) ** 2)
        rank = min(solvers.rank_of(fitted, tolerance), len(mean))
        return Model(tally, arrays, error_figures(tally, explained) | {"rank": rank})

    def resized(self, tally: Tally) -> Tally:
        layer, nodes = tally.basis.encoder, self.settings.n_components
        assert layer
        if nodes > len(layer.bias):
            raise UsageError(f"The model has {len(layer.bias)} nodes; a larger L needs a new fit.")
        if self.settings.orthonormal and nodes > len(layer.mean):
            raise UsageError(f"--orthonormal needs L of at most the {len(layer.mean)} columns.")
        layer = dataclasses.replace(
            layer, pattern=layer.pattern[:, :nodes], bias=layer.bias[:nodes]
        )
        basis = dataclasses.replace(tally.basis, encoder=layer)
        return dataclasses.replace(tally, basis=basis, sums=hidden.first_nodes(tally.sums, nodes))

    def smaller(self, model: Model, size: int) -> Model:
        method = type(self)(dataclasses.replace(self.settings, n_components=size))
        return method.solve(
            method.resized(dataclasses.replace(model.tally, settings=method.settings))
        )

    def from_gram(self, tally: Tally) -> Tally:
        """A linear auto-encoder's tally from one that holds XᵀX, with no pass."""
        from streamelm.compute.solvers import symmetric

        sums, basis = tally.sums, self.basis(tally.moments, None)
        basis = dataclasses.replace(basis, frame=Frame(tally.basis.frame.shift, basis.frame.unit))
        ratio, affine = tally.basis.frame.unit / basis.frame.unit, _stage(basis).affine
        weights = affine.weights * affine.gain
        cross = (weights.T * ratio) @ symmetric(sums["gram"]) * ratio
        sums = sums | {"sum": sums["sum"] * ratio, "squares": sums["squares"] * ratio**2}
        sums |= {
            "gram": cross @ weights,
            "cross": cross,
            "left_sum": sums["left_sum"] * ratio @ weights,
        }
        return dataclasses.replace(
            tally, method=self.name, settings=self.settings, basis=basis, sums=sums
        )

    def reconstruct(self, model: Model) -> Chain:
        beta = model.arrays.get("beta", model.arrays["components"])
        return Chain.of(input_frame(model), self.encoder(model.tally), output_layer(model, beta))


class OrthogonalAutoencoder(SparseAutoencoder):
    name = "elm"
    weight_bytes = 24  # the draw, its factorisation and the result

    def draw(self, rng: np.random.Generator, inputs: int) -> tuple[np.ndarray, float, np.ndarray]:
        nodes = self.settings.n_components
        return encoder.orthogonal_weights(rng, inputs, nodes), 1.0, encoder.unit_bias(rng, nodes)
