"""The estimators that need no labels. Their parameters are the fields in `streamelm.settings`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamelm import settings
from streamelm.estimators.base import HasEncoder, PathLike, Reducer


@dataclass(eq=False, repr=False)
class _Autoencoder(HasEncoder, Reducer):
    def reconstruct(self, X: Any, *, out: PathLike | None = None, overwrite: bool = False) -> Any:
        """The auto-encoder's own output, in the input's shape and units."""
        return self._apply("reconstruct", X, out, overwrite)


@dataclass(eq=False, repr=False)
class SELMAE(settings.SparseAutoencoderSettings, _Autoencoder):
    """The sparse ELM auto-encoder of Kasun et al.: ternary random weights, β in closed form."""

    method = "selm"


@dataclass(eq=False, repr=False)
class ELMAE(settings.AutoencoderSettings, _Autoencoder):
    """The ELM auto-encoder of Kasun et al.: orthogonal random weights, β in closed form."""

    method = "elm"


@dataclass(eq=False, repr=False)
class PCA(settings.PCASettings, Reducer):
    """Principal components: exact in one pass, or iterated to 1e-3 for very wide data."""

    method = "pca"

    @property
    def explained_variance_(self) -> np.ndarray:
        return self._array("variances")

    @property
    def explained_variance_ratio_(self) -> np.ndarray:
        return self._array("shares")

    @property
    def n_components_(self) -> int:
        return self._figure("L")


@dataclass(eq=False, repr=False)
class RandomProjection(settings.ProjectionSettings, Reducer):
    """Sparse random weights of any density, or with `orthonormal`, orthogonal ones."""

    method = "rp"


@dataclass(eq=False, repr=False)
class _Iterated(Reducer):
    @property
    def loss_curve_(self) -> list[float]:
        """The lowest squared error after each pass, as a share of the data's squares."""
        return self._figure("losses")


@dataclass(eq=False, repr=False)
class NMF(settings.NMFSettings, _Iterated):
    """Non-negative matrix factorisation, X ≈ AW, with W in `components_`."""

    method = "nmf"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.scale != "minmax"
        return tags


@dataclass(eq=False, repr=False)
class TiedAutoencoder(settings.TiedSettings, _Autoencoder, _Iterated):
    """An auto-encoder with sigmoid nodes whose decoder is its encoder transposed."""

    method = "tae"
