"""What a simulation keeps back, and a policy's exact value under it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offpolicy.data import cells
from offpolicy.data.arrays import Column, Table
from offpolicy.data.contexts import read_contexts
from offpolicy.data.inspector import Inspector
from offpolicy.data.rows import Contexts
from offpolicy.data.sources.base import Batch, Source
from offpolicy.data.sources.opening import open_sources
from offpolicy.errors import InputError, require
from offpolicy.policies.rule import Rule

ACTION, LABELS, REWARD, SHARE = "true_action", "true_labels", "true_reward", "true_share"


@dataclass(frozen=True)
class Simulated:
    log: Table
    truth: Table
    """Contexts with `ACTION` or `LABELS`; or each pair on offer, with its `REWARD` and its item's `SHARE`."""
    loggers: dict[str, float]
    """Each logger's exact value on the truth's rows."""
    is_loss: bool = False


def true_value(rule: Rule, truth: Any) -> float:
    """The mean reward or, for label sets, the expected number of wrong labels."""
    source, *_ = open_sources(truth, expected=(ACTION, LABELS, REWARD))
    columns = [name for name in (ACTION, LABELS, "action", REWARD, SHARE) if source.find(name)]
    if not {ACTION, LABELS, REWARD} & set(columns):
        raise InputError(f"{source.name} is not a truth file. Use the one that `offpolicy simulate` wrote.")
    require(
        rule.label_sets == (LABELS in columns),
        f"{source.name} does not fit this policy: only one of them is about sets of labels.",
    )
    total = size = 0.0
    for contexts, known in read_contexts([source], replace(rule.schema, eligible="eligible"), columns):
        if LABELS in known:
            total, size = total + _wrong_labels(rule, contexts, known[LABELS]), size + len(contexts)
        elif ACTION in known:
            total += rule.probability(contexts, cells.ids(known[ACTION])).sum()
            size += len(contexts)
        else:
            gained, shares = _offered_reward(rule, source, contexts, known)
            total, size = total + gained, size + shares
    require(size, f"{source.name} has no rows.")
    return float(total / size)


def _wrong_labels(rule: Rule, contexts: Contexts, labels: Column) -> float:
    right = cells.sets(labels)
    on = np.concatenate([picks.probability for picks in rule.probabilities(contexts)])
    known = right.into(rule.actions).indicators().ravel()
    return float(np.abs(on - known).sum() + len(right.codes) - known.sum())


def _offered_reward(
    rule: Rule, source: Source, contexts: Contexts, known: dict[str, Column]
) -> tuple[float, float]:
    inspector = Inspector(source, Batch(known, contexts.number))
    chances = inspector.numbers(SHARE) * rule.probability(contexts, inspector.ids("action"))
    return float(chances @ inspector.numbers(REWARD)), float(chances.sum())
