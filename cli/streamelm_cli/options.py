"""Each option, defined once. Those for settings are made from the library's own table."""

import dataclasses
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import click

from streamelm.options import OPTIONS
from streamelm.settings import METHOD_SETTINGS, SOLVE_SETTINGS, RunSettings

Decorator = Callable[[Any], Any]

METHOD_NAMES = [
    name for name in OPTIONS if any(hasattr(kind, name) for kind in METHOD_SETTINGS.values())
]
RUN_NAMES = [field.name for field in dataclasses.fields(RunSettings) if field.name in OPTIONS]


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def number_or_word(text: str) -> Any:
    """The library says what is wrong with anything that a setting does not take."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _setting(name: str, *, show_default: bool) -> Decorator:
    """It is None unless given, so that a method's own default, or a model's setting, can hold."""
    option = OPTIONS[name]
    holders = [kind for kind in (*METHOD_SETTINGS.values(), RunSettings) if hasattr(kind, name)]
    default = getattr(holders[0], name)
    text = option.help
    if option.kind is bool:
        return click.option(option.flag, name, is_flag=True, default=None, help=text)
    if show_default and default is not None:
        text += f" Default: {'1/3' if default == 1 / 3 else default}."
    if option.choices or option.kind is str:
        kind = click.Choice(option.choices, case_sensitive=False) if option.choices else str
        return click.option(option.flag, name, type=kind, help=text)
    return click.option(option.flag, name, type=number_or_word, metavar="N", help=text)


def settings(names: Iterable[str], *, show_default: bool = True) -> Decorator:
    return together(*(_setting(name, show_default=show_default) for name in names))


def given(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options[name] for name in names if options.get(name) is not None}


force = click.option("--force", is_flag=True, help="Replace an existing output.")


def output(text: str, *, required: bool = True) -> Decorator:
    return together(
        click.option("-o", "--output", metavar="PATH", required=required, help=text),
        force,
    )


model = click.argument("model")
data = click.argument("data", nargs=-1, required=True)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
quiet = click.option("--quiet", is_flag=True, help="Show no progress.")
method_settings = settings(METHOD_NAMES)
solve_settings = settings(SOLVE_SETTINGS, show_default=False)
_READING = {
    "array": {"metavar": "NAME", "help": "Which array of a group or file holds the rows."},
    "sample-axes": {"metavar": "A,B", "help": "The axes that count the rows, by number or name."},
    "labels": {"metavar": "NAME|PATH", "help": "An array or column of DATA, or another file."},
    "columns": {"metavar": "A,B", "help": "The table columns to use. Default: the numeric ones."},
    "drop": {"metavar": "A,B", "help": "Table columns to leave out."},
    "header/--no-header": {"default": None, "help": "Whether a text table has a header."},
    "decimal": {"type": click.Choice([".", ","]), "help": "A text table's decimal mark."},
    "strict": {"is_flag": True, "help": "Refuse a zarr array that lacks chunks."},
}
READING_NAMES = [flag.partition("/")[0].replace("-", "_") for flag in _READING]
reading = together(*(click.option(f"--{flag}", **details) for flag, details in _READING.items()))  # type: ignore[arg-type]
missing = settings(["missing"], show_default=False)
running = together(settings(RUN_NAMES), as_json, quiet)


def engine(options: dict[str, Any], checkpoint: str | None = None) -> Any:
    from streamelm.engine.engine import Engine

    chosen = given(options, RUN_NAMES)
    return Engine(RunSettings(**chosen, checkpoint=checkpoint, progress=not options.get("quiet")))


def source(paths: Iterable[str], options: dict[str, Any], like: Any = None) -> Any:
    from streamelm.io.opening import open_data

    return open_data(list(paths), **given(options, READING_NAMES), like=like)
