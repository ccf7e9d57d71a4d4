"""Linear models of what a logger did: its clone, and its propensities where none were logged."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from offpolicy.data.arrays import Floats, Hashes, Ints, distinct
from offpolicy.data.decisions import Decisions, Space
from offpolicy.data.hashing import mix
from offpolicy.data.ids import Ids
from offpolicy.data.log import LogData, Need, Step
from offpolicy.data.pool import LocalShards, Threads
from offpolicy.data.rows import Rows
from offpolicy.data.splits import FOLDS, Split
from offpolicy.models.basis import Ramps
from offpolicy.models.choice import RowMean, forward, loss_of, shards_of, typical_curvature
from offpolicy.models.linear import Form, Linear
from offpolicy.models.optimise import minimise

SAMPLE_ROWS = 200_000
MOST_CELLS = 4_000_000
STRENGTHS = (1000.0, 100.0, 10.0, 1.0, 0.1)
"""L2 penalties on the summed log-likelihood."""


def imitate(data: Decisions, space: Space, strength: float, start: Floats | None = None) -> Floats:
    """The weights of the linear policy under which the logged actions are most likely."""
    form, width = Form.of(data.x.shape[1], space.traits), space.width(data)
    data = data[:: max(len(data) * width // MOST_CELLS, 1)]
    if not len(data):
        return np.zeros(form.size)
    loss = loss_of(RowMean(), form, LocalShards(shards_of(data, width, space.traits), Threads(1)))
    own = np.append(min(strength, 0.1), np.full(form.own[1] - 1, strength))
    l2 = form.pack(own, np.array(strength)) / len(data)
    start = np.zeros(form.size) if start is None else start
    return minimise(loss, start, l2, typical_curvature(form, data), steps=40, tolerance=1e-5)


def log_probabilities(model: Linear, data: Decisions, space: Space) -> Floats:
    parts = [
        forward(model.scores(shard.data.x, space.traits, shard.offers), shard, space.traits).log_probability
        for shard in shards_of(data, space.width(data), space.traits)
    ]
    return np.concatenate([np.zeros(0), *parts])


def tune_imitation(data: Decisions, space: Space) -> tuple[float, float]:
    """The strength that best predicts the last fold, and the mean log-likelihood there."""
    train, held = data[data.fold < FOLDS - 1], data[data.fold == FOLDS - 1]
    if not len(train) or not len(held):
        return 10.0, -np.inf
    held = held[:: max(len(held) * space.width(held) // MOST_CELLS, 1)]
    form, weights, best = Form.of(data.x.shape[1], space.traits), None, (STRENGTHS[0], -np.inf)
    for strength in STRENGTHS:
        weights = imitate(train, space, strength, weights)
        fit = float(np.average(log_probabilities(form.unpack(weights), held, space), weights=held.weight))
        if fit < best[1] + 1e-4:
            break
        best = strength, fit
    return best


@dataclass(frozen=True)
class Imitated:
    """Each row's propensity comes from its logger's model that did not see the row's group."""

    space: Space
    split: Split
    models: dict[tuple[int, int], Linear]
    floor: float

    def __call__(self, rows: Rows) -> Rows:
        data = self.space.decisions(rows, self.split.fold(rows).clip(max=FOLDS - 1))
        propensity = np.full(len(rows), self.floor)
        for (logger, fold), model in self.models.items():
            if (chosen := (data.logger == logger) & (data.fold == fold)).any():
                propensity[chosen] = np.exp(log_probabilities(model, data[chosen], self.space))
        return replace(rows, propensity=propensity.clip(min=self.floor))


def _imitate_logger(space: Space, data: Decisions) -> list[Linear]:
    options: list[Ramps | None] = [None]
    if 0 < len(space.encoder.numbers) <= 50 and space.encoder.is_dense and len(data):
        options.append(Ramps.fit(data.x, len(space.encoder.numbers)))
    views = [data if basis is None else replace(data, x=basis.expand(data.x)) for basis in options]
    tuned = [tune_imitation(view, space) for view in views]
    best = max(range(len(options)), key=lambda k: tuned[k][1])
    view, form = views[best], Form.of(views[best].x.shape[1], space.traits)
    fits = (imitate(view[view.fold != fold], space, tuned[best][0]) for fold in range(FOLDS))
    return [replace(form.unpack(weights), basis=options[best]) for weights in fits]


@dataclass(frozen=True)
class Counts:
    """Weighted counts by hashed key."""

    keys: Hashes
    totals: Floats

    @staticmethod
    def of(keys: Hashes, weights: Floats) -> "Counts":
        found = distinct(keys)
        return Counts(found, np.bincount(np.searchsorted(found, keys), weights))

    def __add__(self, other: "Counts") -> "Counts":
        return Counts.of(np.concatenate([self.keys, other.keys]), np.concatenate([self.totals, other.totals]))

    def __getitem__(self, keys: Ints) -> Floats:
        return self.totals[np.searchsorted(self.keys, keys)]


def _pair_keys(rows: Rows) -> tuple[Hashes, Hashes]:
    assert rows.contexts.item is not None and isinstance(rows.action, Ids)
    context = mix(mix(rows.logger) ^ rows.contexts.item.codes.astype(np.uint64))
    return context, mix(context ^ rows.action.codes.astype(np.uint64))


def _count_pairs(rows: Rows) -> Counts:
    return Counts.of(np.concatenate(_pair_keys(rows)), np.tile(rows.weight, 2))


def _counted(counts: Counts, rows: Rows) -> Rows:
    """How often this logger followed this item with this action (Zhang, Paquet and Hofmann)."""
    context, pair = _pair_keys(rows)
    return replace(rows, propensity=counts[pair] / counts[context])


def with_propensities(log: LogData, seed: int) -> LogData:
    """The log, with estimated propensities if that was asked for."""
    if not log.roles.estimates_propensity:
        return log
    estimate: Callable[[Rows], Rows]
    if log.has_items:
        counts = log.total(_count_pairs, Need())
        assert counts is not None
        return log.then(Step(partial(_counted, counts), Need()))
    rows = log.sample(SAMPLE_ROWS, log.everything, seed)
    space, split = Space.fit(log, rows, log.kinds), Split.of(rows, 0, seed + 1)
    data = space.decisions(rows, split.fold(rows))
    fits = Threads().map(lambda k: _imitate_logger(space, data[data.logger == k]), range(len(log.loggers)))
    models = {(logger, fold): model for logger, folds in enumerate(fits) for fold, model in enumerate(folds)}
    estimate = Imitated(
        space, split, models, 1e-30 if log.roles.label_sets else 1 / (len(rows) + len(log.actions))
    )
    return log.then(Step(estimate, log.everything))
