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
    @options.missing
    @options.running
    def command(model: str, data: tuple[str, ...], **chosen: Any) -> None:
        started = time.perf_counter()
        from streamelm.io.outputs import Output
        from streamelm.jobs.applying import Mapping
        from streamelm.model_file import read_model

        mapping = Mapping(
            read_model(model, only_to_apply=True), "scores" if chosen.get("scores") else action
        )
        source = options.source(
            data, chosen, None if action == "inverse" else mapping.model.tally.input_layout
        )
        output = Output(chosen["output"], chosen["force"], [model, *source.locations])
        with options.engine(chosen) as engine:
            shape = mapping.run(source, engine, output, chosen["missing"])
        result = {"rows": source.rows, "shape": shape, "seconds": time.perf_counter() - started}
        show(result | {"output": output.name}, chosen["as_json"])

    return command


@click.command()
@options.data
@options.output("A zarr array, or a group with X and y for sparse or labelled data.")
@options.reading
@options.running
def convert(data: tuple[str, ...], **chosen: Any) -> None:
    """Write DATA as well-chunked zarr."""
    started = time.perf_counter()
    from streamelm.io.outputs import Output
    from streamelm.jobs import converting

    source = options.source(data, chosen)
    output = Output(chosen["output"], chosen["force"], source.locations)
    with options.engine(chosen) as engine:
        note = converting.convert(source, engine, output)
    result = {
        "rows": source.rows,
        "features": source.width,
        "unused_columns": source.unused_columns,
    }
    result |= {"seconds": time.perf_counter() - started, "output": output.name}
    show(result | {"notes": [note] if note else []}, chosen["as_json"])


COMMANDS = [
    _command("transform", "Reduce the rows of DATA."),
    _command("inverse", "Take reduced rows back to the input's shape and units."),
    _command("reconstruct", "Pass DATA through the auto-encoder, which also removes noise."),
    click.option(
        "--scores", is_flag=True, help="Write a score for each class in place of the class."
    )(_command("predict", "Predict the class or the targets of each row of DATA.")),
    convert,
]
