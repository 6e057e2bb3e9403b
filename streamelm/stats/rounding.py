"""How far the rounding of products to 8 bits moves β, as the sums themselves show it."""

from typing import NamedTuple

import numpy as np

from streamelm.stats.products import CrossProducts, Rounding

PROBES = 32  # random vectors of Hutchinson's estimate of a trace
# Rounding errors average out like noise only while a step is small beside an ordinary value. Errors
# of more than this fraction of the variance show that outliers have set the steps.
MOST_NOISE = 3e-4
MOST_BIAS = 3e-5  # of the errors' slope on the values; the explained variance moves by twice that
NEGLIGIBLE = 1e-12  # of the variance: float32's own rounding
# The saturated values of a block share one error, which shows as a stretch of their node. On images,
# β moves by up to this many times the stretch.
STRETCH_GAIN = 35
SIGMAS = 3  # by which a sum must exceed chance, to count
# The relative error that β may have. Up to the condition number for which the manual promises 2e-3,
# that then holds between two rounded fits too.
PROMISED_CONDITION, ERROR, ERROR_BEYOND = 1e5, 1.4e-3, 2.4e-3


class Forecast(NamedTuple):
    error: float  # of β, relative
    condition: float = 1  # of HᵀH, at least

    @property
    def excess(self) -> float:
        """The error, over that which is allowed."""
        return self.error / (ERROR if self.condition <= PROMISED_CONDITION else ERROR_BEYOND)


class _Noise(NamedTuple):
    squares: float  # of independent errors that would do as much harm
    scaling: float = 0  # what the errors' stretch of the columns adds to β's squared relative error


def _noise(
    errors: np.ndarray,
    scatters: np.ndarray,
    n_rows: int,
    all_rows: int,
    *,
    is_dithered: bool = False,
) -> _Noise:
    """Rows that repeat have the same errors each time, and so do a column's few distinct values.

    Neither averages out. The first shows in the signed sums, and the second in the slopes.
    With dithering the slopes differ from block to block, and so do average out.
    """
    squares, signed, slopes = errors
    total, scatter = float(squares.sum()), scatters.sum()
    if total <= NEGLIGIBLE * scatter:
        return _Noise(total)
    bias = abs(slopes.sum()) - SIGMAS * np.sqrt(abs(squares @ scatters) / n_rows)
    lasting, gain = (n_rows / all_rows, STRETCH_GAIN) if is_dithered else (1, 1)
    if total > MOST_NOISE * scatter or bias * np.sqrt(lasting) > MOST_BIAS * scatter:
        return _Noise(np.inf)
    repeated = max(0.0, signed @ signed - total - SIGMAS * np.sqrt(2 * squares @ squares))
    stretched = np.sum(slopes**2 / np.where(scatters > 0, scatters, np.inf)) - total / n_rows
    scaling = gain**2 * lasting * max(0.0, stretched / scatter)
    return _Noise(total + repeated * all_rows / n_rows, scaling)


def forecast(products: CrossProducts, rounding: Rounding, n_rows: int, all_rows: int) -> Forecast:
    """What is to be expected of β from `all_rows` rows like these `n_rows`.

    With errors E in H and F in the targets, and the residuals R, β moves by G⁻¹(EᵀR − HᵀEβ + HᵀF),
    where G = HᵀH. For independent errors, the mean square of that follows from the traces of
    G⁻¹ and G⁻². The error is infinite where that argument fails.
    """
    from streamelm.linalg.cholesky import Gram, try_cholesky

    nodes, weight = len(products.gram), products.weight
    scatters = np.diag(products.gram) - products.left_sum**2 / weight
    target_scatters = products.right_squares - products.right_sum**2 / weight
    scatter, target_scatter = scatters.sum(), target_scatters.sum()
    noise, scaling = _noise(
        rounding.left, scatters, n_rows, all_rows, is_dithered=rounding.dithered_rows > 0
    )
    target_noise, target_scaling = _noise(rounding.right, target_scatters, n_rows, all_rows)
    if n_rows < 2 * nodes or np.inf in (noise, target_noise):
        return Forecast(np.inf)
    factor = try_cholesky(Gram(products.gram, [(-1 / weight, products.left_sum)]), 0)
    if factor is None:
        return Forecast(np.inf)
    rng = np.random.default_rng(0)
    probes = factor.forward(rng.choice([-1.0, 1.0], (nodes, PROBES)) / np.sqrt(PROBES))
    trace = np.sum(probes**2)
    trace_of_square = np.sum(factor.backward(probes) ** 2)
    fitted = factor.forward(products.centred_cross())
    residual = max(0.0, target_scatter - np.vdot(fitted, fitted)) / (n_rows - nodes)  # for each row
    beta = factor.backward(fitted)
    signal = max(0.0, np.vdot(beta, beta) - residual * trace)  # less the noise that it has fitted
    # G grows with the rows beyond the count of nodes (the moments of an inverse Wishart matrix).
    growth = (all_rows - nodes) / (n_rows - nodes)
    trace /= growth
    trace_of_square *= all_rows / n_rows / growth**3
    size = signal + residual * trace
    variance = noise / nodes / n_rows
    squares = variance * (size * trace + all_rows * residual * trace_of_square)
    squares += target_noise / n_rows * trace
    centre = products.left.shift + products.left_sum / weight
    largest = max(weight * centre @ centre, scatter / nodes) * all_rows / n_rows
    error = np.sqrt(squares / size + scaling + target_scaling) if size > 0 else np.inf
    return Forecast(float(error), float(largest * trace_of_square / trace))
