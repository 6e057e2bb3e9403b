"""One HTML file that opens offline. Everything from the user's data is escaped."""

import base64
import io
import math
import warnings
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

from streamelm.compute.blas import dense
from streamelm.errors import UsageError, without_credentials
from streamelm.io.outputs import Output
from streamelm.io.request import library
from streamelm.model import Model
from streamelm.quality import figures, measures, reconstruction, tables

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


def check_reportable(shape: Sequence[int] | None, width: int) -> None:
    """Before the work, so that a refusal comes at once."""
    library("matplotlib", "report", "A report")
    if shape and (math.prod(shape) != width or not figures.is_picture(shape)):
        raise UsageError(
            f"--picture-shape must be a picture of {width} values, as in 28,28 or 32,32,3."
        )


def _image(figure: Any, caption: str, *, is_wide: bool = False) -> str:
    matplotlib, svg = library("matplotlib", "report", "A report"), io.BytesIO()
    # Text stays text, so the browser's fonts supply any script.
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "streamelm"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return (
        f'<figure class="{"wide" * is_wide}"><img src="{source}" alt="{escape(caption)}">'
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


def _with_left_out(model: Model, rows: np.ndarray) -> np.ndarray:
    layout = model.tally.layout
    full = np.full((len(rows), layout.full_width), np.nan)
    full[:, layout.kept] = rows
    return full


def _pictures(name: str, model: Model, sample: measures.Sample, shape: Sequence[int]) -> list[str]:
    images = []
    if "components" in model.arrays:
        weights = _with_left_out(model, dense(model.arrays["components"][:30]))
        images.append(
            _image(
                figures.components(weights, shape), f"The first components of {name}.", is_wide=True
            )
        )
    if steps := reconstruction.way_back(model):
        values = sample.batch.values
        originals = dense(values[np.unique(np.linspace(0, values.shape[0] - 1, 10).astype(int))])
        figure = figures.reconstructions(
            _with_left_out(model, originals), reconstruction.applied(steps, originals), shape
        )
        images.append(_image(figure, f"Rows and their reconstructions by {name}.", is_wide=True))
    return images


def write_report(
    output: Output,
    title: str,
    results: Sequence[dict[str, Any]],
    curves: Sequence[dict[str, Any]],
    models: dict[str, Model],
    sample: measures.Sample | None,
    picture_shape: Sequence[int] | None = None,
) -> None:
    """`results` make the table, and `curves` the charts against L."""
    title = escape(without_credentials(title))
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
    charted = [name for name in _CAPTIONS if any(row.get(name) is not None for row in curves)]
    heading = "Which L is enough?" + " (on the rows that the model was fitted on)" * (
        curves is not results
    )
    if len(curves) > 1:
        parts.append(
            _section(
                heading,
                [_image(figures.by_size(curves, name), _CAPTIONS[name]) for name in charted],
            )
        )
    if sample:
        count, scatters, pictures = len(sample.batch.rows), [], []
        for name, model in models.items():
            name = f"{name} (L = {model.summary()['L']})"
            scatters.append(
                _image(
                    figures.scatter(sample.codes(model), sample.labels),
                    f"{count:,} rows, reduced by {name}.",
                )
            )
            if figures.is_picture(shape := picture_shape or model.tally.layout.row_shape):
                pictures += _pictures(name, model, sample, shape)
        parts += [_section("The reduced rows", scatters), _section("Pictures", pictures)]
    for name, model in models.items():
        facts = tables.facts(model.summary(), hidden=("nmse", "explained", "losses"))
        parts.append(
            f"<h2>Settings of {escape(name)}</h2>{_table(list(facts.items()), has_header=False)}"
        )
    with output.file() as file:
        file.write("\n".join([*parts, "</html>\n"]).encode(errors="backslashreplace"))
