"""Small simulated worlds whose truth is exact, and the outside data where it is present."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import offpolicy as op
from offpolicy.simulation.pages import simulate_amounts, simulate_slates

ROOT = Path(__file__).resolve().parents[1]
ACTIONS = np.array(["007", "NA", "c", "d"])
TASTE = np.array([[1.5, 0.0], [-1.5, 0.0], [0.0, 1.5], [0.0, -1.5]])


def shared(*parts):
    path = ROOT.parent.joinpath("shared", *parts)
    if not path.exists():
        pytest.skip(f"needs ../shared/{'/'.join(parts)}, which holds outside data")
    return path


def codes(result):
    return {warning.code for warning in result.warnings}


def covers(interval, truth):
    return interval is not None and interval[0] <= truth <= interval[1]


def shop_contexts(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2)).round(3)
    return pd.DataFrame({"x": x[:, 0], "y": x[:, 1], "city": rng.choice(["Oslo", "Lima", "Pune"], rows)})


def shop_rewards(contexts):
    """Each action's probability of a click."""
    return expit(contexts[["x", "y"]].to_numpy() @ TASTE.T - 0.5)


def shop_policy(contexts, skill):
    return 0.8 * softmax(skill * contexts[["x", "y"]].to_numpy() @ TASTE.T, axis=1) + 0.05


def choose(probabilities, rng):
    """Draws a column for each row."""
    return (probabilities.cumsum(axis=1)[:, :-1] < rng.random((len(probabilities), 1))).sum(axis=1)


def shop(rows=2000, seed=0, skills=(0.5, -0.5), balanced=False):
    """A log of loggers v0, v1 and so on, each as good as its skill."""
    rng, contexts, at = np.random.default_rng([seed, 1]), shop_contexts(rows, seed), np.arange(rows)
    tables = np.array([shop_policy(contexts, skill) for skill in skills])
    who = rng.integers(len(skills), size=rows)
    action = choose(tables[who, at], rng)
    return contexts.assign(
        action=ACTIONS[action],
        reward=rng.binomial(1, shop_rewards(contexts)[at, action]),
        propensity=tables[who, at, action],
        logger=[f"v{k}" for k in who],
        **{f"propensity_v{k}": table[at, action] for k, table in enumerate(tables) if balanced},
    )


def shop_target(table, skill=2.0):
    return shop_policy(table, skill)[np.arange(len(table)), pd.Index(ACTIONS).get_indexer(table["action"])]


def matrix(policy, contexts, names, **options):
    found = policy.probabilities(contexts, **options).to_pandas()
    table = found.pivot(index="row", columns="action", values="probability")
    return table.reindex(columns=names).fillna(0).to_numpy()


def shop_value(policy):
    """The loggers are worth about 0.56 and 0.28, and the best policy 0.73."""
    contexts = shop_contexts(2000, 99)
    return float((matrix(policy, contexts, ACTIONS) * shop_rewards(contexts)).sum(axis=1).mean())


def tags(rows=1500, seed=0):
    """Label sets: `a` is right where x > 0, `b` where y > 0. The loss counts wrong labels."""
    rng, contexts = np.random.default_rng([seed, 2]), shop_contexts(rows, seed)
    x = contexts[["x", "y"]].to_numpy()
    on = rng.random(x.shape) < expit(0.5 * x)
    return contexts.assign(
        action=["|".join(np.array(["a", "b"])[row]) for row in on],
        loss=(on != (x > 0)).sum(axis=1),
        propensity=expit(np.where(on, 0.5 * x, -0.5 * x)).prod(axis=1),
    )


def shop_slates(pages=600, seed=0):
    """Each page shows two of the shop's actions, chosen uniformly. The second is clicked half as often."""
    rng = np.random.default_rng([seed, 5])
    contexts = shop_contexts(pages, seed)
    page = np.repeat(np.arange(pages), 2)
    position = np.tile([1, 2], pages)
    action = rng.random((pages, len(ACTIONS))).argsort(axis=1)[:, :2].ravel()
    return contexts.iloc[page].assign(
        page=page,
        position=position,
        action=ACTIONS[action],
        reward=rng.binomial(1, shop_rewards(contexts)[page, action] / position),
        propensity=1 / (len(ACTIONS) + 1 - position),
    )


PRICE_RANGE = (10, 50)


def shop_prices(rows=600, seed=0):
    """Prices are uniform over their range, and the best is 30 + 8 x."""
    rng = np.random.default_rng([seed, 6])
    contexts = shop_contexts(rows, seed)
    price = rng.uniform(*PRICE_RANGE, rows)
    reward = rng.normal(-(((price - 30 - 8 * contexts["x"]) / 10) ** 2))
    return contexts.assign(action=price, reward=reward, propensity=1 / np.ptp(PRICE_RANGE))


SONGS = np.array([f"{genre}{k}" for genre in "abcdef" for k in range(10)])


def playlists(count=300, seed=0):
    """Each keeps to one of six genres, which an id's first letter names."""
    rng = np.random.default_rng(seed)
    return SONGS[10 * rng.integers(6, size=(count, 1)) + rng.integers(10, size=(count, 12))].tolist()


