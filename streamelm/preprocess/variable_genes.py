"""variable-genes: keep the columns of the highest binned dispersion (Satija et al. 2015)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamelm.data.source import RowFormat
from streamelm.data.steps import Batch
from streamelm.errors import StreamelmError
from streamelm.preprocess.base import Fitted, Recipe, Setting, as_floats
from streamelm.preprocess.logarithm import Log1p
from streamelm.preprocess.measuring import ColumnMoments, Measure

BINS = 20


@dataclass(frozen=True, eq=False)
class KeepColumns(Fitted, kind="keep columns"):
    columns: np.ndarray  # rising
    n_features: int

    @property
    def selects(self) -> np.ndarray:
        return self.columns

    def format(self, rows: RowFormat) -> RowFormat:
        return rows.as_float().narrowed(len(self.columns))

    def source_column(self, column: int) -> int:
        return int(self.columns[column])

    @cached_property
    def _places(self) -> np.ndarray:
        places = np.full(self.n_features, -1, np.int32)
        places[self.columns] = np.arange(len(self.columns))
        return places

    def __call__(self, batch: Batch) -> Batch:
        values = batch.values
        if isinstance(values, np.ndarray):
            return batch._replace(values=as_floats(values.take(self.columns, 1)))
        from streamelm.backends.kernels.steps import take_sparse_columns

        indptr, sources = np.empty(values.shape[0] + 1, np.int32), np.empty(values.nnz + 1, np.intp)
        take_sparse_columns(values.indptr, values.indices, self._places, indptr, sources)
        sources = sources[: indptr[-1]]
        parts = values.data[sources], self._places.take(values.indices[sources]), indptr
        return batch._replace(values=type(values)(parts, (values.shape[0], len(self.columns))))


def normalized_dispersions(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Each log dispersion as a z-score among the genes of a like mean; NaN for a constant gene."""
    means = np.where(means == 0, 1e-12, means)
    with np.errstate(all="ignore"):
        dispersions = np.log(np.where(variances > 0, variances / means, np.nan))
        levels = np.log1p(means)
        inner_edges = np.linspace(levels.min(), levels.max(), BINS + 1)[1:-1]
        bins = np.searchsorted(inner_edges, levels)
        scores = np.full(len(means), np.nan)
        for number in range(BINS):
            is_member = (bins == number) & ~np.isnan(dispersions)
            own = dispersions[is_member]
            if len(own):  # a gene that is alone in its bin gets 1
                scores[is_member] = (own - own.mean()) / own.std(ddof=1) if len(own) > 1 else 1
    return scores


class VariableGenes(Recipe):
    name = "variable-genes"
    learns = True

    def check(self) -> None:
        self.number("2000", int)

    def format(self, rows: RowFormat, *, may_shift: bool) -> RowFormat:
        return rows.narrowed(min(rows.n_features, int(self.number("2000", int))))

    def measure(self, setting: Setting) -> Measure:
        is_logged = any(isinstance(recipe, Log1p) for recipe in setting.earlier)
        return Measure(undoes_log=True, refuses_counts=not is_logged)

    def shares_pass_with(self, later: Recipe) -> bool:
        return True

    def passed_on(self, step: Fitted, own: ColumnMoments, later: ColumnMoments) -> ColumnMoments:
        assert step.selects is not None
        return later.take(step.selects)

    def fit(self, setting: Setting, moments: ColumnMoments | None) -> Fitted:
        assert moments
        scores = normalized_dispersions(moments.means[0], moments.variances[0])
        best = np.argsort(-scores, kind="stable")[: int(self.number("2000", int))]  # NaN comes last
        if not len(best := best[~np.isnan(scores[best])]):
            raise StreamelmError(f"No column of {setting.data.name} varies, so {self} keeps none.")
        return KeepColumns(np.sort(best), len(scores))
