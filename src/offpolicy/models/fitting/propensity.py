"""Propensities for a log that has none, from cross-fitted models of each logger's choices."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from offpolicy.data.arrays import Floats, Hashes, Matrix, side_by_side
from offpolicy.data.cells.parse import Kinds
from offpolicy.data.counts import Counts
from offpolicy.data.hashing import mix
from offpolicy.data.seeds import Stream
from offpolicy.data.workers import Threads
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import LogData, NeededColumns, Step
from offpolicy.logs.splits import FOLDS, Split
from offpolicy.models.encoding.rows import EncodedRows, Encoding
from offpolicy.models.fitting.imitation import imitate, log_probabilities, tune_imitation
from offpolicy.models.scoring.basis import Ramps
from offpolicy.models.scoring.linear import Linear

SAMPLE_ROWS = 200_000
PERIOD, PERIOD_NAME = "\0period", "\0period name"
PERIOD_KINDS: Kinds = {PERIOD: "number", PERIOD_NAME: "category"}
TREE_ACTIONS = 50
"""Each round grows a tree for every action."""
TREE_ROWS = 200
CURVED_NUMBERS = 50
BOOSTING = {"num_leaves": 6, "learning_rate": 0.1, "lambda_l2": 10}
"""Small, steady trees: a propensity is divided by, so a rough one does more harm than a blunt one."""
ROWS_PER_LEAF_ROW, LEAF_ROWS = 100, (20, 200)
MOST_ROUNDS, PATIENCE = 300, 15
TREE_SHARES = np.linspace(0, 1, 5)
"""Of the trees, beside the linear model."""


def _with_period(rows: Rows) -> Rows:
    """Add each row's period to its features, since a logger's shares of the actions may change with time."""
    assert rows.period is not None
    period = {
        PERIOD: rows.period.astype(float),
        PERIOD_NAME: pa.array(np.array(rows.period)).cast(pa.string()),
    }
    return replace(rows, contexts=replace(rows.contexts, features=rows.contexts.features | period))


def _features(data: EncodedRows) -> Matrix:
    x = data.x if data.pairs is None else side_by_side([data.x, data.pairs])
    return x if isinstance(x, np.ndarray) else sparse.csr_matrix(x)


@dataclass(frozen=True)
class ChoiceModel:
    """A linear model, mixed with boosted trees for a logger that acted on several features at once."""

    linear: Linear
    booster: Any = None
    tree_share: float = 0.0

    def each(self, data: EncodedRows) -> tuple[Floats, Floats]:
        """The two models' probabilities of the logged actions."""
        linear = np.exp(log_probabilities(self.linear, data))
        if self.booster is None or not len(data):
            return linear, linear
        table = self.booster.predict(_features(data), num_threads=1)
        eligible = data.eligible
        offered = (
            1
            if eligible is None
            else np.bincount(eligible.owners(), table[eligible.owners(), eligible.codes])
        )
        return linear, table[np.arange(len(data)), data.action] / offered

    def propensities(self, data: EncodedRows) -> Floats:
        linear, trees = self.each(data)
        return (1 - self.tree_share) * linear + self.tree_share * trees


def _grow(train: EncodedRows, held: EncodedRows, actions: int) -> Any:
    import lightgbm

    parameters = {
        "objective": "multiclass",
        "num_class": actions,
        **BOOSTING,
        "min_data_in_leaf": int(np.clip(len(train) // ROWS_PER_LEAF_ROW, *LEAF_ROWS)),
        "force_col_wise": True,
        "num_threads": 1,
        "verbose": -1,
    }
    rows, stop = (lightgbm.Dataset(_features(one), one.action, weight=one.weight) for one in (train, held))
    stop.set_reference(rows)
    return lightgbm.train(
        parameters, rows, MOST_ROUNDS, [stop], callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)]
    )


