"""Dimension reduction for data larger than memory, with extreme learning machines."""

import importlib
from typing import TYPE_CHECKING, Any

from streamelm.errors import StreamelmError, StreamelmWarning, UsageError

if TYPE_CHECKING:
    from streamelm.data.opening import open_data
    from streamelm.estimators.assessing import compare, evaluate
    from streamelm.estimators.reducers import (
        ELMAE,
        NMF,
        PCA,
        SELMAE,
        USELM,
        RandomProjection,
        TiedAutoencoder,
    )
    from streamelm.estimators.stored import load, merge
    from streamelm.estimators.supervised import (
        SRP,
        ELMClassifier,
        ELMRegressor,
        PCELMClassifier,
        StackedSRP,
    )
    from streamelm.quality import plots as figures

__all__ = [
    "ELMAE",
    "NMF",
    "PCA",
    "SELMAE",
    "SRP",
    "USELM",
    "ELMClassifier",
    "ELMRegressor",
    "PCELMClassifier",
    "RandomProjection",
    "StackedSRP",
    "StreamelmError",
    "StreamelmWarning",
    "TiedAutoencoder",
    "UsageError",
    "compare",
    "evaluate",
    "figures",
    "load",
    "merge",
    "open_data",
]

_HOMES = {
    "estimators.reducers": (
        "SELMAE",
        "ELMAE",
        "USELM",
        "PCA",
        "RandomProjection",
        "NMF",
        "TiedAutoencoder",
    ),
    "estimators.supervised": (
        "SRP",
        "StackedSRP",
        "ELMClassifier",
        "ELMRegressor",
        "PCELMClassifier",
    ),
    "estimators.stored": ("load", "merge"),
    "estimators.assessing": ("evaluate", "compare"),
    "data.opening": ("open_data",),
}


def __getattr__(name: str) -> Any:
    """Imports on first use: scikit-learn alone takes a second, and the commands need none of it."""
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("streamelm")
    if name == "figures":
        return importlib.import_module("streamelm.quality.plots")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"streamelm.{home}"), name)
    raise AttributeError(f"module 'streamelm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
