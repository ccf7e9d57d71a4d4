"""Simple policies to compare with: uniform, popularity, repeat and always:ACTION."""

from dataclasses import dataclass

import numpy as np

from offpolicy.actions.base import ActionSpace
from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.ids import Sets, Vocabulary
from offpolicy.errors import require
from offpolicy.logs.batches.rows import Contexts, Rows
from offpolicy.logs.loading.contexts import Schema
from offpolicy.logs.log import LogData, NeededColumns
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.policies.scorer import Scorer, Scoring

ALWAYS = "always:"
"""The prefix that, with an action's id, names the policy which always takes that action."""


@dataclass(frozen=True, eq=False)
class FixedScorer(Scorer):
    """Gives the same scores in every context.

    Attributes:
        entries: The actions.
        log_odds: The score of each.
    """

    entries: Vocabulary
    log_odds: Floats
    ignores_context = True

    @property
    def actions(self) -> Vocabulary:
        """The actions that have a score."""
        return self.entries

    def prepare(self, contexts: Contexts) -> Scoring:
        """Return the fixed scores, whatever the contexts."""

        def score(rows: Ints, eligible: Ints | None) -> Floats:
            return np.tile(self.log_odds, (len(rows), 1)) if eligible is None else self.log_odds[eligible]

        return Scoring(self.entries, score)


@dataclass(frozen=True, eq=False)
class RepeatScorer(Scorer):
    """Plays the current item again."""

    items: Vocabulary

    @property
    def actions(self) -> Vocabulary:
        """Every item of the log."""
        return self.items

    def prepare(self, contexts: Contexts) -> Scoring:
        """Make each row's current item certain, and its only candidate unless the row lists others."""
        current = contexts.items_in(self.items)
        return Scoring(
            self.items,
            score=lambda rows, eligible: np.where(eligible == current[rows, None], 0.0, -np.inf),
            default_eligible=lambda: Sets(np.arange(len(current) + 1), current, self.items),
        )


def fixed(space: ActionSpace, entries: Vocabulary, log_odds: Floats) -> StochasticPolicy:
    """Return the policy that reads no column, and gives these scores to these entries."""
    return StochasticPolicy(Schema({}), space, FixedScorer(entries, log_odds))


def _uniform(log: LogData) -> StochasticPolicy:
    """Return the policy that finds all of the log's actions equally likely."""
    return fixed(log.space, log.actions, np.zeros(len(log.actions)))


def _popularity(log: LogData) -> StochasticPolicy:
    """Return the policy that takes each action as often as the log did."""
    shares = np.asarray(log.total(Rows.entry_weights, NeededColumns())) / log.whole.weight
    return fixed(log.space, log.actions, log.space.scores_of_shares(shares))


def _repeat(log: LogData) -> StochasticPolicy:
    """Return the policy that plays the current item again."""
    require(log.has_items, "The repeat baseline plays the current item again. Name its column with --item.")
    return StochasticPolicy(Schema({}), log.space, RepeatScorer(log.reader.items))


BASELINES = {"uniform": _uniform, "popularity": _popularity, "repeat": _repeat}
"""The function that makes each named baseline for a log."""


def is_baseline(name: object) -> bool:
    """Say whether something that a user gave as a policy is the name of a baseline."""
    return isinstance(name, str) and (name in BASELINES or name.startswith(ALWAYS))


def baseline(name: str, log: LogData) -> StochasticPolicy:
    """Return the baseline of this name for a log. `is_baseline` must hold for the name."""
    if name in BASELINES:
        return BASELINES[name](log)
    entries, log_odds = log.space.scores_of_always(name.removeprefix(ALWAYS).strip(), log.actions)
    return fixed(log.space, entries, log_odds)
