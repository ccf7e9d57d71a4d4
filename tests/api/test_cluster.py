"""On a real local cluster of two worker processes."""

import gc
import os
import signal

import numpy as np
import pytest
from distributed import Client, LocalCluster
from worlds import FIXED, carousel, learned, prices, shop, shop_contexts

import offpolicy as op
from offpolicy.api.cluster import RemoteShards

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client
        gc.collect()  # so that no log's client outlives the scheduler


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("log"), shop(4000, 5).assign(group=np.arange(4000) % 700)
    for k in range(4):
        table[k::4].to_parquet(folder / f"{k}.parquet", index=False)
    return folder


def fitted(log, method):
    policy = op.learn(log, method=method, **FIXED).policy
    return policy.probabilities(shop_contexts(50))["probability"].to_numpy()


def test_check_and_evaluate(client, folder):
    here, there = op.read_log(folder), op.read_log(folder, cluster=client.scheduler.address)
    policy = learned("linear")[0].policy
    assert op.check(there).to_dict() == op.check(here).to_dict()
    assert op.evaluate(there, policy).to_dict() == op.evaluate(here, policy).to_dict()


@pytest.mark.parametrize("method", ["crm", "wcrm", "dr"])
def test_learners(method, client, folder):
    there = fitted(op.read_log(folder, cluster=client.scheduler.address), method)
    assert there == pytest.approx(fitted(op.read_log(folder), method), abs=1e-3)


def test_a_worker_killed_midway(client, folder, monkeypatch):
    steps, total = [], RemoteShards.total

    def sabotaged(shards, function):
        steps.append(function)
        if len(steps) == 4:
            (holder,) = shards.client.who_has(shards.kept[:1])[shards.kept[0].key][:1]
            os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
        return total(shards, function)

    monkeypatch.setattr(RemoteShards, "total", sabotaged)
    there = fitted(op.read_log(folder, cluster=client.scheduler.address), "wcrm")
    assert len(steps) > 6
    assert there == pytest.approx(fitted(op.read_log(folder), "wcrm"), abs=1e-3)


def test_a_bad_row_on_a_worker_is_located(client, tmp_path):
    (tmp_path / "a.csv").write_text("action,reward,propensity\na,1,2\n")
    with pytest.raises(op.InputError, match=r"a\.csv, line 2"):
        op.read_log(tmp_path, cluster=client.scheduler.address)


def test_cluster_local(cli, folder):
    assert cli("check --cluster local --json", folder).json == cli("check --json", folder).json


def test_slates_and_amounts(client, tmp_path):
    carousel()[0].to_parquet(tmp_path / "a.parquet", row_group_size=1000)
    prices()[0].to_parquet(tmp_path / "b.parquet", row_group_size=1000)
    kinds = {"a": {"slate": "page", "position": "position"}, "b": {"action_range": (10, 50)}}
    for name, options in kinds.items():
        here, there = (
            op.evaluate(
                op.read_log(tmp_path / f"{name}.parquet", cluster=cluster, **options),
                "uniform",
                estimator="snips",
            )
            for cluster in (None, client.scheduler.address)
        )
        assert there.interval == pytest.approx(here.interval)
