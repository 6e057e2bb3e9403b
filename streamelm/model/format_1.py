"""The migration from format 1, whose sums were one dictionary about one frozen origin."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamelm.backends.standardizer import Standardizer
from streamelm.data.schema import Layout, Schema
from streamelm.engine.sums import Sums
from streamelm.model.holdings import Holding
from streamelm.model.layers import HiddenLayer, Layer
from streamelm.model.state import FitContext, Model, Solution
from streamelm.records import stored_array
from streamelm.stats.moments import ColumnSums, Moments
from streamelm.stats.products import NO_COLUMNS, ClassScatter, CrossProducts, HiddenRows, Statistics

type Arrays = dict[str, Any]
_LARGE_SUMS = {f"sums.{name}" for name in ("gram", "cross", "scatter", "stack_hidden")}


def _schema(layout: dict[str, Any]) -> Schema:
    shapes = (tuple(layout[name]) for name in ("row_shape", "sample_shape", "sample_axes"))
    return Schema(
        Layout(*shapes),
        columns=layout["columns"] and tuple(layout["columns"]),
        dims=tuple(layout["dims"]),
        array=layout["array"],
        first_index=layout["first_index"],
    )


def _products(
    sums: Arrays, frozen: Arrays, columns: ColumnSums, encoder: Layer | None, is_double: bool
) -> Sums | None:
    frame = columns.standardizer
    if "scatter" in sums:
        by_class = {name: sums[name] for name in ("scatter", "class_sums", "class_rows")}
        return ClassScatter(standardizer=frame, subsets=frozen["subsets"], **by_class)
    if not sums.keys() & {"gram", "stack_hidden"}:
        return None
    left = HiddenLayer.of(encoder.stage(frame)).origin if encoder else frame
    prefix = "class_" if "class_target_sum" in sums else ""
    weight = float(columns.n_rows)
    if prefix:  # the targets were 0 or the root of the class's weight
        right_sum = right_squares = sums["class_target_squares"]
        right = Standardizer(np.full(len(right_sum), -1.0), np.full(len(right_sum), 2.0))
        weight = float(right_sum.sum())
    elif "target_sum" in sums:
        right = Standardizer(frozen["target_shift"], frozen["target_unit"])
        right_sum, right_squares = sums["target_sum"], sums["target_squares"]
    elif encoder:
        right, right_sum, right_squares = frame, columns.total, columns.squares
    else:
        right, right_sum, right_squares = NO_COLUMNS, np.zeros(0), np.zeros(0)
    if "stack_hidden" in sums:
        targets = sums[f"stack_{prefix}targets"]
        roots = targets.sum(1) if prefix else np.ones(len(targets))
        return HiddenRows(
            left=left,
            right=right,
            hidden=sums["stack_hidden"],
            targets=targets,
            roots=roots,
            is_rounded=not is_double,
        )
    return CrossProducts(
        weight=weight,
        left=left,
        right=right,
        gram=sums["gram"],
        cross=sums[f"{prefix}cross"],
        left_sum=sums["class_cross"].sum(1) if prefix else sums["left_sum"],
        right_sum=right_sum.copy(),
        right_squares=right_squares.copy(),
        rounded=np.diag(sums["gram"]) * (not is_double),
    )


def migrated(
    header: dict[str, Any],
    archive: Mapping[str, np.ndarray],
    prefix: str,
    reducer: Model | None,
    *,
    only_to_apply: bool,
) -> dict[str, Any]:
    """The fields of a `Model`, but for its method, settings and reducer."""
    groups: dict[str, Arrays] = defaultdict(dict)
    for key in set(header["arrays"]) - (_LARGE_SUMS if only_to_apply else set()):
        group, _, name = key.rpartition(".")
        groups[group][name] = stored_array(archive, prefix + key)
    sums, frozen, sample = groups["sums"], groups["frozen"], groups["sample"]
    layer = {
        name: value if value.ndim else value.item() for name, value in groups["encoder"].items()
    }
    encoder = Layer(**layer) if layer else None
    columns = ColumnSums(
        int(sums["rows"]),
        Standardizer(**groups["frame"]),
        total=sums["sum"],
        squares=sums["squares"],
        low=sums["min_value"],
        high=sums["max_value"],
    )
    products = _products(sums, frozen, columns, encoder, header["is_double"])
    frozen.pop("target_unit", None)
    solution = Solution(
        **groups[""], target_mean=frozen.pop("target_shift", None), metrics=header["figures"]
    )
    schema = reducer.schema if reducer else _schema(header["layout"])
    # The signatures still tell two such models apart, and the moments tell their rows from new ones.
    holdings = [
        Holding(name="an input of format 1", place=part, fingerprint=part)
        for part in header["parts"]
    ]
    # The first input had this many rows, unless some were dropped or others were added later.
    counts = {int(np.prod(header["layout"]["sample_shape"])), columns.n_rows}
    holdings += [
        Holding(name="its inputs", stop=count, moments=columns.moments())
        for count in sorted(counts)
    ]
    return {
        "schema": schema,
        "context": FitContext(
            header["scale"],
            Moments(sample["mean"], sample["deviation"], sample["low"], sample["high"]),
            encoder,
            frozen,
        ),
        "sums": Statistics(columns, products),
        "missing_columns": groups["layout"]["left_out"],
        "holdings": tuple(holdings),
        "classes": groups["labels"].get("classes"),
        "is_double": header["is_double"],
        "is_additive": header["is_additive"],
        "notes": tuple(header["notes"]),
        "solution": solution,
    }
