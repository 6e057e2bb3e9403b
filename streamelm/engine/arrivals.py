"""Wait for a cluster's workers, for as long as some are on their way."""

import logging
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from streamelm.errors import StreamelmError

if TYPE_CHECKING:
    from distributed import Client

FIRST_WORKER_SECONDS = 5
WORKERLESS_SECONDS = 20  # in mid-run, where a lost worker may be restarting
LAUNCH_SECONDS = 60  # for a cluster object to start a process, or to hand a job to the queue

logger = logging.getLogger("streamelm")


class Arrivals:
    """A cluster object goes on listing dead workers, so only those not seen yet are on their way."""

    def __init__(self, client: "Client") -> None:
        self._client = client
        self._arrived: set[tuple[object, object]] = set()
        self._has_had_workers = False

    def _launches(self, listing: str) -> set[tuple[object, object]]:
        """The names in a listing, each with its job, since a replacement gets the same name."""
        cluster: Any = self._client.cluster
        while True:
            with suppress(RuntimeError):  # the cluster's own thread has changed the listing
                jobs = getattr(cluster, "workers", None)
                names = getattr(cluster, listing, ())
                break
        return {(name, jobs.get(name) if isinstance(jobs, dict) else None) for name in names}

    def n_planned(self) -> int:
        return len(self._launches("plan"))

    def _patience(self) -> float:
        """The seconds to wait while no worker is known to be on its way."""
        seconds: float = WORKERLESS_SECONDS if self._has_had_workers else FIRST_WORKER_SECONDS
        planned = {name for name, _ in self._launches("plan")}
        if planned - {name for name, _ in self._arrived}:
            seconds += LAUNCH_SECONDS
        # No public attribute tells of `adapt()`. pyproject.toml bounds distributed for this.
        if adaptive := getattr(self._client.cluster, "_adaptive", None):
            seconds += 2 * adaptive.interval + LAUNCH_SECONDS
        return seconds

    def wait(self) -> None:
        """Return once there is a worker."""
        last_hope, has_spoken = time.monotonic(), False
        while not self._client.nthreads():
            if coming := self._launches("requested") - self._arrived:
                last_hope = time.monotonic()
                if not has_spoken:
                    logger.info(f"Waiting for a worker; the cluster has asked for {len(coming)}.")
                    has_spoken = True
            elif time.monotonic() - last_hope > self._patience():
                raise self._no_workers()
            time.sleep(0.1)
        self._has_had_workers = True
        self.note()

    def note(self) -> None:
        """Remember the workers that are there now. It sends no request."""
        self._arrived |= self._launches("observed")

    def _no_workers(self) -> StreamelmError:
        if not self._has_had_workers:
            return StreamelmError("The cluster has no workers; start some with `dask worker`.")
        return StreamelmError(
            "The cluster has no workers left, and none is on its way; start some and run again. "
            "A job that keeps checkpoints goes on from its last one."
        )
