"""The training rows of an item log, and its demos, in one vocabulary of items."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Bools
from offpolicy.data.ids import Sets, Vocabulary
from offpolicy.learning.items.contexts import ItemContexts
from offpolicy.learning.items.demos import DemoEmbedder, hardly_repeat
from offpolicy.learning.items.prior import Prior
from offpolicy.learning.job import TrainingJob
from offpolicy.learning.request import AUTO, ITEM_REWARD_METHOD
from offpolicy.logs.batches.histories import HISTORY, USUAL_MEMORY, Windows
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.loading.demos import DemoData
from offpolicy.policies.embedding import ItemScorer, seen_items
from offpolicy.policies.policy import StochasticPolicy

REPEAT_ERRORS = 3
"""The standard errors by which repeats must earn more than the mean for the log to overrule the demos."""


class ItemData:
    """The training rows that all learners of an item log share.

    Attributes:
        job: The rows, and what was asked.
        items: Every item of the log and of the demos. The log's actions come first, and keep their codes.
        item: The code of each row's context item.
        prior: The policy that a warm start goes on from, if any. Its items are among `items`.
        mean_reward: The mean logged reward.
        demos: The demos, or None if there are none to use.
        memory: The number of earlier items that a model with demos looks at. The demos have a history even
            where the log has none, so this may exceed `contexts.memory`.
        contexts: The rest of each row's context.
    """

    def __init__(self, job: TrainingJob, demos: DemoData | None, prior: Prior | None = None) -> None:
        log = job.log
        if job.request.ignores_demos:
            demos = None
        self.job = job
        self.items = log.actions.extended(log.reader.items)
        self.prior = prior
        if prior is not None:
            self.items = self.items.extended(prior.scorer.items)
        self.demos: DemoEmbedder | None = None
        if demos:
            self.items = self.items.extended(demos.items)
            self.demos = DemoEmbedder(demos, self.items, job.request.seed, job.threads, job.progress)
        self.item = job.rows.contexts.items_in(self.items)
        self.mean_reward = float(np.average(job.rows.reward, weights=job.rows.weight))

        has_history = _has_usable_history(job, self.items)
        usual_memory = USUAL_MEMORY if has_history else 0
        self.memory = usual_memory if job.request.given.memory is None else int(job.request.given.memory)
        action_features = log.action_features
        if action_features is None and demos:
            action_features = demos.action_features
        self.contexts = ItemContexts(
            job.rows.contexts,
            self.items,
            memory=self.memory if has_history else 0,
            kinds={} if log.roles.estimates_propensity else log.kinds,
            action_features=action_features,
            prior=prior,
        )

    def is_outside(self, fold: int | None) -> Bools:
        """Say for each row whether it is outside this fold. For None, every row is."""
        return np.asarray(self.job.fold != fold)

    @cached_property
    def histories(self) -> Windows | None:
        """The earlier items of each row, or None if the log's history is not used."""
        history = self.job.rows.contexts.history
        if not history or not self.contexts.memory:
            return None
        return Windows.of(history.codes_in(self.items, self.contexts.memory))

    @property
    def demo_choices(self) -> list[bool]:
        """The values of `uses_demos` to try: both, with demos first, unless there are none or α is given."""
        if self.demos is None:
            return [False]
        return [True, False] if self.job.request.given.alpha is None else [True]

    def logged_support(self, fold: int | None) -> Sets:
        """Return for each item the actions that were eligible after it, or else tried, outside this fold."""
        rows = self.job.rows
        is_kept = self.is_outside(fold)
        shown = (rows.contexts.eligible or rows.action)[is_kept]
        after = self.item[is_kept][shown.owners()]
        support = Sets.from_pairs(len(self.items) + 1, after, shown.codes, self.items)
        return support if self.prior is None else self.prior.with_own_support(support)

    @cached_property
    def skips_seen(self) -> bool:
        """Whether a policy passes over what was seen, as the demos do, unless repeats pay in the log."""
        request = self.job.request
        if self.prior is not None:
            is_unusual = self.prior.scorer.skips_seen
        else:
            # The paper's own objectives know no such rule.
            may_skip = request.method in (AUTO, ITEM_REWARD_METHOD)
            is_unusual = may_skip and self.demos is not None and hardly_repeat(self.demos.data)
        return is_unusual and not _repeats_pay(self.job.rows)

    def policy(self, scorer: ItemScorer, temperature: float = 1.0) -> StochasticPolicy:
        """Return the policy of a scorer, whose contexts need only the columns that the scorer uses."""
        if scorer.listener:
            encoder = scorer.listener.encoder
            schema = self.job.schema(encoder.kinds, needs_time=any(date.is_aged for date in encoder.dates))
        else:
            schema = self.job.schema({})
        if scorer.tables.reach or self.skips_seen:
            schema = replace(schema, history=self.job.log.roles.columns.get(HISTORY, HISTORY))
        return StochasticPolicy(schema, self.job.log.space, scorer, temperature)


def _repeats_pay(rows: Rows) -> bool:
    """Say whether the rows whose action was seen before clearly earned more than the mean."""
    seen = seen_items(rows.contexts)
    is_repeat = seen.has(np.arange(len(rows)), rows.action.into(seen.vocabulary).codes)
    repeats = rows.reward[is_repeat]
    if not len(repeats):
        return False
    error = rows.reward.std() / np.sqrt(len(repeats))
    return bool(repeats.mean() - rows.reward.mean() > REPEAT_ERRORS * error)


def _has_usable_history(job: TrainingJob, items: Vocabulary) -> bool:
    """Say whether the log has a history of known items that a policy may use.

    Estimated propensities depend on the item alone, so they could not vouch for a policy that looks at more.
    """
    history = job.rows.contexts.history
    if not history or job.log.roles.estimates_propensity:
        return False
    return bool((history.into(items).codes >= 0).any())
