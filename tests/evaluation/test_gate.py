"""The gate on logs as they really come. Every world has a policy that must pass, and one that must not."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from worlds import FIXED, choose, codes, covers, learned, shop, shop_target

import offpolicy as op

MEANS = np.array([0.20, 0.30, 0.25, 0.05])


def arms(rng, rows, chances, means=MEANS, **columns):
    """No context: action k pays with the chance means[k]."""
    action = rng.choice(len(chances), rows, p=chances)
    reward = 1 * (rng.random(rows) < np.asarray(means)[action])
    return pd.DataFrame(
        {"action": action, "reward": reward, "propensity": np.asarray(chances)[action], **columns}
    )


def mix(table, chances):
    return np.asarray(chances)[table["action"]]


OLD, NEW = [0.1, 0.45, 0.35, 0.1], [0.35, 0.2, 0.2, 0.25]
"""Worth 0.2475 and 0.1925."""
BETWEEN, BEST = [0.2, 0.35, 0.3, 0.15], [0.02, 0.9, 0.06, 0.02]
"""Worth 0.2275 and 0.29."""


def versions(rng, rows=4000, season=1.5, old=OLD):
    parts = [arms(rng, rows, old, logger="old"), arms(rng, rows, NEW, MEANS * season, logger="new")]
    return pd.concat(parts, ignore_index=True).assign(day=np.arange(2 * rows) * 20 // rows)


def staged(rng, rows=8000):
    """The new version's share and everybody's clicks both rise with time."""
    late = np.linspace(0, 1, rows)
    is_new = rng.random(rows) < late
    chances = np.where(is_new[:, None], NEW, OLD)
    action = choose(chances, rng)
    reward = 1 * (rng.random(rows) < MEANS[action] * (0.5 + 1.5 * late))
    columns = {"action": action, "reward": reward, "propensity": chances[np.arange(rows), action]}
    return pd.DataFrame(columns | {"logger": np.where(is_new, "new", "old"), "day": (40 * late).astype(int)})


def with_columns(table):
    return table.assign(propensity_old=mix(table, OLD), propensity_new=mix(table, NEW))


ARRANGEMENTS = {
    "dated": lambda rng: (versions(rng).sample(frac=1, random_state=0), {"time": "day"}),
    "in order": lambda rng: (versions(rng), {"ignore": "day"}),
    "with columns": lambda rng: (with_columns(versions(rng)), {"time": "day"}),
    "shuffled, undated": lambda rng: (versions(rng).sample(frac=1, random_state=0), {"ignore": "day"}),
    "staged": lambda rng: (staged(rng), {"time": "day"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_a_good_season_is_no_lift(name):
    rng, truth, results = np.random.default_rng(0), -0.02, []
    for _ in range(30):
        table, reading = ARRANGEMENTS[name](rng)
        log = op.read_log(table, **reading)
        results.append(op.evaluate(log, target_probability=mix(table, BETWEEN), require="better"))
    assert not any(one.passed for one in results)
    assert all(("periods-differ" in codes(one)) == ("ignore" in reading) for one in results)
    assert sum(covers(one.loggers["old"].lift_interval, truth) for one in results) >= 27
    assert op.evaluate(log, target_probability=mix(table, BEST), require="better").passed


def test_loggers_side_by_side_are_pooled():
    table = versions(np.random.default_rng(0), season=1).sample(frac=1, random_state=0)
    for reading in ({"ignore": "day"}, {"time": "day"}):
        log = op.read_log(with_columns(table).assign(day=np.arange(8000) // 200), **reading)
        found = op.evaluate(log, "always:1")
        assert (found.estimator, codes(found)) == ("balanced-snips", set())
        assert found.loggers["old"].lift == pytest.approx(found.value - found.loggers["old"].value)


@pytest.mark.parametrize("season", [1, 2])
def test_a_retired_logger_that_never_explored_does_not_block(season):
    table = versions(np.random.default_rng(0), season=season, old=[1, 0, 0, 0])
    found = op.evaluate(op.read_log(table, time="day"), "always:1", require="better")
    assert (found.passed, found.baseline, found.loggers["old"].verdict) == (True, "new", "unsupported")
    assert covers(found.lift_interval, season * (0.30 - 0.1925))


def test_a_new_version_every_day():
    rng = np.random.default_rng(0)
    days = [
        arms(rng, 3000 if k == 39 else 400, OLD, MEANS * (1 + k / 40), logger=f"v{k}", day=k)
        for k in range(40)
    ]
    table = pd.concat(days)
    log = op.read_log(table, time="day")
    assert op.evaluate(log, "always:1").decision == "ship"
    assert op.evaluate(log, target_probability=mix(table, BETWEEN)).decision == "do-not-ship"


def test_a_current_logger_that_never_explores():
    """It ran in a poor season. Action 2 is worse than its action, though it earned more in the good one."""
    rng = np.random.default_rng(0)
    parts = [
        arms(rng, 20_000, [0.25] * 4, logger="old"),
        arms(rng, 20_000, [0, 1, 0, 0], MEANS / 2, logger="new"),
    ]
    table = pd.concat(parts).assign(day=range(40_000))
    found = op.evaluate(op.read_log(table, time="day"), "always:2")
    assert (found.decision, found.loggers["new"].verdict) == ("keep-testing", "unsupported")
    assert "pass its policy as against=" in " ".join(repr(found).split())
    found = op.evaluate(op.read_log(table, time="day"), "always:2", against="always:1")
    assert found.decision == "do-not-ship"
    assert covers(found.lift_interval, -0.05)


def test_the_test_rows_have_their_own_mixture():
    rng = np.random.default_rng(0)
    first, second = [0.2, 0.8], [0.7, 0.3]
    parts = [arms(rng, 4000, one, [0.7, 0.3], logger=name) for name, one in (("v1", first), ("v2", second))]
    table = pd.concat(parts).pipe(
        lambda t: t.assign(propensity_v1=mix(t, first), propensity_v2=mix(t, second))
    )
    log = op.read_log(table.assign(day=range(8000)), time="day")
    flat, sharp = (
        op.learn(log, method="crm", **FIXED | {"temperature": t}).evaluation for t in (1000.0, 0.01)
    )
    assert covers(flat.interval, 0.5)
    assert flat.decision == "do-not-ship"
    assert covers(sharp.interval, 0.7)
    assert sharp.decision == "ship"


def test_learning_does_not_take_a_season_for_skill():
    """The later version prefers the worse action, in a season when everything earns three times as much."""
    rng, first, second = np.random.default_rng(0), [0.9, 0.1], [0.1, 0.9]
    parts = [
        arms(rng, 10_000, first, [0.15, 0.1], logger="v1"),
        arms(rng, 10_000, second, [0.45, 0.3], logger="v2"),
    ]
    table = pd.concat(parts).pipe(
        lambda t: t.assign(propensity_v1=mix(t, first), propensity_v2=mix(t, second))
    )
    policy = op.learn(op.read_log(table.assign(day=range(20_000)), time="day"), test=0).policy
    assert policy.top({"any": [1]})["action"].to_pylist() == ["0"]


@pytest.mark.parametrize("explore", [0.1, 0.5])
def test_not_exploring_is_no_lift(explore):
    rng = np.random.default_rng(0)
    table = arms(rng, 60_000, np.array([1 - explore, 0, 0, 0]) + explore / 4, [0.3, 0.36, 0.02, 0.02])
    log = op.read_log(table)
    worse = op.evaluate(log, target_action=2 * (rng.random(60_000) < 0.02), require="better")
    assert (worse.verdict, worse.loggers["log"].verdict, worse.passed) == ("worse", "better", False)
    assert worse.baseline == "log without its exploration"
    assert "exploration-only" in codes(worse)
    assert "without its exploration" in " ".join(repr(worse).split())
    assert op.evaluate(log, "always:1").decision == "ship"
    # Settling an uneven test on its favourite is a change; dropping a little exploration is not.
    assert op.evaluate(log, "always:0").decision == ("ship" if explore == 0.5 else "do-not-ship")


def test_a_personal_favourite_is_found_from_the_propensities():
    rng = np.random.default_rng(0)
    favourite = rng.integers(3, size=20_000)
    action = np.where(rng.random(20_000) < 0.2, rng.integers(3, size=20_000), favourite)
    table = pd.DataFrame({"action": action, "propensity": np.where(action == favourite, 0.8, 0) + 0.2 / 3})
    table["reward"] = rng.random(20_000) < np.where(action == favourite, 0.5, 0.1)
    found = op.evaluate(op.read_log(table), target_action=favourite)
    assert (found.verdict, found.decision) == ("inconclusive", "do-not-ship")
    assert found.loggers["log"].unexplored.value == pytest.approx(0.5, abs=0.02)


@pytest.mark.slow
def test_a_share_on_an_action_never_logged_is_counted():
    rng, results = np.random.default_rng(0), []
    for _ in range(40):
        table = arms(rng, 5000, [0.5, 0.5], [0.7 - 0.7 / 19, 0.7 + 0.7 / 19])
        results.append(op.evaluate(op.read_log(table), target_action=np.where(rng.random(5000) < 0.05, 2, 1)))
    assert sum(one.verdict == "better" for one in results) <= 2
    assert all(one.interval and "unseen-actions" in codes(one) for one in results)


def test_so_is_a_share_outside_the_offer():
    rng = np.random.default_rng(0)
    table = arms(rng, 3000, [0.5, 0.5]).assign(eligible="0|1")
    table.loc[:89, ["action", "propensity", "eligible"]] = 0, 1.0, "0"
    (warning,) = op.evaluate(op.read_log(table), "uniform").warnings or [None]
    assert warning is None
    (warning,) = op.evaluate(op.read_log(table), target_action=np.ones(3000, int)).warnings
    assert warning.message.startswith("About 3.0%")


def test_actions_unlogged_by_chance_are_not_counted():
    rng = np.random.default_rng(0)
    eligible = rng.integers(1000, size=(2000, 1)) * 5 + np.arange(5)
    table = pd.DataFrame(
        {"eligible": list(eligible), "action": eligible[np.arange(2000), rng.integers(5, size=2000)]}
    )
    log = op.read_log(table.assign(reward=rng.integers(2, size=2000), propensity=0.2))
    found = op.evaluate(log, target_action=eligible[:, 0])
    assert not codes(found)
    assert np.ptp(found.interval) < 0.16


@pytest.mark.slow
def test_estimated_propensities_of_a_logger_that_used_two_features_at_once():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(10):
        x = pd.DataFrame(rng.normal(size=(3000, 3))).add_prefix("x")
        score = np.where(x.x0 * x.x1 > 0, 1.0, -1.0)
        table = x.assign(action=1 * (rng.random(3000) < expit(score)), reward=score + rng.normal(size=3000))
        covered += covers(op.evaluate(op.read_log(table, propensity="estimate"), "always:1").lift_interval, 0)
    assert covered >= 8


@pytest.mark.slow
def test_very_unequal_groups():
    """The policy helps small shops and harms large ones.

    Without the allowance it is `better` in 21% of logs.
    """
    rng, said = np.random.default_rng(0), []
    for _ in range(100):
        z = rng.normal(size=200)
        shops = np.repeat(np.arange(200), np.ceil(20 * np.exp(1.5 * z)).astype(int))
        action = rng.integers(2, size=len(shops))
        reward = action * 0.3 * (1.5 - z)[shops] + rng.normal(size=len(shops))
        log = op.read_log({"group": shops, "action": action, "reward": reward}, propensity=0.5)
        said.append(op.evaluate(log, target_probability=1.0 * action).verdict)
    assert said.count("better") <= 12
    assert said.count("unsupported") <= 15


def experiment(rng, rows=1500, effect=0.3):
    """What was known beforehand explains most of the reward. Action 1 adds `effect` where y > 0."""
    table = pd.DataFrame(
        {"x": rng.normal(size=rows), "y": rng.normal(size=rows), "action": rng.integers(2, size=rows)}
    )
    gain = effect * table["action"] * np.sign(table["y"])
    return table.assign(reward=2 * table["x"] + gain + rng.normal(size=rows), propensity=0.5)


@pytest.mark.slow
@pytest.mark.parametrize("given", ["target_action", "target_probability"])
@pytest.mark.parametrize("loggers", [1, 2])
def test_features_narrow_the_interval_and_it_still_covers(given, loggers):
    rng, results = np.random.default_rng(0), []
    for _ in range(25):
        table = experiment(rng, 480).assign(logger=rng.integers(loggers, size=480))
        rule = 1 * (table["y"] > 0)
        target = {given: rule if given == "target_action" else 1.0 * (rule == table["action"])}
        results.append(op.evaluate(op.read_log(table), **target))
    plain = op.evaluate(op.read_log(table), estimator="snips", **target)
    assert all(one.estimator.endswith("sndr") for one in results)
    for lift in (lambda one: one, lambda one: one.loggers["0"]):
        assert sum(covers(lift(one).lift_interval, 0.15) for one in results) >= 23
        assert np.median([np.ptp(lift(one).lift_interval) for one in results]) < 0.7 * np.ptp(
            lift(plain).lift_interval
        )


@pytest.mark.parametrize("column", ["price", "basket"])
def test_a_column_that_follows_the_action_stays_out_of_the_model(column):
    """Held fixed, either column would hide the action's whole effect."""
    rng = np.random.default_rng(0)
    table = experiment(rng, 3000, 0)
    after = table["action"] + (0 if column == "price" else rng.normal(size=3000))
    log = op.read_log(table.assign(**{column: after}, reward=table["reward"] + 0.3 * after))
    for target in ({"policy": "always:1"}, {"target_probability": 1.0 * table["action"]}):
        found = op.evaluate(log, **target)
        assert found.estimator == "sndr"
        assert found.verdict == "better"
        assert covers(found.lift_interval, 0.15)


