"""What somebody who knows pandas and scikit-learn expects of policies and results."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from worlds import (
    ACTION_FEATURES,
    ACTIONS,
    carousel,
    learned,
    learned_prices,
    learned_slates,
    matrix,
    prices,
    radio,
    shop,
    shop_contexts,
    shop_policy,
)

import offpolicy as op
from offpolicy.api import predictor

CONTEXTS = shop_contexts(40, 5)
INDEXES = {
    "shuffled": np.random.default_rng(0).permutation(40) + 100,
    "duplicate": np.arange(40) // 2,
    "two levels": pd.MultiIndex.from_product([list("ab"), range(20)]),
}
OTHER_TABLES = {
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "columns": lambda frame: frame.to_dict("list"),
    "records": lambda frame: frame.to_dict("records"),
}


def mixture(actions=ACTIONS):
    return op.as_policy(lambda rows: shop_policy(rows, 2.0), actions=actions, probabilities=True)


@cache
def numbered_policy():
    """A policy whose actions were logged as 2 and 10, which sort otherwise as text."""
    table = shop(600).assign(action=lambda rows: np.where(rows.action.isin(["007", "c"]), 2, 10))
    return op.learn(op.read_log(table, propensity=0.5, ignore="propensity"), method="rules", test=0).policy


@pytest.mark.parametrize("index", INDEXES)
def test_predictions_keep_the_index(index):
    contexts, expected = CONTEXTS.set_axis(INDEXES[index]), shop_policy(CONTEXTS, 2.0)
    assert contexts.assign(new=mixture().predict(contexts)).new.tolist() == list(ACTIONS[expected.argmax(1)])
    probabilities = mixture().predict_proba(contexts)
    assert probabilities.index.equals(contexts.index)
    assert list(probabilities.columns) == ["007", "NA", "c", "d"]
    assert probabilities.to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("kind", OTHER_TABLES)
def test_other_tables_give_arrays(kind):
    contexts, expected = OTHER_TABLES[kind](CONTEXTS), shop_policy(CONTEXTS, 2.0)
    chosen = mixture().predict(contexts)
    assert isinstance(chosen, np.ndarray)
    assert chosen.tolist() == list(ACTIONS[expected.argmax(1)])
    probabilities = mixture().predict_proba(contexts)
    assert isinstance(probabilities, np.ndarray)
    assert probabilities == pytest.approx(expected)


@pytest.mark.parametrize(("actions", "kind"), [(ACTIONS, pl.String), ([0, 1, 2, 3], pl.Int64)])
def test_predictions_are_a_polars_column(actions, kind):
    contexts = pl.from_pandas(CONTEXTS)
    assert contexts.with_columns(new=mixture(actions).predict(contexts))["new"].dtype == kind


def test_whole_numbers_come_back_as_such():
    policy = numbered_policy()
    chosen, probabilities = policy.predict(CONTEXTS), policy.predict_proba(CONTEXTS)
    assert chosen.dtype == np.int64
    assert probabilities.idxmax(axis=1).tolist() == chosen.tolist()
    assert list(map(str, probabilities.columns)) == policy.actions
    chosen.iloc[0] = -1  # it is the caller's own to change


@pytest.mark.parametrize("actions", [["007", "1", "2", "3"], ["1", "2", "3", "none"]])
def test_ids_stay_text_unless_all_are_whole_numbers(actions):
    always_the_second = op.as_policy(lambda rows: [actions[1]] * len(rows), actions=actions)
    assert set(always_the_second.predict(CONTEXTS)) == {actions[1]}
    assert list(always_the_second.predict_proba(CONTEXTS).columns) == actions


def test_no_rows():
    assert numbered_policy().predict(CONTEXTS[:0]).dtype == np.int64
    assert numbered_policy().predict_proba(CONTEXTS[:0]).shape == (0, 2)


def test_no_columns():
    constant = op.as_policy(lambda rows: ["a"] * len(rows), actions=["a", "b"])
    assert constant.predict(CONTEXTS[[]]).index.equals(CONTEXTS.index)
    assert constant.predict_proba(CONTEXTS[[]]).shape == (40, 2)


def test_predict_proba_keeps_to_eligible_actions():
    probabilities = mixture().predict_proba(CONTEXTS.assign(eligible=["c|d", "007|d"] * 20))
    assert probabilities.sum(axis=1).to_numpy() == pytest.approx(1)
    assert (probabilities > 0).to_numpy()[:2].tolist() == [
        [False, False, True, True],
        [True, False, False, True],
    ]


def test_an_action_that_the_policy_lacks_gets_a_column_only_where_columns_have_names():
    contexts = CONTEXTS[:2].assign(eligible=["c|d", "new"])
    assert mixture().predict_proba(contexts)["new"].tolist() == [0, 1]
    with pytest.raises(op.InputError, match=r'predict_proba.*"new"'):
        mixture().predict_proba(contexts.to_dict("list"))
    unlisted = op.as_policy(lambda rows: np.where(rows.x > 0, "east", "west"))
    assert unlisted.predict_proba(CONTEXTS)["east"].tolist() == (CONTEXTS.x > 0).tolist()


def test_predict_proba_refuses_what_is_too_large(monkeypatch):
    monkeypatch.setattr(predictor, "MOST_MATRIX_CELLS", 100)
    assert mixture().predict_proba(CONTEXTS[:25]).size == 100
    with pytest.raises(op.InputError, match=r"predict_proba.*top\("):
        mixture().predict_proba(CONTEXTS[:26])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "priced", "embedding", "label sets"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_predict_proba_is_the_wide_form_of_probabilities(kind):
    result, contexts = learned(kind)
    policy = result.policy
    assert policy.predict_proba(contexts).to_numpy() == pytest.approx(
        matrix(policy, contexts, policy.actions)
    )
    assert len(policy.predict(contexts)) == len(contexts)


@pytest.mark.slow
def test_new_actions_get_columns():
    more = pd.concat([pd.DataFrame(ACTION_FEATURES), pd.DataFrame([{"action": "e", "east": 1, "north": 1}])])
    probabilities = learned("described")[0].policy.predict_proba(CONTEXTS, action_features=more)
    assert set(probabilities.columns) == {*ACTIONS, "e"}
    assert probabilities.sum(axis=1).to_numpy() == pytest.approx(1)


@pytest.mark.slow
def test_a_set_of_numbered_labels_stays_text():
    table = shop_contexts(400).assign(action=["1", "2", "1|2", ""] * 100, propensity=0.25)
    log = op.read_log(table.assign(reward=(table.action == "1") + table.y / 100), label_sets=True)
    policy = op.learn(
        log, method="crm", test=0, l2=1e-3, clip=10, variance_penalty=0, temperature=0.01
    ).policy
    assert set(policy.predict(CONTEXTS)) == {"1"}


@pytest.mark.slow
def test_slates():
    policy = learned_slates().policy
    contexts = carousel()[1][:6].set_axis([5, 5, 3, 2, 1, 0])
    slates = policy.predict(contexts)
    assert slates.index.equals(contexts.index)
    assert [len(set(slate)) for slate in slates] == [3] * 6
    assert policy.predict_proba(contexts).sum(axis=1).to_numpy() == pytest.approx(1)
    assert len(policy.decide(contexts.iloc[0]).actions) == 3


@pytest.mark.slow
def test_amounts():
    policy, contexts = learned_prices().policy, prices()[1][:6]
    assert policy.predict(contexts).between(10, 50).all()
    with pytest.raises(op.InputError, match="predict_proba does not go with amounts"):
        policy.predict_proba(contexts)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pd.DataFrame.convert_dtypes])
def test_decide_takes_a_row(convert):
    result, contexts = learned("linear")
    contexts = convert(contexts.assign(eligible=["c|d", None] * 5))
    for place in range(len(contexts)):
        drawn = result.policy.sample(contexts[place : place + 1], seed=place).to_pylist()[0]
        choice = result.policy.decide(contexts.iloc[place], seed=place)
        assert (choice.action, choice.propensity) == (
            drawn["action"],
            pytest.approx(drawn["probability"], 1e-5),
        )
    with pytest.raises(op.InputError, match="a pandas row, not a DataFrame"):
        result.policy.decide(contexts)


@pytest.mark.slow
def test_a_log_argument_takes_what_read_log_takes(tmp_path):
    table = shop(500)
    table.to_csv(tmp_path / "log.csv", index=False)
    calls = [
        op.check,
        lambda log: op.evaluate(log, "always:c", estimator="snips"),
        lambda log: op.compare(log, ["always:c", "uniform"], estimator="snips"),
        lambda log: op.plan(log, "always:c", lift=0.1),
        lambda log: op.explain("always:c", log),
    ]
    for call in calls:
        assert call(table).to_dict() == call(op.read_log(table)).to_dict()
    assert op.check(tmp_path / "log.csv").rows == 500
    with pytest.raises(op.InputError, match="not Demos"):
        op.check(op.read_demos([["a", "b"]]))
    with pytest.raises(op.InputError, match="cannot read"):
        op.check(7)


@pytest.mark.slow
def test_log_likelihood_takes_a_table():
    policy = learned("embedding")[0].policy
    assert policy.log_likelihood(radio()) == policy.log_likelihood(op.read_log(radio()))


def test_a_leaderboard_is_a_table():
    log = op.read_log(shop(800).assign(returns=lambda rows: rows.y > 1), outcomes="returns")
    board = op.compare(log, ["always:c", "always:never logged", "uniform"], estimator="snips")
    table, standing = board.to_pandas(), board.policies["always:c"]
    assert list(table.index) == list(board.policies)
    row = table.loc["always:c"]
    assert (row.value_low, row.value_high) == standing.interval
    assert (row.lift, row.lift_low, row.lift_high) == (standing.lift, *standing.lift_interval)
    assert row.returns_change == standing.outcomes["returns"].change
    assert np.isnan(table.loc["always:never logged", "lift_low"])
    assert table.spent.dtype == float


def test_an_explanation_is_a_table():
    explanation = op.explain(lambda rows: np.where(rows.x > 0, "007", "NA"), shop(800))
    table = explanation.to_pandas()
    assert list(table.columns) == [
        "rule",
        "action",
        "share",
        "lift",
        "lift_low",
        "lift_high",
        "agreement",
        "slot",
    ]
    assert table.rule.tolist() == [segment.rule for segment in explanation.segments]


def test_the_other_results_give_each_of_their_tables():
    table = shop(800).assign(
        returns=lambda rows: rows.y > 1, time=pd.date_range("2024", periods=800, freq="min")
    )
    evaluation = op.evaluate(table, "always:c", guard="returns<=0.5", anytime=True, estimator="snips")
    assert evaluation.to_pandas().loc["v0", "lift"] == evaluation.loggers["v0"].lift
    assert list(evaluation.to_pandas("outcomes").index) == ["returns"]
    assert evaluation.to_pandas("guards").status.tolist() == ["met"]
    assert len(evaluation.to_pandas("timeline")) == len(evaluation.timeline)
    with pytest.raises(op.InputError, match="one of loggers"):
        evaluation.to_pandas("warnings")

    check = op.check(table)
    assert check.to_pandas().rows.to_dict() == table.action.value_counts().to_dict()
    assert check.to_pandas("loggers").rows.sum() == 800

    result = learned("linear")[0]
    assert result.to_pandas().chosen.sum() == 1
    assert list(result.to_pandas("learning_curve").columns) == ["epoch", "validation_fit"]
    assert result.evaluation.to_pandas("timeline").empty
