"""How far the rounding of products to 8 bits moves β, as the sums themselves show it."""

from typing import NamedTuple

import numpy as np

from streamelm.stats.products import CrossProducts, Rounding

PROBES = 32  # random vectors of Hutchinson's estimate of a trace
# Rounding errors average out like noise only while a step is small beside an ordinary value. Errors
# of more than this fraction of the variance show that outliers have set the steps.
MOST_NOISE = 3e-4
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


def forecast(products: CrossProducts, rounding: Rounding, n_rows: int, all_rows: int) -> Forecast:
    """What is to be expected of β from `all_rows` rows like these `n_rows`.

    With errors E in H and F in the targets, and the residuals R, β moves by G⁻¹(EᵀR − HᵀEβ + HᵀF),
    where G = HᵀH. The errors are independent, so the mean square of that follows from the traces of
    G⁻¹ and G⁻². The error is infinite where that argument fails.
    """
    from streamelm.linalg.cholesky import Gram, try_cholesky

    nodes, weight = len(products.gram), products.weight
    scatter = np.trace(products.gram) - products.left_sum @ products.left_sum / weight
    target_scatter = np.sum(products.right_squares - products.right_sum**2 / weight)
    noise, target_noise = rounding.left.sum(), rounding.right.sum()
    if (
        n_rows < 2 * nodes
        or noise > MOST_NOISE * scatter
        or target_noise > MOST_NOISE * target_scatter
    ):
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
    error = np.sqrt(squares / size) if size > 0 else np.inf
    return Forecast(float(error), float(largest * trace_of_square / trace))
