"""What a simulation keeps back, and a policy's exact value under it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offpolicy.actions import CHOICE, LABEL_SETS
from offpolicy.actions.base import ActionSpace
from offpolicy.data.arrays import Floats
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.sources.base import Batch
from offpolicy.data.sources.opening import Hints, open_sources
from offpolicy.errors import require
from offpolicy.logs.loading.contexts import read_contexts
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.simulation import pages

REWARD, SHARE = "true_reward", "true_share"


@dataclass(frozen=True)
class Task:
    """Guessing a labelled example's right action."""

    space: ActionSpace
    column: str
    """Of the truth, with the right action."""
    is_loss: bool
    """Whether the outcome is the number of wrong entries, or else 1 for the right action."""

    def outcome(self, mismatches: Floats) -> Floats:
        return mismatches if self.is_loss else 1 - mismatches


CLASSES, LABELS = Task(CHOICE, "true_action", is_loss=False), Task(LABEL_SETS, "true_labels", is_loss=True)


def true_value(policy: StochasticPolicy, truth: Any) -> tuple[float, bool]:
    """The policy's mean outcome, and whether that is a loss."""
    source, *_ = open_sources(truth, Hints((CLASSES.column, LABELS.column, REWARD, pages.LIMIT)))
    for column, values in (
        (pages.APPEAL + pages.ITEMS[0], pages.slate_values),
        (pages.LIMIT, pages.amount_values),
    ):
        if source.find(column):
            return float(np.concatenate(list(values(policy, source))).mean()), False
    task = next((task for task in (LABELS, CLASSES) if source.find(task.column)), None)
    require(
        task or source.find(REWARD),
        f"{source.name} is not a truth file. Use the one that a simulation wrote.",
    )
    require(
        policy.space is (task or CLASSES).space,
        f"{source.name} does not fit this policy: they are about different kinds of action.",
    )
    total = size = 0.0
    columns = [task.column] if task else ["action", REWARD, SHARE]
    for contexts, known in read_contexts([source], replace(policy.schema, eligible="eligible"), columns):
        inspector = Inspector(source, Batch(known, contexts.number))
        if task is None:
            shares = inspector.numbers(SHARE) * policy.probability(contexts, inspector.ids("action"))
            total, size = total + shares @ inspector.numbers(REWARD), size + shares.sum()
            continue
        right, size = task.space.parse(known[task.column]), size + len(contexts)
        for run in policy.runs(contexts):
            total += sum(task.outcome(one.expected_mismatches(right[rows])).sum() for rows, one in run)
    require(size, f"{source.name} has no rows.")
    return float(total / size), bool(task and task.is_loss)
