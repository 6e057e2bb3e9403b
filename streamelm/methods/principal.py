"""Components that are orthonormal and in order of variance, as those of pca and `--hidden` are."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from streamelm.methods.metrics import explained_fraction, scaled_size
from streamelm.model.state import FitState, Solution
from streamelm.options import OPTIONS, Option
from streamelm.settings import MethodSettings, ReducerSettings

if TYPE_CHECKING:
    from streamelm.linalg.eigen import Eigenpairs


@dataclass(eq=False, repr=False, kw_only=True)
class PrincipalSettings(ReducerSettings):
    """Its L may be a fraction of the variance."""

    whiten: bool = False

    @classmethod
    def _option(cls, name: str, value: object) -> Option:
        is_fraction = name == "n_components" and isinstance(value, float) and 0 < value < 1
        return replace(OPTIONS[name], kind=float) if is_fraction else OPTIONS[name]


def wanted_fraction(settings: MethodSettings) -> float | None:
    """Of the variance, if L is given so."""
    return settings.n_components if isinstance(settings.n_components, float) else None


def principal_solution(
    state: FitState,
    settings: PrincipalSettings,
    found: Eigenpairs,
    *,
    noise: np.ndarray | float,
    size: float = 1,
) -> Solution:
    """From eigenpairs of a row's mean scatter, for the scaled data over `size`.

    An eigenvalue that is not above its `noise` is rounding.
    """
    from streamelm.linalg.eigen import with_sign_rule

    shares = found.values / (state.n_features * (scaled_size(state) / size) ** 2 or 1)
    count = len(shares)
    if fraction := wanted_fraction(settings):
        count = min(count, int(np.searchsorted(np.cumsum(shares), fraction, "right")) + 1)
    components, is_real = with_sign_rule(found.vectors[:count]), (found.values > noise)[:count]
    std = size * np.sqrt(found.values[:count] * state.n_rows / max(1, state.n_rows - 1))
    if settings.whiten:  # a direction with no variance stays at 0
        components *= np.divide(1, std, out=np.zeros(count), where=is_real)[:, None]
    with np.errstate(over="ignore"):
        variances = std**2
    explained = explained_fraction(state, shares[:count].sum())
    return Solution(
        mean=state.scaling.mean,
        scale=state.scaling.scale,
        components=components,
        variances=variances,
        shares=shares[:count],
        metrics={"explained": explained, "L": count, "rank": int(is_real.sum())},
    )
