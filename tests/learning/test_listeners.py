"""Embeddings that know what was played, who is listening, and new items."""

import numpy as np
import pandas as pd
import pytest
import servers
from worlds import (
    GENRES,
    SONGS,
    at_home,
    codes,
    covers,
    learned,
    like_the_last_but_one,
    listeners,
    listens,
    matrix,
    playlists,
    radio,
)

import offpolicy as op
from offpolicy.learning.embeddings.reward import assembly, terms
from offpolicy.learning.embeddings.reward.assembly import Assembly
from offpolicy.learning.items import reward_tuning
from offpolicy.models.scoring import embedding
from offpolicy.models.scoring.embedding import EmbeddingTables, Queries
from offpolicy.online.requests import RefusedError
from offpolicy.serving.bodies import Decide, Reward
from offpolicy.serving.service import DecisionService

DEMOS, ASKED = op.read_demos(playlists()), listeners(400, 9)
QUICK = {"method": "nce-reward", "dim": 8, "epochs": 5, "support": "all", "test": 0, "threads": 1}


def share(policy, liking, contexts=ASKED, **options):
    return liking(contexts.assign(action=policy.top(contexts, **options)["action"].to_pylist())).mean()


def alternating(count=300, seed=0):
    """Two genres take turns, so the current song says nothing of the next, and the one before it does."""
    rng = np.random.default_rng(seed)
    return SONGS[
        10 * np.tile(rng.integers(6, size=(count, 2)), 8) + rng.integers(10, size=(count, 16))
    ].tolist()


def test_demos_teach_the_order_of_a_history():
    short, long = (
        op.learn(
            demos=op.read_demos(alternating()), method="nce-likelihood", memory=memory, l2=1e-4, epochs=15
        ).policy
        for memory in (0, 3)
    )
    fresh = op.read_demos(alternating(seed=1))
    assert long.log_likelihood(fresh) > short.log_likelihood(fresh) + 1.2
    assert share(long, like_the_last_but_one, ASKED.assign(history=ASKED["history"].str[-2:])) > 0.95
    played = long.stream("a1", 6, context={"history": ["c1", "a2", "c2"]})
    assert "".join(song[0] for song in played) == "cacaca"
    assert not {"c1", "a2", "c2"} & set(played)


def test_each_distance_has_its_repeat_term():
    rng = np.random.default_rng(0)
    sequences = [list(rng.choice(SONGS, 3, replace=False)) * 3 for _ in range(300)]
    policy = op.learn(demos=op.read_demos(sequences), memory=4, dim=2, l2=1e-3, epochs=10).policy
    assert policy.top({"item": ["f3"], "history": ["d7|b2"]})["action"].to_pylist() == ["d7"]


def test_an_item_that_came_many_times_does_not_take_every_chance():
    """Half of the plays repeat one of the four before, each as likely as another."""
    rng = np.random.default_rng(0)
    plays = rng.integers(60, size=(600, 20))
    for t in range(4, 20):
        again = plays[np.arange(600), t - rng.integers(1, 5, 600)]
        plays[:, t] = np.where(rng.random(600) < 0.5, again, plays[:, t])
    policy = op.learn(
        demos=SONGS[plays].tolist(), method="nce-likelihood", memory=3, dim=2, l2=1e-2, epochs=5
    ).policy
    once, always = policy.probability(
        {"item": ["a1", "a1"], "history": ["b1|c1|d1", "a1|a1|a1"]}, ["a1", "a1"]
    )
    assert 0.1 < once < always < 0.55  # in truth 0.13 and 0.51


