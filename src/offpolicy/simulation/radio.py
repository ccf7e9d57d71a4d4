"""Turn playlists into a log of simulated listens (+1) and skips (-1).

The listeners' tastes come from one half of the playlists, and the other half is handed back as demos. So
the demos tell something of the tastes, as real ones would, but are not their source.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.sparse.linalg import svds
from scipy.special import expit

from offpolicy.actions.choice import draw
from offpolicy.data.arrays import Bools, Column, Floats, Ints, Table
from offpolicy.data.ids import Vocabulary
from offpolicy.errors import require
from offpolicy.logs.loading.demos import DemoData
from offpolicy.simulation import truth
from offpolicy.simulation.made import Simulated

ELIGIBLE_ITEMS = 30
"""How many items may follow each item."""
TASTE_DIMENSIONS = 16
"""In how many directions items differ, to a listener."""
MOST_ITEMS = 20_000
SIMILARITY_EFFECT = 1.5
"""What one standard deviation of similarity to the current item adds to the log-odds of a listen."""
ITEM_EFFECT = 0.7
"""The standard deviation of an item's main effect on those log-odds."""
REPEAT_LOG_ODDS = -2
"""The log-odds of a listen to an item that has just been played."""
REGIONS = ("north", "east", "south", "west")
HISTORY_LENGTH = 3
"""How many items before the current one a listener's taste depends on."""
TRUTH_LISTENERS = 2_000
"""How many listeners the truth has. A true value is then that of the whole population to about 0.01."""


def made_up_playlists(rng: np.random.Generator, size: int = 30, count: int = 1_500) -> list[list[str]]:
    """Make up `count` playlists of 20 songs, from eight genres with `size` songs each.

    A playlist keeps to one genre, with now and then a song from the next.
    """
    genre_names = ("blues", "jazz", "soul", "disco", "house", "punk", "rock", "folk")
    popularity = 1 / np.arange(3, size + 3)
    main_genre = rng.integers(len(genre_names), size=(count, 1))
    strays = rng.random((count, 20)) < 0.15
    genres = (main_genre + strays) % len(genre_names)
    songs = rng.choice(size, genres.shape, p=popularity / popularity.sum())
    playlists = []
    for its_genres, its_songs in zip(genres, songs, strict=True):
        pairs = zip(its_genres, its_songs, strict=True)
        playlists.append([f"{genre_names[genre]}-{song + 1:02}" for genre, song in pairs])
    return playlists


