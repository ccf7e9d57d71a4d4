"""A long log that is checked while it is summed gives what one that was checked first gives."""

import numpy as np
import pandas as pd
import pytest

import offpolicy as op
from offpolicy.data.sources import base, tables
from offpolicy.logs import log
from offpolicy.logs.loading import preview


@pytest.fixture
def rows_read(monkeypatch):
    """Make 30,000 rows a long log, and count the rows that are decoded."""
    for module in (log, preview):
        monkeypatch.setattr(module, "LONG_LOG", 1_000)
    monkeypatch.setattr(base, "BATCH_ROWS", 300)
    counted, batches = [], tables.Parquet.batches

    def counting(source, columns):
        for batch in batches(source, columns):
            counted.append(len(batch))
            yield batch

    monkeypatch.setattr(tables.Parquet, "batches", counting)
    return counted


def write(folder, change=lambda table: table, rows=30_000):
    rng = np.random.default_rng(0)
    propensity = rng.uniform(0.05, 0.5, rows)
    table = pd.DataFrame({"logger": rng.choice(["a", "b"], rows), "action": rng.integers(5, size=rows)})
    table = table.assign(reward=rng.random(rows), propensity=propensity)
    table = change(table.assign(target=propensity * rng.uniform(0.5, 1.5, rows)))
    folder.mkdir()
    for part, start in enumerate(range(0, rows, 10_000)):
        table[start : start + 10_000].to_parquet(folder / f"{part}.parquet")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "passes"),
    [
        (lambda table: table, 1),
        (lambda table: table.assign(logger=table.logger.mask(table.index > 29_000, "late")), 2),
        (lambda table: table.assign(action=table.action.mask(table.index == 15_000, 9)), 2),
        (lambda table: table.assign(group=table.index // 3), 2),
        (lambda table: pd.concat([table[:15_000]] * 2), 1),
    ],
)
def test_it_equals_two_passes(change, passes, rows_read, cli, tmp_path):
    write(tmp_path / "log", change)
    result = cli("evaluate log --target-probability target --json").json
    assert passes == sum(rows_read) // 30_000
    expected = op.evaluate(op.read_log(tmp_path / "log"), target_probability="target").to_dict()
    for name in ("rows", "value", "interval", "lift", "lift_interval"):
        assert result[name] == pytest.approx(expected[name], rel=1e-6)
    assert result["design"] == expected["design"]
    assert [note["code"] for note in result["warnings"]] == [note["code"] for note in expected["warnings"]]


def test_a_late_bad_row_stops_the_run(rows_read, cli, tmp_path):
    write(
        tmp_path / "log",
        lambda table: table.assign(propensity=table.propensity.mask(table.index == 29_999, 2)),
    )
    ran = cli("evaluate log --target-probability target")
    assert ran.status == 2
    assert '2.parquet, row 10000, column "propensity"' in ran.err
    assert not ran.out