@pytest.mark.slow
def test_every_spelling_of_a_history_is_the_same():
    policy = learned("listener embedding")[0].policy

    def probabilities(**history):
        return matrix(policy, [{"item": "a1", "home": "b", **history}], SONGS)

    usual = probabilities(history="c1|d2")
    for same in (["c1", "d2"], '["c1", "d2"]', " c1 | d2", "|c1|d2"):
        assert probabilities(history=same) == pytest.approx(usual)
    assert probabilities(history="e5|" * 200 + "c1|d2") == pytest.approx(
        probabilities(history="e5|" * 2 + "c1|d2")
    )
    assert all(
        np.abs(probabilities(history=other) - usual).max() > 1e-3 for other in ("d2|c1", "c1|d2|", None)
    )
    assert probabilities() == pytest.approx(probabilities(history=""))
    assert probabilities() == pytest.approx(probabilities(history=[]))
    with pytest.warns(UserWarning, match='"c1,d2", is a known item'):
        probabilities(history="c1,d2")
    with pytest.warns(UserWarning, match="ends with its row's current item"):
        policy.top(ASKED.assign(history=ASKED["history"] + "|" + ASKED["item"]))


@pytest.mark.parametrize(
    ("rows", "demos", "method"),
    [(1500, DEMOS, "nce-reward"), (6000, None, "nce-reward"), (6000, None, "nce-value")],
)
def test_a_log_teaches_the_history(rows, demos, method):
    table = listens(rows, like_the_last_but_one).rename(columns={"history": "before"})
    log = op.read_log(table, history="before", ignore="home,age")
    options = (
        QUICK
        | {"method": method, "memory": 2}
        | ({"l2": 1e-4, "epochs": 30, "temperature": 1} if "value" in method else {})
    )
    policy = op.learn(log, demos=demos, **options).policy
    assert share(policy, like_the_last_but_one) > (0.6 if "value" in method else 0.9)
    assert policy.top(ASKED.rename(columns={"history": "before"})) == policy.top(ASKED)
    with pytest.raises(op.InputError, match='history="before"'):
        op.evaluate(op.read_log(table), policy)


def test_a_log_teaches_not_to_repeat():
    table, rng = listeners(3000), np.random.default_rng(0)
    again = rng.random(3000) < 0.3
    table = table.assign(action=np.where(again, table["history"].str[:2], rng.choice(SONGS, 3000)))
    again = table["action"] == table["history"].str[:2]
    table = table.assign(reward=rng.binomial(1, np.where(again, 0.1, 0.6)), propensity=0.7 / 60 + 0.3 * again)
    result = op.learn(op.read_log(table), **QUICK)
    expected = result.policy.expected({"item": ["a1"], "history": ["b1|b2|b3"], "eligible": ["b1|c1"]})
    assert expected["expected"].to_pylist() == pytest.approx([0.1, 0.6], abs=0.08)
    assert result.settings["memory"] == 10


def test_a_memory_of_none_is_the_policy_without_a_history():
    table = listens(600, like_the_last_but_one)
    options = QUICK | {"method": "nce-value", "l2": 1e-4, "temperature": 1}
    without = op.learn(op.read_log(table, ignore="history"), **options).policy
    assert op.learn(op.read_log(table), memory=0, **options).policy.top(ASKED, 3) == without.top(ASKED, 3)


def test_the_demos_history_serves_a_log_that_has_none():
    result = op.learn(op.read_log(radio()), demos=DEMOS, memory=3, **QUICK | {"temperature": 1})
    after = [
        matrix(result.policy, {"item": ["a1"], "history": [one]}, SONGS)[0, 20:30].sum()
        for one in ("", "c1|c2|c3")
    ]
    assert after[1] > 2 * after[0]
    assert "unjudged-history" in codes(result)
    with pytest.warns(UserWarning, match="covers only choices made without"):
        op.evaluate(op.read_log(radio(seed=1)), result.policy, estimator="ips")


@pytest.mark.parametrize(
    ("rows", "demos", "described"), [(1200, DEMOS, None), (1200, None, GENRES), (6000, None, None)]
)
def test_the_listener_shifts_the_choice(rows, demos, described):
    result = op.learn(op.read_log(listens(rows, at_home), action_features=described), demos=demos, **QUICK)
    assert share(result.policy, at_home, ASKED[["item", "home"]]) > 0.95
    assert list(result.behaviour.features) == ["home"]
    assert "ignored-features" in codes(result)
    assert {song[0] for song in result.policy.stream("a1", 4, context={"home": "e"})} == {"e"}


