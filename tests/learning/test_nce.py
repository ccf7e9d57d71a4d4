import numpy as np
import pytest
from worlds import SONGS, learned, matrix, playlists, radio, stays_in_genre

import offpolicy as op
from offpolicy.learning.embeddings import trainer

DEMOS = op.read_demos(playlists())


@pytest.mark.parametrize("options", [{}, {"dim": 2}, {"nce_loss": "binary", "tables": "shared"}], ids=str)
def test_demos_alone(options):
    result = op.learn(demos=DEMOS, **options)
    assert result.evaluation is None
    assert result.learning_curve
    assert result.policy.log_likelihood(op.read_demos(playlists(seed=1))) > np.log(1 / 10) - 0.7
    assert stays_in_genre(result.policy) > 0.9
    assert len(set(result.policy.stream("c1", 5))) == 5


def test_one_seed_gives_one_policy(tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        op.learn(demos=DEMOS, epochs=2, l2=1e-4, seed=seed, threads=1).policy.save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() != (tmp_path / "c").read_bytes()


def test_given_epochs_are_exact():
    assert len(op.learn(demos=DEMOS, method="nce-likelihood", epochs=25).learning_curve) == 25
    assert op.learn(demos=DEMOS, epochs=25).learning_curve[-1].epoch == 25


def test_lock_free_threads_learn_too(monkeypatch):
    monkeypatch.setattr(trainer, "THREADED_ITEMS", 0)
    assert stays_in_genre(op.learn(demos=DEMOS, epochs=10, l2=1e-4, threads=2).policy) > 0.95


@pytest.mark.parametrize("method", ["auto", "nce-likelihood", "nce-value", "nce-reward"])
def test_demos_help_a_scarce_log(method):
    table = radio(400).query("item != action")
    log, options = op.read_log(table), {"method": method, "support": "all", "test": 0}
    helped = op.learn(log, demos=DEMOS, **options)
    assert stays_in_genre(helped.policy) > max(0.8, stays_in_genre(op.learn(log, **options).policy))
    assert helped.demos.used
    assert "demos" in repr(helped)


@pytest.mark.slow
def test_unrelated_demos_do_no_harm():
    renamed = dict(zip(SONGS, np.random.default_rng(0).permutation(SONGS), strict=True))
    unrelated = op.read_demos([[renamed[song] for song in one] for one in playlists()])

    def mean_share(rows, demos):
        logs = (op.read_log(radio(rows, seed)) for seed in range(3))
        results = (op.learn(log, demos=demos, support="all", test=0) for log in logs)
        return np.mean([stays_in_genre(result.policy) for result in results])

    alone = mean_share(1200, None)
    assert 0.3 < alone < 0.99, "the log must leave room for help and for harm"
    assert mean_share(1200, unrelated) > alone - 0.05


@pytest.mark.parametrize(("alpha", "domains"), [(0, ["demos"]), (0.3, ["demos", "log"]), (1, ["log"])])
def test_alpha_chooses_the_domains(alpha, domains):
    policy = op.learn(
        op.read_log(radio()), demos=DEMOS, method="nce-value", alpha=alpha, dim=3, epochs=2
    ).policy
    assert list(policy._saved.policy.scorer.vectors) == domains
    assert policy.vectors(domains[0])["a1"].shape == (3,)


def test_a_strong_tie_makes_the_domains_agree():
    def apart(tie):
        options = {"alpha": 0.3, "l2": 1e-5, "tie": tie, "epochs": 5, "temperature": 1, "test": 0}
        policy = op.learn(op.read_log(radio()), demos=DEMOS, method="nce-likelihood", **options).policy
        return np.linalg.norm(policy.vectors("log")["a1"] - policy.vectors("demos")["a1"])

    assert apart(10) < apart(0) / 20


def test_support_and_ids_that_one_side_lacks():
    table, demos = radio(), op.read_demos([*playlists(), *[["a1", "an extra", "a2"]] * 20])
    table.loc[:9, "action"] = "log only"
    policy = op.learn(op.read_log(table), demos=demos, method="nce-reward", temperature=1, test=0).policy
    offered = policy.probabilities({"item": ["a1"]})["action"].to_pylist()
    assert set(offered) == set(table["action"][table["item"] == "a1"])
    assert policy.top({"item": ["an extra"]})["action"][0].as_py()[0] == "a"
    assert len(policy.probabilities({"item": ["neither"]})) == 62
    names = ["an extra", "log only", "neither"]
    probabilities = matrix(policy, {"item": ["a1"], "eligible": ["|".join(names)]}, names)
    assert probabilities.min() > 0
    assert probabilities.sum() == pytest.approx(1)


def test_the_joint_likelihood_is_the_papers():
    policy, table = learned("embedding")[0].policy, radio(50, 3)
    tables, code = policy._saved.policy.scorer.tables, policy.actions.index
    scores = tables.context[:-1] @ tables.action[:-1].T + tables.repeat * np.eye(60)
    odds = {r: np.exp(r * scores + tables.bias[:-1]) for r in (1, -1)}
    probabilities = [
        odds[r][code(i), code(j)] / (odds[1] + odds[-1])[code(i)].sum() for i, j, r, _ in table.to_numpy()
    ]
    assert policy.log_likelihood(op.read_log(table)) == pytest.approx(np.log(probabilities).mean(), rel=1e-5)


@pytest.mark.parametrize("method", ["nce-reward", "nce-value"])
def test_ignored_features_are_named(method):
    result = op.learn(op.read_log(radio().assign(hour=1)), method=method, epochs=2, test=0)
    assert '"hour"' in next(w.message for w in result.warnings if w.code == "ignored-features")
