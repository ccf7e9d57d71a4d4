"""Weigh an embedding's scores, the items' popularity and their links, by the likelihood of held-out events.

The model is a softmax over all items, whose score is a weighted sum of those parts.
"""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.actions.choice import softmax
from offpolicy.data.arrays import Bools, Floats, Ints, blocks
from offpolicy.data.ids import Sets
from offpolicy.logs.batches.histories import MOST_MEMORY
from offpolicy.models.fitting.optimise import minimise
from offpolicy.models.scoring.embedding import EmbeddingTables, Queries
from offpolicy.models.scoring.links import KNEES, Links, responses

QUESTION_RANGE = (300, 3_000)
"""The bounds on the number of events that the weights are fitted to, where there are that many."""
MOST_SCORES = 20_000_000
"""The budget of events × items, within those bounds."""
LIKELY_ITEMS = 60
"""The number of items that stand for an event's softmax, of those that are drawn by a rough probability."""
RANDOM_ITEMS = 30
"""The number that are drawn uniformly, in case the rough probability is wrong."""
SHORTENED_SHARE = 0.25
"""The share of the sequences that are cut short, so that the weights suit a short history too."""
MOST_SHORTENED = 4
"""Such a sequence keeps from 0 up to this many of its earlier items."""
PENALTY = 2.0
"""The L2 penalty on each weight's distance from the embedding alone, beside the summed loss."""
LEAST_EMBEDDING_WEIGHT = 0.05
"""The floor on the embedding's weight. A warm start divides by it, to get the embedding back."""


@dataclass(frozen=True)
class Blend:
    """The weights of a recommender's parts.

    Attributes:
        embedding: The factor on the embedding's scores.
        popularity: The factor on the logarithm of an item's plays.
        links: The weights of each kind of link, with shape (kinds, 2).
    """

    embedding: float
    popularity: float
    links: Floats

    def applied(self, tables: EmbeddingTables, plays: Floats, links: Links) -> EmbeddingTables:
        """Return an embedding with these weights in its tables, and with the links."""
        scaled = _scaled(tables, self.embedding)
        bias = scaled.bias + np.float32(self.popularity) * _log_plays(plays, len(tables.bias))
        bias[-1] = bias[:-1].min()
        return replace(scaled, bias=bias, links=replace(links, weights=self.links))

    def removed_from(self, tables: EmbeddingTables, plays: Floats) -> EmbeddingTables:
        """Return the embedding to which these weights were `applied`."""
        bias = tables.bias - np.float32(self.popularity) * _log_plays(plays, len(tables.bias))
        return _scaled(replace(tables, bias=bias, links=None), 1 / self.embedding)


def _scaled(tables: EmbeddingTables, factor: float) -> EmbeddingTables:
    """Return an embedding whose scores are this multiple of another's."""
    single = np.float32(factor)
    return replace(
        tables,
        action=single * tables.action,
        bias=single * tables.bias,
        repeat=factor * tables.repeat,
        repeats=None if tables.repeats is None else single * tables.repeats,
    )


def _log_plays(plays: Floats, size: int) -> Floats:
    return np.pad(np.log1p(plays), (0, size - len(plays))).astype(np.float32)


def for_any_basket(tables: EmbeddingTables) -> EmbeddingTables:
    """Extend an unordered embedding to baskets of any size. Beyond its memory, their vectors are averaged."""
    if tables.gains is None:
        return tables
    memory, dim = tables.gains.shape
    sizes = np.arange(memory + 1, MOST_MEMORY + 2, dtype=np.float32)
    averaging = np.broadcast_to(((memory + 1) / sizes)[:, None], (len(sizes), dim))
    return replace(
        tables,
        repeat=0.0,
        distances=np.ones((MOST_MEMORY + 1, dim), np.float32),
        repeats=np.zeros(MOST_MEMORY + 1, np.float32),
        gains=np.vstack([tables.gains, averaging]),
    )


def within_memory(tables: EmbeddingTables, memory: int) -> EmbeddingTables:
    """Return an embedding as it was trained, without what `for_any_basket` added."""
    if tables.gains is None or tables.distances is None or tables.repeats is None:
        return tables
    return replace(
        tables,
        distances=tables.distances[:memory],
        repeats=tables.repeats[:memory],
        gains=tables.gains[:memory],
    )


