"""The commands that look at a model or at data."""

import os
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
        from streamelm.quality.measures import by_size

        model = read_model(paths[0])
        show(model.summary() | {"by_size": by_size(model)}, chosen["as_json"])
    else:
        show(describe_data(options.source(paths, chosen)), chosen["as_json"])


def _numbers(text: str) -> list[Any]:
    return [options.number_or_word(word) for word in text.split(",")]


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
    click.option("--report", metavar="OUT.html", help="Write a page of figures."),
    click.option(
        "--picture-shape", type=_sizes, metavar="H,W[,3]", help="Show flat rows as pictures."
    ),
    options.force,
    options.reading,
    options.running,
)


def _report(chosen: dict[str, Any], *inputs: str) -> Any:
    from streamelm.io.outputs import Output

    return chosen["report"] and Output(chosen["report"], chosen["force"], inputs)


@click.command()
@options.model
@options.data
@options.settings(["random_state"])
@options.missing
@_assessing
def evaluate(model: str, data: tuple[str, ...], **chosen: Any) -> None:
    """Measure how much of DATA a model keeps."""
    from streamelm.jobs.fitting import with_missing
    from streamelm.model_file import read_model
    from streamelm.quality import assessing

    fitted = with_missing(read_model(model), chosen["missing"])
    source = options.source(data, chosen, fitted.tally.input_layout)
    report, seed = _report(chosen, model, *source.locations), chosen["random_state"] or 0
    with options.engine(chosen) as engine:
        result = assessing.evaluate(
            fitted,
            source,
            engine,
            report,
            chosen["picture_shape"],
            nodes=chosen["nodes"],
            seed=seed,
        )
    show(result | {"report": chosen["report"]}, chosen["as_json"])


_SHARED = [name for name in options.METHOD_NAMES if name != "n_components"]


@click.command()
@options.data
@click.option(
    "--methods",
    default="selm,pca,rp",
    show_default=True,
    help="A name may end in an activation, as in selm:linear.",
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
def compare(data: tuple[str, ...], methods: str, sizes: list[Any] | None, **chosen: Any) -> None:
    """Try several methods, sizes and seeds on DATA."""
    from streamelm.quality import assessing

    source, test = options.source(data, chosen), None
    if chosen["test"]:
        is_name = chosen["labels"] and not os.path.exists(chosen["labels"])
        labels = chosen["test_labels"] or (chosen["labels"] if is_name else None)
        test = options.source(chosen["test"], chosen | {"labels": labels}, source.layout)
    report = _report(chosen, *source.locations, *(test.locations if test else ()))
    names = [name.strip().lower() for name in methods.split(",")]
    trials = {
        "names": names,
        "sizes": sizes,
        "seeds": chosen["seeds"],
        "nodes": chosen["nodes"],
        "test": test,
    }
    with options.engine(chosen) as engine:
        rows = assessing.compare(
            source,
            engine,
            report,
            chosen["picture_shape"],
            **trials,
            given=options.given(chosen, _SHARED),
        )
    show({"results": rows, "report": chosen["report"]}, chosen["as_json"])


COMMANDS = [info, evaluate, compare]
