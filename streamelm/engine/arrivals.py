"""Wait for a cluster's workers, for as long as some are on their way."""

import logging
import time
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from streamelm.errors import StreamelmError

if TYPE_CHECKING:
    from distributed import Client

FIRST_WORKER_SECONDS = 5
WORKERLESS_SECONDS = 20  # in mid-run, where a lost worker may be restarting
LAUNCH_SECONDS = 60  # for a cluster object to start a process, or to hand a job to the queue

logger = logging.getLogger("streamelm")

# A worker's name and its job, since a replacement gets the same name.
type Launch = tuple[object, object]

# By cluster object, so that the next job too knows which of the listed workers have died.
_arrived: WeakKeyDictionary[Any, set[Launch]] = WeakKeyDictionary()


def _jobs_by_worker(cluster: Any) -> dict[object, object]:
    """A job of a SpecCluster starts one worker of its own name, or a group with suffixes."""
    jobs: dict[object, object] = {}
    for name, spec in dict(getattr(cluster, "worker_spec", {})).items():
        names = [f"{name}{suffix}" for suffix in spec.get("group", ())] or [name]
        jobs |= dict.fromkeys(names, cluster.workers.get(name))
    return jobs


def _launches(cluster: Any, listing: str) -> set[Launch]:
    """The workers in a cluster object's `plan`, `requested` or `observed`."""
    try:
        names = getattr(cluster, listing, ())
    except RuntimeError as error:
        if "during iteration" not in str(error):
            raise
        return _launches(cluster, listing)  # the cluster's own thread has just changed it
    jobs = _jobs_by_worker(cluster)
    return {(name, jobs.get(name)) for name in names}


class Arrivals:
    """A cluster object goes on listing dead workers, so only those not seen yet are on their way."""

    def __init__(self, client: Client) -> None:
        self._client, self._cluster = client, client.cluster
        self._arrived = (
            set() if self._cluster is None else _arrived.setdefault(self._cluster, set())
        )
        self._has_had_workers = False

    def n_planned(self) -> int:
        return len(_launches(self._cluster, "plan"))

    def _patience(self) -> float:
        """The seconds to wait while no worker is known to be on its way."""
        seconds: float = WORKERLESS_SECONDS if self._has_had_workers else FIRST_WORKER_SECONDS
        planned = {name for name, _ in _launches(self._cluster, "plan")}
        if planned - {name for name, _ in self._arrived}:
            seconds += LAUNCH_SECONDS
        # No public attribute tells of `adapt()`. pyproject.toml bounds distributed for this.
        if adaptive := getattr(self._cluster, "_adaptive", None):
            seconds += 2 * adaptive.interval + LAUNCH_SECONDS
        return seconds

    def wait(self) -> None:
        """Return once there is a worker."""
        last_hope, has_spoken = time.monotonic(), False
        while not self._client.nthreads():
            if coming := _launches(self._cluster, "requested") - self._arrived:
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
        self._arrived |= _launches(self._cluster, "observed")

    def _no_workers(self) -> StreamelmError:
        if not self._has_had_workers:
            return StreamelmError("The cluster has no workers; start some with `dask worker`.")
        return StreamelmError(
            "The cluster has no workers left, and none is on its way; start some and run again. "
            "A job that keeps checkpoints goes on from its last one."
        )
