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
SCALES = ("auto", "global", "feature", "minmax", "center", "none")

OPTIONS = {
    "n_components": Option("--L", int, "Components to keep."),
    "activation": Option("--activation", str, "The hidden nodes' function.", ACTIVATIONS),
    "C": Option(
        "--C", float, "Regularisation: β = (I/C + HᵀH)⁻¹HᵀX. Without it, the pseudo-inverse."
    ),
    "scale": Option("--scale", str, "How the columns are centred and scaled.", SCALES),
    "orthonormal": Option("--orthonormal", bool, "Project onto an orthonormal basis of β's rows."),
    "density": Option(
        "--density",
        float,
        "Share of the random weights that are not 0; sqrt means 1/√d.",
        words=("sqrt",),
        most=1,
    ),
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
    "workers": Option("--workers", int, "Threads to use. Default: every allowed core."),
    "memory": Option("--memory", str, "Peak memory allowed, as in 2GB. Default: what is free."),
    "scheduler": Option("--scheduler", str, "A dask scheduler's address, or its scheduler file."),
}

SOLVE_SETTINGS = ("n_components", "C", "orthonormal")  # these can change without another pass


@dataclass(eq=False, repr=False)
class Settings:
    """A group of settings. Not frozen, because scikit-learn sets them as attributes."""

    @classmethod
    def of(cls, holder: Any) -> Self:
        """This group's settings, taken from the attributes of `holder` and checked."""
        values = {}
        for field in dataclasses.fields(cls):
            value = getattr(holder, field.name)
            if field.name in OPTIONS and not (value is None and field.default is None):
                value = OPTIONS[field.name].checked(field.name, value)
            values[field.name] = value
        return cls(**values)


@dataclass(eq=False, repr=False, kw_only=True)
class RunSettings(Settings):
    """Where and how a job runs."""

    precision: str = "auto"
    workers: int | None = None
    memory: str | int | None = None
    scheduler: str | None = None
    checkpoint: str | os.PathLike | None = None
    progress: bool | None = None  # None: only on a terminal


@dataclass(eq=False, repr=False)
class MethodSettings(Settings):
    """What every method has."""

    n_components: int = 100
    _: KW_ONLY
    scale: str = "auto"
    missing: str = "error"
    random_state: Any = 0


@dataclass(eq=False, repr=False, kw_only=True)
class AutoencoderSettings(MethodSettings):
    activation: str = "sigmoid"
    C: float | None = None
    orthonormal: bool = False


@dataclass(eq=False, repr=False, kw_only=True)
class SparseAutoencoderSettings(AutoencoderSettings):
    density: float | str = 1 / 3


METHOD_SETTINGS: dict[str, type[MethodSettings]] = {
    "selm": SparseAutoencoderSettings,
    "elm": AutoencoderSettings,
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
