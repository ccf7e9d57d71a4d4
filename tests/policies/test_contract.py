"""What every kind of policy must do."""

import numpy as np
import pytest
from worlds import KINDS, learned

import offpolicy as op

pytestmark = pytest.mark.parametrize("kind", KINDS)


def everything(policy, contexts):
    return policy.top(contexts, k=1000).to_pandas()


def test_probabilities_sum_to_one_and_come_best_first(kind):
    result, contexts = learned(kind)
    by_row = everything(result.policy, contexts).groupby("row")["probability"]
    assert by_row.sum().to_dict() == pytest.approx(dict.fromkeys(range(1, len(contexts) + 1), 1), abs=1e-6)
    assert by_row.is_monotonic_decreasing.all()


def test_the_verbs_agree(kind):
    result, contexts = learned(kind)
    table = everything(result.policy, contexts)
    asked = result.policy.probability(contexts.iloc[table["row"] - 1], table["action"])
    assert asked == pytest.approx(table["probability"].to_numpy(), abs=1e-6)
    assert (
        result.policy.top(contexts, 2)["action"].to_pylist()
        == table.groupby("row").head(2)["action"].tolist()
    )
    if kind == "label sets":
        table = table.assign(action=table["action"].str.split("|")).explode("action").query("action != ''")
    listed = result.policy.probabilities(contexts).to_pandas()
    found, expected = (
        one.groupby(["row", "action"])["probability"].sum().to_dict() for one in (listed, table)
    )
    nothing = dict.fromkeys(found | expected, 0)
    assert nothing | found == pytest.approx(nothing | expected, abs=1e-6)


def test_samples_follow_the_probabilities(kind):
    result, contexts = learned(kind)
    same = contexts.iloc[[3] * 8000]
    drawn, expected = (
        result.policy.sample(same, seed=1).to_pandas(),
        everything(result.policy, same[:1]).set_index("action")["probability"],
    )
    shares = drawn["action"].value_counts(normalize=True).reindex(expected.index, fill_value=0)
    assert (np.abs(shares - expected) <= 4 * np.sqrt(expected / 8000) + 1e-3).all()
    assert drawn["probability"].to_numpy() == pytest.approx(expected[drawn["action"]].to_numpy(), abs=1e-6)
    assert drawn.equals(result.policy.sample(same, seed=1).to_pandas())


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
