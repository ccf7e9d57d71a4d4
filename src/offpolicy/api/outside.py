"""A policy that is known only by what it would have done in each logged row."""

from typing import Any, NamedTuple

import numpy as np

from offpolicy.api.late_roles import with_target
from offpolicy.api.reading import Log
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.sources.base import Batch
from offpolicy.data.sources.tables import Memory, column_of
from offpolicy.errors import require
from offpolicy.evaluation.targets import ActionTarget, NamedPolicy, ProbabilityTarget, Target
from offpolicy.logs.columns.roles import ACTION_OF, PROBABILITY_OF
from offpolicy.logs.log import LogData


class OutsidePolicy(NamedTuple):
    """The arguments `target_probability` and `target_action` of `evaluate`, of which one is None.

    Attributes:
        probability: The policy's probability of each logged action, as a column's name or an array.
        action: The action that it takes in each row, likewise.
    """

    probability: Any
    action: Any

    def resolved(self, log: Log, data: LogData) -> tuple[LogData, NamedPolicy]:
        """Return the log's data, in which a named column now has its role, and the policy to evaluate."""
        if isinstance(self.probability, str):
            data = with_target(log, data, PROBABILITY_OF, self.probability, "--target-probability")
            return data, NamedPolicy(self.probability, ProbabilityTarget(PROBABILITY_OF + self.probability))
        if isinstance(self.action, str):
            data = with_target(log, data, ACTION_OF, self.action, "--target-action")
            return data, NamedPolicy(self.action, ActionTarget(ACTION_OF + self.action, data.space))
        return data, NamedPolicy("the target", self._target_of_array(data))

    def _target_of_array(self, data: LogData) -> Target:
        """Read and check the array, as the log's own column of propensities or actions would be."""
        target: Target
        if self.probability is not None:
            inspector = _inspector_of(self.probability, "target_probability", data)
            probabilities = data.space.read_propensities(inspector, "target_probability", may_be_zero=True)
            target = ProbabilityTarget(probabilities, data.space)
        else:
            inspector = _inspector_of(self.action, "target_action", data)
            target = ActionTarget(data.space.read(inspector, "target_action"), data.space)
        inspector.insist()
        return target


def _inspector_of(values: Any, name: str, data: LogData) -> Inspector:
    """Return a reader of an array as the one column `name`. It must have a value for each row of the log."""
    column = column_of(values)
    require(
        len(column) == data.length,
        f"{name} has {len(column):,} values, but the log has {data.length:,} rows.",
    )
    return Inspector(Memory({name: column}, "the array"), Batch({name: column}, np.arange(len(column))))
