"""From playlists to a log of simulated listens (+1) and skips (-1).

Listeners' tastes come from one half of the playlists; the other half is handed back as demos. So the
demos tell something of the tastes, as real ones would, but are not their source.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.sparse.linalg import svds
from scipy.special import expit

from offpolicy.actions.choice import draw
from offpolicy.data.arrays import Column, Floats, Ints, Table
from offpolicy.data.ids import Vocabulary
from offpolicy.errors import require
from offpolicy.logs.loading.demos import DemoData
from offpolicy.simulation import truth
from offpolicy.simulation.made import Simulated

OFFERS = 30
TASTES = 16
"""Directions in which items differ, to a listener."""
MOST_ITEMS = 20_000
LIKENESS, OWN_APPEAL, REPEAT = 1.5, 0.7, -2
"""In log-odds of a listen: a standard deviation of likeness, one of an item's own appeal, and a repeat."""
REGIONS, REMEMBERED = ("north", "east", "south", "west"), 3
JUDGED_LISTENERS = 2_000
"""In the truth. A true value is then that of the whole population to about 0.01."""


def made_up_playlists(rng: np.random.Generator, size: int = 30, count: int = 1_500) -> list[list[str]]:
    """Each keeps to one genre, with now and then a song from the next."""
    genres = ("blues", "jazz", "soul", "disco", "house", "punk", "rock", "folk")
    popular = 1 / np.arange(3, size + 3)
    genre = (rng.integers(len(genres), size=(count, 1)) + (rng.random((count, 20)) < 0.15)) % len(genres)
    song = rng.choice(size, genre.shape, p=popular / popular.sum())
    return [
        [f"{genres[g]}-{s + 1:02}" for g, s in zip(*one, strict=True)]
        for one in zip(genre, song, strict=True)
    ]