def test_a_number_may_act_in_a_curve():
    def of_their_decade(table):
        return table["action"].str[0] == np.array(list("abc"))[np.digitize(table["age"], [35, 45])]

    log = op.read_log(listens(3000, of_their_decade), ignore="history", action_features=GENRES)
    assert share(op.learn(log, **QUICK).policy, of_their_decade) > 0.88


def test_features_that_say_nothing_change_nothing():
    table, rng = radio(1500), np.random.default_rng(0)
    noise = {f"x{k}": rng.normal(size=1500) for k in range(20)} | {
        "user": rng.integers(200, size=1500).astype(str)
    }
    noisy = table.assign(**noise, history=listeners(1500)["history"])
    plain, found = (
        op.learn(op.read_log(one), demos=DEMOS, memory=0, **QUICK).policy for one in (table, noisy)
    )
    assert found.probabilities({"item": SONGS}) == plain.probabilities({"item": SONGS})


def test_a_feature_that_moves_every_reward_alike_is_not_asked_for():
    policy = op.learn(op.read_log(listens(2000, lambda table: table["age"] > 40)), **QUICK).policy
    assert len(policy.top({"item": ["a1"]})) == 1
    expected = policy.expected({"item": ["a1", "a1"], "age": [25, 55], "eligible": ["b1", "b1"]})["expected"]
    assert expected[0].as_py() < 0.2
    assert expected[1].as_py() > 0.8


def test_new_items_are_scored_from_their_descriptions(tmp_path):
    old, new = [song for song in SONGS if song[1] != "9"], [song for song in SONGS if song[1] == "9"]
    table = listens(2000, at_home, songs=old).query("item in @old").drop(columns="history")
    described = pd.DataFrame(GENRES)
    early, late = (
        op.learn(op.read_log(table, action_features=one), **QUICK).policy
        for one in (described, described.query("action in @old"))
    )
    late.save(tmp_path / "late.policy")
    late, offered = op.load(tmp_path / "late.policy"), ASKED.assign(eligible="|".join(new))
    assert share(early, at_home, offered) == 1 == share(late, at_home, offered, action_features=described)
    assert late.top(ASKED, action_features=described.query("action in @old")) == late.top(ASKED)
    asked = {"item": ["b1"], "home": ["a"], "eligible": ["a9|b9|c1"]}
    moved = {"item": ["a9", "b9", "c1"], "genre": ["a", "b", "a"]}
    expected = late.expected(asked, action_features=moved)["expected"].to_pylist()
    assert expected == pytest.approx([0.9, 0.1, 0.9], abs=0.12)


def test_demos_alone_place_a_new_item(cli):
    pd.DataFrame({"item": [*SONGS, "new"], "genre": [*GENRES["genre"], "c"]}).to_csv("songs.csv", index=False)
    pd.DataFrame({"sequence": range(300), "item": playlists()}).explode("item").to_csv(
        "lists.csv", index=False
    )
    assert (
        cli(
            "learn --demos lists.csv --action-features songs.csv --method nce-likelihood --l2 1e-4 "
            "--epochs 10 --memory 2 -o a.policy"
        ).status
        == 0
    )
    policy = op.load("a.policy")
    inside, outside = policy.probability(
        {"item": ["c1", "a1"], "history": ["c2|c3", "a2|a3"]}, ["new", "new"]
    )
    assert 0.03 < inside < 0.2
    assert outside < 0.005
    played = cli("stream a.policy new -n 3 --context history=new|new").out.split()
    assert {song[0] for song in played} == {"c"}
    assert policy.vectors()["new"].any()
    assert "NAME=VALUE" in cli("stream a.policy new --context north").err


def test_new_items_outside_the_support_are_warned_of():
    with pytest.warns(UserWarning, match="new items will not come up"):
        learned("listener embedding")[0].policy.top(ASKED, action_features={"action": ["z"], "genre": ["a"]})


