import json
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import stdtrit
from worlds import shared, shop, shop_target

import offpolicy as op
from offpolicy.evaluation.baselines import ContrastSide
from offpolicy.evaluation.contrasts import ContrastBuilder
from offpolicy.evaluation.estimators.estimates import PREDICTION, TARGET
from offpolicy.evaluation.estimators.formulas import ESTIMATORS, SHRUNK_WEIGHTS
from offpolicy.evaluation.intervals.confidence import Confidence, student_critical_value
from offpolicy.evaluation.intervals.interval_estimate import interval_estimate
from offpolicy.evaluation.sums import REWARD, Sums, Term
from offpolicy.logs.batches.rows import Contexts, Rows
from offpolicy.logs.cells import Cells
from offpolicy.logs.design.design import Design
from offpolicy.logs.design.units import Unit

USERS = Unit("users", 37, np.arange(37, dtype=np.uint64))


def sums_of(table, mixture, model, grouped=False):
    reward, (predicted, expected) = table["reward"].to_numpy(float), model
    terms = {REWARD: reward, PREDICTION: predicted, Term("expected", TARGET): expected}
    for denominator, below in (("own", table["propensity"].to_numpy()), ("mixture", np.asarray(mixture))):
        weight = table["target"].to_numpy() / below
        for quantity, values in {
            "weight": 1,
            "weighted reward": reward,
            "weighted prediction": predicted,
        }.items():
            terms[Term(quantity, TARGET, denominator)] = weight * values
    group = table["user"].to_numpy(np.uint64) if grouped else None
    loggers, everyone = table["code"].to_numpy(), np.ones(3, bool)
    rows = Rows(Contexts(table.index), None, {"reward": reward}, None, loggers, np.ones(len(table)), group)
    design = Design(Cells.undated(np.ones(3)), everyone, ~everyone, (USERS,) * grouped)
    return Sums.of(terms, design.placed(rows), design, 0.0)


def estimate(sums, name):
    builder = ContrastBuilder(
        sums, ContrastSide(TARGET, np.ones(3, bool)), ESTIMATORS[name], np.ones(3, bool)
    )
    return builder.textbook_estimate(ESTIMATORS[name])


@pytest.fixture(scope="module")
def reference():
    folder = shared("reference")
    figures = json.loads((folder / "multilogger.json").read_text())["estimates"]
    table = pd.read_csv(folder / "multilogger.csv")
    return folder, table, {name: pytest.approx(one["value"], abs=1e-9) for name, one in figures.items()}


def test_the_peers_figures(reference):
    folder, _, expected = reference
    found = op.evaluate(op.read_log(folder / "multilogger.csv"), target_probability="target_probability")
    names = {
        "ips": "ips",
        "snips": "snips",
        "balanced": "balanced_ips",
        "balanced-snips": "balanced_snips_vw",
    }
    assert {name: found.estimates[name] for name in names} == {a: expected[b] for a, b in names.items()}
    assert found.estimator == "balanced-snips"
    assert found.interval[0] < 0.63399 < found.interval[1]


def test_the_peers_dr_with_their_reward_model(reference):
    _, table, expected = reference
    mixture = sum(table[f"propensity_{k}"] * share for k, share in table["logger"].value_counts(True).items())
    model = table["reward_estimate"].to_numpy(), table["target_reward_estimate"].to_numpy()
    sums = sums_of(table.assign(target=table["target_probability"], code=0), mixture, model)
    assert estimate(sums, "dr").value == expected["dr"]
    assert estimate(sums, "balanced-dr").value == expected["balanced_dr"]


def test_the_peers_weighted(reference):
    """No logger's variance is near the floor here, so ours is the plain estimator."""
    folder, _, expected = reference
    log = op.read_log(folder / "multilogger.csv")
    found = op.evaluate(log, target_probability="target_probability", estimator="weighted")
    assert found.value == expected["weighted_ips"]