def _linear_models(data: EncodedRows) -> list[Linear]:
    encoder = data.encoding.encoder
    options: list[Ramps | None] = [None]
    if 0 < len(encoder.numbers) <= CURVED_NUMBERS and encoder.is_dense and len(data):
        options.append(Ramps.fit(data.x, len(encoder.numbers)))
    views = [data if basis is None else replace(data, x=basis.expand(data.x)) for basis in options]
    tuned = [tune_imitation(view) for view in views]
    best = max(range(len(options)), key=lambda k: tuned[k][1])
    view, form = views[best], views[best].form()
    fits = (imitate(view[view.fold != fold], tuned[best][0]) for fold in range(FOLDS))
    return [replace(form.unpack(weights), basis=options[best]) for weights in fits]


def _fit_logger(data: EncodedRows) -> list[ChoiceModel]:
    """A model for each fold, fitted without it."""
    linear, folds = _linear_models(data), [data.fold == fold for fold in range(FOLDS)]
    enough = len(data) >= TREE_ROWS and all(fold.any() for fold in folds)
    actions, has_features = len(data.encoding.actions), data.x.shape[1] > 1 or data.pairs is not None
    if not (enough and data.space.is_enumerable and has_features and 2 <= actions <= TREE_ACTIONS):
        return [ChoiceModel(one) for one in linear]
    models = [
        ChoiceModel(one, _grow(data[~fold], data[fold], actions))
        for one, fold in zip(linear, folds, strict=True)
    ]
    fits = np.zeros(len(TREE_SHARES))
    for model, fold in zip(models, folds, strict=True):
        plain, trees = model.each(data[fold])
        fits += np.log(plain + np.outer(TREE_SHARES, trees - plain) + 1e-30) @ data.weight[fold]
    share = float(TREE_SHARES[fits.argmax()])
    return [replace(one, tree_share=share) if share else ChoiceModel(one.linear) for one in models]


@dataclass(frozen=True)
class Modelled:
    """Each row's propensity comes from its logger's model that did not see the row's group."""

    encoding: Encoding
    split: Split
    models: dict[tuple[int, int], ChoiceModel]
    floor: float

    def __call__(self, rows: Rows) -> Rows:
        data = self.encoding.decisions(_with_period(rows), self.split.fold(rows).clip(max=FOLDS - 1))
        propensity = np.full(len(rows), self.floor)
        for (logger, fold), model in self.models.items():
            if (chosen := (data.logger == logger) & (data.fold == fold)).any():
                propensity[chosen] = model.propensities(data[chosen])
        return replace(rows, propensity=propensity.clip(min=self.floor))


def _pair_keys(rows: Rows) -> tuple[Hashes, Hashes]:
    assert rows.contexts.item is not None
    context = mix(mix(rows.logger) ^ rows.contexts.item.codes.astype(np.uint64))
    return context, mix(context ^ rows.action.codes.astype(np.uint64))


def _count_pairs(rows: Rows) -> Counts:
    return Counts.of(np.concatenate(_pair_keys(rows)), np.tile(rows.weight, 2))


def _counted(counts: Counts, rows: Rows) -> Rows:
    """How often this logger followed this item with this action (Zhang, Paquet and Hofmann)."""
    context, pair = _pair_keys(rows)
    return replace(rows, propensity=counts[pair] / counts[context])


def with_propensities(log: LogData, seed: int, threads: Threads) -> LogData:
    if log.has_items:
        counts = log.total(_count_pairs, NeededColumns())
        assert counts is not None
        return log.then(Step(partial(_counted, counts), NeededColumns()))
    rows = _with_period(log.sample(SAMPLE_ROWS, log.everything, seed))
    kinds = {**log.kinds, **(PERIOD_KINDS if np.ptp(rows.contexts.features[PERIOD]) else {})}
    encoding, split = (
        Encoding.fit(log, rows, kinds),
        Split.of(rows, 0, Stream.PROPENSITY_FOLDS.salt(seed)),
    )
    data = encoding.decisions(rows, split.fold(rows))
    fits = threads.map(lambda k: _fit_logger(data[data.logger == k]), range(len(log.loggers)))
    models = {(logger, fold): model for logger, folds in enumerate(fits) for fold, model in enumerate(folds)}
    floor = 1 / (len(rows) + log.space.count(len(log.actions)))
    return log.then(Step(Modelled(encoding, split, models, floor), log.everything))
