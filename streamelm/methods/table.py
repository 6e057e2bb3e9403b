"""The methods by name."""

from streamelm.methods.autoencoder import OrthogonalAutoencoder, SparseAutoencoder
from streamelm.methods.base import Method
from streamelm.model import Tally

METHODS: dict[str, type[Method]] = {
    method.name: method for method in (SparseAutoencoder, OrthogonalAutoencoder)
}


def method_of(tally: Tally) -> Method:
    return METHODS[tally.method](tally.settings)
