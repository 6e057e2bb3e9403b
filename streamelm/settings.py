"""Every setting, defined once. Estimators inherit these classes and the options are made from them.

This module imports nothing heavy, so that `--help` is quick.
"""

import dataclasses
import math
import numbers
import os
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from streamelm.errors import UsageError


@dataclass(frozen=True)
class Option:
    """How a setting is spelled on the command line, and which values it takes."""

    flag: str
    kind: type
    help: str
    choices: tuple[str, ...] = ()
    may_be_zero: bool = False
    words: tuple[str, ...] = ()  # what may stand in place of a number
    most: float = math.inf

    def checked(self, name: str, value: Any) -> Any:
        """`value` as a plain Python value, or an error that says what is wanted."""
        if self.choices:
            wanted, is_valid = f"one of {', '.join(self.choices)}", value in self.choices
        elif self.kind is bool:
            wanted, is_valid = "true or false", value in (True, False)
        elif self.kind is str and isinstance(
            value, dict
        ):  # its keys must survive the model's JSON header
            return {str(key): float(weight) for key, weight in value.items()}
        elif self.kind is str or (isinstance(value, str) and value in self.words):
            return value
        else:
            is_whole = self.kind is int
            wanted = "a whole number" if is_whole else "a finite number"
            wanted += ", 0 or more" if self.may_be_zero else " above 0"
            wanted += f" and at most {self.most:g}" * (self.most < math.inf)
            wanted += "".join(f", or {word}" for word in self.words)
            is_valid = (
                isinstance(value, numbers.Integral if is_whole else numbers.Real)
                and math.isfinite(value)
                and float(value) <= self.most
                and (float(value) > 0 or (self.may_be_zero and value == 0))
            )
        if not is_valid:
            spelled = self.flag if self.flag == f"--{name}" else f"{self.flag} ({name})"
            raise UsageError(f"{spelled} must be {wanted}, not {value!r}.")
        return self.kind(value)


ACTIVATIONS = ("sigmoid", "linear", "tanh", "relu", "hardlim", "sine")
RADIAL_ACTIVATIONS = ("gaussian", "multiquadric")
SCALES = ("auto", "global", "feature", "minmax", "center", "none")

OPTIONS = {
    "n_components": Option(
        "--L",
        int,
        "Components or hidden nodes; for pca, also a share of the variance such as 0.95.",
    ),
    "activation": Option(
        "--activation",
        str,
        "The hidden nodes' function. The last two are for classifiers and regressors.",
        ACTIVATIONS + RADIAL_ACTIVATIONS,
    ),
    "C": Option(
        "--C",
        float,
        "Regularisation: β = (I/C + HᵀH)⁻¹HᵀT. Default: the pseudo-inverse for "
        "auto-encoders, and otherwise chosen from the data.",
    ),
    "scale": Option("--scale", str, "How the columns are centred and scaled.", SCALES),
    "orthonormal": Option(
        "--orthonormal",
        bool,
        "Project onto an orthonormal basis of β's rows; for rp, orthogonal weights.",
    ),
    "density": Option(
        "--density",
        float,
        "Share of the random weights that are not 0; sqrt means 1/√d.",
        words=("sqrt",),
        most=1,
    ),
    "whiten": Option("--whiten", bool, "pca: give each component unit variance."),
    "solver": Option(
        "--solver",
        str,
        "nmf: coordinate descent, or the paper's multiplicative updates.",
        ("hals", "mu"),
    ),
    "project": Option(
        "--project", bool, "nmf: transform as the paper does, by XWᵀ, in place of the codes."
    ),
    "decoder": Option("--decoder", str, "tae: the output nodes' function.", ("linear", "sigmoid")),
    "tol": Option(
        "--tol",
        float,
        "Stop when a pass lowers the loss by less than this share.",
        may_be_zero=True,
    ),
    "max_passes": Option("--max-passes", int, "Stop after this many passes."),
    "class_weight": Option("--class-weight", str, "balanced, or a list such as cat=1,dog=5."),
    "eta": Option(
        "--eta", float, "SRP's η, added to the within-class scatter. Default: scaled to the data."
    ),
    "subset_size": Option(
        "--subset-size", int, "Columns that each SRP output sees. Default: ⌊√d⌋."
    ),
    "m": Option("--m", int, "ssrp: a layer with n inputs has m⌊√n⌋ outputs. Default: 4, or ⌈√L⌉."),
    "layers": Option("--layers", int, "ssrp: how many. Default: until the width settles."),
    "missing": Option(
        "--missing",
        str,
        "Scattered NaN: refuse them, fill in the column's mean, or pass over the row.",
        ("error", "mean", "drop"),
    ),
    "random_state": Option("--seed", int, "Seed of the weights and the sample.", may_be_zero=True),
    "precision": Option(
        "--precision",
        str,
        "auto takes the integer kernels where they win; single and double mean BLAS.",
        ("auto", "single", "double"),
    ),
    "device": Option(
        "--device", str, "cuda runs the passes on a GPU, through CuPy.", ("cpu", "cuda")
    ),
    "workers": Option("--workers", int, "Threads to use. Default: every allowed core."),
    "memory": Option("--memory", str, "Peak memory allowed, as in 2GB. Default: what is free."),
    "scheduler": Option("--scheduler", str, "A dask scheduler's address, or its scheduler file."),
}

SOLVE_SETTINGS = (
    "n_components",
    "C",
    "orthonormal",
    "whiten",
    "eta",
    "project",
)  # these can change without another pass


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
