"""Score a policy exactly, under the truth that a simulation kept back."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offpolicy.actions import CHOICE, LABEL_SETS
from offpolicy.actions.base import ActionSpace
from offpolicy.data.arrays import Floats
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.sources.base import Batch, Source
from offpolicy.data.sources.opening import Hints, open_sources
from offpolicy.errors import require
from offpolicy.logs.loading.contexts import read_contexts
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.simulation import pages

REWARD = "true_reward"
"""The column of a radio's truth with the expected reward of an action in a context."""
SHARE = "true_share"
"""The column of a radio's truth with the probability of a context."""


@dataclass(frozen=True)
class Task:
    """A supervised task as a bandit problem: guess the right action of a labelled example.

    Attributes:
        space: The kind of action: one class, or a set of labels.
        column: The column of the truth that holds the right action.
        is_loss: Whether the outcome is the number of wrong labels. Otherwise it is 1 for the right class.
    """

    space: ActionSpace
    column: str
    is_loss: bool

    def outcome(self, mismatches: Floats) -> Floats:
        """Return the outcome of guesses that differ from the right actions in so many entries."""
        return mismatches if self.is_loss else 1 - mismatches


CLASSES = Task(CHOICE, "true_action", is_loss=False)
LABELS = Task(LABEL_SETS, "true_labels", is_loss=True)


def true_value(policy: StochasticPolicy, truth: Any) -> tuple[float, bool]:
    """Return a policy's exact mean outcome under a simulation's truth, and whether that outcome is a loss.

    `truth` is a table or a file. Its columns show which simulation wrote it.
    """
    source, *_ = open_sources(truth, Hints((CLASSES.column, LABELS.column, REWARD, pages.WILLINGNESS)))
    if source.find(pages.APPEAL + pages.ITEMS[0]):
        return _mean(pages.slate_values(policy, source)), False
    if source.find(pages.WILLINGNESS):
        return _mean(pages.amount_values(policy, source)), False
    task = next((task for task in (LABELS, CLASSES) if source.find(task.column)), None)
    require(
        task or source.find(REWARD),
        f"{source.name} is not a truth file. Use the one that a simulation wrote.",
    )
    require(
        policy.space is (task or CLASSES).space,
        f"{source.name} does not fit this policy: they are about different kinds of action.",
    )
    total, weight = _labelled_total(policy, source, task) if task else _radio_total(policy, source)
    require(weight, f"{source.name} has no rows.")
    return float(total / weight), task is not None and task.is_loss


def _mean(batches: Iterable[Floats]) -> float:
    return float(np.concatenate(list(batches)).mean())


def _labelled_total(policy: StochasticPolicy, source: Source, task: Task) -> tuple[float, float]:
    """Return the sum of the policy's expected outcomes on labelled examples, and their number."""
    total = examples = 0.0
    schema = replace(policy.schema, eligible="eligible")
    for contexts, cells in read_contexts([source], schema, [task.column]):
        right_actions = task.space.parse(cells[task.column])
        examples += len(contexts)
        for run in policy.runs(contexts):
            for rows, distribution in run:
                total += task.outcome(distribution.expected_mismatches(right_actions[rows])).sum()
    return total, examples


def _radio_total(policy: StochasticPolicy, source: Source) -> tuple[float, float]:
    """Return the weighted sum of a radio's true rewards, and the sum of the weights.

    A row's weight is the probability of its context, times the policy's probability of its action.
    """
    total = weight = 0.0
    schema = replace(policy.schema, eligible="eligible")
    for contexts, cells in read_contexts([source], schema, ["action", REWARD, SHARE]):
        inspector = Inspector(source, Batch(cells, contexts.number))
        probabilities = inspector.numbers(SHARE) * policy.probability(contexts, inspector.ids("action"))
        total += probabilities @ inspector.numbers(REWARD)
        weight += probabilities.sum()
    return total, weight
