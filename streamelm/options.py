"""How each setting is spelled on the command line, and which values it takes."""

import math
import numbers
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from streamelm.errors import UsageError


@dataclass(frozen=True)
class Option:
    flag: str
    kind: type
    help: str
    choices: tuple[str, ...] = ()
    may_be_zero: bool = False
    words: tuple[str, ...] = ()  # what may stand in place of a number
    most: float = math.inf

    def checked(self, value: Any) -> Any:
        """`value` as a plain Python value, or an error that says what is wanted."""
        if self.choices:
            wanted = f"one of {', '.join(self.choices)}"
            is_valid = value in self.choices
        elif self.kind is bool:
            wanted = "true or false"
            is_valid = value in (True, False)
        elif self.kind is str and isinstance(value, dict):  # as the model's JSON header holds it
            return {str(key): float(weight) for key, weight in value.items()}
        elif self.kind is str or (isinstance(value, str) and value in self.words):
            return value
        else:
            is_whole = self.kind is int
            wanted = "a whole number" if is_whole else "a finite number"
            wanted += ", 0 or more" if self.may_be_zero else " above 0"
            wanted += f" and at most {self.most:g}" if self.most < math.inf else ""
            wanted += "".join(f", or {word}" for word in self.words)
            is_valid = (
                isinstance(value, numbers.Integral if is_whole else numbers.Real)
                and math.isfinite(value)
                and float(value) <= self.most
                and (float(value) > 0 or (self.may_be_zero and value == 0))
            )
        if not is_valid:
            raise UsageError(f"`{self.flag}` must be {wanted}, not {value!r}.")
        return self.kind(value)


def number_or_word(text: str) -> int | float | str:
    """`Option.checked` says what is wrong with anything that a setting does not take."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


ACTIVATIONS = ("sigmoid", "linear", "tanh", "relu", "hardlim", "sine")
RADIAL_ACTIVATIONS = ("gaussian", "multiquadric")
DTYPES = ("float16", "float32", "float64")
METRICS = ("euclidean", "cosine")
SCALES = ("auto", "global", "feature", "minmax", "center", "none")

OPTIONS = {
    "n_components": Option(
        "--L",
        int,
        "The count of outputs, or of a classifier's or regressor's nodes. For pca and with "
        "--hidden, also a share of the variance, such as 0.95. Default: 100; for us-elm, 10.",
    ),
    "n_hidden": Option(
        "--hidden",
        int,
        "Hidden nodes. With more than L, selm and elm give the leading directions, much as pca "
        "does. Default: L; for us-elm, 2000.",
    ),
    "activation": Option(
        "--activation",
        str,
        "The hidden nodes' function. The last two are for classifiers and regressors. Default: "
        "sigmoid; for us-elm, tanh.",
        ACTIVATIONS + RADIAL_ACTIVATIONS,
    ),
    "C": Option(
        "--C",
        float,
        "Regularisation: β = (I/C + HᵀH)⁻¹HᵀT. Default: the pseudo-inverse for "
        "auto-encoders, and otherwise chosen from the data.",
    ),
    "scale": Option(
        "--scale",
        str,
        "Standardize the columns all by one factor (global) or each by its own (feature), "
        "map them into 0 to 1 (minmax), only center them, or none. Default: auto.",
        SCALES,
    ),
    "orthonormal": Option(
        "--orthonormal",
        bool,
        "Project onto an orthonormal basis of β's rows; for rp, orthogonal weights.",
    ),
    "density": Option(
        "--density",
        float,
        "Share of the random weights that are not 0; sqrt means 1/√d. Default: 1/3.",
        words=("sqrt",),
        most=1,
    ),
    "whiten": Option(
        "--whiten",
        bool,
        "pca: give each output unit variance. With --hidden, it is above 1 by as much as the "
        "nodes miss.",
    ),
    "solver": Option(
        "--solver",
        str,
        "nmf: hals (the default) or the paper's multiplicative updates, mu. pca: auto (the default), or "
        "gram for XᵀX, to which rows can be added at any width.",
        ("hals", "mu", "auto", "gram"),
    ),
    "project": Option(
        "--project", bool, "nmf: transform as the paper does, by XWᵀ, in place of the codes."
    ),
    "decoder": Option(
        "--decoder", str, "tae: the output nodes' function. Default: linear.", ("linear", "sigmoid")
    ),
    "tol": Option(
        "--tol",
        float,
        "Stop when a pass lowers the loss by less than this share. Default: 0.0002.",
        may_be_zero=True,
    ),
    "max_passes": Option("--max-passes", int, "Stop after this many passes. Default: 200."),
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
        "Scattered NaN: refuse them, fill in the column's mean, or pass over the row. Default: "
        "error, or as the model was fitted.",
        ("error", "mean", "drop"),
    ),
    "preprocess": Option(
        "--preprocess",
        str,
        "Steps for the raw rows, which the model keeps, such as log1p,zscore. They are "
        "normalize-total=T, l2, log1p, variable-genes=N, zscore[=MAX], anomalies=month|dayofyear, "
        "coslat and weights=NAME|PATH.",
    ),
    "sample": Option("--sample", int, "Fit on this many rows, in runs spread over the data."),
    "normalize": Option(
        "--normalize",
        bool,
        "Give each output row the length 1. Default: only for us-elm with several outputs.",
    ),
    "random_state": Option(
        "--seed", int, "Seed of the weights and the sample. Default: 0.", may_be_zero=True
    ),
    "precision": Option(
        "--precision",
        str,
        "auto takes the integer kernels where they win; single and double mean BLAS. Default: auto.",
        ("auto", "single", "double"),
    ),
    "device": Option(
        "--device",
        str,
        "cuda runs the passes on a GPU, through CuPy. Default: cpu.",
        ("cpu", "cuda"),
    ),
    "workers": Option("--workers", int, "Threads to use. Default: every allowed core."),
    "memory": Option("--memory", str, "Peak memory allowed, as in 2GB. Default: what is free."),
    "scheduler": Option("--scheduler", str, "A dask scheduler's address, or its scheduler file."),
}
