"""Estimate propensities for a log that has none, from cross-fitted models of each logger's choices."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Floats, Hashes, Matrix, side_by_side
from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.counts import Counts
from offpolicy.data.hashing import mix
from offpolicy.data.seeds import Stream
from offpolicy.data.workers import Threads
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import LogData, NeededColumns, Step
from offpolicy.logs.splits import FOLDS, Split
from offpolicy.models.encoding.rows import EncodedRows, Encoding
from offpolicy.models.fitting.booster import BoostingRows, as_lightgbm_table, grow_trees, load_booster
from offpolicy.models.fitting.imitation import imitate, log_probabilities, tune_imitation
from offpolicy.models.scoring.basis import LinearSplines
from offpolicy.models.scoring.linear import Linear

SAMPLE_ROWS = 200_000
"""The most rows that the models are fitted on."""
PERIOD = "\0period"
"""The name under which a row's period is a number to the models."""
PERIOD_NAME = "\0period name"
"""The name under which it is a category too."""
PERIOD_KINDS: Kinds = {PERIOD: "number", PERIOD_NAME: "category"}
"""The kinds of those two features."""
MOST_TREE_ACTIONS = 50
"""The most actions for which trees are tried, since each round grows a tree for every action."""
LEAST_TREE_ROWS = 200
"""The fewest rows of a logger for which trees are tried."""
MOST_CURVED_NUMBERS = 50
"""The most numeric features for which splines are tried."""
BOOSTING = {"num_leaves": 6, "learning_rate": 0.1, "lambda_l2": 10}
"""Small, steady trees: a propensity is divided by, so a rough one does more harm than a blunt one."""
ROWS_PER_LEAF_ROW = 100
"""The smallest leaf has one row for this many training rows."""
LEAF_ROWS = (20, 200)
"""The bounds on the size of the smallest leaf."""
MOST_ROUNDS = 300
"""The most rounds of boosting."""
PATIENCE = 15
"""How many rounds without a better held-out loss end the training."""
TREE_SHARES = np.linspace(0, 1, 5)
"""The weights that are tried for the trees, in their mixture with the linear model."""


def _with_period(rows: Rows) -> Rows:
    """Add each row's period to its features, since a logger's shares of the actions may change with time."""
    assert rows.period is not None
    period = {
        PERIOD: rows.period.astype(float),
        PERIOD_NAME: pa.array(np.array(rows.period)).cast(pa.string()),
    }
    return replace(rows, contexts=replace(rows.contexts, features=rows.contexts.features | period))


def _tree_features(data: EncodedRows) -> Matrix:
    """Return the context and every action's per-action features, side by side."""
    return as_lightgbm_table(data.x if data.pairs is None else side_by_side([data.x, data.pairs]))


@dataclass(frozen=True)
class ChoiceModel:
    """A linear model of a logger, mixed with boosted trees in case it acted on several features at once.

    Attributes:
        linear: A softmax regression of the action.
        booster: A multiclass `lightgbm.Booster`, or None.
        tree_share: The weight of the trees in the mixture.
    """

    linear: Linear
    booster: Any = None
    tree_share: float = 0.0

    def component_propensities(self, data: EncodedRows) -> tuple[Floats, Floats]:
        """Return the probability of each logged action under the linear model, and under the trees."""
        linear = np.exp(log_probabilities(self.linear, data))
        if self.booster is None or not len(data):
            return linear, linear
        table = self.booster.predict(_tree_features(data), num_threads=1)
        trees = table[np.arange(len(data)), data.action]
        if data.eligible is not None:
            rows = data.eligible.owners()
            trees = trees / np.bincount(rows, table[rows, data.eligible.codes])
        return linear, trees

    def propensities(self, data: EncodedRows) -> Floats:
        """Return the probability of each logged action under the mixture."""
        linear, trees = self.component_propensities(data)
        return (1 - self.tree_share) * linear + self.tree_share * trees


