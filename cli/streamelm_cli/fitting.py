"""The commands that write a model: fit, update, merge and refit."""

import os
import time
from collections.abc import Callable, Iterable
from typing import Any

import click

from streamelm.options import OPTIONS
from streamelm.settings import METHOD_SETTINGS, SOLVE_SETTINGS, method_settings
from streamelm_cli import options
from streamelm_cli.printing import show

_BRIEF = (
    "row_shape",
    *(set(OPTIONS) - {"scale", "activation", "C", "eta"}),
    "seed",
)  # left to `info`


def _checkpoint_folder(output: Any, chosen: dict[str, Any]) -> str | None:
    if chosen.get("no_checkpoint"):
        return None
    if chosen.get("checkpoint") or not output.is_remote:
        return chosen.get("checkpoint") or f"{output.location}.checkpoint"
    from streamelm.io.locations import stem

    return f"{stem(output.location)}.checkpoint"


def _make_model(
    started: float, inputs: Iterable[str], chosen: dict[str, Any], make: Callable[[Any], Any]
) -> None:
    """Write the model solved from `make(engine)`, and print its summary."""
    from streamelm.io.outputs import Output
    from streamelm.jobs import fitting
    from streamelm.model_file import write_model

    output = Output(chosen["output"], chosen["force"], inputs)
    with options.engine(chosen, _checkpoint_folder(output, chosen)) as engine:
        model = fitting.solve(make(engine))
        with output.file() as file:
            write_model(model, file)
    run = {"passes": engine.passes, "seconds": time.perf_counter() - started, "model": output.name}
    show(model.summary() | run, chosen["as_json"], _BRIEF)


_checkpoints = options.together(
    click.option("--checkpoint", metavar="FOLDER", help="Default: the model's path + .checkpoint."),
    click.option("--no-checkpoint", is_flag=True, help="Write no checkpoints."),
)


@click.command()
@options.data
@click.option(
    "--method",
    type=click.Choice(list(METHOD_SETTINGS), case_sensitive=False),
    help="Default: selm.",
)
@options.method_settings
@click.option(
    "--encoder-from", metavar="MODEL", help="Use this model's encoder, for a later merge."
)
@click.option(
    "--reducer",
    metavar="MODEL",
    help="Put this fitted reducer in front of a classifier or regressor.",
)
@options.output("The model. Default: ./<data stem>.<method>.npz.", required=False)
@options.reading
@options.running
@_checkpoints
@click.option("--dry-run", is_flag=True, help="Print the plan and read no rows.")
def fit(data: tuple[str, ...], method: str | None, encoder_from: str | None, **chosen: Any) -> None:
    """Fit a model to DATA."""
    started, changes = time.perf_counter(), options.given(chosen, options.METHOD_NAMES)
    if not encoder_from:
        method = method or "selm"
        settings = method_settings(method, changes)
    from streamelm.io.locations import stem
    from streamelm.jobs import fitting
    from streamelm.methods.table import METHODS
    from streamelm.model_file import read_model

    if encoder_from:
        like = fitting.same_method(read_model(encoder_from).tally, method)
        like = fitting.with_settings(like, changes)
        method, settings = like.method, like.settings
    fitter = METHODS[str(method)](settings)
    reducer = read_model(chosen["reducer"]) if chosen["reducer"] else None
    front = like if encoder_from else reducer.tally if reducer else None
    source = options.source(data, chosen, front and front.input_layout)
    if chosen["dry_run"]:
        with options.engine(chosen) as engine:
            return show(fitting.dry_run(fitter, source, engine), chosen["as_json"])

    def make(engine: Any) -> Any:
        if encoder_from:
            return fitting.drift_noted(fitting.fit_like(like, source, engine))
        return fitting.fit(fitter, source, engine, reducer)

    named = data[0] if os.path.exists(data[0]) else source.locations[0]
    chosen["output"] = chosen["output"] or f"{stem(named)}.{method}.npz"
    inputs = [*source.locations, *filter(None, [encoder_from, chosen["reducer"]])]
    return _make_model(started, inputs, chosen, make)


@click.command()
@options.model
@options.data
@options.output("The new model.")
@options.reading
@options.missing
@options.running
@_checkpoints
def update(model: str, data: tuple[str, ...], **chosen: Any) -> None:
    """Add the rows of DATA to MODEL."""
    started = time.perf_counter()
    from streamelm.jobs import fitting
    from streamelm.model_file import read_model

    tally = read_model(model).tally
    source = options.source(data, chosen, tally.input_layout)
    inputs = [model, *source.locations]
    _make_model(
        started,
        inputs,
        chosen,
        lambda engine: fitting.update(tally, source, engine, chosen["missing"]),
    )


@click.command()
@click.argument("models", nargs=-1, required=True)
@options.output("The joined model.")
@options.as_json
def merge(models: tuple[str, ...], **chosen: Any) -> None:
    """Join MODELS that share an encoder."""
    started = time.perf_counter()
    from streamelm.jobs import fitting
    from streamelm.model_file import read_model

    named = ((path, read_model(path).tally) for path in models)
    _make_model(started, models, chosen | {"no_checkpoint": True}, lambda _: fitting.merge(named))


@click.command()
@options.model
@options.solve_settings
@options.output("The new model.")
@options.as_json
def refit(model: str, **chosen: Any) -> None:
    """Solve MODEL again from its stored sums, reading no data."""
    started = time.perf_counter()
    from streamelm.jobs import fitting
    from streamelm.model_file import read_model

    tally = fitting.with_settings(read_model(model).tally, options.given(chosen, SOLVE_SETTINGS))
    _make_model(started, [model], chosen | {"no_checkpoint": True}, lambda _: tally)


COMMANDS = [fit, update, merge, refit]