def _taste_vectors(context: Ints, action: Ints, size: int, rng: np.random.Generator) -> Floats:
    """Embed `size` items as unit vectors, from pairs of an item and the next.

    The vectors are the leading singular vectors of a smoothed pointwise mutual information of neighbours.
    """
    counts = sparse.coo_array((np.ones(len(context)), (context, action)), (size, size)).tocsr()
    together = (counts + counts.T).tocoo()
    plays = together.sum(axis=1)
    together.data = np.log1p(together.data * plays.sum() / (plays[together.row] * plays[together.col]))
    directions, strengths, _ = svds(together.tocsr(), min(TASTE_DIMENSIONS, size // 3), v0=rng.random(size))
    points = directions * strengths
    points -= points.mean(axis=0)
    return np.asarray(points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-9))


@dataclass(frozen=True)
class ListeningContexts:
    """Contexts in which the radio must choose the next item.

    Attributes:
        item: The code of the item that is playing.
        listen_probability: The probability of a listen to each eligible item, by context and item.
        features: What else is known of the listener, by column.
    """

    item: Ints
    listen_probability: Floats
    features: Mapping[str, Column]

    def __getitem__(self, rows: Ints) -> "ListeningContexts":
        features = {name: cells.take(rows) for name, cells in self.features.items()}
        return ListeningContexts(self.item[rows], self.listen_probability[rows], features)


@dataclass(frozen=True)
class Station:
    """A simulated radio station, with its logging policy and its listeners' tastes.

    Attributes:
        items: The items' ids.
        playing: The probability that each item is the one that is playing.
        tastes: Each item's unit vector.
        eligible: The codes of the items that may follow each item, with shape (items, eligible).
        logger: The logger's probability of each of those, with the same shape.
        log_odds: The log-odds of a listen to each of those, where only the current item matters.
    """

    items: Vocabulary
    playing: Floats
    tastes: Floats
    eligible: Ints
    logger: Floats
    log_odds: Floats

    @staticmethod
    def of(items: Vocabulary, plays: Ints, tastes: Floats, rng: np.random.Generator) -> "Station":
        """Make a station whose logger knows the items' popularity and nothing else."""
        size = len(items)
        width = min(ELIGIBLE_ITEMS, size)
        popularity = np.sqrt(plays)
        eligible = np.empty((size, width), np.int32)
        for code in range(size):
            priority = popularity / rng.exponential(size=size)
            priority[code] = np.inf  # playing the same item again is always eligible
            eligible[code] = np.argpartition(-priority, width - 1)[:width]
        logger = popularity[eligible] / popularity[eligible].sum(axis=1, keepdims=True)

        # Each item has a main effect that no playlist shows, and nobody likes a repeat.
        is_repeat = eligible == np.arange(size)[:, None]
        similarity = np.einsum("id,ikd->ik", tastes, tastes[eligible])
        similarity = (similarity - similarity[~is_repeat].mean()) / (similarity[~is_repeat].std() + 1e-9)
        log_odds = SIMILARITY_EFFECT * similarity + ITEM_EFFECT * rng.normal(size=size)[eligible]
        log_odds[is_repeat] = REPEAT_LOG_ODDS
        return Station(items, popularity / popularity.sum(), tastes, eligible, logger, log_odds)

    def every_item(self) -> ListeningContexts:
        """Return one context for each item, in which nothing else is known."""
        return ListeningContexts(np.arange(len(self.eligible)), expit(self.log_odds), {})

    def listeners(self, count: int, favourites: Ints, rng: np.random.Generator) -> ListeningContexts:
        """Draw listeners who also like what resembles their history, and their region's favourite item."""
        played = rng.choice(len(self.eligible), (count, HISTORY_LENGTH + 1), p=self.playing)
        history, item = played[:, :-1], played[:, -1]
        region = rng.integers(len(REGIONS), size=count)
        taste = self.tastes[history].sum(axis=1) / np.sqrt(HISTORY_LENGTH) + self.tastes[favourites[region]]
        eligible = self.eligible[item]
        similarity = np.column_stack(
            [np.einsum("nd,nd->n", taste, self.tastes[codes]) for codes in eligible.T]
        )
        log_odds = self.log_odds[item] + SIMILARITY_EFFECT * np.sqrt(self.tastes.shape[1]) / 2 * similarity
        is_repeat = np.any([eligible == codes[:, None] for codes in played.T], axis=0)
        log_odds[is_repeat] = REPEAT_LOG_ODDS
        features = {"history": self._id_lists(history), "region": pa.array(REGIONS).take(region)}
        return ListeningContexts(item, expit(log_odds), features)

    def _id_lists(self, codes: Ints) -> Column:
        """Turn each row of a table of codes into a list of ids."""
        lists = pa.FixedSizeListArray.from_arrays(self.items.names.take(codes.ravel()), codes.shape[1])
        return lists.cast(pa.list_(pa.string()))

    def _context_columns(self, contexts: ListeningContexts) -> dict[str, Column]:
        return {"item": self.items.names.take(contexts.item), **contexts.features}

    def log(self, contexts: ListeningContexts, rng: np.random.Generator) -> Table:
        """Let the logger choose in each context, and return the log of the listens and skips."""
        item = contexts.item
        rows = np.arange(len(item))
        choice = draw(self.logger[item], rng.random((len(rows), 1)))[:, 0]
        listened = rng.random(len(rows)) < contexts.listen_probability[rows, choice]
        decisions = {
            "action": self.items.names.take(self.eligible[item, choice]),
            "reward": np.where(listened, 1, -1),
            "propensity": self.logger[item, choice],
            "eligible": self._id_lists(self.eligible).take(item),
        }
        return pa.table(self._context_columns(contexts) | decisions)

    def truth(self, contexts: ListeningContexts, shares: Floats) -> Table:
        """Return the expected reward of each eligible item in each context. `shares` weigh the contexts."""
        owners = np.repeat(np.arange(len(shares)), self.eligible.shape[1])
        answers = {
            "action": self.items.names.take(self.eligible[contexts.item].ravel()),
            truth.REWARD: 2 * contexts.listen_probability.ravel() - 1,
            truth.SHARE: shares[owners],
            "eligible": self._id_lists(self.eligible).take(contexts.item[owners]),
        }
        return pa.table(self._context_columns(contexts[owners]) | answers)

    def logger_value(self, contexts: ListeningContexts, shares: Floats) -> float:
        """Return the logger's exact mean reward in these contexts."""
        rewards = 2 * contexts.listen_probability - 1
        return float(shares @ (self.logger[contexts.item] * rewards).sum(axis=1))


def _station_from(
    playlists: DemoData, is_hidden: Bools, most_items: int, rng: np.random.Generator
) -> Station:
    """Make a station of the most played items, with tastes that come from the hidden pairs."""
    plays = np.bincount(playlists.action[is_hidden], minlength=len(playlists.items))
    chosen = np.argsort(-plays, kind="stable")[: min(most_items, np.count_nonzero(plays))]
    items = Vocabulary(playlists.items.names.take(chosen))
    context = items.translate(playlists.items, playlists.context[is_hidden])
    action = items.translate(playlists.items, playlists.action[is_hidden])
    is_known = (context >= 0) & (action >= 0)
    require(
        len(items) >= 10 and is_known.any() and not is_hidden.all(),
        "There are too few playlists or items to simulate a radio from. "
        "Give at least 10 items in 2 playlists.",
    )
    tastes = _taste_vectors(context[is_known], action[is_known], len(items), rng)
    return Station.of(items, plays[chosen], tastes, rng)


def simulate_radio(
    playlists: DemoData, rows: int, items: int, seed: int, listeners: bool = False
) -> tuple[Simulated, Table]:
    """Simulate a radio's log from playlists.

    Args:
        playlists: The playlists, as pairs of an item and the next.
        rows: How many decisions the log has.
        items: How many of the most played items the radio has.
        seed: Fixes the split of the playlists and every draw.
        listeners: Whether a listen also depends on the columns `history` and `region`.

    Returns:
        The simulation, and the half of the playlists that are its demos, as a table of `sequence,item`.
    """
    require(10 <= items <= MOST_ITEMS, f"--items must be from 10 to {MOST_ITEMS:,}.")
    rng = np.random.default_rng(seed)
    is_hidden_playlist = rng.permutation(playlists.sequence.max() + 1) % 2 == 0
    is_hidden = is_hidden_playlist[playlists.sequence]
    station = _station_from(playlists, is_hidden, items, rng)
    size = len(station.items)
    if listeners:
        favourites = rng.choice(size, len(REGIONS), replace=False, p=station.playing)
        logged = station.listeners(rows, favourites, rng)
        kept_back = station.listeners(TRUTH_LISTENERS, favourites, rng)
        shares = np.full(TRUTH_LISTENERS, 1 / TRUTH_LISTENERS)
    else:
        kept_back = station.every_item()
        logged = kept_back[rng.choice(size, rows, p=station.playing)]
        shares = station.playing
    simulated = Simulated(
        log=station.log(logged, rng),
        truth=station.truth(kept_back, shares),
        loggers={"log": station.logger_value(kept_back, shares)},
    )
    return simulated, _as_sequences(playlists, ~is_hidden)


def _as_sequences(playlists: DemoData, is_kept: Bools) -> Table:
    """Turn the pairs of some playlists back into a table of `sequence,item`."""
    sequence = playlists.sequence[is_kept]
    starts = np.flatnonzero(np.diff(sequence, prepend=-1))
    first_items = playlists.context[is_kept][starts]
    played = np.insert(playlists.action[is_kept], starts, first_items)
    return pa.table(
        {
            "sequence": np.insert(sequence, starts, sequence[starts]),
            "item": playlists.items.names.take(played),
        }
    )
