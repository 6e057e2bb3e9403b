"""Each option, defined once. Those for settings are made from the library's own table."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

from streamelm.options import OPTIONS, number_or_word
from streamelm.settings import SOLVE_SETTINGS, ReducerSettings, RunSettings, setting_names

if TYPE_CHECKING:
    from streamelm.data.dataset import Dataset
    from streamelm.data.schema import Schema
    from streamelm.engine.engine import Engine

type Decorator = Callable[[Any], Any]
type Chosen = dict[str, Any]  # what click passes to a command, by name

RUN_NAMES = [name for name in setting_names(RunSettings) if name in OPTIONS]
METHOD_NAMES = [name for name in OPTIONS if name not in RUN_NAMES]


class GroupedCommand(click.Command):
    """Its help lists the options under headings."""

    def _heading(self, name: str | None) -> str:
        if name in READING_NAMES:
            return "Reading the data"
        if name in (*RUN_NAMES, "checkpoint", "no_checkpoint", "dry_run"):
            return "Running"
        if name in ("output", "force", "report", "keep", "dtype", "as_json", "quiet", "help"):
            return "Output"
        is_shared = name in (*setting_names(ReducerSettings), "n_hidden") or name not in OPTIONS
        return "Options" if is_shared else "Settings of some methods"

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                groups.setdefault(self._heading(parameter.name), []).append(record)
        for heading, records in groups.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records, col_max=24)


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _setting(name: str) -> Decorator:
    """It is None unless given, so that a method's own default, or a model's setting, can hold."""
    option = OPTIONS[name]
    if option.kind is bool:
        flags = f"{option.flag}/--no-{option.flag.removeprefix('--')}"
        return click.option(flags, name, default=None, help=option.help)
    if option.choices or option.kind is str:
        kind = click.Choice(option.choices, case_sensitive=False) if option.choices else str
        return click.option(option.flag, name, type=kind, help=option.help)
    return click.option(option.flag, name, type=number_or_word, metavar="N", help=option.help)


def settings(names: Iterable[str]) -> Decorator:
    return together(*map(_setting, names))


def given(chosen: Chosen, names: Iterable[str]) -> Chosen:
    return {name: chosen[name] for name in names if chosen.get(name) is not None}


force = click.option("--force", is_flag=True, help="Replace an existing output.")


def output(text: str, *, required: bool = True) -> Decorator:
    return together(
        click.option("-o", "--output", metavar="PATH", required=required, help=text), force
    )


model = click.argument("model")
data = click.argument("paths", metavar="DATA...", nargs=-1, required=True)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
quiet = click.option("--quiet", is_flag=True, help="Show no progress.")
method_settings = settings(METHOD_NAMES)
solve_settings = settings(SOLVE_SETTINGS)
_READING: dict[str, dict[str, Any]] = {
    "array": {"metavar": "NAME", "help": "Which array of a group or file holds the rows."},
    "sample-axes": {"metavar": "A,B", "help": "The axes that count the rows, by number or name."},
    "labels": {"metavar": "NAME|PATH", "help": "An array or column of DATA, or another file."},
    "rows": {
        "metavar": "A:B|COLUMN[=VALUE]",
        "help": "The rows to use: a range, or those where a column or array is true or has a value.",
    },
    "columns": {
        "metavar": "A,B",
        "help": (
            "The columns to use, or a boolean column of var. Default: a list column, or else the "
            "numeric ones that are not ids."
        ),
    },
    "drop": {"metavar": "A,B", "help": "Columns to leave out."},
    "header/--no-header": {"default": None, "help": "Whether a text table has a header."},
    "footer": {
        "type": click.IntRange(0),
        "metavar": "N",
        "help": "The last lines of a text table that are not data, such as totals.",
    },
    "decimal": {"type": click.Choice([".", ","]), "help": "A text table's decimal mark."},
    "absent": {
        "type": click.Choice(["refuse", "fill"]),
        "help": "fill takes rows that lie wholly in absent chunks for the fill value. Default: refuse.",
    },
    "strict": {"is_flag": True, "help": "Refuse an array that lacks any chunk."},
}
READING_NAMES = [flag.partition("/")[0].replace("-", "_") for flag in _READING]
reading = together(*(click.option(f"--{flag}", **details) for flag, details in _READING.items()))
missing = settings(["missing"])
memory = settings(["memory"])
running = together(settings(RUN_NAMES), as_json, quiet)


def engine(chosen: Chosen, checkpoint: str | None = None) -> Engine:
    from streamelm.engine.engine import Engine

    return Engine(
        RunSettings(
            **given(chosen, RUN_NAMES), checkpoint=checkpoint, progress=not chosen.get("quiet")
        )
    )


def dataset(paths: Iterable[str], chosen: Chosen, like: Schema | None = None) -> Dataset:
    from streamelm.data.opening import open_like
    from streamelm.data.paths import as_typed_in_a_shell

    return open_like(as_typed_in_a_shell(list(paths)), like, **given(chosen, READING_NAMES))
