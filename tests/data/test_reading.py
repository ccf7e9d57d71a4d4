import pandas as pd
import pytest
from worlds import FIXED, shared, shop

import offpolicy as op
from offpolicy.data import limits

HEAD = "x,action,reward,propensity,eligible\n1,a,1,0.5,a|b\n\n"
TAIL = "\n3,b,0,0.5,a|b\n4,a,0,0.5,a|b\n"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2,a,1,1.7,a|b", 'column "propensity": 1.7 is not a probability'),
        ("2,a,1,0,a|b", 'column "propensity": 0 is not a probability'),
        ("2,a,1,,a|b", 'column "propensity": an empty cell'),
        ("2,a,,0.5,a|b", 'column "reward": an empty cell is no reward.\nIf it means'),
        ("2,a,inf,0.5,a|b", 'column "reward": inf is infinite'),
        ("2,a,lots,0.5,a|b", 'column "reward": "lots" is not a number'),
        ("2,,1,0.5,a|b", 'column "action": the cell is empty'),
        ("2,c,1,0.5,a|b", 'column "action": "c" is not among'),
        ("2,a,1", "fewer cells"),
        ("2,a,1,0.5,a|b,extra", "more cells"),
    ],
)
def test_a_bad_row_is_located_or_skipped(row, message, cli, tmp_path):
    (tmp_path / "log.csv").write_text(HEAD + row + TAIL)
    (tmp_path / "old.policy").write_text("old")
    ran = cli("learn log.csv -o old.policy --force")
    assert ran.status == 2
    assert "error: log.csv, line 4" in ran.err
    assert message in ran.err
    assert (tmp_path / "old.policy").read_text() == "old"
    found = cli("check log.csv --skip-bad-rows --json").json
    assert (found["rows"], found["skipped"], found["logged_value"]) == (3, 1, pytest.approx(1 / 3))


def test_lines_are_counted_past_a_cell_of_several_lines(cli, tmp_path):
    (tmp_path / "log.csv").write_text('note,action,reward,propensity\n"a\nb",a,1,0.5\nc,a,1,2\n')
    assert "line 4" in cli("check log.csv").err


def test_default_reward(cli, tmp_path):
    (tmp_path / "log.csv").write_text(HEAD + "2,a,,0.5,a|b" + TAIL)
    assert cli("check log.csv --default-reward 3 --json").json["logged_value"] == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"\x00\x01\xff\xfe" * 50, "not utf-8 text"),
        ("a.csv", b"action,reward,propensity\n", "no usable rows"),
        ("a.csv", b"action,click,propensity\na,1,1\n", 'If it is "click", pass --reward click'),
        ("a.csv", b"age_segment,segment,reward,propensity\n1,a,1,1\n", "pass --action segment"),
        ("a.csv", b"action,cost,propensity\na,1,1\n", "pass --loss cost"),
        ("a.csv", b"action,reward\na,1\n", "--propensity estimate"),
        ("a.csv", b"action,reward,reward,propensity\na,1,1,1\n", "two columns"),
        ("a.csv", b"action;reward;propensity\na;1,234;1\n", '"1,234" could have a thousands'),
        ("a.csv", b"action,reward,propensity,group\na,1,1,A\nb,1,1,B\n", "looks like an A/B arm"),
        ("a.csv.gz", b"not gzip", "cannot read"),
        ("a.xlsx", b"PK\x03\x04....", "save it as CSV"),
        ("a.parquet", b"PAR1 cut off", "not a whole Parquet file"),
        ("a.jsonl", b'{"action":"a","reward":1,"propensity":1}\n{"action":', "line 2"),
        ("a.jsonl", b'{"a":' * 100 + b"1" + b"}" * 100, "nested deeper"),
        ("a.csv", b"action,reward\n" + b"a" * (limits.LINE_BYTES + 1), "the limit for a line"),
        ("a.csv", ",".join(f"c{k}" for k in range(limits.COLUMNS + 1)).encode(), "columns, the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_files(name, content, message, cli, tmp_path):
    (tmp_path / name).write_bytes(content)
    ran = cli("check", name)
    assert ran.status == 2
    assert name in ran.err
    assert message in ran.err


def test_an_integer_id_equals_its_text(tmp_path):
    table = pd.DataFrame({"action": [7, 8], "reward": [0, 1], "propensity": 0.5})
    table.to_parquet(tmp_path / "a.parquet")
    table.astype({"action": float}).to_parquet(tmp_path / "b.parquet")
    (tmp_path / "c.csv").write_text("action,reward,propensity\n7,0,0.5\n007,1,0.5\n")
    assert op.read_log(tmp_path)._data.actions.tolist() == ["007", "7", "8"]


def test_formulas_are_guarded_and_read_back(cli, tmp_path):
    names = {"007": "=1+1", "NA": "@x", "c": "'=quoted", "d": "-5"}
    shop(400).replace({"action": names}).to_parquet(tmp_path / "log.parquet")
    op.learn(op.read_log(tmp_path / "log.parquet"), method="crm", test=0, **FIXED).policy.save("a.policy")
    cli("predict a.policy log.parquet --probabilities -o out.csv")
    assert set(pd.read_csv("out.csv", dtype=str)["action"]) == {"'=1+1", "'@x", "''=quoted", "-5"}
    again = op.read_log("out.csv", reward="row", propensity="probability")
    assert set(again._data.actions.tolist()) == set(names.values())


def test_roles_are_printed_and_can_be_cancelled(cli):
    shop(100).assign(propensity_old=0.5).to_csv("log.csv", index=False)
    ran = cli("check log.csv --json")
    assert "logger=logger (assumed)" in ran.err
    assert '"propensity_old" names no logger' in ran.err
    assert ran.json["features"] == {"x": "number", "y": "number", "city": "category"}
    assert list(cli("check log.csv --ignore logger --json").json["loggers"]) == ["log"]


def test_open_bandit_reads_as_it_is():
    folder = shared("data", "open-bandit")
    log = op.read_log(
        [folder / "bts-men.csv.gz", folder / "random-men.csv.gz"],
        action="item_id",
        reward="click",
        propensity="propensity_score",
        logger_per_file=True,
        action_features=folder / "items-men.csv",
        position="none",
    )
    found = op.check(log)
    assert (found.rows, found.actions, len(found.features)) == (20_000, 34, 39)
    assert [one.value for one in found.loggers.values()] == pytest.approx([0.0069, 0.0046])
    assert found.roles["time"] == "timestamp"
