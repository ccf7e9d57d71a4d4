"""From playlists to a log of simulated listens (+1) and skips (-1).

Listeners' tastes come from one half of the playlists; the other half is handed back as demos. So the
demos tell something of the tastes, as real ones would, but are not their source.
"""

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.sparse.linalg import svds
from scipy.special import expit

from offpolicy.actions.choice import draw
from offpolicy.data.arrays import Floats, Ints, Table
from offpolicy.data.ids import Sets, Vocabulary
from offpolicy.errors import require
from offpolicy.logs.demos import DemoData
from offpolicy.simulation import truth
from offpolicy.simulation.made import Simulated

OFFERS = 30
TASTES = 16
"""Directions in which items differ, to a listener."""
MOST_ITEMS = 20_000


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


def simulate_radio(playlists: DemoData, rows: int, items: int, seed: int) -> tuple[Simulated, Table]:
    """The simulation, and the demos as a table of `sequence,item`."""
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
    offers = np.empty((size, width), np.int32)
    for code in range(size):
        luck = popularity / rng.exponential(size=size)
        luck[code] = np.inf
        offers[code] = np.argpartition(-luck, width - 1)[:width]
    logger = popularity[offers] / popularity[offers].sum(axis=1, keepdims=True)
    playing = popularity / popularity.sum()

    # Likings that no playlist shows are added to the taste, and nobody likes a repeat.
    again, similar = offers == np.arange(size)[:, None], np.einsum("id,ikd->ik", tastes, tastes[offers])
    similar = (similar - similar[~again].mean()) / (similar[~again].std() + 1e-9)
    listen = expit(np.where(again, -2, 1.5 * similar + 0.7 * rng.normal(size=size)[offers]))

    item = rng.choice(size, rows, p=playing)
    slot = draw(logger[item], rng.random((rows, 1)))[:, 0]
    eligible = Sets(np.arange(size + 1) * width, offers.ravel(), names)
    lists = pa.ListArray.from_arrays(eligible.offsets.astype(np.int32), names.names.take(eligible.codes))
    log = {
        "item": names.names.take(item),
        "action": names.names.take(offers[item, slot]),
        "reward": np.where(rng.random(rows) < listen[item, slot], 1, -1),
        "propensity": logger[item, slot],
        "eligible": lists.take(item),
    }
    owners = eligible.owners()
    answers = {
        "item": names.names.take(owners),
        "action": names.names.take(eligible.codes),
        truth.REWARD: 2 * listen.ravel() - 1,
        truth.SHARE: playing[owners],
        "eligible": lists.take(owners),
    }
    value = float(playing @ (logger * (2 * listen - 1)).sum(axis=1))
    return Simulated(pa.table(log), pa.table(answers), {"log": value}), _sequences(playlists, ~hidden)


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
