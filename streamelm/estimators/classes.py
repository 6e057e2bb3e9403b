"""One estimator for each method. Their parameters are the fields of `streamelm.settings`."""

from dataclasses import dataclass
from typing import Any

from streamelm.encoder import Layer
from streamelm.estimators.base import PathLike, Reducer
from streamelm.methods.table import method_of
from streamelm.settings import AutoencoderSettings, SparseAutoencoderSettings


@dataclass(eq=False, repr=False)
class _Autoencoder(AutoencoderSettings, Reducer):
    def reconstruct(self, X: Any, *, out: PathLike | None = None, overwrite: bool = False) -> Any:
        """The auto-encoder's own output, Hβ, in the input's shape and units."""
        return self._apply("reconstruct", X, out, overwrite)

    @property
    def encoder_(self) -> Layer:
        """H = g((x − mean) / scale @ weights + bias)."""
        tally = self._fitted.tally
        return method_of(tally).encoder(tally)


@dataclass(eq=False, repr=False)
class SELMAE(SparseAutoencoderSettings, _Autoencoder):
    """The sparse ELM auto-encoder of Kasun et al. (2016): ternary random weights, β in closed form."""

    method = "selm"


class ELMAE(_Autoencoder):
    """The ELM auto-encoder of Kasun et al. (2016): orthogonal random weights, β in closed form."""

    method = "elm"


ESTIMATORS = {kind.method: kind for kind in (SELMAE, ELMAE)}
