import dataclasses
import io
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from worlds import ACTIONS, learned, shop, shop_target

import offpolicy as op

FIXED = "--method dr --l2 0.001 --clip inf --variance-penalty 1 --temperature 0.1"


@pytest.fixture
def files(cli):
    shop().pipe(lambda t: t.assign(new=shop_target(t))).to_csv("log.csv", index=False)
    learned("linear")[0].policy.save("a.policy")
    Path("people.csv").write_text("id,x,y,city\n0042,2,0,Oslo\n0043,-2,0,\n")


def test_help_loads_no_numerics():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "offpolicy", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "evaluate" in done.stdout
    assert not any(name in done.stderr for name in ("numpy", "scipy", "numba"))


@pytest.mark.slow
def test_learn_prints_the_contracts_json(cli, files):
    found = cli(f"learn log.csv --ignore new {FIXED} -o b.policy --json --report b.html").json
    assert found["rows"] == {"train": 1600, "validation": 0, "test": 400}
    assert {"method", "settings", "validation_value"} <= set(found["candidates"][0])
    assert {"rows", "value", "weight", "lift", "lift_interval", "verdict"} <= set(
        found["evaluation"]["loggers"]["v0"]
    )
    assert "offpolicy learn log.csv" in Path("b.html").read_text()
    assert op.load("b.policy").actions == list(ACTIONS)


def test_a_policy_that_fails_the_gate_is_not_written(cli, files):
    before = Path("a.policy").read_bytes()
    ran = cli(f"learn log.csv --ignore new {FIXED} --temperature 1000 --require better -o a.policy")
    assert ran.status == 1
    assert "not met" in ran.out
    assert Path("a.policy").read_bytes() == before


def test_evaluate_is_a_gate_and_equals_the_library(cli, files):
    assert cli("evaluate log.csv --policy uniform --require better").status == 1
    assert cli("evaluate log.csv --policy uniform --require better --against v1").status == 0
    result = op.evaluate(op.read_log("log.csv"), target_probability="new", require="better")
    assert cli("evaluate log.csv --target-probability new --require better --json").json == result.to_dict()
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.verdict = "worse"


def test_predict(cli, files):
    def table(options):
        return pd.read_csv(
            io.StringIO(cli(f"predict a.policy people.csv {options}").out), dtype=str, na_filter=False
        )

    assert table("--keep id").drop(columns="probability").to_numpy().tolist() == [
        ["1", "007", "0042"],
        ["2", "NA", "0043"],
    ]
    assert [len(table(mode)) for mode in ("--top 3", "--sample", "--probabilities")] == [6, 2, 8]
    cli("predict a.policy people.csv -o out.parquet")
    assert pd.read_parquet("out.parquet")["action"].tolist() == ["007", "NA"]


def test_a_late_bad_context_leaves_the_old_output(cli, files):
    Path("many.csv").write_text("x,y,city\n" + "1,2,Oslo\n" * 70_000 + "tall,2,Oslo\n")
    Path("out.csv").write_text("old")
    ran = cli("predict a.policy many.csv -o out.csv --force")
    assert ran.status == 2
    assert 'line 70002, column "x"' in ran.err
    assert Path("out.csv").read_text() == "old"
    assert not list(Path().glob(".*"))


@pytest.mark.slow
def test_stream(cli):
    learned("embedding")[0].policy.save("a.policy")
    assert len(cli("stream a.policy a1 -n 7").out.splitlines()) == 7
    assert 'Is it "a1"?' in cli("stream a.policy a1x").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check nowhere.csv", "does not exist"),
        ("evaluate log.csv", "Name one target"),
        ("evaluate log.csv --policy unifrom", "a baseline (uniform, popularity"),
        ("evaluate log.csv --policy log.csv", "not a policy file"),
        ("evaluate log.csv --policy uniform --estimator balanced", "propensity_<logger>"),
        ("evaluate log.csv --target-probability new --estimator dr", "only the logged one"),
        ("evaluate log.csv --target-probability x", "not a probability"),
        ("evaluate log.csv --policy uniform --level 95", "between 0 and 1"),
        ("evaluate log.csv --policy uniform --against v9", '"v0", "v1"'),
        ("learn log.csv -o log.csv", "would be overwritten"),
        ("learn log.csv -o no/b.policy", "does not exist"),
        ("learn log.csv -o b.policy --method best", "must be one of"),
        ("learn log.csv -o b.policy --method nce-value", "--item"),
        ("learn log.csv -o b.policy --test 0 --require better", "--test above 0"),
        ("learn -o b.policy", "Nothing to learn from"),
        ("predict a.policy people.csv --sample --probabilities", "only one of"),
        ("predict a.policy people.csv --top 0", "--top must be at least 1."),
        ("check log.csv --threads 0", "--threads must be at least 1."),
        ("join log.csv --events log.csv -o joined.csv", "--on"),
        ("stream a.policy x", "needs an embedding policy"),
    ],
)
def test_misuse(line, message, cli, files):
    ran = cli(line)
    assert ran.status == 2
    assert message in ran.err
    assert not ran.out
