"""Results as JSON, or as a few aligned lines."""

import json
from collections.abc import Sequence
from typing import Any

import click

from streamelm.quality import tables


def _echo_aligned(lines: Sequence[Sequence[str]]) -> None:
    lines = [
        ["".join(c if c.isprintable() else "?" for c in cell) for cell in line] for line in lines
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())


def show(result: dict[str, Any], as_json: bool, hidden: Sequence[str] = ()) -> None:
    if as_json:
        click.echo(json.dumps(result))
        return
    if "peak_memory" in result:
        from streamelm.engine.plan import format_bytes

        result["peak_memory"] = format_bytes(result["peak_memory"])
    if result.get("results"):
        _echo_aligned(tables.table(result["results"]))
    _echo_aligned(list(tables.facts(result, (*hidden, "results")).items()))
    for note in result.get("notes", ()):
        click.echo(f"Note: {note}")
    if len(result.get("by_size", ())) > 1:
        bound = " at least" if result["error_of"] == "decoder" else ""
        click.echo(f"\nWith fewer outputs (refit --L), the codes keep{bound}:")
        _echo_aligned([line[1:] for line in tables.table(result["by_size"])])