def _fit_booster(train: EncodedRows, held_out: EncodedRows) -> Any:
    """Grow trees that predict the logged action, stopping early on the held-out rows."""

    def rows_of(data: EncodedRows) -> BoostingRows:
        return BoostingRows(_tree_features(data), data.action, data.weight)

    parameters = {
        "objective": "multiclass",
        "num_class": len(train.encoding.actions),
        **BOOSTING,
        "min_data_in_leaf": int(np.clip(len(train) // ROWS_PER_LEAF_ROW, *LEAF_ROWS)),
    }
    return load_booster(grow_trees(rows_of(train), parameters, MOST_ROUNDS, rows_of(held_out), PATIENCE))


def _fit_linear_models(data: EncodedRows) -> list[Linear]:
    """Fit a softmax regression without each fold, on splines if those predict held-out choices better."""
    encoder = data.encoding.encoder
    basis = None
    strength, likelihood = tune_imitation(data)
    if 0 < len(encoder.numbers) <= MOST_CURVED_NUMBERS and encoder.is_dense and len(data):
        splines = LinearSplines.fit(data.x, len(encoder.numbers))
        expanded = replace(data, x=splines.expand(data.x))
        spline_strength, spline_likelihood = tune_imitation(expanded)
        if spline_likelihood > likelihood:
            basis = splines
            data = expanded
            strength = spline_strength
    form = data.form()
    fits = [imitate(data[data.fold != fold], strength) for fold in range(FOLDS)]
    return [replace(form.unpack(weights), basis=basis) for weights in fits]


def _suits_trees(data: EncodedRows) -> bool:
    """Say whether a logger has features, few actions, and enough rows in every fold."""
    has_enough_rows = len(data) >= LEAST_TREE_ROWS and all((data.fold == fold).any() for fold in range(FOLDS))
    has_features = data.x.shape[1] > 1 or data.pairs is not None
    has_few_actions = data.space.is_enumerable and 2 <= len(data.encoding.actions) <= MOST_TREE_ACTIONS
    return has_enough_rows and has_features and has_few_actions


def _fit_logger(data: EncodedRows) -> list[ChoiceModel]:
    """Return a model of one logger's rows for each fold, fitted without that fold.

    All share the weight of the trees under which the held-out choices are most likely.
    """
    linear_models = _fit_linear_models(data)
    if not _suits_trees(data):
        return [ChoiceModel(linear) for linear in linear_models]
    models = []
    log_likelihoods = np.zeros(len(TREE_SHARES))
    for fold, linear in enumerate(linear_models):
        held_out = data[data.fold == fold]
        model = ChoiceModel(linear, _fit_booster(data[data.fold != fold], held_out))
        models.append(model)
        by_linear, by_trees = model.component_propensities(held_out)
        mixtures = by_linear + np.outer(TREE_SHARES, by_trees - by_linear)
        log_likelihoods += np.log(mixtures + 1e-30) @ held_out.weight
    tree_share = float(TREE_SHARES[log_likelihoods.argmax()])
    if not tree_share:
        return [ChoiceModel(linear) for linear in linear_models]
    return [replace(model, tree_share=tree_share) for model in models]


@dataclass(frozen=True)
class PropensityEstimator:
    """Fills in each row's propensity, from its logger's model that did not see the row's group.

    Attributes:
        encoding: How rows look to the models.
        split: Gives each row its fold.
        models: The model for each logger and fold.
        floor: The least propensity that a row is given.
    """

    encoding: Encoding
    split: Split
    models: dict[tuple[int, int], ChoiceModel]
    floor: float

    def __call__(self, rows: Rows) -> Rows:
        """Return the rows with their estimated propensities."""
        data = self.encoding.decisions(_with_period(rows), self.split.fold(rows).clip(max=FOLDS - 1))
        propensity = np.full(len(rows), self.floor)
        for (logger, fold), model in self.models.items():
            is_covered = (data.logger == logger) & (data.fold == fold)
            if is_covered.any():
                propensity[is_covered] = model.propensities(data[is_covered])
        return replace(rows, propensity=propensity.clip(min=self.floor))


def _fit_estimator(log: LogData, seed: int, threads: Threads) -> PropensityEstimator:
    """Cross-fit a model of each logger on a sample of the log."""
    rows = _with_period(log.sample(SAMPLE_ROWS, log.everything, seed))
    kinds = dict(log.kinds)
    if np.ptp(rows.contexts.features[PERIOD]):
        kinds.update(PERIOD_KINDS)
    encoding = Encoding.fit(log, rows, kinds)
    split = Split.of(rows, 0, Stream.PROPENSITY_FOLDS.salt(seed))
    data = encoding.decisions(rows, split.fold(rows))
    by_logger = threads.map(lambda logger: _fit_logger(data[data.logger == logger]), range(len(log.loggers)))
    models = {}
    for logger, by_fold in enumerate(by_logger):
        for fold, model in enumerate(by_fold):
            models[logger, fold] = model
    floor = 1 / (len(rows) + log.space.count(len(log.actions)))
    return PropensityEstimator(encoding, split, models, floor)


def _count_keys(rows: Rows) -> tuple[Hashes, Hashes]:
    """Return a hash of each row's logger and item, and one of those together with its action."""
    assert rows.contexts.item is not None
    context = mix(mix(rows.logger) ^ rows.contexts.item.codes.astype(np.uint64))
    return context, mix(context ^ rows.action.codes.astype(np.uint64))


def _count_pairs(rows: Rows) -> Counts:
    """Sum the rows' weights under both of their keys."""
    return Counts.of(np.concatenate(_count_keys(rows)), np.tile(rows.weight, 2))


def _with_counted_propensities(counts: Counts, rows: Rows) -> Rows:
    """Give each row the share of times that its logger followed its item with its action.

    This is the estimate of Zhang, Paquet and Hofmann.
    """
    context, pair = _count_keys(rows)
    return replace(rows, propensity=counts[pair] / counts[context])


def with_propensities(log: LogData, seed: int, threads: Threads) -> LogData:
    """Return the log with estimated propensities: from counts if it has items, and otherwise from models."""
    if log.has_items:
        counts = log.total(_count_pairs, NeededColumns())
        assert counts is not None
        return log.then(Step(partial(_with_counted_propensities, counts), NeededColumns()))
    return log.then(Step(_fit_estimator(log, seed, threads), log.everything))
