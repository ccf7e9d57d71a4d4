"""A plain table of interactions gives its sequences in the order of time."""

import numpy as np
import pandas as pd
import pytest

import offpolicy as op

PLAYS = pd.DataFrame(
    {
        "User_ID": [1, 2, 1, 2, 1],
        "itemId": ["a", "x", "b", "y", "c"],
        "Timestamp": pd.Timestamp("2026-03-11") + pd.to_timedelta(range(5), "D"),
    }
)
IN_TIME = ["ab", "bc", "xy"]


def pairs(source, **columns):
    demos = op.read_demos(source, **columns)._data
    return sorted(demos.items[i] + demos.items[j] for i, j in zip(demos.context, demos.action, strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_the_time_decides_the_order(seed):
    shuffled = PLAYS.sample(frac=1, random_state=seed)
    assert pairs(shuffled) == IN_TIME
    assert pairs(shuffled.set_axis(["a", "b", "c"], axis=1), sequence="a", item="b", time="c") == IN_TIME
    assert pairs(shuffled.assign(Timestamp=shuffled.index)) == IN_TIME
    assert pairs(shuffled.rename(columns={"itemId": "item"}).assign(action="click")) == IN_TIME


def test_the_order_of_the_rows():
    assert pairs(PLAYS[::-1], time="none") == ["ba", "cb", "yx"]
    assert pairs(PLAYS[::-1].rename(columns={"Timestamp": "release_date"})) == ["ba", "cb", "yx"]


def test_tied_times_follow_the_direction_of_the_file():
    tied = PLAYS.assign(Timestamp=PLAYS.Timestamp.to_numpy()[[0, 1, 0, 3, 4]])
    assert pairs(tied) == IN_TIME
    assert pairs(tied[::-1]) == IN_TIME


def test_a_sequence_goes_on_in_the_next_file(tmp_path):
    PLAYS[2:].to_csv(tmp_path / "a.csv", index=False, sep=";", date_format="%d/%m/%Y")
    early = PLAYS[:2]
    early.assign(Timestamp=[time.value // 10**6 for time in early.Timestamp]).to_parquet(
        tmp_path / "b.parquet"
    )
    assert pairs(tmp_path) == IN_TIME


def test_an_order_is_a_basket_and_pairs_stay_pairs():
    assert {"xy", "yx"} <= set(pairs(PLAYS.assign(order_id=PLAYS.User_ID)))
    assert pairs({"user": [1, 1], "item": ["a", "b"], "action": ["b", "c"]}) == ["ab", "bc"]


@pytest.mark.parametrize(
    ("table", "columns", "message"),
    [
        (PLAYS.assign(played_at=PLAYS.Timestamp), {}, "could be the time"),
        (PLAYS.rename(columns={"itemId": "track"}).assign(artist="z"), {}, "could be the item"),
        (PLAYS.rename(columns={"User_ID": "who"}), {}, "sequence= or basket="),
        (PLAYS.assign(Timestamp=[None, *PLAYS.Timestamp[1:]]), {}, "row 1.*is not a time"),
        (PLAYS, {"time": "when"}, 'no column "when"'),
        (PLAYS, {"sequence": "User_ID", "basket": "User_ID"}, "not both"),
    ],
)
def test_unclear_tables_are_refused(table, columns, message):
    with pytest.raises(op.InputError, match=message):
        op.read_demos(table, **columns)


def test_from_a_table_to_the_next_item(cli):
    rounds = [(user, (user + step) % 30, step) for user in range(400) for step in range(6)]
    pd.DataFrame(rounds, columns=["who", "what", "step"])[::-1].to_csv("plays.csv", index=False)
    ran = cli("learn --demos plays.csv --sequence who --item what --time step -o a.policy --threads 1")
    assert ran.status == 0, ran.err
    policy = op.load("a.policy")
    assert policy.top({"item": "15"})["action"].to_pylist() == ["16"]
    assert policy.top({"item": 15, "history": [13, 14]})["action"].to_pylist() == ["16"]
    assert np.array_equal(policy.predict({"item": ["15", "7"]}), [16, 8])


def test_text_is_no_column():
    with pytest.raises(op.InputError, match='"action" is a single value'):
        op.read_log({"action": "ab", "reward": [0, 1], "propensity": [0.5, 0.5]})
