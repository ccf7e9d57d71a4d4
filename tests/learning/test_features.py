"""Dates, text and per-action values are learned from, saved, and watched for drift."""

import warnings

import numpy as np
import pandas as pd
import pytest
from worlds import FIXED, codes, covers, learned, shop_contexts

import offpolicy as op

START = pd.Timestamp("2024-01-01")


def rewarded(table, right, seed=0):
    rng = np.random.default_rng(seed)
    action = rng.integers(2, size=len(table))
    return table.assign(action=action, reward=rng.binomial(1, 0.1 + 0.6 * (action == right)), propensity=0.5)


def learn(log, tmp_path, method="dr", **options):
    settings = FIXED if method != "trees" else {}
    op.learn(op.read_log(log, **options), method=method, test=0, **settings).policy.save(
        tmp_path / "a.policy"
    )
    return op.load(tmp_path / "a.policy")


def chosen(policy, contexts):
    return policy.top(contexts)["action"].to_numpy().astype(int)


def moments(rows, days, seed):
    return pd.Series(
        START + pd.to_timedelta(np.random.default_rng(seed).integers(days * 86400, size=rows), "s")
    )


def test_the_order_of_day_and_month_is_remembered(tmp_path):
    when = moments(2000, 200, 0)
    policy = learn(
        rewarded(pd.DataFrame({"seen": when.dt.strftime("%d/%m/%Y")}), when.dt.day_of_week >= 5), tmp_path
    )
    assert chosen(policy, {"seen": ["01/03/2025", "03/01/2025", "2025-03-01"]}).tolist() == [1, 0, 1]
    with pytest.raises(op.InputError, match="not a day-first date"):
        policy.top({"seen": ["03/14/2025"]})


def test_age_is_measured_at_the_decision(tmp_path):
    at, age = moments(3000, 100, 0), moments(3000, 60, 1) - START
    log = rewarded(pd.DataFrame({"at": at, "joined": at - age}), age.dt.days < 30)
    policy = learn(log, tmp_path, time="at")
    later = pd.Timestamp("2031-05-05")
    ages = pd.to_timedelta([5, 55], "D")
    assert chosen(policy, {"at": [later] * 2, "joined": later - ages}).tolist() == [1, 0]
    assert chosen(policy, {"joined": pd.Timestamp.now() - ages}).tolist() == [1, 0]
    with pytest.raises(op.InputError, match='time="at"'):
        op.evaluate(op.read_log(log, time="none"), policy)


def test_a_trend_stays_out():
    at = moments(2000, 100, 0)
    table = pd.DataFrame({"at": at, "day": (at - START).dt.days, "launch": START, "x": np.arange(2000) % 7})
    result = op.learn(op.read_log(rewarded(table, 1), time="at"), method="dr", test=0, **FIXED)
    schema = result.policy._saved.policy.schema
    assert "day" not in schema.features
    assert schema.time is None
    assert "unused-features" in codes(result)


def test_text_becomes_words(tmp_path):
    rng = np.random.default_rng(0)
    cheap = rng.random(2000) < 0.5
    queries = [
        f"w{a} w{b}, {'Cheap!' if c else 'gift'}"
        for (a, b), c in zip(rng.integers(99, size=(2000, 2)), cheap, strict=True)
    ]
    log = rewarded(
        pd.DataFrame({"query": queries, "city": rng.choice(["New York", "San José"], 2000)}), cheap
    )
    assert op.check(op.read_log(log)).features == {"query": "text", "city": "category"}
    assert chosen(
        learn(log, tmp_path), {"query": ["CHEAP shoes", "a gift"], "city": ["New York"] * 2}
    ).tolist() == [1, 0]


def test_actions_are_described_by_text_vectors_and_dates(tmp_path):
    rng, names = np.random.default_rng(0), [f"a{k}" for k in range(80)]
    items = pd.DataFrame(
        {"action": names, "title": [f"{k} big {'red' if k % 2 else 'blue'} hat" for k in range(80)]}
    )
    items = items.assign(v=list(rng.normal(size=(80, 2))), born=moments(80, 99, 0))
    taken = rng.integers(80, size=3000)
    log = pd.DataFrame({"action": np.take(names, taken), "reward": taken % 2, "propensity": 1 / 80})
    policy = learn(log, tmp_path, action_features=items)
    new = {
        "action": ["p", "q"],
        "title": ["a blue cap", "a red cap"],
        "v": ["[0,0]"] * 2,
        "born": ["2024-02-01"] * 2,
    }
    assert policy.top({"eligible": ["p|q"]}, action_features=new)["action"].to_pylist() == ["q"]
    assert op.evaluate(op.read_log(log, action_features=items), policy).value > 0.9


