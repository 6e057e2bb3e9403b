"""Measures as text, for the terminal and the report alike."""

from collections.abc import Sequence
from typing import Any

LABELS = {
    "nmse": "NMSE",
    "explained": "variance explained",
    "decoder_explained": "by the decoder",
    "n_hidden": "hidden nodes",
    "seconds": "time",
    "r2": "R²",
}
_FRACTIONS = ("explained", "decoder_explained", "explained_by_all_nodes", "accuracy", "recall")


def label(name: str) -> str:
    return LABELS.get(name, name.replace("_", " "))


def text(name: str, value: Any) -> str:
    if name in _FRACTIONS:
        return f"{value:.2%}"
    if name == "seconds":
        return f"{value:.2f} s" if value < 1 else f"{value:.1f} s"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        shown = [text("", item) for item in value]
        shown = (
            [*shown[:16], "…", f"{shown[-1]} ({len(shown):,} in all)"] if len(shown) > 20 else shown
        )
        return (" × " if name.endswith("shape") else ", ").join(shown)
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
    return str(value)


def facts(result: dict[str, Any], hidden: Sequence[str] = ()) -> dict[str, str]:
    """Those that say something, by their labels."""
    labels = {name: label(name) for name in result}
    if result.get("error_of") == "decoder":
        labels |= {name: f"decoder's {label(name)}" for name in ("nmse", "explained")}
    return {
        labels[name]: text(name, value)
        for name, value in result.items()
        if name not in ("notes", "by_size", "error_of", *hidden)
        and value not in (None, [], ())
        and (name, value) != ("always_missing", 0)
    }


def table(rows: Sequence[dict[str, Any]]) -> list[list[str]]:
    """A header and a line for each row, with standard deviations where there were several trials."""
    fullest_first = sorted(rows, key=len, reverse=True)
    keys = dict.fromkeys(key for row in fullest_first for key in row)
    names = [key for key in keys if not key.endswith("_sd")]

    def cell(row: dict[str, Any], name: str) -> str:
        if row.get(name) is None:
            return ""
        std = row.get(f"{name}_sd") if name != "seconds" else None
        if not std:
            return text(name, row[name])
        spread = f"{100 * std:.2f}" if name in _FRACTIONS else f"{std:.2g}"
        return f"{text(name, row[name])} ± {spread}"

    return [[label(name) for name in names], *([cell(row, name) for name in names] for row in rows)]
