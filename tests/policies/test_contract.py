"""What every kind of policy must do."""

import numpy as np
import pytest
from worlds import KINDS, PRICE_RANGE, learned

import offpolicy as op
from offpolicy.actions.amounts import STEPS

pytestmark = pytest.mark.parametrize("kind", KINDS)
STEP = np.ptp(PRICE_RANGE) / STEPS


def every_action(kind, policy, contexts):
    """Each row's actions with their probabilities, best first.

    Those of a slate are the items for its first position, and those of an amount the middles of its steps.
    """
    if kind not in ("slates", "amounts"):
        return policy.top(contexts, k=1000).to_pandas()
    table = policy.probabilities(contexts).to_pandas()
    table["probability"] *= unit(kind)
    return table.sort_values(["row", "probability"], ascending=[True, False], kind="stable")


def unit(kind):
    """What a propensity is multiplied by to give a probability: that of an amount is a density."""
    return STEP if kind == "amounts" else 1


def draw(kind, policy, contexts):
    """One action for each row, named as `every_action` names it."""
    drawn = policy.sample(contexts, seed=1, **({"top": 1} if kind == "slates" else {})).to_pandas()
    if kind == "amounts":
        low, _ = PRICE_RANGE
        drawn["action"] = low + STEP * ((drawn["action"] - low) // STEP + 0.5)
    return drawn


def test_probabilities_sum_to_one_and_come_best_first(kind):
    result, contexts = learned(kind)
    by_row = every_action(kind, result.policy, contexts).groupby("row")["probability"]
    assert by_row.sum().to_dict() == pytest.approx(dict.fromkeys(range(1, len(contexts) + 1), 1), abs=1e-6)
    assert by_row.is_monotonic_decreasing.all()


def test_the_probability_of_one_action_is_the_listed_one(kind):
    result, contexts = learned(kind)
    table = every_action(kind, result.policy, contexts)
    asked = result.policy.probability(contexts.iloc[table["row"] - 1], table["action"])
    assert asked * unit(kind) == pytest.approx(table["probability"].to_numpy(), abs=1e-6)


def test_the_top_actions_are_the_likeliest(kind):
    result, contexts = learned(kind)
    count = 1 if kind in ("slates", "amounts") else 2
    top = result.policy.top(contexts, count)["action"].to_pylist()
    likeliest = every_action(kind, result.policy, contexts).groupby("row").head(count)["action"].tolist()
    assert top == (pytest.approx(likeliest, abs=STEP) if kind == "amounts" else likeliest)


def test_probabilities_are_the_marginals_of_the_actions(kind):
    result, contexts = learned(kind)
    table = every_action(kind, result.policy, contexts)
    if kind == "label sets":
        table = table.assign(action=table["action"].str.split("|")).explode("action").query("action != ''")
    expected = table.groupby(["row", "action"])["probability"].sum().to_dict()
    listed = result.policy.probabilities(contexts).to_pandas()
    marginals = (listed.groupby(["row", "action"])["probability"].sum() * unit(kind)).to_dict()
    zeros = dict.fromkeys(marginals | expected, 0)
    assert zeros | marginals == pytest.approx(zeros | expected, abs=1e-6)


def test_samples_follow_the_probabilities(kind):
    result, contexts = learned(kind)
    same = contexts.iloc[[3] * 8000]
    drawn = draw(kind, result.policy, same)
    expected = every_action(kind, result.policy, same[:1]).set_index("action")["probability"]
    shares = drawn["action"].value_counts(normalize=True).reindex(expected.index, fill_value=0)
    assert (np.abs(shares - expected) <= 4 * np.sqrt(expected / 8000) + 1e-3).all()
    reported = drawn["probability"].to_numpy() * unit(kind)
    assert reported == pytest.approx(expected.loc[drawn["action"]].to_numpy(), abs=1e-6)
    assert drawn.equals(draw(kind, result.policy, same))


def test_save_and_load_change_nothing(kind, tmp_path):
    result, contexts = learned(kind)
    result.policy.save(tmp_path / "a.policy")
    assert op.load(tmp_path / "a.policy").probabilities(contexts) == result.policy.probabilities(contexts)


def test_extra_columns_are_ignored_and_a_missing_one_is_named(kind):
    result, contexts = learned(kind)
    assert result.policy.top(contexts.assign(more=1).iloc[:, ::-1]) == result.policy.top(contexts)
    assert len(result.policy.top(contexts[:0])) == 0
    with pytest.raises(op.InputError, match=f'no column "{contexts.columns[0]}"'):
        result.policy.top(contexts.iloc[:, 1:].assign(more=1))
