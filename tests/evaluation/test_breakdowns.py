"""Subgroups, segments, ratios, the frontier and the next step, against simulated truths."""

import copy
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from worlds import ACTIONS, as_slates, codes, covers, shop, shop_slates

import offpolicy as op

READING = {"action": "variant", "reward": "revenue", "propensity": "1/3"}
QUICK = {"estimator": "snips", "threads": 1}


def arms(rows=9000, seed=0, effect=0.5):
    """C raises the orders on phones, and lowers them on desktops. B halves them, at 30 each and not 20."""
    rng = np.random.default_rng(seed)
    arm, device = rng.choice(["control", "B", "C"], rows), rng.choice(["phone", "desktop", "tablet"], rows)
    response = 1 + effect * (arm == "C") * (1 * (device == "phone") - (device == "desktop"))
    orders = rng.poisson(np.where(arm == "B", 0.2, 0.4) * response)
    revenue = orders * np.where(arm == "B", 30, 20) * rng.lognormal(-0.125, 0.5, rows)
    age = rng.integers(18, 78, rows)
    return pd.DataFrame({"variant": arm, "device": device, "age": age, "orders": orders, "revenue": revenue})


def read(table, **options):
    return op.read_log(table, **{**READING, "outcomes": "revenue/orders", **options})


def words(result):
    return " ".join(repr(result).split())


def test_subgroups_find_the_effect_and_add_up():
    result = op.evaluate(read(arms(30_000)), "always:C", against="control", by="device,age", **QUICK)
    by_device = {part.value: part for part in result.by if part.column == "device"}
    for device, truth in {"phone": 4, "desktop": -4, "tablet": 0}.items():
        assert covers(by_device[device].lift_interval, truth)
    assert by_device["phone"].lift_interval[0] > 0 > by_device["desktop"].lift_interval[1]
    quarters = [part for part in result.by if part.column == "age"]
    assert re.fullmatch(r"up to 3[23]", quarters[0].value) and quarters[3].value.startswith("above 6")
    assert [part.share for part in quarters] == pytest.approx([0.25] * 4, abs=0.02)
    for parts in (by_device.values(), quarters):
        assert sum(part.share * part.lift for part in parts) == pytest.approx(result.lift)
    assert list(result.to_pandas("by").columns) == [
        "column",
        "value",
        "share",
        "lift",
        "lift_low",
        "lift_high",
    ]


@pytest.mark.slow
def test_subgroups_of_users_hold_all_at_once():
    misses = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        user = rng.integers(1000, size=5000)
        table = pd.DataFrame({"user_id": user, "action": rng.choice(["a", "b"], 1000)[user]})
        table["reward"] = rng.normal(size=1000)[user] + rng.normal(size=5000) + 0.2 * (table.action == "b")
        table["town"] = rng.choice(list("uvwxyz"), 1000)[user]
        result = op.evaluate(op.read_log(table, propensity=0.5), "always:b", against="a", by="town", **QUICK)
        misses += not all(covers(part.lift_interval, 0.2) for part in result.by)
    assert misses <= 5


def test_by_takes_any_column_and_hides_rare_values():
    table = arms().assign(member=lambda t: np.where(t.age > 50, "Yes", "No"), kids=lambda t: t.age % 3)
    table["mail"] = [f"person{k}@example.com" for k in range(len(table))]
    table.loc[::10, "device"] = None
    result = op.evaluate(
        read(table, ignore="mail,device,kids"), "always:C", by="Device,member,kids,mail", **QUICK
    )
    values = {(part.column, part.value) for part in result.by}
    assert {("device", "(empty)"), ("member", "Yes"), ("kids", "2")} <= values
    assert {value for column, value in values if column == "mail"} == {"(other)"}


@pytest.mark.parametrize(
    ("column", "message"),
    [("variant", "not known before"), ("orders", "not known before"), ("devise", 'Is it "device"')],
)
def test_by_refuses(column, message):
    with pytest.raises(op.InputError, match=message):
        op.evaluate(read(arms(300)), "always:C", by=column)


def test_by_gives_no_lift_within_what_came_of_the_action():
    log = read(arms().assign(bought=lambda t: 1 * (t.orders > 0)), ignore="bought")
    result = op.evaluate(log, "always:B", by="bought,device", **QUICK)
    assert [part.lift is None for part in result.by] == [True, True, False, False, False]
    assert "by-an-outcome" in codes(result)


def test_by_needs_test_rows():
    with pytest.raises(op.InputError, match="test"):
        op.learn(read(arms(300)), by="device", test=0)