def ranked(rows, seed, actions=6):
    """The reward follows each action's score. Three actions are on offer."""
    rng = np.random.default_rng(seed)
    eligible, scores = rng.random((rows, actions)).argsort(axis=1)[:, :3], rng.random((rows, 3)).round(3)
    slot, at = rng.integers(3, size=rows), np.arange(rows)
    table = pd.DataFrame({"eligible": list(eligible), "score": list(scores), "action": eligible[at, slot]})
    return table.assign(
        reward=rng.binomial(1, scores[at, slot]), propensity=1 / 3, logger=rng.choice(["a", "b"], rows)
    )


def as_columns(table, mark="_"):
    wide = pd.DataFrame(
        [dict(zip(*pair, strict=True)) for pair in zip(table.eligible, table.score, strict=True)]
    )
    return table.drop(columns="score").join(wide.add_prefix(f"Score{mark}"))


@pytest.mark.parametrize(("method", "actions"), [("dr", 6), ("wcrm", 6), ("trees", 6), ("dr", 60)])
def test_per_action_values(method, actions, tmp_path):
    policy = learn(ranked(3000, 0, actions), tmp_path, method, per_action="score")
    fresh = ranked(1000, 1, actions)
    best = [eligible[scores.argmax()] for eligible, scores in zip(fresh.eligible, fresh.score, strict=True)]
    assert np.mean(chosen(policy, fresh) == best) > 0.8
    for mark in "_.":
        assert (chosen(policy, as_columns(fresh, mark)) == chosen(policy, fresh)).all()


@pytest.mark.slow
def test_per_action_values_are_judged(cli):
    as_columns(ranked(3000, 0)).pipe(
        lambda t: t.assign(eligible=["|".join(map(str, e)) for e in t.eligible])
    ).to_csv("log.csv")
    found = cli("learn log.csv --per-action score -o a.policy --json --report r.html").json
    assert found["evaluation"]["decision"] == "ship"
    assert list(found["behaviour"]["features"]) == ["score"]
    for log in (
        op.read_log(ranked(3000, 1)),
        op.read_log(as_columns(ranked(3000, 1)), propensity="estimate"),
    ):
        assert covers(op.evaluate(log, "a.policy").interval, 0.745)


def test_a_per_action_outcome_is_a_leak():
    table = ranked(2000, 0)
    table["score"] = [
        (eligible == a) * r for eligible, a, r in zip(table.eligible, table.action, table.reward, strict=True)
    ]
    assert "outcome-as-feature" in codes(op.check(op.read_log(table, per_action="score")))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.drop(columns="score"), {}, "NAME_<action>"),
        (lambda t: t.assign(score=[[1.0]] * len(t)), {}, "one value for each action"),
        (lambda t: t.drop(columns="score").assign(score_x=1), {}, "none of the log's actions"),
        (lambda t: t.assign(item=1), {}, "does not go with"),
    ],
)
def test_per_action_refusals(change, options, message):
    with pytest.raises(op.InputError, match=message):
        op.read_log(change(ranked(50, 0)), per_action="score", **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"eligible": "c,d"}, 'eligible "c,d".*a guess'),
        ({"eligible": "C|d"}, 'eligible "C"'),
        ({"city": "NO-03"}, '"city" mostly holds values'),
        ({"city": None}, '"city" is mostly empty'),
        ({"x": np.nan}, '"x" is mostly empty'),
    ],
)
def test_drift_is_warned_of(change, message, cli):
    policy, contexts = learned("linear")[0].policy, shop_contexts(200, 3).assign(**change)
    with pytest.warns(UserWarning, match=message) as caught:
        policy.top(contexts)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    policy.save("a.policy"), contexts.to_csv("contexts.csv")
    ran = cli("predict a.policy contexts.csv")
    assert ran.status == 0
    assert ran.err.startswith("warning: ")


def test_ordinary_contexts_are_quiet():
    policy, contexts = learned("linear")[0].policy, shop_contexts(200, 3)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for some in (contexts, contexts[:1], contexts[contexts.x > 1], contexts.replace("Oslo", "OSLO")):
            assert len(policy.top(some)) == len(some)
