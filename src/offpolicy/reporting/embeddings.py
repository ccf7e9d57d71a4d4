"""Compose the report's sections for a policy that is an embedding."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.ids import Ids
from offpolicy.evaluation.results import LogDescription
from offpolicy.logs.batches.rows import Contexts
from offpolicy.policies.embedding import EmbeddingScorer, stream
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.reporting import plots, wording
from offpolicy.reporting.sections import Fold, Plot, Section, note
from offpolicy.reporting.summary import Grid, Sentence

MAPPED_ITEMS = 300
"""The most items on the map."""
LISTED_ITEMS = 3_000
"""The most items in the index, which must leave the page small."""
LISTED_SCORES = 100_000_000
"""The most scores that are computed for the index, which must be quick to make."""
NEXT_ITEMS = 5
"""How many choices the index gives after each item."""
UNJUDGED_STREAMS = (
    "These only illustrate the policy. A stream has no request's eligible actions and plays nothing twice, "
    "so the verdict does not cover it."
)


def _contexts_after(policy: StochasticPolicy, codes: Ints) -> Contexts:
    """Return one context for each of these items, in which nothing else is known."""
    return Contexts(np.arange(len(codes)), item=Ids(codes, policy.actions))


def _initial(name: str) -> str:
    return name[0].upper() if name[0].isalpha() and name[0].isascii() else "Other"


def _index_section(policy: StochasticPolicy, favourites: Ints, about: LogDescription) -> Section:
    """List the policy's first choices after each of these items, up to a limit, under their initials."""
    codes = favourites[: min(LISTED_ITEMS, LISTED_SCORES // len(policy.actions))]
    choices: dict[str, list[str]] = {policy.actions[code]: [] for code in codes}
    for chosen in policy.top(_contexts_after(policy, codes), NEXT_ITEMS):
        for row, action in zip(chosen.rows, chosen.actions.to_pylist(), strict=True):
            choices[policy.actions[codes[row]]].append(wording.shortened(action))

    in_order = sorted(choices, key=lambda name: (_initial(name) == "Other", _initial(name), name.casefold()))
    folds = []
    for letter, names in groupby(in_order, _initial):
        rows = [[wording.shortened(name, 120), " · ".join(choices[name])] for name in names]
        folds.append(Fold(letter, Grid(["after", "its first choices"], "ll", rows)))

    text = "Open a letter, or use your browser's search."
    source = "that the policy knows" if about.items is None else "of the log"
    if len(codes) < len(favourites):
        text += f" These are its {len(codes):,} favourites among the {len(favourites):,} items {source}."
    else:
        text += f" These are all the {len(codes):,} items {source}."
    if about.positions > 1:
        text += " The choices are those for the top slot."
    if policy.schema.features or policy.schema.history:
        text += " These choices are for a listener of whom nothing else is known."
    return Section("What follows an item?", [note(text), *folds])


def _in_two_dimensions(vectors: Floats) -> Floats:
    """Project vectors onto a plane by t-SNE."""
    if vectors.shape[1] == 2:
        return vectors
    from sklearn.manifold import TSNE

    perplexity = min(20, len(vectors) / 3)
    tsne = TSNE(perplexity=perplexity, metric="cosine", max_iter=400, init="random", random_state=0)
    return np.asarray(tsne.fit_transform(vectors))


def _map_sections(scorer: EmbeddingScorer, favourites: Ints) -> Iterator[Section]:
    """Draw the favourite items that have a vector, if there are enough of them."""
    vectors = next(iter(scorer.vectors.values()))[:-1]  # the last row stands for unknown items
    has_vector = np.asarray(vectors.any(axis=1))
    shown = favourites[has_vector[favourites]][:MAPPED_ITEMS]
    if len(shown) >= 5 and vectors.shape[1] >= 2:
        svg = plots.item_map([scorer.actions[code] for code in shown], _in_two_dimensions(vectors[shown]))
        caption = f"The policy's {len(shown)} favourite items. Those with similar vectors lie close together."
        yield Section("Map of the items", [Plot(svg, caption)])


def _stream_section(policy: StochasticPolicy, favourites: Ints) -> Section:
    """Play eight items after each of four favourites."""
    rng = np.random.default_rng(0)
    rows = []
    for code in favourites[:40:10]:
        played = stream(policy, _contexts_after(policy, np.array([code])), 8, rng)
        rows.append([wording.shortened(policy.actions[code]), " → ".join(map(wording.shortened, played))])
    return Section("Sample streams", [Sentence(UNJUDGED_STREAMS), Grid(["after", "it plays"], "ll", rows)])


def _favourites(scorer: EmbeddingScorer, about: LogDescription) -> Ints:
    """Return the codes of the items that are worth showing, the policy's favourites first.

    With a log, those are the items that something followed in it, and then the others that it played. Demos
    may hold many more, which nobody will ask about.
    """
    codes = np.argsort(-scorer.tables.bias[:-1], kind="stable")
    if about.items is None or about.actions is None:
        return codes
    is_followed = np.isin(codes, scorer.actions.find(about.items.names))
    is_played = np.isin(codes, scorer.actions.find(about.actions.names))
    return np.concatenate([codes[is_followed], codes[is_played & ~is_followed]])


def embedding_sections(policy: StochasticPolicy, about: LogDescription) -> Iterator[Section]:
    """Compose a map of the items, sample streams and an index. Any other kind of policy gets none."""
    scorer = policy.scorer
    if isinstance(scorer, EmbeddingScorer):
        favourites = _favourites(scorer, about)
        yield from _map_sections(scorer, favourites)
        yield _stream_section(policy, favourites)
        yield _index_section(policy, favourites, about)
