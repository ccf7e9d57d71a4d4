"""Rows that are copies, and rows that stand for several decisions."""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from worlds import FIXED, codes, covers, radio, shop

import offpolicy as op
from offpolicy.data.cells import parse
from offpolicy.data.counts import Counts
from offpolicy.data.workers import add_up

RICH = shop(3000)
PLAIN = shop(3000, skills=(0,)).drop(columns=["x", "y", "logger"])


def twice(table):
    return pd.concat([table, table])


def shuffled(table):
    return table.sample(frac=1, random_state=0)


COPIES = {
    "saved twice": twice(RICH),
    "saved twice, few kinds of row": twice(PLAIN),
    "saved twice, with groups": twice(RICH.assign(group=np.arange(3000) // 3)),
    "loaded twice, with new ids": twice(RICH).assign(id=np.arange(6000)),
    "exports overlap": pd.concat([PLAIN[:2000], PLAIN[1700:]]),
    "shuffled": shuffled(twice(RICH)),
    "shuffled, few kinds of row": shuffled(twice(PLAIN)),
    "joined": PLAIN[["action", "reward", "propensity"]].iloc[np.repeat(np.arange(3000), 3)],
    "retries": shuffled(pd.concat([RICH, RICH[::20]])),
    "items": shuffled(twice(radio(2000))),
}
SOUND = {
    "rich": RICH,
    "few kinds of row": PLAIN,
    "sorted": PLAIN.sort_values(["city", "action", "reward"]),
    "items": radio(20_000),
    "a column about the action": PLAIN.assign(user=np.arange(3000) % 400, price=PLAIN["action"].str.len()),
    "copies within a group": RICH.assign(group=range(3000)).iloc[np.repeat(np.arange(3000), 2)],
    "a handful of retries": pd.concat([RICH, RICH[:10]]),
    "the reward follows from the context": PLAIN.assign(user=(u := np.arange(3000) % 900), reward=u % 2),
}
SOUND["the reward follows from the context"] = shuffled(SOUND["the reward follows from the context"])


@pytest.mark.parametrize("name", COPIES)
def test_copies_are_named_and_stop_a_ship(name):
    log = op.read_log(COPIES[name])
    assert "duplicate-rows" in codes(op.check(log))
    assert op.evaluate(log, "uniform", estimator="snips").decision == "do-not-ship"


@pytest.mark.parametrize("name", SOUND)
def test_rows_that_agree_by_chance_are_not(name):
    assert "duplicate-rows" not in codes(op.check(op.read_log(SOUND[name])))


def test_one_export_in_two_formats(tmp_path):
    shuffled(RICH).to_csv(tmp_path / "log.csv", index=False)
    RICH.to_parquet(tmp_path / "log.parquet")
    (warning,) = op.check(op.read_log(tmp_path)).warnings
    assert warning.message.startswith("About 50% of the rows are copies")


def summed(table):
    return table.groupby(list(table)).size().rename("n").reset_index()


@pytest.mark.parametrize("more", [{}, {"group": np.arange(3000) % 40}, {"weight": 1 + np.arange(3000) % 2}])
def test_a_summed_log_says_what_its_rows_say(more):
    table, reading = PLAIN.assign(**more), {"weight": "weight"} if "weight" in more else {}
    whole, short = op.read_log(table, **reading), op.read_log(summed(table), count="n", **reading)
    first, second = (op.evaluate(log, "always:c", estimator="snips") for log in (whole, short))
    assert (second.rows, second.value, second.effective_rows, *second.lift_interval) == pytest.approx(
        (3000, first.value, first.effective_rows, *first.lift_interval)
    )
    assert op.check(short).rows == 3000
    assert not codes(op.check(short))


def test_a_target_array_has_one_value_for_each_summed_row():
    table = summed(PLAIN)
    table.loc[0, "n"] = 0
    found = op.evaluate(op.read_log(table, count="n"), target_probability=1.0 * (table["action"] == "c"))
    taken = table[table["action"] == "c"]
    assert found.value == pytest.approx(np.average(taken["reward"], weights=taken["n"]))


@pytest.mark.slow
def test_a_summed_log_is_split_at_random():
    """A row that stands for many decisions is split between training and test at random.

    Were they shared out evenly, the best of 30 equal actions would stay best on the test.
    """
    rng, covered = np.random.default_rng(0), 0
    for seed in range(20):
        hits = rng.binomial(300, 0.3, 30)
        table = {
            "action": np.tile(np.arange(30), 2),
            "reward": np.repeat([1, 0], 30),
            "n": np.append(hits, 300 - hits),
        }
        log = op.read_log(table, propensity=1 / 30, count="n")
        found = op.learn(log, method="crm", test=0.5, seed=seed, **FIXED | {"temperature": 0.001}).evaluation
        covered += covers(found.lift_interval, 0)
    assert covered >= 18


def test_billions_of_decisions_in_a_few_rows():
    counts = [2_000_000_017, 7_999_999_983, 2_500_000_001, 7_499_999_999]
    table = {"action": list("aabb"), "reward": [1, 0, 1, 0], "n": counts}
    result = op.learn(
        op.read_log(table, propensity=0.5, count="n"), method="crm", **FIXED | {"temperature": 0.01}
    )
    assert sum(vars(result.rows).values()) == 2 * 10**10
    assert result.evaluation.lift_interval == pytest.approx((0.025, 0.025), abs=1e-4)


def test_a_summed_log_saved_twice():
    assert "duplicate-rows" in codes(op.check(op.read_log(twice(summed(PLAIN)), count="n")))


@pytest.mark.parametrize("count", [1.5, -1, None, 1e13])
def test_a_count_is_a_whole_number(count):
    with pytest.raises(op.InputError, match=r'row 2, column "n": .* is not a whole number'):
        op.read_log({"action": ["a", "b"], "reward": [0, 1], "n": [3, count]}, propensity=0.5, count="n")


@given(st.lists(st.lists(st.integers(0, 12), max_size=9), min_size=1, max_size=4), st.sampled_from([None, 5]))
def test_counts_merge_as_a_counter_does(parts, most):
    found = add_up(Counts.of(np.array(part, np.uint64), most=most) for part in parts)
    expected = sorted(Counter(key for part in parts for key in part).items())[:most]
    assert list(zip(found.keys.tolist(), found.totals.tolist(), strict=True)) == expected


@pytest.mark.parametrize("threads", [1, 2])
def test_copies_are_found_across_the_files_of_a_long_log(threads, tmp_path):
    for name, seed in enumerate([0, 1, 2, 1]):
        shop(30_000, seed).to_parquet(tmp_path / f"{name}.parquet")
    (found,) = op.check(op.read_log(tmp_path, threads=threads)).warnings
    assert found.code == "duplicate-rows"
    assert re.search(r"About 2[3-7]%", found.message)


@pytest.mark.parametrize("values", [[-1, 0, 1], [5, 7], [-128, 127], [3]], ids=str)
def test_long_columns_of_whole_numbers_are_ids(values):
    column = pa.array(np.resize(values, 20_000), pa.int8())
    found = parse.ids(column)
    assert found.texts().equals(column.cast(pa.string()))
    assert len(found.vocabulary) == len(values)
