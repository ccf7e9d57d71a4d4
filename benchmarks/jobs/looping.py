"""Play a simulated world from nothing, with a loop or with Vowpal Wabbit's settings. Rewards come each day.

It prints all that was earned, as a share of the way from random choices to the best.
"""

import json
import sys
import time
import uuid

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import offpolicy as op
from offpolicy.simulation.shop import BANNERS, Shop, click_rates

DAYS, DAY = 14, 86_400
PIXELS, DIGITS = load_digits(return_X_y=True)


def banners(rng, day):
    visitors = Shop(rng).visitors(2000)
    return visitors.to_pandas(), pd.DataFrame(click_rates(visitors), columns=BANNERS)


def changing(rng, day):
    """Halfway, every banner takes on the appeal of another."""
    contexts, rates = banners(rng, day)
    return contexts, rates.set_axis(np.roll(BANNERS, day >= DAYS // 2), axis=1)


def rotating(rng, day):
    """Every day, one banner is withdrawn, and a new one with a random appeal comes."""
    contexts, rates = banners(rng, day)
    offered = {}
    for number in range(day, day + 6):
        own = np.random.default_rng(number)
        offered[f"banner{number}"] = own.uniform(0.3, 1.2) * rates[own.choice(BANNERS)]
    return contexts, pd.DataFrame(offered)


def digits(rng, day):
    rows = rng.integers(len(DIGITS), size=300)
    return pd.DataFrame(PIXELS[rows] / 16).add_prefix("p"), pd.DataFrame(np.eye(10)[DIGITS[rows]]).add_prefix(
        "d"
    )


class Loop:
    def __init__(self, seed):
        self.loop = op.Loop(f"{uuid.uuid4()}.journal", window="1h", seed=seed)

    def choose(self, contexts, actions, day):
        self.chosen = self.loop.sample(
            contexts.assign(eligible="|".join(actions)), time=day * DAY
        ).to_pandas()
        return actions.get_indexer(self.chosen.action)

    def learn(self, clicks, day):
        self.loop.reward(self.chosen.id[clicks], 1, time=day * DAY)
        self.loop.update(time=(day + 1) * DAY)


class VowpalWabbit:
    def __init__(self, seed, settings):
        import vowpalwabbit

        self.workspace = vowpalwabbit.Workspace(f"--cb_explore_adf -q ca --quiet {settings}")
        self.rng = np.random.default_rng([seed, 1])

    def choose(self, contexts, actions, day):
        if "age" in contexts:  # as its users would scale it
            contexts = contexts.assign(age=(contexts.age - 48) / 18)
        self.events = []
        for row in contexts.to_dict("records"):
            cells = (f"{name}{'=' if isinstance(cell, str) else ':'}{cell}" for name, cell in row.items())
            lines = [f"shared |c {' '.join(cells)}", *(f"|a {action}" for action in actions)]
            probabilities = np.array(self.workspace.predict(lines))
            place = int(np.searchsorted(probabilities.cumsum(), self.rng.random() * probabilities.sum()))
            self.events.append((lines, place, probabilities[place]))
        return np.array([place for _, place, _ in self.events])

    def learn(self, clicks, day):
        for (lines, place, probability), click in zip(self.events, clicks, strict=True):
            lines[1 + place] = f"0:{-int(click)}:{probability} {lines[1 + place]}"
            self.workspace.learn(lines)


world = {world.__name__: world for world in (banners, changing, rotating, digits)}[sys.argv[1]]
settings = " ".join(sys.argv[2:])
start = time.process_time()
worths = []
for seed in range(3):
    rng = np.random.default_rng(seed)
    player = VowpalWabbit(seed, settings) if settings else Loop(seed)
    earned = at_random = best = 0.0
    for day in range(DAYS):
        contexts, rates = world(rng, day)
        shown = rates.to_numpy()[np.arange(len(rates)), player.choose(contexts, rates.columns, day)]
        player.learn(rng.random(len(shown)) < shown, day)
        earned += shown.sum()
        at_random += rates.mean(axis=1).sum()
        best += rates.max(axis=1).sum()
    worths.append((earned - at_random) / (best - at_random))
print(json.dumps({"worth": np.mean(worths), "cpu": time.process_time() - start}))
