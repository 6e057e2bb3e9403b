"""The progress bar, on stderr."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from streamelm.engine.tasks import Tick


@contextmanager
def progress_bar(label: str, rows: int, done: int, wanted: bool | None) -> Iterator[Tick]:
    """Appears after a second. With `wanted` None, only on a terminal or in a notebook."""
    is_watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    if not (is_watched if wanted is None else wanted):
        yield lambda _: None
        return
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())  # its own is a multiprocessing lock, slow to make
    lock = threading.Lock()
    with tqdm(
        desc=label,
        total=rows,
        initial=done,
        unit=" rows",
        unit_scale=True,
        delay=1,
        smoothing=0,
        miniters=1,
        mininterval=0.2 if is_watched else 2,
        leave=not is_watched,
        bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt}, {rate_noinv_fmt}, {remaining} left",
    ) as bar:

        def tick(count: int) -> None:
            with lock:
                bar.update(count)

        yield tick
