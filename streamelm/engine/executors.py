"""The one loop that runs partitions, and the executor for this machine's threads."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from streamelm.engine.tasks import Tick


class Round(NamedTuple):
    """Partitions that are under way together. `result` waits for their total."""

    rows: range
    result: Callable[[], Any]


# An executor is one function: it starts a round with the next partitions, if any are left.
type Submit = Callable[[Iterator[range]], Round | None]


def run_in_order(
    submit: Submit,
    partitions: Iterable[range],
    window: Callable[[], int],
    deliver: Callable[[range, Any], object],
) -> None:
    """Results are delivered in the order of the rows, so that a run repeats to the last bit.

    At most `window()` rounds are under way or waiting, which bounds the results in memory.
    """
    waiting = iter(partitions)
    flying: deque[Round] = deque()
    while True:
        most = window()
        while len(flying) < most and (started := submit(waiting)):
            flying.append(started)
            del started  # it would keep its result alive
        if not flying:
            return
        deliver(flying[0].rows, flying.popleft().result())


@contextmanager
def threads(task: Callable[[range, Tick], Any], count: int, tick: Tick) -> Iterator[Submit]:
    """With one thread, it is the caller's."""
    is_stopped = threading.Event()

    def tick_or_stop(rows: int) -> None:
        if is_stopped.is_set():
            raise CancelledError
        tick(rows)

    def submit(waiting: Iterator[range]) -> Round | None:
        if (rows := next(waiting, None)) is None:
            return None
        work = partial(task, rows, tick_or_stop)
        return Round(rows, pool.submit(work).result if count > 1 else work)

    pool = ThreadPoolExecutor(count)
    try:
        yield submit
    finally:
        is_stopped.set()
        pool.shutdown(cancel_futures=True)
