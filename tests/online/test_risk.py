"""A loop beside a baseline: its bound, its traffic and its interval, against simulated truths."""

import numpy as np
import pytest

import offpolicy as op
from offpolicy.online.ledger import Ledger

HOUR = 3600
START = 1.78e9


def run(path, means, sizes, window=1, seed=0, scale=lambda clicks: clicks, **options):
    """Return, after each round, the true ratio of earnings so far and the status.

    `means(round)` gives the click rates of `old`, which is the baseline, and of `new`.
    """
    rng, earned, ratios, statuses = np.random.default_rng(seed), np.zeros(2), [], []
    with op.Loop(path, "old,new", "always:old", f"{window}h", seed=seed, **options) as loop:
        for number, size in enumerate(sizes):
            chosen = loop.sample({"x": rng.normal(size=size)}, time=START + number * HOUR).to_pandas()
            mean = np.where(chosen.action == "old", *means(number))
            rewards = scale(1.0 * (rng.random(size) < mean))
            loop.reward(chosen.id[rewards != 0], rewards[rewards != 0], time=START + number * HOUR)
            loop.update(time=START + (number + 1) * HOUR)
            earned += scale(mean).sum(), size * scale(means(number)[0])
            ratios.append(earned[0] / earned[1])
            statuses.append(loop.status())
    return np.array(ratios), statuses


@pytest.mark.slow
def test_it_takes_the_traffic_when_ahead_and_gives_it_back_when_behind(tmp_path):
    """The version is pinned, so the learner cannot save itself by copying the baseline."""
    path = tmp_path / "a.journal"
    _, statuses = run(path, lambda _: (0.2, 0.4), [1000] * 10)
    assert statuses[0].share < 0.2 and statuses[-1].share == 0.95
    assert statuses[-1].standing == "ahead" and statuses[-1].lift_interval[0] > 0
    with op.Loop(path) as loop:
        loop.pin(statuses[-1].version)
        for number in range(10, 14):
            chosen = loop.sample({"x": np.zeros(1000)}, time=START + number * HOUR).to_pandas()
            loop.reward(chosen.id[chosen.action == "old"][::4], 1, time=START + number * HOUR)
            loop.update(time=START + (number + 1) * HOUR)
        assert (loop.status().standing, loop.status().share) == ("behind", pytest.approx(0.05))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("means", "sizes", "options"),
    [
        (lambda _: (0.3, 0.0), [600] * 8, {}),
        (lambda _: (0.3, 0.0), [600] * 8, {"risk": 0.01}),
        (lambda n: (0.3, 0.5 if n < 4 else 0.0), [800] * 9, {}),
        (lambda n: (0.3, 0.5 if n < 5 else 0.0), [500] * 5 + [15_000], {}),
        (lambda n: (0.3, 0.5 if n < 12 else 0.0), [300] * 22, {"window": 6}),
    ],
    ids=["useless", "a small risk", "a collapse", "a collapse in a burst", "a collapse in a long window"],
)
def test_it_never_falls_further_behind_than_its_risk(means, sizes, options, tmp_path):
    ratios, _ = run(tmp_path / "a.journal", means, sizes, **options)
    assert ratios.min() > 1 - options.get("risk", 0.05) - 0.005


@pytest.mark.slow
def test_the_bound_holds_for_costs_too(tmp_path):
    ratios, statuses = run(
        tmp_path / "a.journal", lambda _: (0.8, 0.6), [800] * 8, scale=lambda clicks: clicks - 1
    )
    assert ratios.max() < 1.05 and statuses[-1].baseline_value == pytest.approx(-0.2, abs=0.02)


@pytest.mark.slow
def test_the_status_gives_the_true_lift(tmp_path):
    ratios, statuses = run(tmp_path / "a.journal", lambda _: (0.2, 0.3), [1000] * 10)
    for ratio, status in zip(ratios, statuses, strict=True):
        assert status.lift_interval[0] < 0.2 * (ratio - 1) < status.lift_interval[1]
    assert statuses[-1].lift_interval[0] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rates", "amount"),
    [((0.05, 0.05), 0), ((0.005, 0.005), 0), ((0.2, 0.02), 0), ((0.02, 0.2), 0), ((0.05, 0.05), 1.5)],
)
def test_the_interval_holds_at_every_look(rates, amount):
    """The share jumps to its most as soon as the lift looks good, which a plain interval does not survive."""
    rng, missed = np.random.default_rng(0), 0
    for _ in range(100):
        ledger, share, gain, has_missed = Ledger(), 0.05, 0.0, False
        for _ in range(40):
            is_new = rng.random(200) < share
            rewards = (rng.random(200) < np.where(is_new, rates[1], rates[0])) * rng.lognormal(0, amount, 200)
            ledger = ledger.plus(
                rewards, np.where(is_new, share, 1 - share), 1.0 - is_new, np.full(200, share)
            )
            gain += 200 * share * (rates[1] - rates[0])
            low, high = ledger.lift_interval or (-np.inf, np.inf)
            has_missed |= not low <= gain / ledger.total.rows <= high
            share = 0.95 if ledger.lift > 0 else 0.2
        missed += has_missed
    assert missed <= 5


@pytest.mark.slow
def test_another_baseline_starts_a_new_account(tmp_path):
    _, statuses = run(tmp_path / "a.journal", lambda _: (0.2, 0.5), [800] * 6)
    with op.Loop(tmp_path / "a.journal") as loop:
        assert loop.status() == statuses[-1] and loop.status().share > 0.5
    with op.Loop(tmp_path / "a.journal", baseline="always:new") as loop:
        assert (loop.status().share, loop.status().lift) == (0.05, None)
    with op.Loop(tmp_path / "a.journal", baseline="none") as loop:
        assert (loop.status().share, loop.status().baseline) == (1, None)


@pytest.mark.slow
@pytest.mark.parametrize("risk", [0.05, 0.99])
def test_a_baseline_that_earns_nothing_loses_the_traffic_but_keeps_a_holdout(risk, tmp_path):
    _, statuses = run(tmp_path / "a.journal", lambda _: (1e-12, 0.2), [800] * 8, risk=risk)
    assert max(status.share for status in statuses) == statuses[-1].share == 0.95
