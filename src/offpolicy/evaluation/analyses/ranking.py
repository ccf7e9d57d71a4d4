"""How well a policy ranks the item that people chose next: its hit rate and NDCG, beside plain counting.

These figures say how well it predicts what people did. They are no verdict on what showing it would earn.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy

from offpolicy.data.arrays import Bools, Floats, Ints, blocks
from offpolicy.data.ids import Sets, Vocabulary
from offpolicy.data.notices import Notice
from offpolicy.evaluation.intervals.confidence import student_critical_value
from offpolicy.logs.batches.interactions import Interactions
from offpolicy.logs.batches.rows import Contexts
from offpolicy.models.scoring.embedding import Queries
from offpolicy.models.scoring.links import LEAST_WEIGHT
from offpolicy.policies.embedding import EmbeddingScorer, seen_items
from offpolicy.policies.policy import StochasticPolicy

TOP = 10
"""The length of the list that is judged."""
QUESTION_RANGE = (500, 5_000)
"""The bounds on the number of events that are asked about, where there are that many."""
MOST_SCORES = 100_000_000
"""The budget of events × items, within those bounds."""
CO_OCCURRENCE = "together"
"""The kind of link that holds how often two items came close together."""
RECENT = 10
"""The baselines are also tried without this many of the latest items, and the better way counts."""


@dataclass(frozen=True)
class RankingQuality:
    """How well one model's top 10 foretells the next item, or a basket's missing one.

    Attributes:
        hit_rate: The share of the events whose item is in the top 10.
        hit_rate_interval: Its confidence interval, clustered by sequence or basket. None if there is but one.
        ndcg: The mean of 1 / log₂(1 + rank), with 0 for an item outside the top 10.
        ndcg_interval: Its confidence interval, likewise.
    """

    hit_rate: float
    hit_rate_interval: tuple[float, float] | None
    ndcg: float
    ndcg_interval: tuple[float, float] | None


@dataclass(frozen=True, repr=False)
class RankedEvents:
    """How well a policy ranks the items of some interactions.

    Attributes:
        ranking: The figures of the `policy`, of `neighbours` (co-occurrence counts) and of `popularity`.
            The last two were counted on what the policy learned from.
        events: The number of events that were asked about.
        level: The confidence level of the intervals.
        warnings: Anything that may mislead.
    """

    ranking: dict[str, RankingQuality]
    events: int
    level: float
    warnings: list[Notice]


@dataclass(frozen=True)
class Questions:
    """Events whose items are to be foretold from what came before them.

    Attributes:
        contexts: What came before each event. A row's `number` is its sequence or basket.
        answers: The code of each event's item, or -1 for one that no model knows and so all miss.
    """

    contexts: Contexts
    answers: Ints

    @staticmethod
    def of(
        interactions: Interactions, is_asked: Bools, items: Vocabulary, most: int, rng: np.random.Generator
    ) -> "Questions":
        """Ask about at most `most` of the marked events, at random. A basket hides its last item only."""
        owner = interactions.owner
        is_last = interactions.place == interactions.sizes[owner] - 1
        can_be_asked = (interactions.place > 0) & (is_last | ~interactions.is_basket[owner])
        events = np.flatnonzero(is_asked & can_be_asked)
        events = np.sort(rng.choice(events, min(most, len(events)), replace=False))
        codes = interactions.item.into(items).codes
        known_before = np.append(0, np.cumsum(codes >= 0))
        lengths = known_before[events] - known_before[interactions.offsets[owner[events]]]
        return Questions(interactions.known_to(items).contexts(owner[events], lengths), codes[events])

    def __len__(self) -> int:
        return len(self.answers)


def affordable_questions(item_count: int) -> int:
    """Return the most events to ask about, when each takes a score for every one of so many items."""
    return int(np.clip(MOST_SCORES // item_count, *QUESTION_RANGE))


def measure(policy: StochasticPolicy, questions: Questions, level: float) -> dict[str, RankingQuality]:
    """Rank every item for each question: by the policy and, if it kept its counts, by the two baselines."""
    scorer = policy.scorer
    assert isinstance(scorer, EmbeddingScorer)
    sequence = questions.contexts.number
    qualities = {"policy": _quality(_policy_ranks(policy, questions), sequence, level)}
    if scorer.training is None:
        return qualities

    passed_over = _ways_to_pass_over(scorer, questions.contexts)
    queries = scorer.queries(questions.contexts)
    for name, score_rows in _baselines(scorer, queries):
        ranks = np.zeros((len(passed_over), len(questions)))
        for rows in blocks(len(questions), len(scorer.items)):
            scores = score_rows(rows)
            for way, items in enumerate(passed_over):  # each way passes over more than the one before
                left_out = items[rows]
                is_counted = left_out.codes < scores.shape[1]
                scores[left_out.owners()[is_counted], left_out.codes[is_counted]] = -np.inf
                ranks[way, rows] = _ranks(scores, questions.answers[rows])
        tried = [_quality(by_way, sequence, level) for by_way in ranks]
        qualities[name] = max([*tried, qualities.get(name, tried[0])], key=lambda quality: quality.ndcg)
    return qualities


def _ranks(scores: Floats, slots: Ints) -> Floats:
    """Return how many scores are above that of each row's slot, with ties as a half; infinity for no slot."""
    has_slot = (slots >= 0) & (slots < scores.shape[1])
    own = scores[np.arange(len(scores)), np.where(has_slot, slots, 0), None]
    ranks = (np.count_nonzero(scores > own, axis=1) + np.count_nonzero(scores >= own, axis=1) - 1) / 2
    return np.where(has_slot & (own[:, 0] > -np.inf), ranks, np.inf)


