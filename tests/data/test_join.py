from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import offpolicy as op

START = pd.Timestamp("2024-03-01")


def tables(seed):
    rng = np.random.default_rng(seed)
    hours = rng.permutation(720)[:300]
    decisions = pd.DataFrame({"user": rng.integers(40, size=300), "at": START + pd.to_timedelta(hours, "h")})
    events = pd.DataFrame({"user": rng.integers(45, size=500), "spend": rng.integers(-5, 5000, 500)})
    events = events.assign(at=START + pd.to_timedelta(rng.integers(-24, 740, 500), "h"), shop="a")
    return decisions.assign(action=rng.choice(["007", "NA"], 300), propensity=0.5), events


def by_hand(decisions, events, window):
    log = decisions.assign(events=0, spend=0.0)
    for event in events.itertuples():
        before = log[(log.user == event.user) & (log["at"] <= event.at) & (log["at"] + window >= event.at)]
        if len(before):
            log.loc[before["at"].idxmax(), ["events", "spend"]] += np.array([1, event.spend])
    return log[log["at"] + window <= max(log["at"].max(), events["at"].max())].reset_index(drop=True)


@pytest.mark.parametrize("seed", range(3))
def test_it_equals_the_definition(seed):
    decisions, events = tables(seed)
    expected = by_hand(decisions, events, timedelta(days=3))
    with pytest.warns(UserWarning, match=f"{300 - len(expected)} decisions are left out"):
        log = op.join(decisions, events, on="user", time="at", window="72h").to_pandas()
    pd.testing.assert_frame_equal(log, expected, check_dtype=False)


def test_files_that_spell_things_differently(cli):
    decisions, events = tables(0)
    decisions[:100].to_csv("a.csv", sep=";", decimal=",", index=False, date_format="%d.%m.%Y %H:%M")
    decisions[100:].to_parquet("b.parquet")
    written = events.assign(user=events.user * 1.0, spend=events.spend.map("${:,}".format))
    written.assign(at=events["at"].map(lambda at: at.value // 10**6)).rename(columns=str.upper).to_csv(
        "e.csv"
    )
    ran = cli("join a.csv b.parquet --events e.csv --on user --time at --window 3d -o log.csv")
    expected = by_hand(decisions, events, timedelta(days=3))
    assert f"{len(expected)} decisions, with {expected.events.sum()} of 500 events" in ran.out
    found = cli("check log.csv --reward spend --time at --ignore events,user --json").json
    assert (found["rows"], found["actions"], found["mean_propensity"]) == (len(expected), 2, 0.5)
    assert found["logged_value"] == pytest.approx(expected.spend.mean())


def test_without_a_time_and_on_two_columns():
    decisions = {"mail": [1, 1, 2], "user": ["a", "b", "a"], "spend": [9, 9, 9]}
    events = {"mail": [1, 1, 2, None], "user": ["b", "b", "b", "a"], "spend": [1, None, 4, 8]}
    with pytest.warns(UserWarning, match="spend_events"):
        log = op.join(decisions, events, on="mail,user").to_pydict()
    assert log == decisions | {"events": [0, 2, 0], "spend_events": [0, 1, 0]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "could belong to any"),
        ({"window": "7d"}, "needs time="),
        ({"time": "at", "window": "7"}, "a unit"),
        ({"time": "at", "window": "soon"}, "not a length of time"),
        ({"time": "when"}, 'no column "when"'),
    ],
)
def test_refusals(options, message):
    with pytest.raises(op.InputError, match=message):
        op.join(*tables(0), on="user", **options)


def test_a_stray_word_is_no_reason_to_drop_a_column():
    decisions, events = tables(0)
    with pytest.raises(op.InputError, match='row 500, column "spend"'):
        op.join(decisions, events.assign(spend=["1"] * 499 + ["free"]), on="user", time="at")


def test_keys_that_never_match_are_reported():
    with pytest.warns(UserWarning, match="No event belongs"):
        assert op.join({"id": ["007"]}, {"id": [7]}, on="id")["events"].to_pylist() == [0]
