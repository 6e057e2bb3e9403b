"""rp: random projection, sparse or orthogonal (Kasun et al., equations 13 to 15)."""

from dataclasses import dataclass

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.engine.plan import Cost
from streamelm.engine.tasks import MapStep
from streamelm.methods import weights
from streamelm.methods.base import Method, Sample, check_orthonormal, moments_cost
from streamelm.methods.chains import Chain
from streamelm.model.layers import Layer
from streamelm.model.state import FitState, Model, Solution
from streamelm.settings import ReducerSettings


@dataclass(eq=False, repr=False, kw_only=True)
class ProjectionSettings(ReducerSettings):
    density: float | str = 1 / 3
    orthonormal: bool = False


class RandomProjection(Method):
    """The pass checks the values and gives the exact scaling; the weights need only the seed."""

    Settings = ProjectionSettings
    settings: ProjectionSettings
    auto_scale = "none"

    def cost(self, data: Dataset) -> Cost:
        if self.settings.orthonormal:
            check_orthonormal(self.settings.n_components, data.n_features)
        cell_bytes = 32 if self.settings.orthonormal else 6
        return moments_cost(
            data, solve_bytes=cell_bytes * data.n_features * self.settings.n_components
        )

    def needs_double(self, sample: Sample, unit: np.ndarray, state: FitState | None) -> bool:
        return False

    def solve(self, state: FitState) -> Solution:
        settings, width = self.settings, state.n_features
        rng = np.random.default_rng(settings.random_state)
        if settings.orthonormal:
            check_orthonormal(settings.n_components, width)
            matrix = weights.orthogonal_weights(rng, width, settings.n_components)
        else:
            density = weights.density_for(settings.density, width)
            pattern, gain = weights.sparse_weights(rng, width, settings.n_components, density)
            matrix = pattern * np.float32(gain)
        return Solution(mean=state.scaling.mean, scale=state.scaling.scale, components=matrix.T)

    def transform(self, model: Model) -> MapStep:
        if self.settings.orthonormal:
            return super().transform(model)
        solution, matrix = model.solution, np.asarray(model.solution.projection).T
        signs = (matrix > 0).view(np.int8) - (matrix < 0).view(np.int8)  # which the kernels can use
        gain = float(np.abs(matrix[:, 0]).max())
        return Chain.of(
            model.standardizer,
            Layer(solution.mean, solution.scale, signs, gain=gain, bias=np.zeros(signs.shape[1])),
        )
