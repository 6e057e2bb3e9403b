"""Run a pass on this machine, as a dask graph on a pool of threads."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

from streamelm.engine.plan import Plan
from streamelm.engine.sums import Sums
from streamelm.engine.tasks import Tick

Deliver = Callable[[range, Sums], object]  # gets every result, in the order of the rows


def run_locally(
    task: Callable[[range, Tick], Sums], plan: Plan, deliver: Deliver, tick: Tick
) -> None:
    """Results are delivered in order, so that a run repeats to the last bit."""
    if plan.tasks == 1 or len(plan.partitions) == 1:
        for rows in plan.partitions:
            deliver(rows, task(rows, tick))
        return
    import dask.local

    is_stopped = threading.Event()

    def tick_or_stop(rows: int) -> None:
        if is_stopped.is_set():
            raise CancelledError
        tick(rows)

    def fold(number: int, *_after: None) -> Sums:
        return task(plan.partitions[number], tick_or_stop)

    def add(number: int, sums: Sums, *_after: None) -> None:
        deliver(plan.partitions[number], sums)

    def added(number: int) -> list[tuple[str, int]]:
        return [("add", number)] if number >= 0 else []

    graph: dict[Any, Any] = {}
    for i in range(len(plan.partitions)):
        # A fold waits for an earlier result to be taken, which bounds the sums in memory.
        graph["fold", i] = (fold, i, *added(i - plan.window))
        graph["add", i] = (add, i, ("fold", i), *added(i - 1))
    with ThreadPoolExecutor(plan.tasks) as pool:
        try:
            # dask hands over all that is ready, so the pool's queue keeps the partitions in order.
            last = ("add", len(plan.partitions) - 1)
            dask.local.get_async(pool.submit, plan.window + 1, graph, last)
        finally:
            is_stopped.set()
