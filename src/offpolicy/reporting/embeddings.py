"""The report's sections for an embedding policy."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from offpolicy.data.ids import Ids
from offpolicy.logs.batches.rows import Contexts
from offpolicy.policies.embedding import EmbeddingScorer, stream
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.reporting import plots, wording
from offpolicy.reporting.sections import Fold, Plot, Section, note
from offpolicy.reporting.summary import Grid, Sentence

MAPPED_ITEMS = 300
LISTED_ITEMS, LISTED_SCORES, NEXT_ITEMS = 3_000, 100_000_000, 5
"""In the index, which must leave the page small and quick to make."""
UNJUDGED_STREAMS = (
    "These only illustrate the policy. A stream has no request's eligible actions and plays nothing twice, "
    "so the verdict does not cover it."
)


def _after(policy: StochasticPolicy, codes: np.ndarray) -> Contexts:
    return Contexts(np.arange(len(codes)), item=Ids(codes, policy.actions))


def _index(policy: StochasticPolicy, favourites: np.ndarray) -> Section:
    codes = favourites[: min(LISTED_ITEMS, LISTED_SCORES // len(policy.actions))]
    following: dict[str, list[str]] = {policy.actions[code]: [] for code in codes}
    for picks in policy.top(_after(policy, codes), NEXT_ITEMS):
        for row, action in zip(picks.rows, picks.actions.to_pylist(), strict=True):
            following[policy.actions[codes[row]]].append(wording.shortened(action))

    def initial(name: str) -> str:
        return name[0].upper() if name[0].isalpha() and name[0].isascii() else "Other"

    ordered = sorted(following, key=lambda name: (initial(name) == "Other", initial(name), name.casefold()))
    folds = [
        Fold(
            letter,
            Grid(
                ["after", "its first choices"],
                "ll",
                [[wording.shortened(name, 120), " · ".join(following[name])] for name in names],
            ),
        )
        for letter, names in groupby(ordered, initial)
    ]
    some = (
        ""
        if len(codes) == len(policy.actions)
        else f" These are its {len(codes):,} favourite items; `offpolicy stream` knows them all."
    )
    if policy.schema.features or policy.schema.history:
        some += " These choices are for a listener of whom nothing else is known."
    return Section("Look up an item", [note(f"Open a letter, or use your browser's search.{some}"), *folds])


def of_embedding(policy: StochasticPolicy) -> Iterator[Section]:
    if not isinstance(scorer := policy.scorer, EmbeddingScorer):
        return
    vectors = next(iter(scorer.vectors.values()))[:-1]
    favourites = np.argsort(-scorer.tables.bias[:-1], kind="stable")
    shown = favourites[np.asarray(vectors.any(axis=1))[favourites]][:MAPPED_ITEMS]
    if len(shown) >= 5 and vectors.shape[1] >= 2:
        names = [scorer.actions[code] for code in shown]
        caption = f"The policy's {len(shown)} favourite items. Those with similar vectors lie close together."
        yield Section("Map of the items", [Plot(plots.item_map(names, _flattened(vectors[shown])), caption)])
    rng = np.random.default_rng(0)
    streams = []
    for code in favourites[:40:10]:
        played = stream(policy, _after(policy, np.array([code])), 8, rng)
        streams.append([wording.shortened(scorer.actions[code]), " → ".join(map(wording.shortened, played))])
    yield Section("Sample streams", [Sentence(UNJUDGED_STREAMS), Grid(["after", "it plays"], "ll", streams)])
    yield _index(policy, favourites)


def _flattened(vectors: np.ndarray) -> np.ndarray:
    if vectors.shape[1] == 2:
        return vectors
    from sklearn.manifold import TSNE

    flatten = TSNE(
        perplexity=min(20, len(vectors) / 3), metric="cosine", max_iter=400, init="random", random_state=0
    )
    return np.asarray(flatten.fit_transform(vectors))
