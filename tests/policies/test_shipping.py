"""What is played is what was judged, or the product says that it is not."""

import warnings

import numpy as np
import pandas as pd
import pytest
from worlds import SONGS, codes, learned, playlists, radio

import offpolicy as op


def test_draws_are_fresh_unless_seeded(cli):
    result, contexts = learned("linear")
    one = contexts[3:4].assign(x=0.0, y=0.0)
    assert len({result.policy.sample(one)["action"][0].as_py() for _ in range(60)}) > 2
    result.policy.save("a.policy")
    one.iloc[[0] * 60].to_csv("same.csv", index=False)
    for seed, different in (("", 2), ("--seed 0", 1)):
        assert len({cli(f"predict a.policy same.csv --sample {seed}").out for _ in range(2)}) == different


def test_a_soft_policy_says_that_its_verdict_is_on_draws():
    assert "A verdict is on its draws" in " ".join(repr(learned("linear")[0]).split())


@pytest.fixture(scope="module")
def offered():
    """After each song the same twelve are on offer, of which a scarce log tries few."""
    rng = np.random.default_rng(0)
    eligible = np.array([rng.permutation(60)[:12] for _ in SONGS])
    item = rng.integers(60, size=400)
    action = eligible[item, rng.integers(12, size=400)]
    table = pd.DataFrame(
        {"item": SONGS[item], "action": SONGS[action], "eligible": list(SONGS[eligible[item]])}
    )
    log = op.read_log(table.assign(reward=item // 10 == action // 10), propensity=1 / 12)
    return op.learn(
        log, demos=op.read_demos(playlists()), method="nce-reward", epochs=5, test=0
    ).policy, table


def test_without_eligible_actions_an_embedding_plays_among_those_that_it_saw_and_says_so(offered):
    policy, table = offered
    with warnings.catch_warnings(action="error"):
        judged = policy.top(table)
    with pytest.warns(UserWarning, match='"eligible" is missing'):
        assert policy.top(table[["item"]], force=True)["action"] == judged["action"]


def test_the_command_line_says_so_too(offered, cli):
    offered[0].save("a.policy")
    offered[1][["item"]].to_csv("items.csv", index=False)
    assert cli("predict a.policy items.csv").status == 2
    assert "the verdict does not cover" in cli("stream a.policy a1").err


def test_alpha_says_that_it_does_nothing_for_nce_reward():
    options = {"demos": op.read_demos(playlists()), "method": "nce-reward", "epochs": 2, "test": 0}
    assert "unused-options" in codes(op.learn(op.read_log(radio()), alpha=0.3, **options))


def test_log_likelihood_splits_rewards_where_the_fit_did():
    policy, table = learned("embedding")[0].policy, radio(seed=1)
    liked = table["reward"] > 0
    parts = [policy.log_likelihood(op.read_log(table[side])) for side in (liked, ~liked)]
    whole = policy.log_likelihood(op.read_log(table))
    assert np.dot(parts, [liked.mean(), 1 - liked.mean()]) == pytest.approx(whole)
