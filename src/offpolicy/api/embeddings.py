"""The methods of `Policy` that only an embedding policy has. `Policy` documents their arguments."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.actions.choice import best_slots
from offpolicy.api.predictor import Predictor
from offpolicy.api.reading import Demos, Log, usable
from offpolicy.data.arrays import BLOCK_CELLS, Floats, Table, blocks
from offpolicy.data.notices import listed
from offpolicy.data.sources.base import key
from offpolicy.errors import InputError, require, warn
from offpolicy.logs.batches.histories import HISTORY
from offpolicy.logs.batches.rows import Contexts
from offpolicy.logs.columns.roles import require_features
from offpolicy.logs.loading.contexts import read_contexts
from offpolicy.logs.log import NeededColumns
from offpolicy.models.scoring.embedding import Queries
from offpolicy.policies import embedding
from offpolicy.policies.embedding import EmbeddingScorer
from offpolicy.policies.file import StoredPolicy
from offpolicy.policies.policy import StochasticPolicy


def scorer_of(policy: StochasticPolicy, method: str) -> EmbeddingScorer:
    """Return a policy's embedding. If it has none, refuse the method of that name."""
    if not isinstance(policy.scorer, EmbeddingScorer):
        raise InputError(
            f"{method} needs an embedding policy, learned from demos or from a log with an item column."
        )
    return policy.scorer


def stream(
    stored: StoredPolicy, name: str, item: str, length: int, seed: int, context: Mapping[str, Any]
) -> list[str]:
    """Draw a sequence of items that follows `item`. `name` is what warnings call the policy."""
    require(length >= 0, "The length of a stream must not be negative.")
    scorer_of(stored.policy, "stream")
    if stored.within_eligible:
        warn(
            f"{name} was learned and judged among each row's eligible actions. A stream has none, "
            "and plays nothing twice, so the verdict does not cover these choices."
        )
    start = _starting_context(stored, name, item, context)
    return list(embedding.stream(stored.policy, start, length, np.random.default_rng(abs(seed))))


def _starting_context(stored: StoredPolicy, name: str, item: str, context: Mapping[str, Any]) -> Contexts:
    """Return the one context from which a stream starts. A feature that is not given is an empty cell."""
    learned_schema = stored.policy.schema
    schema = replace(learned_schema, eligible=None, history=learned_schema.history or HISTORY)
    used = [*schema.features, *schema.history_names]
    if schema.time:
        used.append(schema.time)
    unused = [column for column in context if key(column) not in map(key, used)]
    if unused:
        warn(f"{name} does not use {listed(unused)}. It looks at {listed(used)}.")

    given = {key(column): value for column, value in context.items()}
    row = dict.fromkeys(schema.features)
    row |= {column: given[key(column)] for column in used if key(column) in given}
    row[str(schema.item)] = str(item)
    start, _ = next(read_contexts(Predictor(stored, name).open([row]), schema))
    return start


def vectors(policy: StochasticPolicy, domain: str | None) -> dict[str, Floats]:
    """Return a copy of each item's vector in a domain, by its id. The log's domain is stored last."""
    by_domain = scorer_of(policy, "vectors").vectors
    domain = domain or list(by_domain)[-1]
    require(
        domain in by_domain, f'This policy has vectors for {" and ".join(by_domain)}, not for "{domain}".'
    )
    return dict(zip(policy.actions.tolist(), by_domain[domain].copy(), strict=False))


def similar(policy: StochasticPolicy, item: Any, k: int) -> Table:
    """Return the `k` items whose vectors have the highest cosine with this item's."""
    require(k >= 1, "k must be at least 1.")
    scorer = scorer_of(policy, "similar")
    code = scorer.items.code(str(item).strip())
    require(code >= 0, f'The policy has never met the item "{item}", so it knows none like it.')
    cosines = scorer.directions @ scorer.directions[code]
    cosines[code] = -np.inf
    best = best_slots(cosines[None], k)[0]
    best = best[best != code]
    return pa.table({"action": scorer.items.names.take(best), "similarity": cosines[best].astype(float)})


def log_likelihood_of_demos(scorer: EmbeddingScorer, demos: Demos) -> float:
    """Return the mean of log P(action | item) over the pairs of some demos."""
    data = demos._data
    histories = data.histories(scorer.items)
    actions = scorer.items.translate(data.items, data.action)
    total = 0.0
    for rows in blocks(len(data), 1 + scorer.tables.reach, 16 * BLOCK_CELLS):
        queries = Queries(histories.plays[rows], histories[rows].codes(scorer.tables.reach))
        total += scorer.tables.log_conditional(queries, actions[rows]).sum()
    return float(total / len(data))


def log_likelihood_of_log(policy: StochasticPolicy, scorer: EmbeddingScorer, log: Log) -> float:
    """Return the weighted mean of log P(action, reward | item) over a log, with rewards as +1 or -1."""
    data = usable(log, cluster=None, threads=None)
    require(data.has_items, "log_likelihood needs a log with an item column.")
    features = policy.schema.features
    for source in log._sources:
        require_features(source, features, "The policy was learned with it.")
    mean_reward = scorer.mean_reward
    if mean_reward is None:
        mean_reward = data.whole.reward / data.whole.weight

    total = 0.0
    for piece in data.pieces:
        for rows in data.reader.read(piece, NeededColumns(features)):
            actions = rows.action.into(scorer.items).codes
            signs = np.where(rows.reward > mean_reward, 1.0, -1.0)
            total += rows.weight @ scorer.tables.log_joint(scorer.queries(rows.contexts), actions, signs)
    return float(total / data.whole.weight)
