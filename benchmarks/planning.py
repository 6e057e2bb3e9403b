"""Plan a fit on 1,000 cores and submit all that is ever in flight, in a process of its own."""

import json
import sys

import distributed

import streamelm
from streamelm.engine import cluster, plan
from streamelm.methods.table import METHODS
from streamelm.settings import method_settings


def main(path: str) -> None:
    source = streamelm.open_data(path)
    cost = METHODS["selm"](method_settings("selm", {"n_components": 1000})).cost(source)
    capacity = plan.Capacity(10, 10**10, 100, cluster.PARTITION_SECONDS)
    made = plan.make_plan(source, cost, capacity)
    group = [("", rows) for rows in made.partitions[:1000]]
    with distributed.Client(
        n_workers=0, processes=False, dashboard_address="127.0.0.1:0"
    ) as client:
        submit = cluster.Cluster(client)._submit
        held = [submit(None, source, made, group, i) for i in range(cluster.GROUPS_IN_FLIGHT)]
        tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    print(json.dumps({"rows": source.rows, "groups": len(held), "tasks": tasks}))


if __name__ == "__main__":
    main(sys.argv[1])