def test_by_on_summed_rows_is_that_on_the_rows():
    table = arms().assign(revenue=lambda t: 1 * (t.orders > 0))[["variant", "device", "revenue"]]
    summed = table.value_counts().reset_index()
    logs = op.read_log(table, **READING), op.read_log(summed, count="count", **READING)
    by_row, by_sum = (op.evaluate(log, "always:C", by="device", **QUICK).to_pandas("by") for log in logs)
    pd.testing.assert_frame_equal(*(by.set_index("value").sort_index() for by in (by_row, by_sum)), atol=1e-3)


@pytest.mark.slow
def test_a_ratio_covers_its_truth():
    results = [
        op.evaluate(read(arms(2000, seed)), "always:B", against="control", **QUICK) for seed in range(100)
    ]
    ratios = [result.outcomes["revenue/orders"] for result in results]
    assert np.mean([covers(ratio.change_interval, 10) for ratio in ratios]) >= 0.93
    assert np.mean([covers(ratio.interval, 30) for ratio in ratios]) >= 0.93
    widths = [np.ptp(ratio.change_interval) for ratio in ratios]
    assert np.mean(widths) < 1.6 * 3.92 * np.std([ratio.change for ratio in ratios])


def test_a_ratio_is_one_of_totals_and_the_reward_has_one_interval():
    table = arms()
    result = op.evaluate(read(table), "always:B", against="control", threads=1)
    totals = table.groupby("variant")[["revenue", "orders"]].sum()
    ratio = result.outcomes["revenue/orders"]
    assert [ratio.value, ratio.rival_value] == pytest.approx(
        list((totals.revenue / totals.orders)[["B", "control"]])
    )
    assert result.outcomes["revenue"].change_interval == pytest.approx(result.lift_interval)
    assert "The ratio of revenue to orders goes from" in words(result)


@pytest.mark.parametrize(
    ("guard", "status"),
    [(">=5", "met"), (">=20%", "met"), (">=50%", "not shown"), (">=80%", "broken"), ("<=0", "broken")],
)
def test_a_guard_bounds_a_ratio_that_was_not_read(guard, status):
    log = op.read_log(arms(), **READING)
    result = op.evaluate(log, "always:B", against="control", guard=f"Revenue / orders{guard}", **QUICK)
    assert (result.guards[0].outcome, result.guards[0].status) == ("revenue/orders", status)


def test_ratios_with_odd_columns():
    table = arms(900).assign(**{"km/h": 1.0, "none": 0})
    result = op.evaluate(read(table, outcomes="km/h,revenue/km/h,revenue/none"), "always:B", **QUICK)
    assert result.outcomes["revenue/km/h"].change == pytest.approx(result.lift)
    assert result.outcomes["revenue/none"].value is None
    for name, message in (("revenue/order", '"orders"'), ("orders/orders", "by itself")):
        with pytest.raises(op.InputError, match=message):
            read(table, outcomes=name)


def test_a_slates_own_outcome_counts_once_in_a_ratio():
    table = shop_slates(2000).assign(seconds=lambda t: 10 + t.page % 3)
    result = op.evaluate(as_slates(table, outcomes="reward/seconds"), "uniform", **QUICK)
    expected = table.reward.sum() / table.groupby("page").seconds.first().sum()
    assert result.outcomes["reward/seconds"].rival_value == pytest.approx(expected)


