"""The commands that look at a model or at data."""

import os
from typing import TYPE_CHECKING, Any

import click

from streamelm.errors import for_command_line
from streamelm.options import METRICS, number_or_word
from streamelm_cli import options
from streamelm_cli.printing import show

if TYPE_CHECKING:
    from streamelm.data.files import Stored
    from streamelm.data.schema import Schema
    from streamelm.quality.report import Report


@click.command(cls=options.GroupedCommand)
@click.argument("paths", metavar="MODEL|DATA...", nargs=-1, required=True)
@options.reading
@options.as_json
def info(paths: tuple[str, ...], **chosen: Any) -> None:
    """Describe a model, or what streamelm sees in DATA."""
    from streamelm.jobs.describe import describe_data, describe_model
    from streamelm.model.file import is_model

    if len(paths) == 1 and is_model(paths[0]):
        from streamelm.jobs.fit import load_model
        from streamelm.quality.metrics import by_size

        model = load_model(paths[0])
        show(
            describe_model(model, for_command_line) | {"by_size": by_size(model)}, chosen["as_json"]
        )
    else:
        show(describe_data(options.dataset(paths, chosen)), chosen["as_json"])


def _numbers(text: str) -> list[int | float | str]:
    return [number_or_word(word) for word in text.split(",")]


def _sizes(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


_assessing = options.together(
    click.option(
        "--nodes",
        type=click.IntRange(1),
        default=1000,
        show_default=True,
        help="Of the ELM that judges the codes by the labels.",
    ),
    click.option(
        "--metric",
        type=click.Choice(METRICS),
        help="By which neighbours are found. Default: cosine with --normalize, and else euclidean.",
    ),
    click.option("--report", metavar="OUT.html", help="Write a page of figures."),
    click.option(
        "--picture-shape", type=_sizes, metavar="H,W[,3]", help="Show flat rows as images."
    ),
    options.force,
    options.reading,
    options.running,
)


def _report(chosen: options.Chosen, schema: Schema, *inputs: Stored) -> Report | None:
    from streamelm.quality.report import Report

    return chosen["report"] and Report(
        chosen["report"], chosen["force"], inputs, schema, chosen["picture_shape"]
    )


@click.command(cls=options.GroupedCommand)
@options.model
@options.data
@options.settings(["random_state"])
@options.missing
@_assessing
def evaluate(model: str, paths: tuple[str, ...], **chosen: Any) -> None:
    """Measure how much of DATA a model keeps."""
    from streamelm.data.files import Folder
    from streamelm.data.locations import Location
    from streamelm.jobs.fit import load_model, with_missing
    from streamelm.quality.evaluation import evaluate

    fitted = with_missing(load_model(model, only_to_apply=not chosen["report"]), chosen["missing"])
    data = options.dataset(paths, chosen, fitted.schema)
    report = _report(chosen, fitted.schema, Folder(Location.parse(model)), data)
    with options.engine(chosen) as engine:
        result = evaluate(
            fitted,
            data,
            engine,
            report,
            nodes=chosen["nodes"],
            seed=chosen["random_state"] or 0,
            metric=chosen["metric"],
        )
    show(result | {"report": report and report.output.name}, chosen["as_json"])


_SHARED = [name for name in options.METHOD_NAMES if name != "n_components"]


@click.command(cls=options.GroupedCommand)
@options.data
@click.option(
    "--methods",
    default="selm,pca,rp",
    show_default=True,
    help="A name may be followed by settings of its own, as in selm:linear:hidden=500 or pca:whiten.",
)
@click.option(
    "--L",
    "sizes",
    type=_numbers,
    metavar="N,N",
    help="The sizes to try. Default: 10,20,40.",
)
@click.option(
    "--seeds", type=click.IntRange(1), default=1, show_default=True, help="Trials of each."
)
@click.option("--test", metavar="DATA", multiple=True, help="Measure on this data.")
@click.option("--test-labels", metavar="NAME|PATH", help="Default: the name given to --labels.")
@options.settings(_SHARED)
@_assessing
def compare(paths: tuple[str, ...], methods: str, sizes: list[Any] | None, **chosen: Any) -> None:
    """Try several methods, sizes and seeds on DATA."""
    from streamelm.quality.comparison import Trials, compare

    data = options.dataset(paths, chosen)
    test = None
    if chosen["test"]:
        is_name = chosen["labels"] and not os.path.exists(chosen["labels"])
        labels = chosen["test_labels"] or (chosen["labels"] if is_name else None)
        test = options.dataset(
            chosen["test"], chosen | {"labels": labels, "rows": None}, data.schema
        )
    trials = Trials(
        names=[name.strip() for name in methods.split(",")],
        sizes=sizes,
        seeds=chosen["seeds"],
        nodes=chosen["nodes"],
        metric=chosen["metric"],
        given=options.given(chosen, _SHARED),
    )
    report = _report(chosen, data.schema, data, test or data)
    with options.engine(chosen) as engine:
        rows = compare(data, test, engine, trials, report)
    show({"results": rows, "report": report and report.output.name}, chosen["as_json"])


COMMANDS = [info, evaluate, compare]
