"""The commands that look at a model or at data."""

from typing import Any

import click

from streamelm_cli import options
from streamelm_cli.printing import show


@click.command()
@click.argument("paths", metavar="MODEL|DATA...", nargs=-1, required=True)
@options.reading
@options.as_json
def info(paths: tuple[str, ...], **chosen: Any) -> None:
    """Describe a model, or what streamelm sees in DATA."""
    from streamelm.jobs.describing import describe_data
    from streamelm.model_file import is_model, read_model

    if len(paths) == 1 and is_model(paths[0]):
        show(read_model(paths[0]).summary(), chosen["as_json"])
    else:
        show(describe_data(options.source(paths, chosen)), chosen["as_json"])


COMMANDS = [info]
