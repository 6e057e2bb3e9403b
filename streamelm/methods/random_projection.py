"""rp: random projection, sparse or orthogonal (Kasun et al., equations 13 to 15)."""

import dataclasses

import numpy as np

from streamelm import encoder
from streamelm.encoder import Layer
from streamelm.engine.plan import Cost
from streamelm.errors import UsageError
from streamelm.io.source import Source
from streamelm.methods.base import Method, input_frame
from streamelm.methods.layers import Chain
from streamelm.model import Model, Tally


class RandomProjection(Method):
    """The pass checks the values and gives the exact scaling; the weights need only the seed."""

    name = "rp"
    auto_scale = "none"
    follows_drift = False

    def cost(self, source: Source) -> Cost:
        cell_bytes = 32 if self.settings.orthonormal else 6
        solve_bytes = cell_bytes * source.width * self.settings.n_components
        self._check(source.width)
        return Cost(source.row_cells, source.row_cells, 32 * source.width, solve_bytes=solve_bytes)

    def _check(self, width: int) -> None:
        if self.settings.orthonormal and self.settings.n_components > width:
            raise UsageError(f"--orthonormal needs L of at most the {width} columns.")

    def needs_double(self, tally: Tally) -> bool:
        return False

    def solve(self, tally: Tally) -> Model:
        settings, width = self.settings, tally.layout.width
        self._check(width)
        rng = np.random.default_rng(settings.random_state)
        if settings.orthonormal:
            weights = encoder.orthogonal_weights(rng, width, settings.n_components)
        else:
            density = encoder.density_for(settings.density, width)
            pattern, gain = encoder.sparse_weights(rng, width, settings.n_components, density)
            weights = pattern * np.float32(gain)
        mean, scale = tally.moments.scaling(tally.basis.scale)
        return Model(tally, {"components": weights.T, "mean": mean, "scale": scale}, {})

    def transform(self, model: Model) -> Chain:
        arrays, weights = model.arrays, model.arrays["components"].T
        layer = Layer(arrays["mean"], arrays["scale"], weights, 1.0, np.zeros(weights.shape[1]))
        if not self.settings.orthonormal:  # as a ternary pattern, which the kernels can use
            signs = (weights > 0).view(np.int8) - (weights < 0).view(np.int8)
            layer = dataclasses.replace(
                layer, pattern=signs, gain=float(np.abs(weights[:, 0]).max())
            )
        return Chain.of(input_frame(model), layer)
