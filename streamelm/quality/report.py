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
from streamelm.matrices import Matrix, dense
from streamelm.model.state import Model
from streamelm.quality import plots, reconstruction, tables
from streamelm.quality.neighbours import SampledRows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222 }
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
h1, td { overflow-wrap: anywhere } h1 { font-size: 1.5rem } h2 { margin-top: 2.2rem; font-size: 1.2rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem 1rem .25rem 0; text-align: left; border-bottom: 1px solid #ddd }
.figures { display: flex; flex-wrap: wrap; gap: 1.2rem }
figure { margin: 0; flex: 0 1 30rem } figure.wide { flex-basis: 100% } img { width: 100% }
figcaption { color: #555; font-size: .9rem }
"""
_CAPTIONS = {
    "nmse": "Error against L. Lower is better.",
    "sparsity": "Sparsity of the components against L. Higher is sparser.",
    "recall": "Nearest neighbours that the codes keep.",
    "accuracy": "Accuracy of an ELM classifier on the codes.",
    "r2": "R² of an ELM regressor on the codes.",
}


def _image(figure: "Figure", caption: str, *, is_wide: bool = False) -> str:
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


def _section(title: str, images: list[str]) -> str:
    return f'<h2>{escape(title)}</h2><div class="figures">{"".join(images)}</div>' if images else ""


def _padded(model: Model, rows: Matrix) -> np.ndarray:
    return np.asarray(
        PadColumns(model.kept_columns, model.schema.n_features).convert(dense(rows).astype(float))
    )


def _images_of(name: str, model: Model, sample: SampledRows, shape: Sequence[int]) -> list[str]:
    images = []
    if (components := model.solution.components) is not None:
        figure = plots.components(_padded(model, components[:30]), shape)
        images.append(_image(figure, f"The first components of {name}.", is_wide=True))
    if steps := reconstruction.inverse_steps(model):
        values = sample.batch.values
        originals = dense(values[np.unique(np.linspace(0, values.shape[0] - 1, 10).astype(int))])
        rebuilt = reconstruction.applied(steps, originals)
        figure = plots.reconstructions(_padded(model, originals), _padded(model, rebuilt), shape)
        images.append(_image(figure, f"Rows and their reconstructions by {name}.", is_wide=True))
    return images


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
        self._image_shape = image_shape or schema.layout.row_shape

    def write(
        self,
        title: str,
        results: Sequence[dict[str, Any]],
        curves: Sequence[dict[str, Any]],
        models: dict[str, Model],
        sample: SampledRows | None,
    ) -> None:
        """`results` make the table, and `curves` the charts against L."""
        title = escape(title)
        parts = [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
            _table(
                tables.table([{k: v for k, v in row.items() if k != "notes"} for row in results]),
                has_header=True,
            ),
            *(f"<p>Note: {escape(note)}</p>" for row in results for note in row.get("notes", ())),
        ]
        if len(curves) > 1:
            charted = [
                name for name in _CAPTIONS if any(row.get(name) is not None for row in curves)
            ]
            where = "" if curves is results else " (on the rows that the model was fitted on)"
            charts = [_image(plots.by_size(curves, name), _CAPTIONS[name]) for name in charted]
            parts.append(_section(f"Which L is enough?{where}", charts))
        if sample:
            scatters, images = [], []
            for name, model in models.items():
                name = f"{name} (L = {model.n_components})"
                scatter = plots.scatter(sample.codes(model), sample.labels)
                scatters.append(
                    _image(scatter, f"{len(sample.batch.rows):,} rows, reduced by {name}.")
                )
                if plots.is_image(self._image_shape):
                    images += _images_of(name, model, sample, self._image_shape)
            parts += [_section("The reduced rows", scatters), _section("Images", images)]
        for name, model in models.items():
            facts = tables.facts(
                model.summary(for_command_line), hidden=("nmse", "explained", "losses")
            )
            parts.append(
                f"<h2>Settings of {escape(name)}</h2>{_table(list(facts.items()), has_header=False)}"
            )
        with self.output.file() as file:
            file.write("\n".join([*parts, "</html>\n"]).encode(errors="backslashreplace"))
