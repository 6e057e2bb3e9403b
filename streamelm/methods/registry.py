"""The methods, and what each can do. A method's file loads on first use, so `--help` is quick."""

import pkgutil
from collections.abc import Mapping
from enum import Flag, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from streamelm.errors import UsageError
from streamelm.options import OPTIONS
from streamelm.settings import MethodSettings, checked, setting_names

if TYPE_CHECKING:
    from streamelm.methods.base import Method
    from streamelm.model.state import FitState


class Trait(Flag):
    TRANSFORM = auto()
    INVERSE = auto()
    DECODER = auto()  # its training error is that of a decoder of its own, and not of its codes
    PREDICT = auto()
    ADDITIVE = auto()  # rows can be added to a fit
    LABELS = auto()  # learns from labels
    CLASSES = auto()  # which are classes
    NONNEGATIVE = auto()  # takes no negative values, once they are scaled
    SEEDLESS = auto()  # no seed changes the result


PROJECTION = Trait.TRANSFORM | Trait.INVERSE
ONE_PASS = PROJECTION | Trait.ADDITIVE
BY_CLASS = Trait.LABELS | Trait.CLASSES
NETWORK = Trait.PREDICT | Trait.LABELS | Trait.ADDITIVE


class Entry(NamedTuple):
    path: str  # "module:Class"; a module that starts with a dot is one of this package's
    traits: Trait
    summary: str

    def load(self) -> type[Method]:
        return pkgutil.resolve_name(
            f"{__package__}{self.path}" if self.path[0] == "." else self.path
        )


METHODS = {
    "selm": Entry(
        ".autoencoder:SparseAutoencoder",
        ONE_PASS | Trait.DECODER,
        "ELM auto-encoder: one pass at any width; see --hidden",
    ),
    "elm": Entry(
        ".autoencoder:OrthogonalAutoencoder",
        ONE_PASS | Trait.DECODER,
        "selm with orthogonal weights in place of sparse ones; slower",
    ),
    "us-elm": Entry(
        ".unsupervised:UnsupervisedELM",
        Trait.TRANSFORM | Trait.ADDITIVE,
        "non-linear embedding for clustering",
    ),
    "pca": Entry(
        ".pca:PCA",
        ONE_PASS | Trait.SEEDLESS,
        "principal components, or EOFs: the least error for a given L",
    ),
    "rp": Entry(
        ".random_projection:RandomProjection", ONE_PASS, "random projection, which keeps distances"
    ),
    "nmf": Entry(
        ".nmf:NMF", PROJECTION | Trait.NONNEGATIVE, "non-negative parts that add up; many passes"
    ),
    "tae": Entry(
        ".tied:TiedAutoencoder",
        PROJECTION | Trait.DECODER,
        "auto-encoder with tied weights; many passes",
    ),
    "srp": Entry(
        ".srp:SRP", ONE_PASS | BY_CLASS, "semi-random projection, which separates classes"
    ),
    "ssrp": Entry(
        ".stacked_srp:StackedSRP", Trait.TRANSFORM | BY_CLASS, "layers of srp; a pass for each"
    ),
    "elm-classifier": Entry(".classifier:Classifier", NETWORK | BY_CLASS, "predicts classes"),
    "elm-regressor": Entry(".regressor:Regressor", NETWORK, "predicts numbers"),
    "pc-elm": Entry(
        ".classifier:PCELM", NETWORK | BY_CLASS, "predicts classes, with input weights from srp"
    ),
}


def methods_with(trait: Trait) -> list[str]:
    return [name for name, entry in METHODS.items() if trait in entry.traits]


def settings_of(name: str) -> list[str]:
    return setting_names(METHODS[name].load().Settings)


def given_for(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those settings that this method has, less a choice that only another method offers."""
    settings = METHODS[name].load().Settings
    return {
        key: value
        for key, value in given.items()
        if key in settings_of(name)
        and (value not in OPTIONS[key].choices or value in settings._option(key, value).choices)
    }


def make_method(name: str, given: Mapping[str, Any]) -> Method:
    """The method with its defaults, and `given` laid over them."""
    kind = METHODS[name].load()
    if foreign := sorted(given.keys() - {*settings_of(name)}):
        if foreign[0] not in OPTIONS:
            raise UsageError(
                f"{foreign[0]} is not a setting; those of {name} are {', '.join(settings_of(name))}."
            )
        owners = [other for other in METHODS if foreign[0] in settings_of(other)]
        raise UsageError(
            f"`{OPTIONS[foreign[0]].flag}` does not apply to {name}; it is a setting of "
            f"{', '.join(owners)}."
        )
    return kind(name, checked(kind.Settings, kind.Settings(**given)))


def stored_settings(name: str, values: dict[str, Any]) -> MethodSettings | None:
    """For a model file; None if this release has no such method."""
    return METHODS[name].load().Settings(**values) if name in METHODS else None


def method_of(state: FitState) -> Method:
    return METHODS[state.method].load()(state.method, state.settings)
