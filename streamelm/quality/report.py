"""One HTML file that opens offline. Everything from the user's data is escaped."""

import base64
import io
import math
import warnings
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from streamelm.data.files import Stored
from streamelm.data.locations import PathLike
from streamelm.data.schema import Schema
from streamelm.data.steps import PadColumns
from streamelm.data.writers.outputs import Output
from streamelm.errors import UsageError, for_command_line, require
from streamelm.jobs.describe import describe_model
from streamelm.matrices import Matrix, dense
from streamelm.methods.registry import Trait, method_of
from streamelm.model.state import Model
from streamelm.quality import plots, reconstruction, tables
from streamelm.quality.maps import upright_columns
from streamelm.quality.neighbours import SampledRows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Scores = dict[str, float | None]

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222 }
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
h1, td { overflow-wrap: anywhere } h1 { font-size: 1.5rem } h2 { margin-top: 2.2rem; font-size: 1.2rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem 1rem .25rem 0; text-align: left; border-bottom: 1px solid #ddd }
.figures { display: flex; flex-wrap: wrap; gap: 1.2rem }
figure { margin: 0; flex: 0 1 30rem } figure.wide { flex-basis: 100% } img { width: 100% }
figcaption, dl { color: #555; font-size: .9rem }
.scrolls { overflow-x: auto } .scrolls td + td { white-space: nowrap }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1rem } dd { margin: 0 }
"""
_CAPTIONS = {
    "explained": "Variance explained against L. Higher is better.",
    "recall": "Nearest neighbours that the codes keep.",
    "accuracy": "Accuracy of an ELM classifier on the codes.",
    "r2": "R² of an ELM regressor on the codes.",
    "sparsity": "Sparsity of the components against L. Higher is sparser.",
}
_DEFINITIONS = {
    "L": "The count of outputs, which are called codes; for a classifier or regressor, of nodes.",
    "nmse": (
        "The mean squared error of a value that is rebuilt from the codes, over the range of the "
        "values, where the columns are centred and have a mean variance of 1. Lower is better."
    ),
    "explained": "1 − the squared error of the rows rebuilt from their codes ÷ the total variance.",
    "decoder_explained": "The same for the output of an auto-encoder's own decoder.",
    "sparsity": "A component's Euclidean length over the sum of its absolute values, on average.",
    "recall": "The share of a row's 10 nearest neighbours, within a sample, that its code keeps.",
    "accuracy": (
        "The share of rows that are classed rightly. For a reducer, by an ELM that learns from the "
        "codes of other rows."
    ),
    "r2": (
        "The share of the targets' variance that is predicted. For a reducer, by an ELM that learns "
        "from the codes of other rows."
    ),
    "seconds": "That of the fit.",
}


def _image(figure: Figure, caption: str, *, is_wide: bool = False) -> str:
    matplotlib = require("matplotlib", "report", "A report")
    svg = io.BytesIO()
    # Text stays text, so the browser's fonts supply any script.
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "streamelm"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return (
        f'<figure class="{"wide" if is_wide else ""}"><img src="{source}" alt="{escape(caption)}">'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
    )


def _table(lines: Sequence[Sequence[str]], *, has_header: bool) -> str:
    tags = ["th" if has_header and i == 0 else "td" for i in range(len(lines))]
    rows = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in line)
        for tag, line in zip(tags, lines, strict=True)
    )
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _section(title: str, images: list[str], remark: str = "") -> str:
    heading = f"<h2>{escape(title)}</h2>" + (f"<p>{escape(remark)}</p>" if remark else "")
    return f'{heading}<div class="figures">{"".join(images)}</div>' if images else ""


def _images_of(name: str, model: Model, sample: SampledRows, columns: np.ndarray) -> list[str]:
    """`columns` holds the columns' numbers, in the shape of an image."""

    def laid_out(rows: Matrix) -> np.ndarray:
        padding = PadColumns(model.kept_columns, model.schema.n_features)
        return np.asarray(padding.convert(dense(rows).astype(float)))[:, columns.ravel()]

    solution, method, values = model.solution, method_of(model), sample.batch.values
    if not method.has(Trait.INVERSE):
        return []
    across = plots.images_across(columns.shape)
    first = laid_out(solution.projection[: 3 * across])
    components = plots.components(first, columns.shape, shares=solution.shares)
    shares = "" if solution.shares is None else ", with their shares of the variance"
    originals = dense(values[np.unique(np.linspace(0, values.shape[0] - 1, across).astype(int))])
    rebuilt = reconstruction.applied(method.round_trip(model), originals)
    pairs = plots.reconstructions(laid_out(originals), laid_out(rebuilt), columns.shape)
    return [
        _image(components, f"The first components of {name}{shares}.", is_wide=True),
        _image(pairs, f"Rows, and the same rebuilt from the codes of {name}.", is_wide=True),
    ]


def _measures(results: Sequence[dict[str, Any]], raw_scores: Scores) -> list[str]:
    """The table, its notes, and what its columns mean."""
    rows = [{key: value for key, value in row.items() if key != "notes"} for row in results]
    rows += [{"method": "raw rows", **raw_scores}] if raw_scores else []
    terms = [
        f"<dt>{escape(tables.label(name))}</dt><dd>{escape(text)}</dd>"
        for name, text in _DEFINITIONS.items()
        if any(row.get(name) is not None for row in rows)
    ]
    if raw_scores:
        terms.append("<dt>raw rows</dt><dd>The same ELM on rows that are not reduced.</dd>")
    return [
        f'<div class="scrolls">{_table(tables.table(rows), has_header=True)}</div>',
        *(f"<p>Note: {escape(note)}</p>" for row in results for note in row.get("notes", ())),
        f"<dl>{''.join(terms)}</dl>",
    ]


def _charts(rows: Sequence[dict[str, Any]], raw_scores: Scores, remark: str = "") -> str:
    charts = [
        _image(plots.by_size(rows, name, raw_scores.get(name)), caption)
        for name, caption in _CAPTIONS.items()
        if len(rows) > 1 and any(row.get(name) is not None for row in rows)
    ]
    return _section("Which L is enough?", charts, remark)


class Report:
    """Made before the work, so that a refusal comes at once."""

    def __init__(
        self,
        path: PathLike,
        force: bool,
        inputs: Iterable[Stored],
        schema: Schema,
        image_shape: Sequence[int] | None,
    ) -> None:
        require("matplotlib", "report", "A report")
        if image_shape and (
            math.prod(image_shape) != schema.n_features or not plots.is_image(image_shape)
        ):
            raise UsageError(
                f"`--picture-shape` must be an image of {schema.n_features} values, as in 28,28 "
                "or 32,32,3."
            )
        self.output = Output(path, force, inputs)
        columns = None if image_shape else upright_columns(schema)
        if columns is None:
            columns = np.arange(schema.n_features).reshape(image_shape or schema.layout.row_shape)
        self._columns = columns

    def write(
        self,
        title: str,
        results: Sequence[dict[str, Any]],
        models: dict[str, Model],
        sample: SampledRows | None,
        raw_scores: Scores,
        training_curve: Sequence[dict[str, Any]] = (),
    ) -> None:
        """`results` make the table, and the charts against L unless `training_curve` does."""
        title = escape(title)
        parts = [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
            *_measures(results, raw_scores),
            _charts(results, raw_scores),
        ]
        if training_curve:
            is_bound = any(method_of(model).has(Trait.DECODER) for model in models.values())
            remark = "What refit gives for a smaller L, on the rows that the model was fitted on."
            remark += (
                " The variance is the decoder's; the codes keep at least as much."
                if is_bound
                else ""
            )
            parts.append(_charts(training_curve, {}, remark))
        if sample:
            scatters, images = [], []
            for name, model in models.items():
                name = f"{name} (L = {model.n_components})"
                codes = sample.codes(model)
                # Principal components and an embedding's outputs come with the best first.
                is_ordered = (
                    model.solution.shares is not None or model.solution.intercept is not None
                )
                scatter = plots.scatter(codes[:, :2] if is_ordered else codes, sample.labels)
                scatters.append(
                    _image(scatter, f"{len(sample.batch.rows):,} rows, reduced by {name}.")
                )
                if plots.is_image(self._columns.shape):
                    images += _images_of(name, model, sample, self._columns)
            parts += [_section("The reduced rows", scatters), _section("Images", images)]
        for name, model in models.items():
            facts = tables.facts(
                describe_model(model, for_command_line), hidden=("nmse", "explained", "losses")
            )
            parts.append(
                f"<h2>Settings of {escape(name)}</h2>{_table(list(facts.items()), has_header=False)}"
            )
        with self.output.file() as file:
            file.write("\n".join([*parts, "</html>\n"]).encode(errors="backslashreplace"))