def test_a_model_does_not_speak_for_choices_that_the_log_lacks():
    """Action 1 gains with x, and is never tried above x = 1.5, where a linear model promises most."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=6000)
    action = (rng.random(6000) < 0.5) & (x < 1.3)
    table = pd.DataFrame({"x": x, "action": 1 * action, "reward": 3 * x * action + rng.normal(size=6000)})
    found = op.evaluate(op.read_log(table.assign(propensity=np.where(x < 1.3, 0.5, 1))), "always:1")
    assert (found.estimator, found.decision) == ("snips", "keep-testing")


@pytest.mark.slow
def test_progressive_judges_on_four_fifths_and_learns_from_all():
    log = op.read_log(experiment(np.random.default_rng(0), 2000))
    once, progressive = (op.learn(log, method="dr", progressive=flag, **FIXED) for flag in (False, True))
    assert (progressive.rows.train, progressive.rows.test) == (2000, 1600)
    assert np.ptp(progressive.evaluation.lift_interval) < 0.6 * np.ptp(once.evaluation.lift_interval)
    assert progressive.evaluation.decision == "ship"
    assert "on the procedure" in " ".join(repr(progressive).split())


def test_progressive_learns_only_from_the_past():
    """The better action changes with every block, so whatever the past teaches is wrong or worthless."""
    rng = np.random.default_rng(0)
    blocks = [arms(rng, 1000, [0.5, 0.5], [0.5 + gap, 0.5 - gap]) for gap in (0.1, -0.2, 0.3, -0.4, 0.45)]
    log = op.read_log(pd.concat(blocks).assign(day=range(5000)), time="day")
    found = op.learn(log, method="crm", progressive=True, **FIXED | {"temperature": 0.01}).evaluation
    assert found.decision == "do-not-ship"
    assert covers(found.lift_interval, -(0.2 + 0.3 + 0.4 + 0.45) / 4)


@pytest.mark.slow
def test_on_few_groups_shipping_takes_a_wider_margin():
    tables = [shop(100, seed, (0,)) for seed in range(30)]
    for groups, decisions in (({}, {"ship"}), ({"group": range(100)}, {"ship", "keep-testing"})):
        results = [
            op.evaluate(op.read_log(t.assign(**groups)), target_probability=shop_target(t, 1)) for t in tables
        ]
        better = [one for one in results if one.verdict == "better"]
        assert {one.decision for one in better} == decisions
        assert all(
            "little evidence" in " ".join(repr(one).split()) for one in better if one.decision == "ship"
        )


def test_a_serious_warning_reaches_the_decision():
    table = shop(3000, skills=(0,))
    table["spend"] = table["reward"] * (np.arange(3000) % 10 == 0) * (1 + np.arange(3000) % 7)
    found = op.learn(op.read_log(table), method="dr", require="better", **FIXED).evaluation
    assert (found.verdict, found.decision, found.passed) == ("better", "do-not-ship", False)
    assert repr(found).startswith("Do not ship: the figures cannot be believed")


def test_propensities_that_miss_the_true_shares_stop_a_ship():
    """The mean weight of this target is 1 all the same."""
    table = arms(np.random.default_rng(0), 20_000, [0.5, 1 / 3, 1 / 6]).assign(propensity=1 / 3)
    found = op.evaluate(op.read_log(table), "always:1")
    assert (found.verdict, found.decision, codes(found)) == ("better", "do-not-ship", {"wrong-propensities"})


@pytest.mark.parametrize("chance", [0.98, 0.7, 0.3])
def test_the_chance_of_treatment_on_every_row(chance):
    table = arms(np.random.default_rng(0), 20_000, [1 - chance, chance])
    assert not codes(op.check(op.read_log(table)))
    assert codes(op.check(op.read_log(table.assign(propensity=chance)))) == {"wrong-propensities"}


@pytest.mark.parametrize("digits", [2, 6])
def test_a_density_is_no_propensity(digits):
    rng = np.random.default_rng(0)
    table = {"action": rng.uniform(0, 10, 3000).round(digits), "reward": rng.normal(size=3000)}
    (warning,) = op.check(op.read_log(table, propensity=0.1)).warnings
    assert "densities" in warning.message


def own_log_cases():
    table, rng = shop(), np.random.default_rng(1)
    again = table.assign(action=rng.choice(table["action"].unique(), 2000), propensity=0.25)
    return {
        "another reward": (table.assign(reward=rng.normal(size=2000)), True),
        "a shuffled tenth, another reward": (
            table.sample(200, random_state=0).assign(reward=rng.random(200)),
            True,
        ),
        "among later rows": (pd.concat([table, shop(6000, 1)]).sample(frac=1, random_state=0), True),
        "the same customers, drawn again": (again, False),
        "other customers": (shop(seed=1), False),
    }


@pytest.mark.parametrize("case", own_log_cases())
def test_a_policy_knows_its_own_log(case, tmp_path):
    table, own = own_log_cases()[case]
    learned("linear")[0].policy.save(tmp_path / "a.policy")
    found = op.evaluate(op.read_log(table), tmp_path / "a.policy", estimator="snips")
    assert ("learned-from-this-log" in codes(found)) == own
    assert not (own and found.decision == "ship")


def test_also_where_rows_are_all_alike():
    table, other = (shop(3000, seed).drop(columns=["x", "y"]) for seed in (0, 1))
    policy = op.learn(op.read_log(table), method="crm", **FIXED).policy
    cases = table.assign(reward=1 - table["reward"])
    for rows, own in ((cases.sample(frac=1, random_state=0), True), (cases[500:2000], True), (other, False)):
        assert ("learned-from-this-log" in codes(op.evaluate(op.read_log(rows), policy))) == own