def _tastes(context: Ints, action: Ints, size: int, rng: np.random.Generator) -> Floats:
    """Unit vectors: the leading directions of how much more often than chance items are neighbours."""
    counts = sparse.coo_array((np.ones(len(context)), (context, action)), (size, size)).tocsr()
    together = (counts + counts.T).tocoo()
    plays = together.sum(axis=1)
    together.data = np.log1p(together.data * plays.sum() / (plays[together.row] * plays[together.col]))
    left, strengths, _ = svds(together.tocsr(), min(TASTES, size // 3), v0=rng.random(size))
    points = left * strengths
    points -= points.mean(axis=0)
    return np.asarray(points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-9))


@dataclass(frozen=True)
class Moments:
    """Each is an item that is playing and, if listeners differ, what is known of one."""

    item: Ints
    listen: Floats
    """Moments × offers: the chance of one."""
    known: Mapping[str, Column]

    def __getitem__(self, rows: Ints) -> "Moments":
        return Moments(
            self.item[rows], self.listen[rows], {name: one.take(rows) for name, one in self.known.items()}
        )


@dataclass(frozen=True)
class Station:
    names: Vocabulary
    playing: Floats
    tastes: Floats
    eligible: Ints
    """Items × offers, as are the two below."""
    logger: Floats
    log_odds: Floats
    """Of a listen, where only the current item matters."""

    def every_item(self) -> Moments:
        return Moments(np.arange(len(self.eligible)), expit(self.log_odds), {})

    def listeners(self, count: int, favourites: Ints, rng: np.random.Generator) -> Moments:
        """Each also likes what resembles the items before, and the favourite of their region."""
        played = rng.choice(len(self.eligible), (count, REMEMBERED + 1), p=self.playing)
        history, item, region = played[:, :-1], played[:, -1], rng.integers(len(REGIONS), size=count)
        mood = self.tastes[history].sum(axis=1) / np.sqrt(REMEMBERED) + self.tastes[favourites[region]]
        eligible = self.eligible[item]
        likeness = np.column_stack([np.einsum("nd,nd->n", mood, self.tastes[one]) for one in eligible.T])
        log_odds = self.log_odds[item] + LIKENESS * np.sqrt(self.tastes.shape[1]) / 2 * likeness
        again = np.any([eligible == one[:, None] for one in played.T], axis=0)
        before = pa.FixedSizeListArray.from_arrays(self.names.names.take(history.ravel()), REMEMBERED)
        known = {"history": before.cast(pa.list_(pa.string())), "region": pa.array(REGIONS).take(region)}
        return Moments(item, expit(np.where(again, REPEAT, log_odds)), known)

    def _contexts(self, moments: Moments) -> dict[str, Column]:
        return {"item": self.names.names.take(moments.item), **moments.known}

    def _eligible(self, item: Ints) -> Column:
        lists = pa.FixedSizeListArray.from_arrays(
            self.names.names.take(self.eligible.ravel()), self.eligible.shape[1]
        )
        return lists.cast(pa.list_(pa.string())).take(item)

    def log(self, moments: Moments, rng: np.random.Generator) -> Table:
        item, rows = moments.item, len(moments.item)
        slot = draw(self.logger[item], rng.random((rows, 1)))[:, 0]
        decisions = {
            "action": self.names.names.take(self.eligible[item, slot]),
            "reward": np.where(rng.random(rows) < moments.listen[np.arange(rows), slot], 1, -1),
            "propensity": self.logger[item, slot],
            "eligible": self._eligible(item),
        }
        return pa.table(self._contexts(moments) | decisions)

    def truth(self, moments: Moments, shares: Floats) -> Table:
        owners = np.repeat(np.arange(len(shares)), self.eligible.shape[1])
        answers = {
            "action": self.names.names.take(self.eligible[moments.item].ravel()),
            truth.REWARD: 2 * moments.listen.ravel() - 1,
            truth.SHARE: shares[owners],
            "eligible": self._eligible(moments.item[owners]),
        }
        return pa.table({name: one.take(owners) for name, one in self._contexts(moments).items()} | answers)


def simulate_radio(
    playlists: DemoData, rows: int, items: int, seed: int, listeners: bool = False
) -> tuple[Simulated, Table]:
    """The simulation, and the demos as a table of `sequence,item`.

    With `listeners`, a liking also depends on the columns `history` and `region`.
    """
    require(10 <= items <= MOST_ITEMS, f"--items must be from 10 to {MOST_ITEMS:,}.")
    rng = np.random.default_rng(seed)
    hidden = (rng.permutation(playlists.sequence.max() + 1) % 2 == 0)[playlists.sequence]
    plays = np.bincount(playlists.action[hidden], minlength=len(playlists.items))
    chosen = np.argsort(-plays, kind="stable")[: min(items, np.count_nonzero(plays))]
    size, plays, names = len(chosen), plays[chosen], Vocabulary(playlists.items.names.take(chosen))
    context, action = (
        names.translate(playlists.items, ids[hidden]) for ids in (playlists.context, playlists.action)
    )
    known = (context >= 0) & (action >= 0)
    require(
        size >= 10 and known.any() and not hidden.all(),
        "There are too few playlists or items to simulate a radio from. "
        "Give at least 10 items in 2 playlists.",
    )
    tastes = _tastes(context[known], action[known], size, rng)

    # The logger knows popularity and nothing else. It always offers to play the same item again.
    width, popularity = min(OFFERS, size), np.sqrt(plays)
    eligible = np.empty((size, width), np.int32)
    for code in range(size):
        luck = popularity / rng.exponential(size=size)
        luck[code] = np.inf
        eligible[code] = np.argpartition(-luck, width - 1)[:width]
    logger = popularity[eligible] / popularity[eligible].sum(axis=1, keepdims=True)
    playing = popularity / popularity.sum()

    # Likings that no playlist shows are added to the taste, and nobody likes a repeat.
    again, similar = eligible == np.arange(size)[:, None], np.einsum("id,ikd->ik", tastes, tastes[eligible])
    similar = (similar - similar[~again].mean()) / (similar[~again].std() + 1e-9)
    log_odds = np.where(again, REPEAT, LIKENESS * similar + OWN_APPEAL * rng.normal(size=size)[eligible])

    station = Station(names, playing, tastes, eligible, logger, log_odds)
    if listeners:
        favourites = rng.choice(size, len(REGIONS), replace=False, p=playing)
        logged, judged = (station.listeners(count, favourites, rng) for count in (rows, JUDGED_LISTENERS))
        shares = np.full(JUDGED_LISTENERS, 1 / JUDGED_LISTENERS)
    else:
        judged, shares = station.every_item(), playing
        logged = judged[rng.choice(size, rows, p=playing)]
    value = float(shares @ (logger[judged.item] * (2 * judged.listen - 1)).sum(axis=1))
    made = Simulated(station.log(logged, rng), station.truth(judged, shares), {"log": value})
    return made, _sequences(playlists, ~hidden)


def _sequences(playlists: DemoData, kept: Ints) -> Table:
    sequence, context, action = playlists.sequence[kept], playlists.context[kept], playlists.action[kept]
    starts = np.flatnonzero(np.diff(sequence, prepend=-1))
    played = np.insert(action, starts, context[starts])
    return pa.table(
        {
            "sequence": np.insert(sequence, starts, sequence[starts]),
            "item": playlists.items.names.take(played),
        }
    )
