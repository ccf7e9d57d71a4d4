from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from worlds import as_slates, carousel, codes, covers, learned_slates, shared

import offpolicy as op
from offpolicy.evaluation.slate_weights import cascade
from offpolicy.logs.columns.slates import Slots

NAMES = np.array(list("abcd"))
SLATES = np.array(list(permutations(range(4), 2)))
APPEAL, ODDS = np.array([4.0, 3, 1, 0]), np.array([4.0, 3, 2, 1])
REWARDS = {
    "apart": APPEAL[SLATES] * [1, 0.5],
    "from above": APPEAL[SLATES] * np.c_[np.ones(12), SLATES[:, 0] % 2],
    "from below": APPEAL[SLATES] * (SLATES[:, ::-1] % 2),
    "summed": np.repeat((APPEAL[SLATES] @ [1, 0.5])[:, None], 2, axis=1),
}


def given(odds):
    own = odds[SLATES]
    return own / (odds.sum() - own.cumsum(axis=1) + own)


def enumerated(reward, logger=ODDS * 0 + 1, pages=1200):
    """Each slate comes exactly as often as the logger shows it."""
    which = np.repeat(np.arange(12), np.round(given(logger).prod(axis=1) * pages).astype(int))
    columns = {"action": NAMES[SLATES], "reward": reward, "propensity": given(logger), "target": given(ODDS)}
    table = pd.DataFrame({name: values[which].ravel() for name, values in columns.items()})
    return table.assign(page=table.index // 2, position=table.index % 2 + 1)


def truth(reward):
    return given(ODDS).prod(axis=1) @ reward.mean(axis=1)


@pytest.mark.parametrize(
    ("world", "estimator", "is_right"),
    [
        ("from above", "auto", True),
        ("from above", "cascade", True),
        ("from below", "auto", True),
        ("from below", "whole-slate", True),
        ("from below", "cascade", False),
    ],
)
def test_exact_where_the_assumption_holds(world, estimator, is_right):
    log = as_slates(enumerated(REWARDS[world], np.array([1.0, 1, 1, 2]), 1800))
    found = op.evaluate(log, target_probability="target", estimator=estimator)
    assert (found.estimates["snips"] == pytest.approx(truth(REWARDS[world]))) == is_right
    assert "assumes" in found.assumes


@pytest.mark.parametrize(("world", "estimator"), [("apart", "per-position"), ("summed", "pseudo-inverse")])
def test_marginal_estimators_are_exact(world, estimator):
    table = enumerated(REWARDS[world]).drop(columns="target").assign(x=0)
    best = op.as_policy(lambda t: np.tile([1, 3, 4, 2], (len(t), 1)), actions=list(NAMES))
    found = op.evaluate(as_slates(table), best, estimator=estimator)
    assert found.estimates["ips"] == pytest.approx(REWARDS[world][SLATES.tolist().index([2, 1])].mean())


def test_the_pseudo_inverse_for_positions_with_their_own_offers():
    rows = [
        {"page": page, "position": k, "action": item, "eligible": ["a|b", "c|d|e"][k], "reward": total}
        | {"propensity": 1 / (2 + k), "target": float(item in "be")}
        for page, pair in enumerate(list(product("ab", "cde")) * 30)
        for total in [(pair[0] == "b") + 2 * "cde".index(pair[1])]
        for k, item in enumerate(pair)
    ]
    found = op.evaluate(as_slates(rows), target_probability="target")
    assert found.value == pytest.approx(5)
    assert "sum of effects" in found.assumes


def test_a_reward_of_the_whole_slate_is_not_cascaded():
    log = as_slates(enumerated(REWARDS["summed"]))
    assert op.evaluate(log, target_probability="target").value == pytest.approx(truth(REWARDS["summed"]))
    with pytest.raises(op.InputError, match="of whole slates"):
        op.evaluate(log, target_probability="target", estimator="cascade")


def test_probability_on_an_item_that_was_never_logged_is_seen():
    table = enumerated(REWARDS["apart"], pages=6000)
    found = op.evaluate(as_slates(table), target_probability=table["target"] * 0.7)
    assert found.verdict == "unsupported"
    assert "unseen-actions" in codes(found)


@pytest.mark.parametrize("order", ["as written", "shuffled"])
def test_batches_and_the_order_of_rows_change_nothing(order, tmp_path):
    table = enumerated(REWARDS["from above"])
    expected = op.evaluate(as_slates(table), target_probability="target").estimates["snips"]
    (table.sample(frac=1, random_state=0) if order == "shuffled" else table).to_parquet(
        tmp_path / "a.parquet", row_group_size=333, index=False
    )
    found = op.evaluate(as_slates(tmp_path / "a.parquet"), target_probability="target")
    assert (found.rows, found.estimates["snips"]) == pytest.approx((2400, expected))


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("1,1,b", "line 3.*position 1 already"),
        ("1,2,a", 'line 3.*item "a" already'),
        ("2,2,b", "line 3.*missing from its slate"),
        ("1,top,b", "line 3.*position"),
    ],
)
def test_a_faulty_slate_is_located(last, message, tmp_path):
    (tmp_path / "a.csv").write_text(f"page,position,action,reward,propensity\n1,1,a,0,0.5\n{last},1,0.5\n")
    with pytest.raises(op.InputError, match=message):
        as_slates(tmp_path / "a.csv")


