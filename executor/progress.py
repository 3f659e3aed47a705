"""A run that counts its steps, for a job to report."""

import itertools
from dataclasses import replace
from typing import Any

from ..kernels.binding import Call
from .memory import Budget
from .plan import Plan
from .run import Run


class CountedRun(Run):
    """Its request must ask for a trace: that is the branch which other runs never take."""

    def __init__(self, budget: Budget, seconds: float, keeps_trace: bool) -> None:
        super().__init__(budget, seconds)
        self._keeps_trace = keeps_trace
        self._done, self._steps = itertools.count(1), 1
        self.progress = 0.0
        """The share of the plan's steps that have ended. A loop or a fused run is one step."""

    def observe(self, plan: Plan) -> Plan:
        if self._keeps_trace:
            super().observe(plan)
        self._steps = sum(len(lane.steps) for lane in plan.lanes)
        lanes = [
            lane._replace(steps=[s._replace(call=self._counted(s.call)) for s in lane.steps])
            for lane in plan.lanes
        ]
        return replace(plan, lanes=lanes)

    def _counted(self, call: Call) -> Call:
        def counted(*arguments: Any) -> Any:
            results = call(*arguments)
            self.progress = max(next(self._done) / self._steps, self.progress)
            return results

        return counted
