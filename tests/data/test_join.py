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
    return log[log["at"] + window <= events["at"].max()].reset_index(drop=True)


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
        ({"time": "none"}, "could belong to any"),
        ({"time": "none", "window": "7d"}, "needs time="),
        ({"time": "at", "window": "7"}, "a unit"),
        ({"time": "at", "window": "soon"}, "not a length of time"),
        ({"time": "when"}, 'no column "when".*\nIf the tables name their times differently'),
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


def campaign(size=6000):
    """Mails over two weeks. One in five gets an order, from one to five days later."""
    rng = np.random.default_rng(0)
    sent = START + pd.to_timedelta(rng.uniform(0, 14, size), "D").round("s")
    mails = pd.DataFrame({"user": range(size), "sent_at": sent})
    orders = pd.DataFrame(
        {"user": range(size), "ordered_at": sent + pd.to_timedelta(rng.uniform(1, 5, size), "D")}
    )
    return mails, orders[::5]


def day(number):
    return START + timedelta(days=number)


def with_order_at(orders, time):
    return pd.concat([orders.astype({"ordered_at": str}), pd.DataFrame({"user": [-1], "ordered_at": [time]})])


@pytest.mark.filterwarnings("ignore:.*decisions are left out")
@pytest.mark.parametrize(
    ("exported", "least_rows"),
    [
        (lambda orders: orders, 5000),
        (lambda orders: pd.concat([orders, orders.assign(ordered_at=day(-3))]), 5000),
        (lambda orders: orders[orders.ordered_at < day(9)], 1500),
        (lambda orders: orders[orders.ordered_at > day(7)], 2500),
        (lambda orders: with_order_at(orders[orders.ordered_at < day(9)], "2200-12-31"), 1500),
        (lambda orders: with_order_at(orders[orders.ordered_at < day(9)], "2024-04-08"), 1500),
        (lambda orders: with_order_at(orders[orders.ordered_at > day(7)], "1974-01-01"), 2500),
    ],
    ids=["whole", "earlier orders", "lags", "starts late", "placeholder", "typo", "starts late, placeholder"],
)
def test_no_outcome_that_was_cut_off_counts_as_zero(exported, least_rows):
    mails, orders = campaign()
    log = op.join(mails, exported(orders), on="user", window="5d").to_pandas()
    assert len(log) > least_rows
    assert log.events.tolist() == (log.user % 5 == 0).tolist()


def test_the_end_of_the_events_can_be_stated():
    mails, orders = campaign()
    with pytest.raises(op.InputError, match=r"The events end at 2024-03-19.*\n.*until="):
        op.join(mails, orders, on="user", window="30d")
    assert len(op.join(mails, orders, on="user", window="30d", until="2024-06-01")) == len(mails)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda orders: orders.assign(shipped_at=orders.ordered_at), 'time="sent_at,ordered_at"'),
        (lambda orders: orders.assign(ordered_at=(orders.ordered_at - timedelta(1)).dt.date), "only a date"),
        (lambda orders: orders.assign(spend=np.resize(["$5", "€6"], len(orders))), "one currency"),
        (
            lambda orders: orders.assign(spend=5, currency=np.resize(["USD", "EUR"], len(orders))),
            "one currency",
        ),
    ],
)
def test_unclear_events_are_refused(change, message):
    mails, orders = campaign()
    with pytest.raises(op.InputError, match=message):
        op.join(mails, change(orders), on="user")


def test_keys_in_another_letter_case():
    decisions, events = {"email": ["a@x.org", "b@x.org"]}, {"email": ["A@x.org", "b@x.org"]}
    with pytest.raises(op.InputError, match="letter case"):
        op.join(decisions, events, on="email")
    assert op.join(decisions, events, on="email", case_sensitive=True)["events"].to_pylist() == [0, 1]
