"""Every setting, defined once. Estimators inherit these classes and the options are made from them.

This module imports nothing heavy, so that `--help` is quick.
"""

import dataclasses
import os
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from streamelm.errors import UsageError
from streamelm.options import ACTIVATIONS, OPTIONS, Option

# These can change without another pass.
SOLVE_SETTINGS = ("n_components", "C", "orthonormal", "whiten", "eta", "project")


@dataclass(eq=False, repr=False)
class Settings:
    """A group of settings. Not frozen, because scikit-learn sets them as attributes."""

    @classmethod
    def option(cls, name: str, value: Any) -> Option:
        return OPTIONS[name]

    @classmethod
    def of(cls, holder: Any) -> Self:
        """This group's settings, taken from the attributes of `holder` and checked."""
        values = {}
        for field in dataclasses.fields(cls):
            value = getattr(holder, field.name)
            if field.name in OPTIONS and not (value is None and field.default is None):
                value = cls.option(field.name, value).checked(field.name, value)
            values[field.name] = value
        return cls(**values)


@dataclass(eq=False, repr=False, kw_only=True)
class RunSettings(Settings):
    """Where and how a job runs."""

    precision: str = "auto"
    device: str = "cpu"
    workers: int | None = None
    memory: str | int | None = None
    scheduler: str | None = None
    checkpoint: str | os.PathLike | None = None
    progress: bool | None = None  # None: only on a terminal


@dataclass(eq=False, repr=False)
class MethodSettings(Settings):
    """What every method has."""

    n_components: Any = 100
    _: KW_ONLY
    scale: str = "auto"
    missing: str = "error"
    random_state: Any = 0


@dataclass(eq=False, repr=False, kw_only=True)
class AutoencoderSettings(MethodSettings):
    activation: str = "sigmoid"
    C: float | None = None
    orthonormal: bool = False

    @classmethod
    def option(cls, name: str, value: Any) -> Option:
        option = OPTIONS[name]  # radial functions of XA + b would learn almost nothing
        return dataclasses.replace(option, choices=ACTIVATIONS) if name == "activation" else option


@dataclass(eq=False, repr=False, kw_only=True)
class SparseAutoencoderSettings(AutoencoderSettings):
    density: float | str = 1 / 3


@dataclass(eq=False, repr=False)
class PCASettings(MethodSettings):
    n_components: int | float | None = None  # None: 100, or as many as the data has
    _: KW_ONLY
    whiten: bool = False

    @classmethod
    def option(cls, name: str, value: Any) -> Option:
        is_share = name == "n_components" and isinstance(value, float) and 0 < value < 1
        return dataclasses.replace(OPTIONS[name], kind=float) if is_share else OPTIONS[name]


@dataclass(eq=False, repr=False, kw_only=True)
class ProjectionSettings(MethodSettings):
    density: float | str = 1 / 3
    orthonormal: bool = False


@dataclass(eq=False, repr=False)
class IterativeSettings(MethodSettings):
    n_components: int | None = None  # None: 100, or as many as the data has
    _: KW_ONLY
    tol: float = 2e-4
    max_passes: int = 200


@dataclass(eq=False, repr=False, kw_only=True)
class NMFSettings(IterativeSettings):
    solver: str = "hals"
    project: bool = False


@dataclass(eq=False, repr=False, kw_only=True)
class TiedSettings(IterativeSettings):
    decoder: str = "linear"


@dataclass(eq=False, repr=False, kw_only=True)
class SRPSettings(MethodSettings):
    eta: float | None = None
    subset_size: int | None = None


@dataclass(eq=False, repr=False)
class StackedSettings(SRPSettings):
    n_components: int | None = None  # the last layer's width; None: where the widths settle
    _: KW_ONLY
    m: int | None = None
    layers: int | None = None


@dataclass(eq=False, repr=False)
class RegressorSettings(MethodSettings):
    n_components: int = 1000
    _: KW_ONLY
    activation: str = "sigmoid"
    C: float | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class ClassifierSettings(RegressorSettings):
    class_weight: str | dict | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class PCELMSettings(ClassifierSettings, SRPSettings):
    pass


METHOD_SETTINGS: dict[str, type[MethodSettings]] = {
    "selm": SparseAutoencoderSettings,
    "elm": AutoencoderSettings,
    "pca": PCASettings,
    "rp": ProjectionSettings,
    "nmf": NMFSettings,
    "tae": TiedSettings,
    "srp": SRPSettings,
    "ssrp": StackedSettings,
    "elm-classifier": ClassifierSettings,
    "elm-regressor": RegressorSettings,
    "pc-elm": PCELMSettings,
}


def method_settings(method: str, given: dict[str, Any]) -> MethodSettings:
    """A method's checked settings: its defaults, with `given` laid over them."""
    kind = METHOD_SETTINGS[method]
    for name in given.keys() - {field.name for field in dataclasses.fields(kind)}:
        owners = [other for other, held in METHOD_SETTINGS.items() if hasattr(held, name)]
        raise UsageError(
            f"{OPTIONS[name].flag} does not apply to {method}; it is a setting of "
            f"{', '.join(owners)}."
        )
    return kind.of(kind(**given))