def radio(rows=600, seed=0):
    """Uniform choice; listeners like to stay in the genre."""
    rng = np.random.default_rng(seed)
    item, action = rng.integers(60, size=(2, rows))
    liked = rng.random(rows) < np.where(item // 10 == action // 10, 0.9, 0.1)
    return pd.DataFrame(
        {"item": SONGS[item], "action": SONGS[action], "reward": np.where(liked, 1, -1), "propensity": 1 / 60}
    )


def stays_in_genre(policy):
    best = policy.top({"item": SONGS})["action"].to_pylist()
    return np.mean([one[0] == song[0] for one, song in zip(best, SONGS, strict=True)])


GENRES = {"action": SONGS, "genre": [song[0] for song in SONGS]}


def listeners(rows, seed=0):
    """Each has heard three songs before the current one, and hails from the home of one genre."""
    rng = np.random.default_rng([seed, 3])
    played = SONGS[rng.integers(60, size=(rows, 4))]
    home, age = rng.choice(list("abcdef"), rows), rng.normal(40, 10, rows).round()
    return pd.DataFrame(
        {"item": played[:, 3], "history": list(map("|".join, played[:, :3])), "home": home, "age": age}
    )


def at_home(table):
    return table["action"].str[0] == table["home"]


def like_the_last_but_one(table):
    return table["action"].str[0] == table["history"].str[-2]


def listens(rows, *likings, seed=0, songs=SONGS):
    """Uniform choice; the probability of a listen is the mean of the likings, from 0.1 to 0.9."""
    rng = np.random.default_rng([seed, 4])
    table = listeners(rows, seed).assign(action=rng.choice(songs, rows), propensity=1 / len(songs))
    probability = 0.1 + 0.8 * np.mean([liking(table) for liking in likings], axis=0)
    return table.assign(reward=rng.binomial(1, probability))


FIXED = {"l2": 1e-3, "clip": 10.0, "variance_penalty": 1.0, "temperature": 1.0}
KINDS = (
    "linear",
    "trees",
    "blend",
    "described",
    "embedding",
    "reward embedding",
    "listener embedding",
    "label sets",
    "rules",
    "priced",
    "slates",
    "amounts",
)
ACTION_FEATURES = {"action": ACTIONS, "east": TASTE[:, 0], "north": TASTE[:, 1]}


@cache
def learned(kind):
    """A result of each kind of policy, with contexts for it."""
    if kind == "listener embedding":
        log = op.read_log(listens(1500, at_home, like_the_last_but_one), action_features=GENRES)
        options = {
            "method": "nce-reward",
            "dim": 4,
            "memory": 4,
            "epochs": 3,
            "temperature": 1.0,
            "threads": 1,
        }
        contexts = listeners(8, 5)
        contexts.loc[0, "history"] = None
        contexts.loc[1, "history"] = "a1||new"
        contexts.loc[2, "home"] = None
        return op.learn(log, demos=op.read_demos(playlists()), **options), contexts
    if "embedding" in kind:
        method = "nce-reward" if "reward" in kind else "nce-likelihood"
        options = {"method": method, "epochs": 5, "temperature": 1.0, "threads": 1}
        result = op.learn(op.read_log(radio()), demos=op.read_demos(playlists()), **options)
        return result, pd.DataFrame({"item": [*SONGS[::7], "never met"]})
    if kind == "label sets":
        result = op.learn(op.read_log(tags(), label_sets=True, loss="loss"), method="crm", **FIXED)
    elif kind == "slates":
        result = op.learn(as_slates(shop_slates()), method="trees", temperature=5.0)
    elif kind == "amounts":
        result = op.learn(op.read_log(shop_prices(), action_range=PRICE_RANGE), method="trees")
    elif kind == "rules":
        result = op.learn(op.read_log(shop(1000)), method=kind)
    elif kind == "priced":
        result = op.learn(op.read_log(shop(1000)), method="trees", cost={"c": 1}, budget=0.1, temperature=5.0)
    elif kind in ("trees", "blend"):
        result = op.learn(
            op.read_log(shop(1000)), method="auto" if kind == "blend" else kind, temperature=5.0
        )
    else:
        log = op.read_log(shop(), action_features=ACTION_FEATURES if kind == "described" else None)
        result = op.learn(log, method="dr", **FIXED)
    contexts = shop_contexts(10, 5)
    contexts.loc[0, "x"] = np.nan
    contexts.loc[1, "city"] = None
    contexts.loc[2, "city"] = "Atlantis"
    return result, contexts


@cache
def carousel(pages=3000):
    made = simulate_slates(pages, 0)
    return made.log.to_pandas(), made.truth.to_pandas()


@cache
def prices(rows=3000):
    made = simulate_amounts(rows, 0)
    return made.log.to_pandas(), made.truth.to_pandas()


def as_slates(table, **options):
    return op.read_log(table, slate="page", position="position", **options)


@cache
def learned_slates():
    return op.learn(as_slates(carousel()[0]), method="trees")


@cache
def learned_prices():
    return op.learn(op.read_log(prices()[0], action_range=(10, 50)), method="trees")
