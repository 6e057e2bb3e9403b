"""The commands that write a model: fit, update, merge and refit."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from streamelm.errors import for_command_line
from streamelm.methods.registry import METHODS
from streamelm.options import OPTIONS
from streamelm.settings import SOLVE_SETTINGS
from streamelm_cli import options
from streamelm_cli.printing import show

if TYPE_CHECKING:
    from streamelm.data.dataset import Dataset
    from streamelm.engine.engine import Engine
    from streamelm.model.state import FitState

_LEFT_TO_INFO = (
    "row_shape",
    "seed",
    *(set(OPTIONS) - {"n_hidden", "scale", "activation", "C", "eta", "preprocess"}),
)


def _write_model(
    make: Callable[[Engine], FitState],
    chosen: options.Chosen,
    started: float,
    models: Sequence[str],
    data: Dataset | None = None,
) -> None:
    """Write the model that is solved from what `make` gives, and print its summary."""
    from streamelm.data.files import Folder
    from streamelm.data.locations import Location
    from streamelm.data.writers.outputs import Output
    from streamelm.jobs.describe import describe_model
    from streamelm.jobs.fit import solve
    from streamelm.model.file import write_model

    inputs = [*(Folder(Location.parse(path)) for path in models), *([data] if data else [])]
    output = Output(chosen["output"], chosen["force"], inputs)
    checkpoint = None
    if data and not chosen["no_checkpoint"]:
        beside = output.location.stem if output.location.is_url else output.location.path
        checkpoint = chosen["checkpoint"] or f"{beside}.checkpoint"
    with options.engine(chosen, checkpoint) as engine:
        model = solve(make(engine))
        model.check_not_fitted_on(output.location)
        with output.file() as file:
            write_model(model, file)
    run = {
        "passes": engine.n_passes,
        "seconds": time.perf_counter() - started,
        "model": output.name,
    }
    show(describe_model(model, for_command_line) | run, chosen["as_json"], _LEFT_TO_INFO)


_checkpoints = options.together(
    click.option("--checkpoint", metavar="FOLDER", help="Default: the model's path + .checkpoint."),
    click.option("--no-checkpoint", is_flag=True, help="Write no checkpoints."),
)
_METHODS = "\b\nMethods:\n" + "\n".join(
    f"  {name:<15} {entry.summary}" for name, entry in METHODS.items()
)


@click.command(cls=options.GroupedCommand, epilog=_METHODS)
@options.data
@click.option(
    "--method",
    type=click.Choice(METHODS.keys(), case_sensitive=False),
    metavar="NAME",
    help="Which method to fit; --help ends with a list. Default: selm.",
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
def fit(
    paths: tuple[str, ...],
    method: str | None,
    encoder_from: str | None,
    reducer: str | None,
    **chosen: Any,
) -> None:
    """Fit a model to DATA."""
    started = time.perf_counter()
    from streamelm.data.locations import Location
    from streamelm.jobs.fit import FitJob, load_model

    fronts = [load_model(path) if path else None for path in (encoder_from, reducer)]
    job = FitJob.of(method, options.given(chosen, options.METHOD_NAMES), *fronts)
    data = options.dataset(paths, chosen, job.schema)
    if chosen["dry_run"]:
        with options.engine(chosen) as engine:
            show(job.dry_run(data, engine), chosen["as_json"])
        return
    named = Location.parse(paths[0]) if os.path.exists(paths[0]) else data.locations()[0]
    chosen["output"] = chosen["output"] or f"{named.stem}.{job.method.name}.npz"
    models = [path for path in (encoder_from, reducer) if path]
    _write_model(lambda engine: job.run(data, engine), chosen, started, models, data)


@click.command(cls=options.GroupedCommand)
@options.model
@options.data
@options.output("The new model.")
@options.reading
@options.missing
@options.running
@_checkpoints
def update(model: str, paths: tuple[str, ...], **chosen: Any) -> None:
    """Add to MODEL the rows of DATA that it does not hold yet."""
    started = time.perf_counter()
    from streamelm.jobs.fit import load_model
    from streamelm.jobs.update import update

    state = load_model(model)
    data = options.dataset(paths, chosen, state.schema)
    _write_model(
        lambda engine: update(state, data, engine, chosen["missing"]),
        chosen,
        started,
        [model],
        data,
    )


def _loaded(paths: Sequence[str], engine: Engine) -> Iterator[tuple[str, FitState]]:
    """One at a time, once it is clear that the budget holds a total, one more, and a solve."""
    from streamelm.data.locations import Location
    from streamelm.jobs.fit import load_model

    for path in paths:
        location = Location.parse(path)
        if os.path.isfile(location.path):
            engine.hold("models", 5 * os.path.getsize(location.path))
            engine.check_held()
        yield location.name, load_model(path)


@click.command()
@click.argument("models", nargs=-1, required=True)
@options.output("The joined model.")
@options.memory
@options.as_json
def merge(models: tuple[str, ...], **chosen: Any) -> None:
    """Join MODELS of different rows that share their encoder, or have none."""
    started = time.perf_counter()
    from streamelm.jobs.merge import merge

    _write_model(lambda engine: merge(_loaded(models, engine)), chosen, started, models)


@click.command()
@options.model
@options.solve_settings
@options.output("The new model.")
@options.memory
@options.as_json
def refit(model: str, **chosen: Any) -> None:
    """Solve MODEL again from its stored sums, reading no data."""
    started = time.perf_counter()
    from streamelm.jobs.fit import refit_changes, with_settings

    def make(engine: Engine) -> FitState:
        ((_, state),) = _loaded([model], engine)
        return with_settings(state, refit_changes(state, options.given(chosen, SOLVE_SETTINGS)))

    _write_model(make, chosen, started, [model])


COMMANDS = [fit, update, merge, refit]
