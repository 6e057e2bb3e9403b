"""The `streamelm` command. The library is imported inside each command, so `--help` is quick."""

import gc
import io
import logging
import os
import signal
import sys
from typing import Any

import click

from streamelm.errors import StreamelmError, UsageError, for_command_line, reason
from streamelm_cli import applying, demo, fitting, inspecting


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(record.getMessage(), err=True)


class _Commands(click.Group):
    """Turns every failure into one sentence and a status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError:
            raise
        except Exception as error:
            if os.environ.get("STREAMELM_TRACEBACK"):
                raise
            failure = click.ClickException(_sentence(error))
            failure.exit_code = 2 if isinstance(error, UsageError) else 1  # type: ignore[misc]
            raise failure from None


def _sentence(error: Exception) -> str:
    if isinstance(error, StreamelmError):
        return for_command_line(error.args[0])
    if isinstance(error, MemoryError):
        return "The machine ran out of memory; set a lower --memory, or lower --L."
    cause = f"{type(error).__name__}: {reason(error)}"
    return f"The run failed ({cause}); set STREAMELM_TRACEBACK=1 to see where."


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="streamelm")
def cli() -> None:
    """Reduce the dimension of data that is too large for memory."""


for module in (fitting, applying, inspecting, demo):
    for command in module.COMMANDS:
        cli.add_command(command)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):  # a pipe on Windows has no β
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    logger = logging.getLogger("streamelm")
    logger.addHandler(_ToStderr())
    logger.setLevel(logging.INFO)
    # SIGTERM ends a run as Ctrl-C does: with a checkpoint, and no partial output.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # The imports make a great many objects that live to the end. Searching them for cycles, on the
    # way and again at exit, would take a third of a second.
    gc.set_threshold(200_000)
    # NumPy and SciPy each bring an OpenBLAS, whose idle threads otherwise spin on our cores.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    try:
        cli()
    finally:
        gc.freeze()
