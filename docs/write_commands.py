"""Write docs/commands.md from the commands themselves: python docs/write_commands.py"""

from pathlib import Path

import click

from streamelm_cli.main import cli


def _row(option: click.Parameter, context: click.Context) -> str:
    flags, text = option.get_help_record(context) or ("", "")
    flags, text = (part.replace("|", "\\|") for part in (flags, text))
    return f"| `{flags}` | {text} |"


def page() -> str:
    """An option that several commands share is described once."""
    root = click.Context(cli, info_name="streamelm")
    lines = [
        "# Commands",
        "",
        "Written by `docs/write_commands.py`; `streamelm COMMAND --help` says the same.",
    ]
    described: set[str] = set()
    for name, command in cli.commands.items():
        context = click.Context(command, root, name)
        options = [option for option in command.params if isinstance(option, click.Option)]
        rows = {_row(option, context): option.opts[-1] for option in options}
        usage = " ".join(command.collect_usage_pieces(context))
        lines += ["", f"## `streamelm {name} {usage}`", "", str(command.help)]
        if name == "fit":
            lines += ["", "[Methods](methods.md) describes each `--method` and `--scale`."]
        if new := [row for row in rows if row not in described]:
            lines += ["", "| Option | |", "|---|---|", *new]
        if known := [f"`{flag}`" for row, flag in rows.items() if row in described]:
            lines += ["", f"As above: {', '.join(known)}."]
        described |= rows.keys()
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(page(), encoding="utf-8")
