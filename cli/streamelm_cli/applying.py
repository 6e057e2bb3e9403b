"""The commands that apply a model to rows."""

import time
from typing import Any

import click

from streamelm_cli import options
from streamelm_cli.printing import show


def _command(action: str, text: str) -> click.Command:
    @click.command(action, help=text)
    @options.model
    @options.data
    @options.output("A zarr array, or a .npy file by its suffix.")
    @options.reading
    @options.running
    def command(model: str, data: tuple[str, ...], **chosen: Any) -> None:
        started = time.perf_counter()
        from streamelm.io.outputs import Output
        from streamelm.jobs.applying import Mapping
        from streamelm.model_file import read_model

        mapping, source = Mapping(read_model(model), action), options.source(data, chosen)
        output = Output(chosen["output"], chosen["force"], [model, *data, *source.locations])
        with options.engine(chosen) as engine:
            shape = mapping.run(source, engine, output)
        result = {"rows": source.rows, "shape": shape, "seconds": time.perf_counter() - started}
        show(result | {"output": output.name}, chosen["as_json"])

    return command


COMMANDS = [
    _command("transform", "Reduce the rows of DATA."),
    _command("inverse", "Take reduced rows back to the input's shape and units."),
    _command("reconstruct", "Pass DATA through the auto-encoder, which also removes noise."),
]
