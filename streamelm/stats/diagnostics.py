"""What moments and a sample say of the data: its units, its drift, and the precision it needs."""

import numpy as np

from streamelm.matrices import Matrix, dense
from streamelm.stats.moments import Moments, root_mean_square

MIXED_UNITS = 10  # typical over median std; that of images, cells and text stays below 4.5
TABLE_COLUMNS = 200  # up to which each column is taken to be a quantity of its own
TYPICAL_ROWS, TYPICAL_COLUMNS = 128, 2048  # of the sample, by which an ordinary row is judged


def has_mixed_units(moments: Moments, *, is_grid: bool) -> bool:
    """Whether one scale for all columns would make some of them vanish."""
    std, spread = moments.std[moments.varies], (moments.high - moments.low)[moments.varies]
    if len(std) < 2:
        return False
    typical = root_mean_square(std)
    if typical > MIXED_UNITS * np.quantile(std, 0.5, method="lower"):
        return True
    # Most columns are large. A pixel at the edge, a rare gene or a rare word has a small std too,
    # but its few values are as large as any other's. An embedding may have a few dead columns.
    is_table = len(moments.std) <= TABLE_COLUMNS
    is_steady = (
        np.minimum(moments.mean - moments.low, moments.high - moments.mean)[moments.varies]
        > std / 2
    )
    is_small = (spread < typical / 300) | (is_steady & (std < typical / (30 if is_table else 300)))
    is_small &= spread > 1e-6 * np.abs(moments.mean[moments.varies])  # more than rounding
    return not is_grid and bool(is_small.any() if is_table else is_small.mean() >= 0.02)


def drift(exact: Moments, sample: Moments, scale: str) -> str | None:
    """How the rows differ from the sample that scaled an encoder, if that is enough to matter."""
    if not sample.varies.any():
        return "columns vary that were constant" if exact.varies.any() else None
    seen = sample.varies if scale == "feature" else np.full(len(exact.mean), True)
    unit = sample.standardizer(scale).unit[seen]
    spread = root_mean_square(exact.std[seen] / unit)
    shift = root_mean_square((exact.mean - sample.mean)[seen] / unit)
    if not 0.5 <= spread * spread <= 2:
        return f"the variance is {spread * spread:.3g} times as large"
    return f"the mean lies {shift:.3g} standard deviations away" if shift * shift > 0.1 else None


def has_outliers(moments: Moments, sample: Matrix, unit: np.ndarray) -> bool:
    """Whether some values are so far out that, beside them, rounding would swamp ordinary rows."""
    rows = sample[:: max(1, sample.shape[0] // TYPICAL_ROWS)]
    std = moments.std / unit
    peak = np.max(np.maximum(moments.high - moments.mean, moments.mean - moments.low) / unit)
    if not isinstance(rows, np.ndarray):  # these are not rounded by the block, so they bear more
        typical = np.median((rows * (1 / unit)).power(2).sum(1))
        return bool(typical > 0 and std @ std > 1e3 * typical)
    # Of very many columns, the largest are looked at, and some that stand for the others.
    by_size, step = np.argsort(-std, kind="stable"), 1 + len(std) // TYPICAL_COLUMNS
    columns = np.concatenate([by_size[:TYPICAL_COLUMNS], by_size[TYPICAL_COLUMNS::step]])
    counts = np.where(np.arange(len(columns)) < TYPICAL_COLUMNS, 1, step)
    rows = rows[:, columns] / unit[columns]
    distances = np.abs(rows - np.median(rows, 0))
    typical = np.median(distances**2 @ counts)
    if typical > 0 and (std @ std > 30 * typical or peak * peak > 1e4 * typical):
        return True
    spread = np.quantile(distances, 0.9, axis=0, method="lower")
    is_large = std[columns] > root_mean_square(std) / 2
    return bool(((std[columns] > 100 * spread) & (spread > 0) & is_large).any())


def has_weak_directions(sample: Matrix, most_columns: int) -> bool:
    """Whether columns nearly cancel, and leave a real direction that single precision would lose."""
    rows = dense(sample[:, :: -(-sample.shape[1] // most_columns)]).astype(float)
    rows = rows[:, rows.min(0) < rows.max(0)]
    if rows.shape[1] < 2 or len(rows) < 4 * rows.shape[1]:
        return False
    rows -= rows.mean(0)
    rows /= np.abs(rows).max(0)
    rows /= np.sqrt(np.einsum("ij,ij->j", rows, rows))
    values = np.linalg.eigvalsh(rows.T @ rows)
    return bool(((values > 1e-12) & (values < 1e-5)).any())
