"""What the methods that make many passes share: a first pass for the scaling, and when to stop."""

import dataclasses
from abc import abstractmethod
from typing import Any

import numpy as np

from streamelm.engine.engine import Engine
from streamelm.engine.reading import Batch
from streamelm.errors import UsageError
from streamelm.io.source import Source
from streamelm.methods.base import Method, MomentsOnly, components_for
from streamelm.methods.figures import residual_figures
from streamelm.model import Model, Tally

PATIENCE = 3  # passes over which the loss must fall


class IterativeMethod(Method):
    is_additive = False
    passes = 2

    def count(self, source: Source) -> int:
        return components_for(self.settings, source.rows, source.width, may_exceed=True)

    @abstractmethod
    def iterate(
        self, tally: Tally, sample: Batch, source: Source, engine: Engine
    ) -> tuple[dict[str, Any], float]:
        """The model's arrays, and the sum of squared errors on the scaled data."""

    def goes_on(self, loss: float, engine: Engine) -> bool:
        """Told each pass's loss, as a share of the data's squares. The lowest so far is recorded."""
        losses = self._losses
        losses.append(min([loss, *losses[-1:]]))
        engine.report(f"Pass {len(losses)}: loss {losses[-1]:.6g}")
        if len(losses) > PATIENCE:
            fall = (losses[-1 - PATIENCE] - losses[-1]) / PATIENCE
            self._has_converged = fall <= self.settings.tol * losses[-1] or losses[-1] < 1e-8
        return not self._has_converged and len(losses) < self.settings.max_passes

    def fit(self, source: Source, engine: Engine) -> Tally:
        sample = self.sample(source, engine)
        tally = MomentsOnly(self).fit_from(sample, source, engine)
        self._losses: list[float] = []
        self._has_converged = False
        arrays, residual = self.iterate(tally, sample, source, engine)
        arrays |= {"residual": np.array(residual), "losses": np.array(self._losses)}
        notes = tally.notes
        if not self._has_converged:
            notes += (
                f"The loss was still falling after {len(self._losses)} passes; see --max-passes.",
            )
        basis = dataclasses.replace(tally.basis, arrays=arrays)
        return dataclasses.replace(tally, basis=basis, is_additive=False, notes=notes)

    def resized(self, tally: Tally) -> Tally:
        if self.settings.n_components not in (None, len(tally.basis.arrays["components"])):
            raise UsageError(
                f"The components of {self.name} are fitted together; another L needs a new fit."
            )
        return tally

    def solve(self, tally: Tally) -> Model:
        frozen = tally.basis.arrays
        mean, scale = tally.moments.scaling(tally.basis.scale)
        arrays = {
            "components": frozen["components"],
            "mean": mean,
            "scale": scale * frozen.get("shrink", 1),
        }
        figures: dict[str, Any] = {
            "L": len(frozen["components"]),
            "losses": frozen["losses"].tolist(),
        }
        return Model(tally, arrays, residual_figures(tally, float(frozen["residual"])) | figures)