def affordable_questions(item_count: int) -> int:
    """Return the most events to fit the weights to."""
    return int(np.clip(MOST_SCORES // item_count, *QUESTION_RANGE))


def with_some_shortened(queries: Queries, rng: np.random.Generator) -> Queries:
    """Cut a share of the histories to their last few items."""
    assert queries.history is not None
    is_shortened = rng.random(len(queries)) < SHORTENED_SHARE
    depths = np.where(is_shortened, rng.integers(MOST_SHORTENED + 1, size=len(queries)), MOST_MEMORY)
    is_kept = np.arange(queries.history.shape[1]) < depths[:, None]
    return replace(queries, history=np.where(is_kept, queries.history, -1))


@dataclass(frozen=True)
class _Candidates:
    """A sample of each event's items, from which its softmax is estimated. An event's lie together.

    Attributes:
        event: The event that each candidate is for.
        parts: The value of each part of the score, with shape (candidates, weights).
        log_counts: The logarithm of the number of items that each stands for.
        is_answer: Whether it is the item that came.
    """

    event: Ints
    parts: Floats
    log_counts: Floats
    is_answer: Bools


def _candidates(
    tables: EmbeddingTables,
    plays: Floats,
    links: Links,
    queries: Queries,
    answers: Ints,
    seen: Sets | None,
    rng: np.random.Generator,
) -> _Candidates:
    """Draw the candidates of each event. Its answer is always one, and nothing that was `seen` is."""
    size = len(plays)
    kinds = len(links.kinds)
    log_plays = _log_plays(plays, size)
    columns: list[tuple[Ints, Floats, Floats, Bools]] = []
    for block in blocks(len(queries), size):
        rows = np.arange(block.stop - block.start)
        scores = tables.scores(queries[block], None)
        signals = links.signals(queries[block].played).toarray().reshape(len(rows), kinds, size)
        rough = softmax(scores + np.log1p(signals.max(axis=1).clip(min=0) / KNEES[-1]))[0]
        inclusion = (LIKELY_ITEMS * rough + np.float32(RANDOM_ITEMS / size)).clip(max=1)
        if seen is not None:
            passed_over = seen[block]
            inclusion[passed_over.owners(), passed_over.codes] = 0
        inclusion[rows, answers[block]] = 1
        event, item = np.nonzero(rng.random(inclusion.shape, np.float32) < inclusion)
        linked = responses(signals[event, :, item]).reshape(len(event), -1)
        parts = np.column_stack([scores[event, item], log_plays[item], linked])
        columns.append(
            (block.start + event, parts, -np.log(inclusion[event, item]), item == answers[block][event])
        )
    return _Candidates(*map(np.concatenate, zip(*columns, strict=True)))


def fit_blend(
    tables: EmbeddingTables,
    plays: Floats,
    links: Links,
    queries: Queries,
    answers: Ints,
    seen: Sets | None,
    rng: np.random.Generator,
) -> Blend:
    """Fit the weights to some events that neither the embedding nor the links have learned from.

    Args:
        tables: The embedding.
        plays: The number of events of each item.
        links: The links.
        queries: What came before each event. With none, the embedding is taken alone.
        answers: The item of each event.
        seen: The items that are passed over in each event, if any are.
        rng: The source of the candidates.
    """
    alone = np.append(1.0, np.zeros(1 + links.weights.size))
    if not len(queries):
        return _blend_of(alone)
    candidates = _candidates(tables, plays, links, queries, answers, seen, rng)
    event = candidates.event
    starts = np.searchsorted(event, np.arange(len(queries)))
    # Measured from its answer's, no candidate's score is far above 0.
    parts = candidates.parts - candidates.parts[candidates.is_answer][event]

    def loss(shift: Floats) -> tuple[float, Floats]:
        scores = parts @ (alone + shift).astype(np.float32) + candidates.log_counts
        peaks = np.maximum.reduceat(scores, starts)
        odds = np.exp((scores - peaks[event]).clip(min=-60))
        totals = np.add.reduceat(odds, starts)
        return float((peaks + np.log(totals)).sum(dtype=float)), ((odds / totals[event]) @ parts).astype(
            float
        )

    curvature = len(queries) * parts.var(axis=0).astype(float)
    return _blend_of(alone + minimise(loss, np.zeros(len(alone)), PENALTY, curvature))


def _blend_of(weights: Floats) -> Blend:
    by_kind = weights[2:].reshape(-1, len(KNEES)).astype(np.float32)
    return Blend(max(float(weights[0]), LEAST_EMBEDDING_WEIGHT), float(weights[1]), by_kind)
