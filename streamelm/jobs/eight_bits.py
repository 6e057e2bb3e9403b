"""Whether a hidden layer may be multiplied in 8 bits: a trial before the pass, and a check after."""

import itertools
import math

import numpy as np

from streamelm.backends.choice import IN_BYTES, BackendChoice, multiplies_bytes
from streamelm.backends.standardizer import Standardizer
from streamelm.data.dataset import Dataset
from streamelm.data.steps import Batch
from streamelm.engine.engine import Engine
from streamelm.engine.sampling import in_blocks
from streamelm.methods.base import Method
from streamelm.model.state import FitContext
from streamelm.stats.products import CrossProducts, Statistics
from streamelm.stats.rounding import forecast

TRIAL_ROWS_PER_NODE = 3
TRIAL_MARGIN = 0.92  # of the error that is allowed, so that the pass seldom fails its check


def _excess(sums: Statistics | None, all_rows: int) -> float:
    """The error of β that 8 bits would cause in so many rows, over that which is allowed."""
    if not (sums and sums.rounding and isinstance(sums.products, CrossProducts)):
        return math.inf
    return forecast(sums.products, sums.rounding, sums.columns.n_rows, all_rows).excess


def passes_trial(
    method: Method,
    context: FitContext,
    origin: Standardizer,
    sample: Batch,
    data: Dataset,
    engine: Engine,
) -> bool:
    """The workers, the chunks and the budget have no say in it."""
    cost, seed = method.cost(data), method.settings.random_state
    if not (engine.may_use_bytes(data, cost) and multiplies_bytes()):
        return False
    n_samples = math.ceil(TRIAL_ROWS_PER_NODE * cost.hidden_nodes / len(sample.rows))
    more = (engine.sample(data, cost, seed + i) for i in range(1, n_samples))
    blocks = in_blocks(itertools.chain([sample], more), engine.plan(data, cost).block_rows)
    backend = BackendChoice(precision=IN_BYTES, threads=engine.cores).make()
    with np.errstate(over="ignore", invalid="ignore"):
        sums = method.step(context, origin, sample, data)(blocks, backend)
        return _excess(sums, data.n_rows) <= TRIAL_MARGIN


def is_too_coarse(sums: Statistics) -> bool:
    return sums.rounding is not None and not _excess(sums, sums.columns.n_rows) <= 1
