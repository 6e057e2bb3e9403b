"""The methods by name."""

from streamelm.methods.autoencoder import OrthogonalAutoencoder, SparseAutoencoder
from streamelm.methods.base import Method
from streamelm.methods.classifier import PCELM, Classifier
from streamelm.methods.nmf import NMF
from streamelm.methods.pca import PCA
from streamelm.methods.random_projection import RandomProjection
from streamelm.methods.regressor import Regressor
from streamelm.methods.srp import SRP
from streamelm.methods.stacked_srp import StackedSRP
from streamelm.methods.tied import TiedAutoencoder
from streamelm.model import Tally

_ALL: list[type[Method]] = [
    *(SparseAutoencoder, OrthogonalAutoencoder, PCA, RandomProjection, NMF, TiedAutoencoder),
    *(SRP, StackedSRP, Classifier, Regressor, PCELM),
]
METHODS = {method.name: method for method in _ALL}


def method_of(tally: Tally) -> Method:
    return METHODS[tally.method](tally.settings)
