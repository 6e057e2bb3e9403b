"""The commands that apply a model to rows."""

import time
from typing import Any

import click

from streamelm.options import DTYPES
from streamelm_cli import options
from streamelm_cli.printing import show


def _command(action: str, text: str) -> click.Command:
    @click.command(action, cls=options.GroupedCommand, help=text)
    @options.model
    @options.data
    @options.output("A zarr array, or by its suffix a .parquet, .h5ad, .nc or .npy file.")
    @click.option(
        "--keep",
        metavar="A,B",
        help="The input's columns that the output carries. Default: those that are not data.",
    )
    @click.option(
        "--dtype", type=click.Choice(DTYPES), help="Of the output. Default: by the input."
    )
    @options.reading
    @options.missing
    @options.running
    def command(model: str, paths: tuple[str, ...], **chosen: Any) -> None:
        started = time.perf_counter()
        from streamelm.data.files import Folder
        from streamelm.data.locations import Location
        from streamelm.data.writers.outputs import Output
        from streamelm.jobs.apply import Applier, Form
        from streamelm.jobs.fit import load_model

        applier = Applier(
            load_model(model, only_to_apply=True), "scores" if chosen.get("scores") else action
        )
        data = options.dataset(paths, chosen, applier.schema)
        output = Output(chosen["output"], chosen["force"], [Folder(Location.parse(model)), data])
        with options.engine(chosen) as engine:
            form = Form.of(chosen["keep"], chosen["dtype"])
            result = applier.write(data, engine, output, chosen["missing"], form)
        summary = {"rows": data.n_rows, "inputs": data.input_names, "shape": result.layout.shape}
        if "units" in result.attributes:
            summary["units"] = result.attributes["units"]
        show(
            summary | {"seconds": time.perf_counter() - started, "output": output.name},
            chosen["as_json"],
        )

    return command


@click.command(cls=options.GroupedCommand)
@options.data
@options.output("A zarr array, or a group with X and y for sparse or labelled data.")
@options.reading
@options.running
def convert(paths: tuple[str, ...], **chosen: Any) -> None:
    """Write DATA as well-chunked zarr."""
    started = time.perf_counter()
    from streamelm.data.writers.outputs import Output
    from streamelm.jobs.convert import convert

    data = options.dataset(paths, chosen)
    output = Output(chosen["output"], chosen["force"], [data])
    with options.engine(chosen) as engine:
        notes = convert(data, engine, output)
    summary = {
        "rows": data.n_rows,
        "inputs": data.input_names,
        "features": data.n_features,
        "unused_columns": data.unused_columns,
        "seconds": time.perf_counter() - started,
        "output": output.name,
        "notes": notes,
    }
    show(summary, chosen["as_json"])


COMMANDS = [
    _command("transform", "Reduce the rows of DATA."),
    _command("inverse", "Take reduced rows back to the input's shape and units."),
    _command("reconstruct", "Give the rows of DATA as the model rebuilds them."),
    click.option(
        "--scores", is_flag=True, help="Write a score for each class in place of the class."
    )(_command("predict", "Predict the class or the targets of each row of DATA.")),
    convert,
]
