"""A list of the best next items for each sequence or basket. `Policy.recommend` documents the arguments."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from offpolicy.actions.base import ChosenActions
from offpolicy.api.embeddings import scorer_of
from offpolicy.api.predictor import Predictor
from offpolicy.data.arrays import Table, blocks
from offpolicy.data.cells import parse
from offpolicy.data.ids import Sets
from offpolicy.data.notices import listed
from offpolicy.errors import require, warn
from offpolicy.logs.batches.histories import MOST_MEMORY
from offpolicy.logs.batches.interactions import Interactions
from offpolicy.logs.batches.rows import Contexts
from offpolicy.policies.policy import StochasticPolicy

USUAL_LENGTH = 10
"""The number of items in a list, by default."""
COLUMNS = pa.schema(
    {"sequence": pa.string(), "rank": pa.int64(), "action": pa.string(), "probability": pa.float64()}
)


def recommendations(predictor: Predictor, interactions: Interactions, k: int) -> Iterator[Table]:
    """Yield a list of `k` items for each sequence or basket, in tables of a few thousand lists each."""
    policy = predictor.policy
    require(k >= 1, "--top must be at least 1.")
    scorer = scorer_of(policy, "recommend")
    known = interactions.known_to(scorer.items)
    _warn_of_what_is_missing(predictor, interactions, known)
    yield COLUMNS.empty_table()
    for batch in blocks(len(known.sizes), MOST_MEMORY):
        sequences = np.arange(batch.start, batch.stop)
        chosen = _lists(policy, known.contexts(sequences, known.sizes[batch]), k)
        ranks = parse.positions(np.bincount(chosen.rows)) + 1
        columns = [known.names.take(sequences[chosen.rows]), ranks, chosen.actions, chosen.probability]
        yield pa.table(columns, schema=COLUMNS)


def _top(policy: StochasticPolicy, contexts: Contexts, k: int) -> ChosenActions:
    parts = list(policy.top(contexts, k))
    return ChosenActions(
        np.concatenate([part.rows for part in parts]),
        pa.concat_arrays([part.actions for part in parts]),
        np.concatenate([part.probability for part in parts]),
    )


def _lists(policy: StochasticPolicy, contexts: Contexts, k: int) -> ChosenActions:
    """Return each row's best items. Where the pairs of its log run out, others follow, as in a slate.

    Those have the probability 0, since the policy would never put them first.
    """
    first = _top(policy, contexts, k)
    counts = np.bincount(first.rows, minlength=len(contexts))
    short_rows = np.flatnonzero(counts < k)
    if not len(short_rows):
        return first
    taken = Sets.from_pairs(len(contexts), first.rows, policy.actions.find(first.actions), policy.actions)
    more = _top(policy, replace(contexts, above=taken)[short_rows], k)
    rows = short_rows[more.rows]
    is_needed = parse.positions(np.bincount(more.rows)) < k - counts[rows]
    is_needed &= ~taken.has(rows, policy.actions.find(more.actions))
    all_rows = np.append(first.rows, rows[is_needed])
    order = np.argsort(all_rows, kind="stable")
    actions = pa.concat_arrays([first.actions, more.actions.filter(is_needed)])
    probability = np.pad(first.probability, (0, len(all_rows) - len(first.rows)))
    return ChosenActions(all_rows[order], actions.take(order), probability[order])


def _warn_of_what_is_missing(predictor: Predictor, given: Interactions, known: Interactions) -> None:
    """Warn of sequences with no known item, and of what the policy looks at that demos do not have."""
    name = predictor.name
    features = predictor.policy.schema.features
    strangers = np.flatnonzero((known.sizes == 0) & (given.sizes > 0))
    if len(strangers):
        examples = listed(given.names.take(strangers[:3]).to_pylist())
        warn(
            f"{name} has met no item of {len(strangers):,} of the {len(given.sizes):,} sequences, such as "
            f"{examples}. They get its general favourites."
        )
    if predictor.stored.within_eligible:
        warn(
            f"{name} was learned and judged among each row's eligible actions. Demos have none, so the "
            "verdict does not cover these lists."
        )
    if features:
        warn(
            f"{name} also looks at {listed(list(features))}, which demos do not have. For lists "
            "that use them, give predict a table of contexts."
        )