def _policy_ranks(policy: StochasticPolicy, questions: Questions) -> Floats:
    """Return the rank of each answer among all that the policy may choose, from 0."""
    ranks = np.zeros(len(questions))
    for run in policy.runs(questions.contexts):
        for rows, distribution in run:
            slots = questions.answers[rows]
            if distribution.eligible is not None:
                is_answer = (distribution.eligible == slots[:, None]) & (slots[:, None] >= 0)
                slots = np.where(is_answer.any(axis=1), is_answer.argmax(axis=1), -1)
            ranks[rows] = _ranks(distribution.scores, slots)
    return ranks


def _ways_to_pass_over(scorer: EmbeddingScorer, contexts: Contexts) -> list[Sets]:
    """Return the items that a baseline leaves out: as the policy does, or else none and then the latest."""
    if scorer.skips_seen:
        return [seen_items(contexts)]
    recent = scorer.queries(contexts).played[:, :RECENT]
    rows = np.repeat(np.arange(len(recent)), recent.shape[1])
    nothing = Sets.from_pairs(len(recent), rows[:0], rows[:0], scorer.items)
    return [nothing, Sets.from_pairs(len(recent), rows, recent.ravel(), scorer.items)]


def _baselines(scorer: EmbeddingScorer, queries: Queries) -> Iterator[tuple[str, Callable[[slice], Floats]]]:
    """Yield each variant of a baseline by name, as a function from some rows to every counted item's score.

    Neighbours sums the cosine between an item and each played one, which counts less the older it is. For a
    sequence it is also tried with the last item alone. Items with no link follow by popularity.
    """
    links = scorer.tables.links
    assert links is not None and scorer.training is not None
    plays = scorer.training.plays.astype(np.float32)
    # A link from i to j has the strength count / (plays of i × √(plays of j)), up to a constant.
    cosines = scipy.sparse.diags_array(np.sqrt(plays)) @ links.table_of(CO_OCCURRENCE)
    tie_breaker = plays * np.float32(1e-9 / plays.max())
    played = queries.played

    def neighbours(weights: Floats, rows: slice) -> Floats:
        codes = played[rows]
        owners, distances = np.nonzero((codes >= 0) & (codes < len(plays)) & (weights >= LEAST_WEIGHT))
        cells = (owners, codes[owners, distances])
        bags = scipy.sparse.csr_array((weights[distances], cells), (len(codes), len(plays)))
        return np.asarray((bags @ cosines).toarray() + tie_breaker)

    fade = links.fades[links.kinds.index(CO_OCCURRENCE)]
    for factor in (fade,) if scorer.is_unordered else (fade, 0.0):
        yield "neighbours", partial(neighbours, (factor ** np.arange(played.shape[1])).astype(np.float32))
    yield "popularity", lambda rows: np.tile(plays, (len(played[rows]), 1))


def _quality(ranks: Floats, sequence: Ints, level: float) -> RankingQuality:
    """Turn each event's rank, from 0, into the two figures."""
    is_hit = ranks < TOP
    gains = is_hit / np.log2(ranks.clip(max=TOP) + 2)
    return RankingQuality(
        hit_rate=float(is_hit.mean()),
        hit_rate_interval=_interval(is_hit.astype(float), sequence, level),
        ndcg=float(gains.mean()),
        ndcg_interval=_interval(gains, sequence, level),
    )


def _interval(values: Floats, sequence: Ints, level: float) -> tuple[float, float] | None:
    """Return a confidence interval for the mean of values from 0 to 1, clustered by sequence.

    It is Wilson's, at the size of a sample of hits and misses that would have the same standard error. So it
    stays between 0 and 1, and keeps a width when every event is a hit or every one a miss.
    """
    _, cluster = np.unique(sequence, return_inverse=True)
    clusters = int(cluster.max()) + 1
    if clusters < 2:
        return None
    mean = float(values.mean())
    deviations = np.bincount(cluster, values - mean)
    variance = float(deviations @ deviations) / len(values) ** 2 * clusters / (clusters - 1)
    size = mean * (1 - mean) / variance if variance > 1e-15 else clusters
    pull = student_critical_value(clusters - 1, (1 - level) / 2) ** 2 / size
    centre = (mean + pull / 2) / (1 + pull)
    half_width = float(np.sqrt(pull * mean * (1 - mean) + pull**2 / 4)) / (1 + pull)
    return max(centre - half_width, 0.0), min(centre + half_width, 1.0)
