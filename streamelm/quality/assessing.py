"""`evaluate` and `compare` with their reports, for the commands and the Python API alike."""

from collections.abc import Sequence
from typing import Any

from streamelm.engine.engine import Engine
from streamelm.io.outputs import Output
from streamelm.io.source import Source
from streamelm.model import Model
from streamelm.quality import comparison, measures
from streamelm.quality.report import check_reportable, write_report


def evaluate(
    model: Model,
    source: Source,
    engine: Engine,
    report: Output | None,
    picture_shape: Sequence[int] | None,
    **options: Any,
) -> dict[str, Any]:
    if report:
        check_reportable(picture_shape, source.layout.full_width)
    result, sample = measures.evaluate(model, source, engine, **options)
    if report:
        name = model.tally.method
        write_report(
            report,
            f"{name} on {source.name}",
            [result],
            measures.by_size(model),
            {name: model},
            sample,
            picture_shape,
        )
    return result


def compare(
    source: Source,
    engine: Engine,
    report: Output | None,
    picture_shape: Sequence[int] | None,
    **options: Any,
) -> list[dict[str, Any]]:
    if report:
        check_reportable(picture_shape, source.layout.full_width)
    rows, largest, sample = comparison.compare(source, engine, **options)
    if report:
        write_report(
            report, f"Methods compared on {source.name}", rows, rows, largest, sample, picture_shape
        )
    return rows