def test_weighted_does_not_give_all_the_weight_to_a_logger_with_no_clicks():
    table = shop(2000).pipe(lambda t: t.assign(target=0.25, reward=t["reward"].where(t["logger"] == "v0", 0)))
    found = op.evaluate(op.read_log(table), target_probability="target", estimator="weighted")
    clicking = table.query("logger == 'v0'").eval("reward * target / propensity").mean()
    assert 0.2 * clicking < found.estimates["weighted"] < 0.8 * clicking


def test_open_bandit_interval_holds_the_random_arm():
    expected = json.loads(shared("reference", "open-bandit.json").read_text())["estimates"]
    path = shared("data", "open-bandit", "bts-men.csv.gz")
    found = op.evaluate(
        op.read_log(path, action="item_id", reward="click", propensity="propensity_score", position="none"),
        "uniform",
    )
    assert found.interval[0] < 0.0046 < found.interval[1]
    for name in ("ips", "snips"):
        assert found.estimates[name] == pytest.approx(expected[name]["value"], abs=1e-9)


@pytest.mark.parametrize("estimator", [name for name, one in ESTIMATORS.items() if not one.is_biased])
def test_exact_on_a_log_that_enumerates_the_world(estimator):
    """Every context, logger and action comes exactly as often as its probability says."""
    reward, rule = np.array([[1.0, 0.0, 4.0], [2.0, 5.0, 3.0]]), ["2", "1"]
    tenths = {"a": np.array([[1, 2, 7], [5, 4, 1]]), "b": np.array([[6, 3, 1], [2, 2, 6]])}
    rows = [
        {
            "x": x,
            "action": a,
            "reward": reward[x, a],
            "logger": name,
            "rule": rule[x],
            "propensity": own[x, a] / 10,
        }
        | {f"propensity_{other}": theirs[x, a] / 10 for other, theirs in tenths.items()}
        for name, own in tenths.items()
        for x, a in np.ndindex(2, 3)
        for _ in range(own[x, a] * 20)
    ]
    found = op.evaluate(op.read_log(rows), target_action="rule", estimator=estimator)
    assert found.value == pytest.approx(4.5, abs=0.03 if estimator.endswith("dr") else 1e-12)
    assert list(found.estimates) == [estimator]


TABLE = shop(200, skills=(1, 0, -1)).pipe(
    lambda t: t.assign(target=shop_target(t), code=t["logger"].str[1].astype(int), user=np.arange(200) % 37)
)


@pytest.mark.slow
@given(st.lists(st.integers(0, 4), min_size=200, max_size=200), st.booleans())
def test_any_split_of_the_rows_merges_to_the_same(parts, grouped):
    def summed(table):
        return sums_of(table, table["propensity"] / 2 + 0.1, (np.full(len(table), 0.4),) * 2, grouped)

    merged = reduce(add, (summed(part) for _, part in TABLE.groupby(np.array(parts))))
    for name in ESTIMATORS.keys() - SHRUNK_WEIGHTS:
        whole, pieced = (
            interval_estimate([(1, estimate(sums, name))]).interval(Confidence(0.05))
            for sums in (summed(TABLE), merged)
        )
        assert pieced == pytest.approx(whole)


def test_a_weight_is_a_repeated_row():
    table = shop(300, balanced=True).pipe(lambda t: t.assign(target=shop_target(t), n=1 + t.index % 4))
    weighted = op.evaluate(op.read_log(table, weight="n"), target_probability="target")
    repeated = op.evaluate(
        op.read_log(table.loc[table.index.repeat(table["n"])]), target_probability="target"
    )
    assert weighted.logged_value == pytest.approx(repeated.logged_value)
    for name in ("ips", "snips", "weighted-snips", "balanced", "balanced-snips"):
        assert weighted.estimates[name] == pytest.approx(repeated.estimates[name])
    assert np.ptp(weighted.interval) == pytest.approx(np.ptp(repeated.interval), rel=0.2)


@pytest.mark.parametrize("freedom", [2.5, 29.9, 30, 77.7, 1e9])
@pytest.mark.parametrize("tail", [0.25, 0.025, 1e-5])
def test_students_quantile_is_scipys(freedom, tail):
    assert student_critical_value(freedom, tail) == pytest.approx(-stdtrit(freedom, tail), rel=1e-5)
