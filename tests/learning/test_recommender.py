"""The recommender of demos alone: its lists, its ranking figures, its counts and its warm start."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from worlds import ROOT

import offpolicy as op
from offpolicy.evaluation.analyses import ranking
from offpolicy.learning.items.recommender import counting
from offpolicy.learning.items.recommender.holdout import Holdout
from offpolicy.learning.items.recommender.strongest import strongest

LIKING = 1 / np.arange(2, 22)
QUICK = {"l2": 3e-4, "memory": 5, "dim": 16, "threads": 1}


def scenes(count, seed=0, items=100, length=7, first=0):
    """Each sequence keeps to one scene of twenty items, and repeats none."""
    rng = np.random.default_rng(seed)
    starts = first + 20 * rng.integers(items // 20, size=count)
    return [
        (start + rng.choice(20, length, replace=False, p=LIKING / LIKING.sum())).tolist() for start in starts
    ]


def table(sequences, start=1.7e9, prefix="u"):
    rows = [
        (f"{prefix}{user}", item, start + 100 * user + step)
        for user, items in enumerate(sequences)
        for step, item in enumerate(items)
    ]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])


PLAYS = table(scenes(1500))


@cache
def learned():
    return op.learn(demos=PLAYS.sample(frac=1, random_state=0), threads=1)


@cache
def basket_policy():
    return op.learn(demos=[set(items) for items in scenes(1500)], l2=3e-4, threads=1).policy


def lists(policy, demos, k=10):
    found = policy.recommend(demos, k).to_pandas()
    return found.groupby("sequence", sort=False)["action"].agg(lambda names: list(map(int, names))).tolist()


def test_a_list_has_the_scene_and_nothing_that_was_seen():
    asked = scenes(50, seed=1)
    for items, listed in zip(asked, lists(learned().policy, asked), strict=True):
        assert {item // 20 for item in listed} == {items[0] // 20}
        assert not set(items) & set(listed)


def test_what_was_seen_long_ago_is_not_recommended():
    policy = learned().policy
    history = [0, *[50] * 300, 2, 3, 4]
    assert 0 in lists(policy, [history[1:]])[0]
    assert 0 not in lists(policy, [history])[0]
    context = {"item": 4, "history": history[:-1]}
    assert policy.probability([context], [0]) == 0
    assert "0" not in policy.decide(context, top=95, explore=1).actions


def test_habits_come_again_where_the_demos_repeat():
    rng = np.random.default_rng(0)
    habits = [rng.choice(rng.choice(300, 4), 30).tolist() for _ in range(300)]
    policy = op.learn(demos=habits, threads=1, l2=1e-3, dim=8).policy
    assert set(lists(policy, [[7, 8, 9, 7, 9, 8, 7]], 3)[0]) == {7, 8, 9}


def test_odd_sequences_get_a_sensible_list():
    policy = learned().policy
    with pytest.warns(UserWarning, match='no item of 1 of the 4 sequences, such as "2"'):
        single, unknown, empty, mixed = lists(policy, [[45], ["new"], [], [45, "new"]], 5)
    assert {item // 20 for item in single} == {2}
    assert single == mixed
    assert unknown == empty
    assert max(item % 20 for item in empty) < 3
    assert len(lists(policy, [[45]], 1000)[0]) == 99


def test_a_baskets_order_does_not_matter():
    policy = basket_policy()
    basket = [3, "unknown", 8, 1, 8, 15]
    contexts = [{"item": order[0], "history": list(map(str, order[1:]))} for order in (basket, basket[::-1])]
    forwards, backwards = policy.predict_proba(contexts)
    assert forwards == pytest.approx(backwards, abs=1e-7)
    assert lists(policy, [{1, 3, 8, 15}], 3) == [
        [int(name) for name in policy.top(contexts[:1], 3)["action"].to_pylist()]
    ]


def test_every_item_of_a_large_basket_counts():
    (listed,) = lists(basket_policy(), [set(range(3, 19)) | {99}], 3)
    assert set(listed) == {0, 1, 2}


@pytest.mark.parametrize("policy", [lambda: learned().policy, basket_policy])
def test_similar_items_share_a_scene_and_are_not_the_bestsellers(policy):
    found = [policy().similar(item, 5).to_pydict() for item in range(40, 60)]
    assert {int(name) // 20 for alike in found for name in alike["action"]} == {2}
    assert len({alike["action"][0] for alike in found}) > 8
    assert found[0]["similarity"] == sorted(found[0]["similarity"], reverse=True)
    assert "40" not in policy().similar(40, 1000)["action"].to_pylist()
    with pytest.raises(op.InputError, match='never met the item "x"'):
        policy().similar("x")


def test_the_figures_of_learn_foretell_those_of_later_events():
    figures = learned().ranking
    assert figures["policy"].ndcg > figures["popularity"].ndcg + 0.2
    later = op.evaluate(demos=table(scenes(3000, seed=2), 1.8e9), policy=learned().policy)
    for name, quality in later.ranking.items():
        low, high = figures[name].ndcg_interval
        assert low - 0.01 < quality.ndcg < high + 0.01
    assert not later.warnings
    assert list(later.to_pandas().index) == ["policy", "neighbours", "popularity"]


def test_the_figures_are_those_of_the_lists():
    policy = learned().policy
    sequences = [*scenes(40, seed=3, length=4), [1, "new"]]
    asked = [(items[:place], items[place]) for items in sequences for place in range(1, len(items))]
    tops = lists(policy, [before for before, _ in asked])
    gains = [
        1 / np.log2(top.index(item) + 2) if item in top else 0
        for top, (_, item) in zip(tops, asked, strict=True)
    ]
    found = op.evaluate(demos=sequences, policy=policy)
    assert found.events == len(asked)
    assert found.ranking["policy"].ndcg == pytest.approx(np.mean(gains))
    assert found.ranking["policy"].hit_rate == pytest.approx(np.mean(np.array(gains) > 0))


def test_intervals_cover_when_a_few_users_make_the_hits():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(60), 20)
    intervals = [
        ranking._interval(1.0 * (rng.random(len(users)) < rng.beta(1, 3, 60)[users]), users, 0.95)
        for _ in range(2000)
    ]
    assert np.mean([low < 0.25 < high for low, high in intervals]) > 0.93


def test_events_that_were_learned_from_are_not_asked():
    policy = learned().policy
    later = table(scenes(20, seed=4), 1.8e9, "v")
    assert op.evaluate(demos=pd.concat([PLAYS, later]), policy=policy).events == 20 * 6
    with pytest.raises(op.InputError, match="these very demos"):
        op.evaluate(demos=PLAYS, policy=policy)
    untimed = op.learn(demos=scenes(300), **QUICK).policy
    assert [notice.code for notice in op.evaluate(demos=scenes(300), policy=untimed).warnings] == [
        "learned-from-these-demos"
    ]
    assert not op.evaluate(demos=scenes(300, seed=1), policy=untimed).warnings


@pytest.mark.parametrize(
    "options", [{"against": "uniform"}, {"require": "better"}, {"log": "log.csv"}], ids=str
)
def test_options_of_a_verdict_are_refused(options):
    with pytest.raises(op.InputError, match="does not go with demos="):
        op.evaluate(demos=scenes(5), policy=learned().policy, **options)


def test_ties_that_an_export_sorted_by_item_teach_no_order():
    at_once = PLAYS.assign(timestamp=1.7e9 + PLAYS.index // 7)
    as_played, by_item = (
        op.learn(demos=demos, **QUICK).ranking["policy"].ndcg
        for demos in (at_once, at_once.sort_values("item_id"))
    )
    assert by_item == pytest.approx(as_played, abs=0.05)


def test_the_latest_events_are_held_out():
    for demos in (PLAYS, PLAYS.rename(columns={"user_id": "basket"})):
        events = op.read_demos(demos)._interactions
        holdout = Holdout.of(events, np.ones(len(events), bool), seed=0)
        assert events.time[holdout.is_earlier].max() < events.time[holdout.is_test].min()
        assert holdout.is_test.mean() == pytest.approx(0.05, abs=0.01)
        assert not set(events.owner[holdout.is_tuning]) & set(events.owner[holdout.is_test])


@pytest.mark.parametrize("demos", [PLAYS.assign(timestamp=1.7e9), PLAYS.drop(columns="timestamp")])
def test_without_telling_times_the_ends_of_sequences_are_held_out(demos):
    events = op.read_demos(demos)._interactions
    is_held = Holdout.of(events, np.ones(len(events), bool), seed=0).is_test
    assert set(events.place[is_held]) == {6}
    assert is_held.sum() == pytest.approx(0.05 * 1500 * 6, rel=0.15)


@pytest.mark.parametrize(
    "demos",
    [[["a", "b"]], [{"a", "b"}], [["a", "a"]], [["a", "b", "c"], ["d"]]],
    ids=["pair", "basket", "repeat", "lone item"],
)
def test_the_smallest_demos_give_a_policy(demos):
    result = op.learn(demos=demos)
    assert result.ranking is None
    assert result.policy.recommend([["a"]], 1).num_rows == 1


@pytest.mark.slow
def test_a_history_that_says_nothing_costs_nothing():
    edges = np.random.default_rng(5).dirichlet(np.full(200, 0.03), 200).cumsum(axis=1)

    def chains(seed):
        rng = np.random.default_rng(seed)
        steps = [rng.integers(200, size=3000)]
        for _ in range(14):
            steps.append((edges[steps[-1]] < rng.random((3000, 1))).sum(axis=1).clip(max=199))
        return op.read_demos(np.transpose(steps).tolist())

    tuned, forgetful = (op.learn(demos=chains(0), memory=memory, threads=1) for memory in (None, 0))
    assert tuned.settings["memory"] == 0
    assert tuned.policy.log_likelihood(chains(1)) > forgetful.policy.log_likelihood(chains(1)) - 0.02


def test_the_strongest_entries_are_kept():
    rng = np.random.default_rng(0)
    columns, values, scale = rng.integers(30, size=(8, 50)), rng.normal(size=(8, 50)), rng.uniform(1, 3, 30)
    totals = np.array([np.bincount(*row, 30) for row in zip(columns, values, strict=True)])
    sizes = np.abs(totals) * scale
    expected = np.where(sizes >= np.sort(sizes)[:, [-5]], totals, 0)
    found = strongest(50 * np.arange(9), columns.ravel(), values.ravel(), 5, scale)
    assert found.toarray() == pytest.approx(expected, abs=1e-5)


def test_the_counts_are_those_of_plain_loops():
    rng = np.random.default_rng(0)
    sequences = [rng.integers(12, size=rng.integers(1, 20)).tolist() for _ in range(60)]
    events = op.read_demos(sequences)._interactions
    code = {int(name): code for code, name in enumerate(events.item.vocabulary.tolist())}
    follows, sets = np.zeros((12, 12)), np.zeros((60, 12))
    for row, items in zip(sets, sequences, strict=True):
        row[[code[item] for item in items]] = len(set(items)) ** -0.25
        for place in range(1, len(items)):
            follows[code[items[place - 1]], code[items[place]]] += items[place - 1] != items[place]
    counts = counting.Counts.of(events, is_unordered=False, earlier=None)
    expected = follows**2 / (follows + 1) / (counts.plays + counting.PRIOR_PLAYS)[:, None]
    assert counts.effects[counting.FOLLOWS].toarray() == pytest.approx(expected, abs=1e-6)
    others = sets[:, 1:]
    ridge = np.linalg.solve(others.T @ others + counting.RIDGE * np.eye(11), others.T @ sets[:, 0])
    assert counts.effects[counting.REGRESSION].toarray()[1:, 0] == pytest.approx(ridge, abs=1e-5)


def test_a_warm_start_adds_new_items_and_forgets_nothing(tmp_path):
    learned().policy.save(tmp_path / "first.policy")
    new = table(scenes(400, seed=5, items=40, first=80), 1.8e9, "v")
    result = op.learn(demos=pd.concat([PLAYS, new]), warm_start=tmp_path / "first.policy", threads=1)
    assert result.rows.train + result.rows.validation == 400 * 6
    assert min(lists(result.policy, [[100, 101]])[0]) >= 100
    untouched = scenes(30, seed=6, items=80)
    before, after = (lists(policy, untouched, 3) for policy in (learned().policy, result.policy))
    assert np.mean(np.array(before) == np.array(after)) > 0.95
    with pytest.raises(op.InputError, match="all of these demos already"):
        op.learn(demos=new, warm_start=result.policy)


def test_baskets_go_on_week_after_week():
    policy = basket_policy()
    for week in range(1, 4):
        new = [set(items) for items in scenes(200, week, items=40, first=60 + 20 * week)]
        policy = op.learn(demos=new, warm_start=policy, threads=1).policy
    for first in (0, 100, 140):
        assert {item // 20 for item in lists(policy, [{first + 2, first + 5}], 5)[0]} == {first // 20}


@pytest.mark.parametrize(
    ("start", "options", "message"),
    [
        (lambda: learned().policy, {"dim": 3}, "cannot change"),
        (lambda: learned().policy, {"method": "nce-likelihood"}, "goes on by nce-blend"),
        (lambda: op.learn(demos=scenes(50), method="nce-likelihood", **QUICK).policy, {}, "keeps no counts"),
        (lambda: op.as_policy(lambda rows: ["a"] * len(rows)), {}, "goes on from an embedding"),
    ],
)
def test_a_warm_start_that_would_forget_is_refused(start, options, message):
    with pytest.raises(op.InputError, match=message):
        op.learn(demos=scenes(50, seed=7), warm_start=start(), **options)


def test_an_item_known_by_its_features_is_recommended_with_its_scene():
    described = pd.DataFrame({"item": [*range(100), "new"], "scene": [*np.repeat([*"abcde"], 20), "c"]})
    policy = op.learn(demos=op.read_demos(PLAYS, action_features=described), **QUICK).policy
    inside, outside = policy.probability({"item": [45, 5]}, ["new", "new"])
    assert inside > max(0.003, 20 * outside)
    later = op.read_demos(table(scenes(100, seed=8), 1.8e9), action_features=described)
    assert op.learn(demos=later, warm_start=policy).policy.probability({"item": [45]}, ["new"]) > 0.003


def test_the_commands(cli):
    PLAYS.set_axis(["who", "what", "when"], axis=1).to_csv("plays.csv", index=False)
    table(scenes(100, seed=9), 1.8e9, "v").to_csv("later.csv", index=False)
    columns = "--sequence who --item what --time when"
    assert "hit rate" in cli(f"learn --demos plays.csv {columns} --l2 3e-4 --memory 5 -o a.policy").out
    for _ in range(2):  # the second replaces the first
        assert cli(f"predict a.policy --demos plays.csv {columns} --top 3 -o lists.csv").status == 0
    written = pd.read_csv("lists.csv")
    assert list(written) == ["sequence", "rank", "action", "probability"]
    assert written["rank"].tolist() == [1, 2, 3] * 1500
    assert json.loads(cli("evaluate --demos later.csv --policy a.policy --json").out)["events"] == 600
    assert cli("learn --demos later.csv --warm-start a.policy -o a.policy").status == 0
    assert "only way to pick" in cli("predict a.policy --demos later.csv --sample").err
    assert "or else --demos" in cli("predict a.policy").err


@pytest.mark.parametrize("name", ["recommender", "baskets"])
def test_a_stored_recommender_of_format_4_goes_on_learning(name):
    stored = op.load(ROOT / "tests" / "stored" / "v4" / f"{name}.policy")
    new = [[20, 21, 22], [22, 20, 21], [21, 22, 20]] * 30
    policy = op.learn(demos=new, warm_start=stored).policy
    assert lists(policy, [[20, 21]], 1) == [[22]]
    assert lists(policy, [[1, 2]], 2) == lists(stored, [[1, 2]], 2)
