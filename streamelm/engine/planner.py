"""The inputs of a pass's plan, kept so that each worker can plan for its own threads and memory."""

from dataclasses import dataclass

from streamelm.data.dataset import Dataset
from streamelm.engine.plan import Capacity, Cost, Plan, make_plan


@dataclass(frozen=True)
class Planner:
    cost: Cost
    capacity: Capacity
    align: int | None = None
    itemsize: int = 4

    def plan(self, data: Dataset) -> Plan:
        return make_plan(data, self.cost, self.capacity, align=self.align, itemsize=self.itemsize)
