"""A fit before and after its solve."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamelm.compute.frame import Frame
from streamelm.encoder import Layer
from streamelm.engine.sums import Sums
from streamelm.io.source import Layout
from streamelm.scaling import Moments
from streamelm.settings import MethodSettings


@dataclass(frozen=True, eq=False)
class Basis:
    """What is frozen before a pass. Sums can be joined exactly when they share it."""

    scale: str  # with auto decided
    sample: Moments
    frame: Frame  # the sums are in it
    encoder: Layer | None = None
    arrays: dict[str, Any] = field(default_factory=dict)  # whatever else a method freezes


@dataclass(frozen=True, eq=False)
class Tally:
    """All that is known of the data. A model can be solved from it alone."""

    method: str
    settings: MethodSettings
    layout: Layout
    basis: Basis
    sums: Sums
    is_double: bool = False  # whether every row was added up in double precision
    parts: tuple[str, ...] = ()  # a signature for each lot of rows, so that none is merged twice
    notes: tuple[str, ...] = ()  # for the user, from the last lot
    classes: np.ndarray | None = None  # sorted; they name the last axis of the sums called class_…
    is_additive: bool = True  # false where the basis was iterated to suit these rows alone
    reducer: "Model | None" = None  # stands in front of the method

    @property
    def input_layout(self) -> Layout:
        return self.reducer.tally.input_layout if self.reducer else self.layout

    @property
    def rows(self) -> int:
        return int(self.sums["rows"])

    @property
    def moments(self) -> Moments:
        return Moments.from_sums(self.sums, self.basis.frame)


@dataclass(frozen=True, eq=False)
class Model:
    """`arrays` has `mean` and `scale`, and `components` where the method is a projection."""

    tally: Tally
    arrays: dict[str, Any]
    figures: dict[str, Any]  # how well it fits the rows that it was made from

    def summary(self) -> dict[str, Any]:
        """Plain values, under the names that the command line uses."""
        tally, settings = self.tally, dict(vars(self.tally.settings))
        return {
            "method": tally.method,
            "rows": tally.rows,
            "features": len(tally.basis.frame.shift),
            "row_shape": list(tally.layout.row_shape),
            "columns": list(tally.layout.columns or ()),
            "always_missing": len(tally.layout.left_out),
            "L": settings.pop("n_components"),
            "seed": settings.pop("random_state"),
            **settings,
            "scale": tally.basis.scale,
            **self.figures,
            **({"classes": tally.classes.tolist()} if tally.classes is not None else {}),
            **({"reducer": tally.reducer.tally.method} if tally.reducer else {}),
            "notes": list(tally.notes),
        }