def test_the_order_of_a_basket_teaches_nothing(tmp_path):
    baskets = [sorted(set(one[:4])) for one in playlists()]
    table = pd.DataFrame({"basket": range(300), "item": baskets}).explode("item")
    sources = table, pd.concat([table, table[:9]]).sample(frac=1, random_state=0), list(map(set, baskets))
    results = [op.learn(demos=op.read_demos(one), l2=1e-4, epochs=8, memory=2) for one in sources]
    first, shuffled, of_sets = (matrix(one.policy, {"item": SONGS}, SONGS) for one in results)
    assert (first == shuffled).all()
    for probabilities in (first, of_sets):
        inside = np.kron(np.eye(6), np.ones((10, 10))) * probabilities
        assert inside.sum() > 0.8 * 60
        assert np.triu(inside, 1).sum() == pytest.approx(np.tril(inside, -1).sum(), rel=0.1)


def test_the_verdict_covers_the_true_value_in_any_batches(tmp_path, cli):
    policy, likings = learned("listener embedding")[0].policy, (at_home, like_the_last_but_one)
    table = listens(6000, *likings, seed=7)
    drawn = table.assign(action=policy.sample(table, seed=0)["action"].to_pylist())
    truth = 0.1 + 0.8 * np.mean([liking(drawn) for liking in likings])
    for k in range(3):
        table[2000 * k : 2000 * (k + 1)].to_csv(f"{k}.csv", index=False)
    found = op.evaluate(op.read_log(["0.csv", "1.csv", "2.csv"]), policy, estimator="ips")
    by_hand = np.mean(policy.probability(table, table["action"]) / table["propensity"] * table["reward"])
    assert covers(found.interval, truth)
    assert found.value == pytest.approx(by_hand)
    assert found.decision == "ship"


def test_a_large_log_is_thinned_for_its_terms(monkeypatch):
    monkeypatch.setattr(reward_tuning, "CHOOSING_ROWS", 900)
    assert (
        share(op.learn(op.read_log(listens(2000, at_home), action_features=GENRES), **QUICK).policy, at_home)
        == 1
    )


def test_counted_propensities_vouch_only_for_the_item():
    log = op.read_log(listens(1500, at_home), propensity="estimate", action_features=GENRES)
    result = op.learn(log, **QUICK)
    assert len(result.policy.top({"item": ["a1"]})) == 1
    assert "counting" in next(one.message for one in result.warnings if one.code == "ignored-features")
    with pytest.raises(op.InputError, match="looks at more than the item"):
        op.evaluate(log, learned("listener embedding")[0].policy)


def test_a_served_history_is_journaled_and_replayed(tmp_path):
    policy, journal = learned("listener embedding")[0].policy, tmp_path / "a.journal"
    policy.save(tmp_path / "a.policy")
    asked, replies = ASKED[:40], []
    for explore, part in ((0.0, asked[:20]), (0.5, asked[20:])):
        service = DecisionService.of_policy(tmp_path / "a.policy", journal, explore, 0)
        sent = [
            one | {"history": one["history"].split("|")} if k % 2 else one
            for k, one in enumerate(part.to_dict("records"))
        ]
        answers = servers.answers(service, [Decide(context=one) for one in sent])
        servers.answers(service, [Reward(id=one["id"], reward=1) for one in answers])
        for wrong in ({"a": 1}, [["a1"]]):
            with pytest.raises(RefusedError, match=r"context\.history"):
                Decide(context=sent[0] | {"history": wrong}).job(service.decider)
        service.close()
        replies += answers
    replies = pd.DataFrame(replies)
    own = policy.probability(asked, replies["action"])
    assert replies["propensity"][:20].to_numpy() == pytest.approx(own[:20], rel=1e-4)
    # The mixture of the two loggers needs each replayed on the other's rows, histories and all.
    mixture = (own + replies["propensity"].where(replies.index >= 20, np.nan).to_numpy()) / 2
    rows = (data := op.read_log(journal)._data).sample(100, data.everything, 0)
    assert rows.mixture[20:] == pytest.approx(mixture[20:], rel=1e-4)
    assert rows.contexts.history.codes.shape == (40, 3)


