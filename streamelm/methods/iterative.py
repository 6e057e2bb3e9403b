"""What the methods that make many passes share: a first pass for the scaling, and when to stop."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.engine.plan import Cost
from streamelm.engine.sampling import sample_bytes
from streamelm.errors import UsageError
from streamelm.matrices import Matrix
from streamelm.methods.base import Method, Passes, Sample
from streamelm.methods.metrics import explained_fraction, sum_of_squares
from streamelm.model.state import FitState, Solution
from streamelm.settings import ReducerSettings

PATIENCE = 3  # passes over which the loss must fall


@dataclass(eq=False, repr=False)
class IterativeSettings(ReducerSettings):
    n_components: int | None = None  # None: 100, or as many as the data has
    _: KW_ONLY
    tol: float = 2e-4
    max_passes: int = 200


@dataclass
class Descent:
    """The lowest loss after each pass, as a fraction of the data's squares."""

    settings: IterativeSettings
    passes: Passes
    losses: list[float] = field(default_factory=list)
    has_converged: bool = False

    def should_continue(self, loss: float) -> bool:
        losses = self.losses
        losses.append(min([loss, *losses[-1:]]))
        self.passes.report(f"Pass {len(losses)}: loss {losses[-1]:.6g}")
        if len(losses) > PATIENCE:
            fall = (losses[-1 - PATIENCE] - losses[-1]) / PATIENCE
            self.has_converged = fall <= self.settings.tol * losses[-1] or losses[-1] < 1e-8
        return not self.has_converged and len(losses) < self.settings.max_passes


def with_sample_svd(cost: Cost, data: Dataset) -> Cost:
    """The start is found between two passes, on the sample and a copy of it in float64."""
    copies = 1 if data.format.is_sparse else 1 + 8 / data.format.dtype.itemsize
    return replace(cost, solve_bytes=cost.solve_bytes + int(copies * sample_bytes(data)))


class IterativeMethod(Method):
    settings: IterativeSettings

    def count(self, data: Dataset) -> int:
        return self.settings.n_components or min(100, data.n_rows, data.n_features)

    def least_passes(self, data: Dataset) -> int:
        return 2

    def needs_double(self, sample: Sample, unit: np.ndarray, state: FitState | None) -> bool:
        return False

    @abstractmethod
    def iterate(self, state: FitState, descent: Descent) -> tuple[dict[str, Matrix], float]:
        """The arrays to freeze, and the sum of squared errors on the scaled data."""

    def finish(self, state: FitState, passes: Passes) -> FitState:
        descent = Descent(self.settings, passes)
        frozen, residual = self.iterate(state, descent)
        frozen |= {"residual": np.array(residual), "losses": np.array(descent.losses)}
        state = state.replace(context=replace(state.context, frozen=frozen), is_additive=False)
        if descent.has_converged:
            return state
        return state.with_notes(
            f"The loss was still falling after {len(descent.losses)} passes; see `--max-passes`."
        )

    def resize(self, state: FitState) -> FitState:
        if self.settings.n_components not in (None, state.context.frozen["components"].shape[0]):
            raise UsageError(
                f"The components of {self.name} are fitted together; another L needs a new fit."
            )
        return super().resize(state)

    def solve(self, state: FitState) -> Solution:
        frozen = {name: np.asarray(array) for name, array in state.context.frozen.items()}
        explained = explained_fraction(state, 1 - float(frozen["residual"]) / sum_of_squares(state))
        return Solution(
            mean=state.scaling.mean,
            scale=state.scaling.scale * frozen.get("shrink", 1),
            components=frozen["components"],
            metrics={
                "explained": explained,
                "L": len(frozen["components"]),
                "losses": frozen["losses"].tolist(),
            },
        )
