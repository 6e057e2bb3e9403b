"""Results as JSON, or as a few aligned lines."""

import json
from typing import Any

import click

from streamelm.errors import without_credentials

_LABELS = {"nmse": "NMSE", "explained": "variance explained", "seconds": "time"}


def _text(name: str, value: Any) -> str:
    if name in ("explained", "accuracy", "recall"):
        return f"{value:.2%}"
    if name == "seconds":
        return f"{value:.1f} s"
    if name == "peak_memory":
        from streamelm.engine.plan import format_bytes

        return format_bytes(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        value = [*value[:20], f"… ({len(value):,} in all)"] if len(value) > 20 else value
        return (" × " if name.endswith("shape") else ", ").join(_text("", item) for item in value)
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
    return str(value)


def show(result: dict[str, Any], as_json: bool, hidden: tuple[str, ...] = ()) -> None:
    for name in result.keys() & {"model", "output", "data"}:
        result[name] = without_credentials(result[name])
    if as_json:
        click.echo(json.dumps(result))
        return
    lines = {
        _LABELS.get(name, name.replace("_", " ")): _text(name, value)
        for name, value in result.items()
        if name not in ("notes", *hidden)
        and value not in (None, [], ())
        and (name, value) != ("always_missing", 0)
    }
    width = max(map(len, lines))
    for label, text in lines.items():
        click.echo(f"{label:<{width}}  {text}")
    for note in result.get("notes", ()):
        click.echo(f"Note: {note}")