def test_a_history_is_a_role_only_beside_an_item():
    table = listens(100, at_home)
    assert "history" in op.check(op.read_log(table.drop(columns="item"))).features
    assert "history" not in op.check(op.read_log(table)).features
    seen = []
    op.evaluate(
        op.read_log(table),
        lambda frame: seen.append(list(frame)) or frame["history"].str[:2],
        estimator="ips",
    )
    assert set(seen[0]) == {"item", "history", "home", "age"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: op.read_log(table.drop(columns="item"), history="history"), "Name it with item="),
        (lambda table: op.read_log(table, item="item", history="item"), "both the history and the item"),
        (lambda table: op.read_log(table, history="home"), "cannot be a feature too"),
        (lambda table: op.learn(op.read_log(table), memory=101), "memory= must be from 0 to 100"),
        (lambda table: op.learn(op.read_log(table), memory=1.5), "whole number"),
        (lambda table: op.learn(demos=op.read_demos(table[["item", "action"]]), memory=2), "single pairs"),
        (
            lambda table: op.read_demos(playlists(), action_features={"item": ["x"], "a": [1]}),
            "describe none",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(op.InputError, match=message):
        call(listens(100, at_home))


def test_each_term_scores_as_its_tables_do():
    rng, size, rows = np.random.default_rng(0), 12, 50
    space, other, third = rng.normal(size=(3, size + 1, 4)) * (np.arange(size + 1) < size)[:, None]
    queries = Queries(
        rng.integers(size, size=rows), rng.integers(-1, size, (rows, 3)), rng.normal(size=(rows, 5))
    )
    action, features = rng.integers(size, size=rows), (rng.normal(size=5), np.array([1, 3]))
    demos = EmbeddingTables(
        other,
        third,
        np.zeros(size + 1),
        0,
        space,
        rng.normal(size=(3, 4)),
        np.zeros(3),
        rng.normal(size=(3, 4)),
    )
    model, expected = Assembly(np.zeros(size + 1), 0.0, np.zeros(size + 1)), 0
    for term in (
        *(terms.HistoryRepeats(3), terms.HistorySimilarity(3, space), terms.DemoScore(demos)),
        *(terms.ItemMainEffect(other), terms.TraitSimilarity(space), terms.TraitInteraction(space)),
        *(
            terms.UserMainEffect(*features),
            terms.UserItemInteraction(*features, space),
            terms.UserItemIdInteraction(*features, np.bincount(action, minlength=size + 1)),
        ),
    ):
        design = term.design(queries, action)
        weights, errors = rng.normal(size=design.shape), rng.normal(size=rows)
        columns = np.array([design.scores(one) for one in np.eye(weights.size)])
        assert design.gradient(errors).ravel() == pytest.approx(columns @ errors, abs=1e-3)
        assert design.squares(errors**2).ravel() == pytest.approx(columns**2 @ errors**2, rel=1e-3, abs=1e-3)
        term.add_to(model, weights)
        expected += design.scores(weights)
    level = model.level[queries.item] + queries.listener @ model.moods
    assert model.tables().scores(queries, action[:, None])[:, 0] + level == pytest.approx(expected, abs=1e-3)
    assert model.tables().scores(queries, None)[np.arange(rows), action] + level == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize("method", ["nce-reward", "nce-value"])
def test_a_large_catalogues_lazy_tables_give_the_same_policy(method, monkeypatch, tmp_path):
    log = op.read_log(listens(800, at_home, like_the_last_but_one), action_features=GENRES)
    options, found = QUICK | {"method": method, "memory": 2, "l2": 1e-3, "tie": 1e-3, "alpha": 0.5}, []
    for many in (1000, 0):
        monkeypatch.setattr(assembly, "MANY_ITEMS", many)
        monkeypatch.setattr(embedding, "MANY_ITEMS", many)
        op.learn(log, demos=DEMOS, **options).policy.save(tmp_path / "a.policy")
        found.append(op.load(tmp_path / "a.policy").expected(ASKED[:20])["expected"].to_numpy())
    assert found[0] == pytest.approx(found[1], abs=1e-3)
    assert found[0].std() > 0.1
