import numpy as np
import pandas as pd
import pytest
from worlds import playlists, shop_contexts

CONTEXTS = shop_contexts(1200)
TABLES = {
    "--labels kind": CONTEXTS.assign(
        kind=np.where(CONTEXTS["x"] > 0.5, "007", np.where(CONTEXTS["y"] > 0, "b", "c"))
    ),
    "--labels is_*": CONTEXTS.assign(is_east=1 * (CONTEXTS["x"] > 0), is_north=1 * (CONTEXTS["y"] > 0)),
}


@pytest.mark.parametrize("labels", TABLES)
@pytest.mark.slow
def test_labels(labels, cli):
    TABLES[labels].to_csv("table.csv", index=False)
    truth = cli(f"simulate labels table.csv {labels} -o log.csv --logger a=1x3 --logger b=-0.5x1 --json").json
    reading = "--label-sets --loss loss" * ("*" in labels)
    found = cli(f"check log.csv {reading} --json").json
    assert {name: one["rows"] for name, one in found["loggers"].items()} == {"a": 2160, "b": 720}
    assert {name: one["value"] for name, one in found["loggers"].items()} == pytest.approx(
        truth["loggers"], abs=0.07
    )
    assert not found["warnings"]
    learned = cli(f"learn log.csv {reading} --method dr -o a.policy --json").json["evaluation"]
    assert learned["estimator"] in ("balanced-snips", "balanced-sndr")
    assert cli("simulate score a.policy log-truth.csv --json").json["value"] == pytest.approx(
        learned["value"], abs=0.08
    )


def test_a_test_table_is_the_truth(cli):
    TABLES["--labels kind"][:1000].to_csv("train.csv", index=False)
    TABLES["--labels kind"][1000:].to_csv("test.csv", index=False)
    assert cli("simulate labels train.csv test.csv --labels kind -o log.parquet --json").json["rows"] == 6400
    assert pd.read_parquet("log-truth.parquet")["x"].tolist() == CONTEXTS["x"][1000:].tolist()


def test_radio(cli, tmp_path):
    (tmp_path / "lists.txt").write_text("\n".join(map("\t".join, playlists())))
    truth = cli("simulate radio lists.txt -o log.csv --rows 6000 --json").json["loggers"]["log"]
    assert cli("check log.csv --json").json["logged_value"] == pytest.approx(truth, abs=0.04)
    assert pd.read_csv("log-demos.csv")["sequence"].nunique() == 150
    line = "learn log.csv --demos log-demos.csv --method nce-reward --test 0.5 -o a.policy --json"
    low, high = cli(line).json["evaluation"]["interval"]
    assert truth < low < cli("simulate score a.policy log-truth.csv --json").json["value"] < high


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--labels kin", "--labels kind"),
        ("--labels kind --logger fast", "NAME=MULTIPLIER"),
        ("--labels x,y", "line 2"),
    ],
)
def test_bad_requests(options, message, cli):
    TABLES["--labels kind"].to_csv("table.csv", index=False)
    ran = cli(f"simulate labels table.csv {options} -o log.csv")
    assert ran.status == 2 and message in ran.err
