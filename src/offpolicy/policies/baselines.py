"""Simple policies to compare with: uniform, popularity, repeat and always:ACTION."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from offpolicy.data import cells
from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.contexts import Schema
from offpolicy.data.decisions import Space
from offpolicy.data.features import Encoder
from offpolicy.data.ids import Ids, Sets, Vocabulary
from offpolicy.data.log import LogData, Need
from offpolicy.data.rows import Contexts, Rows
from offpolicy.errors import require
from offpolicy.models.linear import Linear
from offpolicy.policies.label_sets import LabelSets
from offpolicy.policies.one_of_k import OneOfK, Score
from offpolicy.policies.rule import Outlook, Rule

NO_COLUMNS = Schema({})
CERTAIN = 700.0
"""Log-odds at which the other outcome rounds away."""


def is_baseline(name: object) -> bool:
    return isinstance(name, str) and (
        name in ("uniform", "popularity", "repeat") or name.startswith("always:")
    )


@dataclass(eq=False)
class Fixed(OneOfK):
    """The same odds in every context, among the actions on offer. With none of its own there, uniform."""

    actions: Vocabulary
    log_odds: Floats
    schema: Schema = NO_COLUMNS

    def scorer(self, contexts: Contexts) -> Score:
        return lambda rows, offers: (
            np.tile(self.log_odds, (len(rows), 1)) if offers is None else self.log_odds[offers]
        )

    def _chances(self) -> Floats:
        odds = np.exp(self.log_odds - self.log_odds.max())
        return np.asarray(odds / odds.sum())

    def probability(self, contexts: Contexts, actions: Ids | Sets) -> Floats:
        if contexts.eligible is not None:
            return super().probability(contexts, actions)
        return np.append(self._chances(), 0)[actions.into(self.actions).codes]

    def outlook(self, contexts: Contexts, actions: Ids | Sets, draws: Floats) -> tuple[Floats, list[Outlook]]:
        if contexts.eligible is not None or len(self.actions) <= 16:
            return super().outlook(contexts, actions, draws)
        drawn = np.searchsorted(np.cumsum(self._chances())[:-1], draws, side="right")
        return self.probability(contexts, actions), certain(Ids(drawn, self.actions).into(actions.vocabulary))


def certain(actions: Ids | Sets) -> list[Outlook]:
    """The outlook of a rule that takes these actions."""
    if isinstance(actions, Sets):
        return [Outlook(np.arange(len(actions.sizes)), None, actions.indicators().astype(float))]
    return [Outlook(np.arange(len(actions.codes)), actions.codes[:, None], np.ones((len(actions.codes), 1)))]


@dataclass(eq=False)
class Repeat(OneOfK):
    """The item again; where the eligible actions rule that out, uniform among them."""

    actions: Vocabulary
    schema: Schema = NO_COLUMNS

    def _items(self, contexts: Contexts) -> Ints:
        assert contexts.item is not None
        return contexts.item.into(self.actions).codes

    def default_offers(self, contexts: Contexts) -> Sets:
        return Sets(np.arange(len(contexts) + 1), self._items(contexts), self.actions)

    def scorer(self, contexts: Contexts) -> Score:
        items = self._items(contexts)
        return lambda rows, offers: np.where(offers == items[rows, None], 0.0, -np.inf)


def _action_counts(rows: Rows) -> Floats:
    action = rows.action
    weight = rows.weight[action.owners()] if isinstance(action, Sets) else rows.weight
    return np.bincount(action.codes, weight, len(action.vocabulary))


def baseline(name: str, log: LogData) -> Rule:
    """`popularity` takes each action as often as the log did."""
    if name == "repeat":
        require(
            log.has_items,
            "The repeat baseline plays the current item again, so the log needs an --item column.",
        )
        return Repeat(log.reader.items)
    actions, chosen = log.actions, name.removeprefix("always:").strip()
    if name == "uniform":
        log_odds = np.zeros(len(actions))
    elif name == "popularity":
        counts = np.asarray(log.total(_action_counts, Need()))
        others = (log.whole.weight - counts).clip(min=0) if log.roles.label_sets else 1
        with np.errstate(divide="ignore"):
            log_odds = np.log(counts) - np.log(others)
    elif log.roles.label_sets:
        labels = cells.sets(pa.array([chosen])).vocabulary
        actions = actions.extended(labels)
        log_odds = np.where(labels.find(actions.names) >= 0, CERTAIN, -CERTAIN)
    else:
        require(chosen, "Name the action, as in always:ACTION.")
        actions, log_odds = Vocabulary([chosen]), np.zeros(1)
    if not log.roles.label_sets:
        return Fixed(actions, log_odds)
    nothing = Encoder.fit({}, {}, 1)
    space = Space(nothing, actions, np.ones((len(actions), 1), np.float32), nothing)
    return LabelSets(NO_COLUMNS, space, Linear(log_odds.clip(-CERTAIN, CERTAIN)[:, None]), 1.0)