@pytest.mark.parametrize("name", ["position", "Slot", "rank"])
def test_plain_rows_with_a_position_are_asked_about(name):
    table = enumerated(REWARDS["apart"]).rename(columns={"position": name})
    with pytest.raises(op.InputError, match=f'position="{name}"'):
        op.read_log(table)
    assert name in op.check(op.read_log(table, position="none")).features


@pytest.mark.slow
def test_long_slates_name_the_assumption_that_would_decide():
    log, policy = as_slates(carousel(6000)[0].query("page > 3000")), learned_slates().policy
    cautious, bold = (op.evaluate(log, policy, estimator=name) for name in ("auto", "per-position"))
    assert "per-position" in next(one.message for one in cautious.warnings if one.code == "slates-too-long")
    assert (cautious.decision, bold.decision) == ("keep-testing", "ship")
    assert covers(cautious.interval, bold.value)


@pytest.mark.slow
def test_compare_and_a_loss():
    table = carousel(6000)[0].query("page > 3000")
    policies = {"new": learned_slates().policy, "uniform": "uniform"}
    board = op.compare(as_slates(table), policies, estimator="per-position")
    flipped = op.compare(
        as_slates(table.assign(reward=-table["reward"]), loss="reward"), policies, estimator="per-position"
    )
    assert (board.best, flipped.best) == ("new", "new")


def test_open_bandit_with_its_positions():
    def read(name):
        options = {
            "action": "item_id",
            "reward": "click",
            "propensity": "propensity_score",
            "ignore": "timestamp",
        }
        path = shared("data", "open-bandit", f"{name}-men.csv.gz")
        return op.read_log(path, position="position", marginal=True, features="user_feature_0", **options)

    found = op.evaluate(read("bts"), "uniform")
    assert covers(found.interval, op.check(read("random")).logged_value)
    assert "neighbours" in found.assumes


def test_the_cascade_multiplies_down_slates_of_any_length_in_any_order():
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 7, 40)
    order = rng.permutation(lengths.sum())
    slate = np.repeat(np.arange(len(lengths)), lengths)[order]
    position = np.concatenate([np.arange(length) for length in lengths])[order]
    ratio = rng.uniform(0, 2, len(slate))

    down_to_row, above_row = cascade(ratio, Slots(slate, position))

    expected = [ratio[(slate == s) & (position < p)].prod() for s, p in zip(slate, position, strict=True)]
    assert above_row == pytest.approx(expected)
    assert down_to_row == pytest.approx(ratio * expected)
