"""Plan a fit on 1,000 cores and submit all that is ever in flight, in a process of its own."""

import json
import sys

import distributed

import streamelm
from streamelm.backends.choice import BackendChoice
from streamelm.backends.standardizer import Standardizer
from streamelm.engine import cluster, plan
from streamelm.engine.planner import Planner
from streamelm.engine.tasks import SumTask
from streamelm.methods.base import MomentsStep
from streamelm.methods.registry import make_method


class _ThousandCores(cluster.Cluster):
    def cores(self) -> list[str]:
        return [""] * 1000


def main(path: str) -> None:
    data = streamelm.open_data(path)
    cost = make_method("selm", {"n_components": 1000}).cost(data)
    capacity = plan.Capacity(10, 10**10, machines=100, partition_seconds=cluster.PARTITION_SECONDS)
    planner = Planner(cost, capacity)
    made = planner.plan(data)
    step = MomentsStep(Standardizer.identity(data.n_features))
    task = SumTask(
        data, BackendChoice(), made.block_rows, made.slab_rows, step=step, is_hashed=True
    )
    waiting = iter(made.partitions)
    with (
        distributed.Client(n_workers=0, processes=False, dashboard_address="127.0.0.1:0") as client,
        _ThousandCores(client).executor(task, planner, lambda _: None, merges=True) as submit,
    ):
        for _ in range(cluster.ROUNDS_IN_FLIGHT):
            submit(waiting)
        client.run_on_scheduler(lambda: None)  # returns once the scheduler has taken them in
    print(json.dumps({"rows": data.n_rows}))


if __name__ == "__main__":
    main(sys.argv[1])