@pytest.mark.slow
def test_learning_keeps_to_a_guard_on_a_ratio():
    """Coupons double the orders. They shrink the baskets of the young by 40%, and of nobody else."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"young": rng.random(30_000) < 0.5, "action": rng.choice(["none", "coupon"], 30_000)}
    )
    coupon = table.action == "coupon"
    table["reward"] = rng.poisson(0.3 + 0.3 * coupon)
    table["revenue"] = table.reward * np.where(coupon & table.young, 12, 20) * rng.uniform(0.8, 1.2, 30_000)
    log = op.read_log(table, propensity=0.5)
    learned = op.learn(log, guard="revenue/reward>=-5%", against="none", method="trees", threads=1)
    assert learned.evaluation.decision == "ship"
    chosen = learned.policy.probability({"young": [True, False]}, ["coupon", "coupon"])
    assert chosen[0] < 0.25 and chosen[1] > 0.9
    assert op.explain(learned.policy, log, against="none").segments


def test_compare_reads_out_the_arms(cli):
    arms().to_csv("ab.csv", index=False)
    line = "compare ab.csv --action variant --reward revenue --propensity 1/3 --by device"
    board = cli(f"{line} --json").json
    assert set(board["policies"]) == {"always:control", "always:B", "always:C"}
    assert board["baseline"] == "always:control"
    assert board["by"] == board["policies"]["always:C"]["by"] != []
    assert cli(f"{line} --against B --json").json["baseline"] == "always:B"
    assert op.compare(read(arms().replace({"control": "A"})), **QUICK).baseline == "log"
    with pytest.raises(op.InputError, match="cannot be slates"):
        op.compare(as_slates(shop_slates(50)))


def test_a_control_that_wins_is_best_and_nothing_ships():
    board = op.compare(read(arms().query("variant != 'C'"), propensity=0.5), require="better", **QUICK)
    assert (board.best, board.passed) == ("always:control", False)
    assert words(board).startswith("Do not ship: revenue falls")


def mailing(rows=20_000, seed=0):
    """Mail costs 1 and a call 3. Mail adds 0.3 for the keen third. A call adds 0.15 for everybody."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"keen": rng.random(rows) < 1 / 3, "action": rng.choice(["none", "mail", "call"], rows)}
    )
    gain = 0.3 * table.keen * (table.action == "mail") + 0.15 * (table.action == "call")
    return table.assign(reward=rng.binomial(1, 0.1 + gain), propensity=1 / 3)


COSTS = {"mail": 1, "call": 3}


@pytest.mark.parametrize("is_loss", [False, True])
def test_the_frontier_is_near_the_best_possible(is_loss):
    table = mailing()
    log = op.read_log(table.assign(reward=1 - table.reward), loss="reward") if is_loss else op.read_log(table)
    result = op.evaluate(
        log, lambda rows: np.where(rows.keen, "mail", "none"), cost=COSTS, budget=0.4, threads=1
    )
    assert len(result.frontier) == 11 and result.frontier[0].spent == 0 and result.frontier[-1].spent > 2
    for point in result.frontier:
        best = np.interp(point.spent, [0, 1 / 3, 7 / 3], [0.1, 0.2, 0.3])
        untargeted = np.interp(point.spent, [0, 1, 3], [0.1, 0.2, 0.25])
        assert covers(point.interval, 1 - best if is_loss else best)
        assert point.untargeted == pytest.approx(1 - untargeted if is_loss else untargeted, abs=0.012)
    assert result.frontier[1].reached == pytest.approx(result.frontier[1].spent)
    assert (
        covers(result.at_random.lift_interval, 0.2 - (0.1 + 0.1 / 3)) and result.at_random.verdict == "better"
    )
    assert abs(result.value - result.at_random.value) == pytest.approx(result.at_random.lift)


def test_targeting_does_not_pay_where_a_cheaper_action_for_all_does_better():
    """The policy beats its own actions given at random, but mail for everybody costs no more."""
    log = op.read_log(mailing().assign(reward=lambda t: t.reward | (t.action == "mail") & (t.index % 5 == 0)))
    result = op.evaluate(log, lambda rows: np.where(rows.keen, "mail", "call"), cost=COSTS, budget=3, **QUICK)
    assert result.at_random.verdict == "worse"
    assert 'without targeting, "mail" for everyone, would give' in words(result)


def test_the_frontier_keeps_to_eligible_actions():
    table = mailing().assign(eligible=lambda t: np.where(t.index % 2, "none|mail|call", "none|mail"))
    table = table[(table.action != "call") | (table.index % 2 == 1)]
    log = op.read_log(table.assign(propensity=np.where(table.index % 2, 1 / 3, 1 / 2)))
    result = op.evaluate(log, "always:mail", cost=COSTS, budget=1, **QUICK)
    assert all(point.interval for point in result.frontier)
    assert result.frontier[-1].spent <= 3 * 0.6 + 0.4 + 0.01
    assert op.evaluate(log, "always:mail", **QUICK).frontier is None


def test_a_segment_is_not_said_to_get_an_action_that_is_seldom_eligible():
    table = shop(2000, skills=[0.0]).query("action != 'd'").reset_index(drop=True)
    table = table.assign(eligible=np.where(table.index % 2, "007|NA|c|d", "007|NA|c"), propensity=1 / 3)
    explanation = op.explain(op.as_policy(lambda rows: [[3, 2, 1, 4]] * len(rows), actions=ACTIONS), table)
    (segment,) = explanation.segments
    assert segment.agreement == pytest.approx(0.5, abs=0.01)
    assert "50% of the time" in words(explanation)


