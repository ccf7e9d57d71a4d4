"""Which of an item log's history and features a policy may use, which it does, and why not the rest."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from offpolicy.data.ids import Vocabulary
from offpolicy.data.notices import Notice, listed
from offpolicy.data.seeds import Stream
from offpolicy.learning import behaviour
from offpolicy.learning.items.situations import Situations
from offpolicy.learning.job import TrainingJob
from offpolicy.logs.batches.histories import HISTORY, USUAL_MEMORY
from offpolicy.logs.batches.rows import Contexts
from offpolicy.logs.loading.demos import DemoData
from offpolicy.policies.embedding import Embedded, PairRewardScorer
from offpolicy.policies.policy import StochasticPolicy

E = TypeVar("E", bound=Embedded)
DRIVER_SCORES = 20_000_000


def _has_history(job: TrainingJob, items: Vocabulary) -> bool:
    """Estimated propensities know only the item, so they could not vouch for a policy that looks at more."""
    history = job.rows.contexts.history
    return bool(history and not job.log.roles.estimates_propensity and (history.into(items).codes >= 0).any())


def memory_of(job: TrainingJob, items: Vocabulary) -> int:
    return int(job.request.given.get("memory", USUAL_MEMORY if _has_history(job, items) else 0))


def situations_of(job: TrainingJob, items: Vocabulary, memory: int, demos: DemoData | None) -> Situations:
    log, contexts = job.log, job.rows.contexts
    described = demos.action_features if demos and log.action_features is None else log.action_features
    kinds = {} if log.roles.estimates_propensity else log.kinds
    return Situations(contexts, items, memory if _has_history(job, items) else 0, kinds, described)


def with_own_features(scorer: E, situations: Situations) -> E:
    """So that contexts need only the features that have weights."""
    if situations.listener is None:
        return scorer
    sources, weights = np.array(situations.listener.sources), scorer.tables.listener
    moods = scorer.moods if isinstance(scorer, PairRewardScorer) else None
    used = {
        name
        for part in (weights, moods)
        if part is not None
        for name in sources[np.nonzero(part)[0]].tolist()
    }
    kept = np.isin(sources, ["", *used])
    if isinstance(scorer, PairRewardScorer) and moods is not None:
        scorer = replace(scorer, moods=moods[kept])
    tables = replace(scorer.tables, listener=None if weights is None else weights[kept])
    return replace(scorer, tables=tables, listener=situations.listener_of(used))


def drivers(policy: StochasticPolicy, contexts: Contexts, seed: int) -> dict[str, float]:
    """The share of decisions that change when a feature, or the history, is shuffled; the greatest first."""
    names = [*policy.schema.features, *([HISTORY] if policy.schema.history and contexts.history else [])]
    if not names:
        return {}
    rng, eligible = Stream.BEHAVIOUR.generator(seed), contexts.eligible
    width = len(policy.actions) if eligible is None else int(eligible.sizes.max())
    size = int(np.clip(DRIVER_SCORES // (width * len(names)), *behaviour.DRIVER_ROWS))
    chosen = rng.permutation(len(contexts))[:size]
    some, others, changes = contexts[chosen], contexts[np.roll(chosen, 1)], {}
    for name in names[: max(DRIVER_SCORES // (width * size), behaviour.SHOWN)]:
        changed = replace(some, history=others.history)
        if name in policy.schema.features:
            changed = replace(some, features=some.features | {name: others.features[name]})
        runs = zip(policy.runs(some), policy.runs(changed), strict=True)
        blocks = (pair for ours, theirs in runs for pair in zip(ours, theirs, strict=True))
        changes[name] = float(sum(one.distance(other).sum() for (_, one), (_, other) in blocks) / len(some))
    ranked = sorted(changes.items(), key=lambda pair: -pair[1])[: behaviour.SHOWN]
    return {name: change for name, change in ranked if change >= behaviour.LEAST_CHANGE}


def notices(
    job: TrainingJob, situations: Situations, policy: StochasticPolicy, is_reward_model: bool
) -> list[Notice]:
    log, contexts, found = job.log, job.rows.contexts, []
    column = log.roles.columns.get(HISTORY)
    unused = [name for name in log.kinds if name not in policy.schema.features]
    if log.roles.estimates_propensity:
        unused, why = (
            unused + ([column] if column else []),
            "propensities that are estimated by counting know only the item",
        )
    elif is_reward_model:
        unused += [column] if column and situations.memory and not policy.schema.history else []
        why = "the log shows no sign that it changes which item is best"
    else:
        why = "only nce-reward learns from a listener's features"
    if unused:
        found.append(Notice("ignored-features", f"The policy does not use {listed(unused)}: {why}."))
    if (
        contexts.history
        and contexts.item
        and (doubt := contexts.history.doubt(contexts.item, situations.items))
    ):
        found.append(Notice("doubtful-history", f'"{column}": {doubt}'))
    if policy.schema.history and not situations.memory:
        message = (
            "Only the demos taught the policy what to do with a history, and it was judged without one. "
            "To learn and judge that too, log the history and name it with --history."
        )
        found.append(Notice("unjudged-history", message))
    elif job.request.given.get("memory") and not situations.memory:
        message = "--memory had no effect: the policy learned from no --history and no demos."
        found.append(Notice("unused-options", message))
    return found
