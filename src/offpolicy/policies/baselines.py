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


@dataclass(frozen=True, eq=False)
class FixedScorer(Scorer):
    entries: Vocabulary
    log_odds: Floats
    ignores_context = True

    @property
    def actions(self) -> Vocabulary:
        return self.entries

    def prepare(self, contexts: Contexts) -> Scoring:
        def score(rows: Ints, eligible: Ints | None) -> Floats:
            return np.tile(self.log_odds, (len(rows), 1)) if eligible is None else self.log_odds[eligible]

        return Scoring(self.entries, score)


@dataclass(frozen=True, eq=False)
class RepeatScorer(Scorer):
    """The current item again."""

    items: Vocabulary

    @property
    def actions(self) -> Vocabulary:
        return self.items

    def prepare(self, contexts: Contexts) -> Scoring:
        items = contexts.items_in(self.items)
        return Scoring(
            self.items,
            lambda rows, eligible: np.where(eligible == items[rows, None], 0.0, -np.inf),
            lambda: Sets(np.arange(len(items) + 1), items, self.items),
        )


def fixed(space: ActionSpace, entries: Vocabulary, log_odds: Floats) -> StochasticPolicy:
    return StochasticPolicy(Schema({}), space, FixedScorer(entries, log_odds))


def _uniform(log: LogData) -> StochasticPolicy:
    return fixed(log.space, log.actions, np.zeros(len(log.actions)))


def _popularity(log: LogData) -> StochasticPolicy:
    """Takes each action as often as the log did."""
    shares = np.asarray(log.total(Rows.entry_weights, NeededColumns())) / log.whole.weight
    return fixed(log.space, log.actions, log.space.scores_of_shares(shares))


def _repeat(log: LogData) -> StochasticPolicy:
    require(log.has_items, "The repeat baseline plays the current item again. Name its column with --item.")
    return StochasticPolicy(Schema({}), log.space, RepeatScorer(log.reader.items))


BASELINES = {"uniform": _uniform, "popularity": _popularity, "repeat": _repeat}


def is_baseline(name: object) -> bool:
    return isinstance(name, str) and (name in BASELINES or name.startswith(ALWAYS))


def baseline(name: str, log: LogData) -> StochasticPolicy:
    if name in BASELINES:
        return BASELINES[name](log)
    return fixed(log.space, *log.space.scores_of_always(name.removeprefix(ALWAYS).strip(), log.actions))