def test_a_column_of_actions_is_explained_across_files(tmp_path):
    table = shop(1000).assign(rule=lambda t: np.where(t.x > 0, "007", "NA")).sort_values("x")
    table[::2].to_csv(tmp_path / "a.csv", index=False)
    table[::-2].to_csv(tmp_path / "b.csv", index=False)
    assert op.explain("action:rule", op.read_log([tmp_path / "a.csv", tmp_path / "b.csv"])).fidelity == 1


def dated(rows, seed=0, gain=0.03):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"action": rng.choice(["a", "b"], rows), "left": rng.binomial(1, 0.1, rows)})
    table["timestamp"] = pd.Timestamp("2025-03-03") + pd.to_timedelta(np.arange(rows) // 200, "D")
    table["reward"] = rng.binomial(1, 0.2 + gain * (table.action == "b"))
    return op.read_log(table, propensity=0.5, window=0, outcomes="left")


def more_and_days(result):
    found = re.search(r"about ([\d,]+) more decisions \(([\d,]+) days", words(result))
    return [int(figure.replace(",", "")) for figure in found.groups()]


def test_the_next_step_is_what_plan_says():
    log = dated(2000, seed=1)
    result = op.evaluate(log, "always:b", against="a", **QUICK)
    assert result.decision == "keep-testing" and result.lift > 0.01
    more, days = more_and_days(result)
    assert more + 2000 == pytest.approx(op.plan(log, "always:b", against="a", lift=result.lift).rows, rel=0.1)
    assert days == pytest.approx(more / 200, abs=1)


def test_the_next_step_is_enough_for_a_guard():
    result = op.evaluate(dated(4000, gain=0.2), "always:b", against="a", guard="left<=0.015", **QUICK)
    assert result.guards[0].status == "not shown"
    room = 0.015 - result.outcomes["left"].change
    textbook = 4 * 0.09 * (2.8 / room) ** 2
    assert 0.9 * textbook < more_and_days(result)[0] + 4000 < 1.8 * textbook


def test_a_lift_or_a_guard_that_looks_lost_is_planned_for_at_its_best():
    log = dated(2000, seed=1)
    behind = op.evaluate(log, "always:a", against="b", **QUICK)
    assert "little or no gain is in sight" in words(behind)
    needed = op.plan(log, "always:a", against="b", lift=behind.lift_interval[1]).rows
    assert int(re.search(r"about ([\d,]+) more", words(behind))[1].replace(",", "")) + 2000 == pytest.approx(
        needed, rel=0.1
    )
    tight = op.evaluate(dated(4000, gain=0.2), "always:b", against="a", guard="left<=-0.01", **QUICK)
    assert (
        tight.decision == "keep-testing"
        and "little or none" in words(tight)
        and more_and_days(tight)[0] > 4000
    )


def test_a_young_or_tiny_log_says_what_to_wait_for():
    table = shop(400, skills=[0.0]).assign(
        timestamp=pd.Timestamp("2025-03-03") + pd.to_timedelta(range(400), "min")
    )
    assert "Next: wait 7 days" in words(op.evaluate(op.read_log(table, window="7d"), "always:c", **QUICK))
    assert re.search(
        r"Next: log about \d+ more decisions", words(op.evaluate(shop(24, skills=[0.0]), "always:c", **QUICK))
    )


def test_a_weak_version_is_not_called_the_strongest():
    table = shop(6000, skills=(0.1, 0.0))
    table = table[(table.logger == "v0") | (table.index % 150 == 9)]
    rule = lambda rows: np.where(rows.x > 0, "007", "NA")  # noqa: E731
    assert '"v0" is the strongest of the 2 in use' in words(
        op.evaluate(shop(6000, skills=(0.1, -0.5)), rule, **QUICK)
    )
    result = op.evaluate(table, rule, **QUICK)
    assert result.baseline == "v1" and result.loggers["v1"].value < result.loggers["v0"].value
    assert '"v1" is not the strongest' in words(result)


def test_a_report_never_mixes_a_verdict_with_other_rows_or_choices():
    actions = ["007", "NA"]
    result = op.evaluate(shop(600), lambda rows: np.where(rows.x > 0, *actions), **QUICK)
    for copied in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert copied.to_dict() == result.to_dict() and "from a copy of the result" in copied._html(None)
    assert "x is above 0" in result._html(None)
    actions.reverse()
    assert "has changed or gone" in result._html(None)
