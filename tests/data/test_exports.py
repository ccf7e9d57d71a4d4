"""Files as warehouses and spreadsheets write them give the clean table's result, or a message."""

import gzip
import json
import lzma
import os
import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from worlds import codes

import offpolicy as op

rng = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "city": rng.choice(["Oslo", "São Paulo"], 60),
        "income": rng.integers(200, 9000, 60),
        "action": rng.integers(7, 10, 60),
        "reward": rng.integers(0, 7000, 60),
        "propensity": 0.25,
        "logger": rng.choice(["v1", "v2"], 60),
    }
)


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def save(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def csv(table=LOG, **options):
    return table.to_csv(index=False, **options)


def cells(source, **options):
    """Every row as it was understood, in an order of its own."""
    data = op.read_log(source, **options)._data
    rows = data.sample(10**6, data.everything, 0)
    columns = {"action": rows.action.texts(), "reward": rows.reward, "propensity": rows.propensity}
    columns |= {
        "logger": data.loggers.names.take(rows.logger),
        **dict(sorted(rows.contexts.features.items())),
    }
    return sorted(map(repr, pa.table({k: pa.array(np.array(v)) for k, v in columns.items()}).to_pylist()))


def warned(source, **options):
    return {one.code: one.message for one in op.check(op.read_log(source, **options)).warnings}


def test_partition_keys_are_columns():
    LOG.to_parquet("hive", partition_cols=["logger", "city"], index=False)
    assert cells("hive") == cells("hive/*/*/*.parquet") == cells(LOG)
    assert cells(sorted(Path("hive").iterdir())) == cells(LOG)
    assert cells(save("shop=x/log.csv", csv())) == cells(LOG.assign(shop="x"))
    save("nulls/city=__HIVE_DEFAULT_PARTITION__/0.csv", csv(LOG[:30].drop(columns="city")))
    save("nulls/city=other/0.csv", csv(LOG[30:]))
    assert cells("nulls") == cells(LOG.assign(city=LOG.city.where(LOG.index >= 30)))


def test_every_part_of_a_folder_is_read_or_named():
    names = ["a.csv.gz", "a.csv.1.zst", "a.csv-20240101.bz2", "b.CSV.lz4", "a.csv.2"]
    save("parts/_SUCCESS", ""), save("parts/empty.csv", "\n"), save("parts/none.csv.gz", gzip.compress(b""))
    for number, name in enumerate(names):
        with pa.output_stream(f"parts/{name}") as stream:
            stream.write(csv(LOG[number :: len(names)]).encode())
    assert cells("parts") == cells(LOG)
    assert "passed-over-files" not in warned("parts")
    LOG.groupby("city").reward.sum().to_excel("parts/summary.xlsx")
    assert "summary.xlsx" in warned("parts")["passed-over-files"]
    assert cells("parts") == cells(LOG)
    save("parts/more.csv.xz", lzma.compress(csv().encode()))
    with pytest.raises(op.InputError, match=r"more\.csv\.xz may hold more rows"):
        op.read_log("parts")


def test_a_delta_table_is_refused():
    save("delta/_delta_log/0.json", "{}"), LOG.to_parquet("delta/part-0.parquet")
    with pytest.raises(op.InputError, match="Delta"):
        op.read_log("delta")


def test_files_may_differ_in_features_but_not_in_roles():
    save("grown/1.csv", csv(LOG[:30].drop(columns="city"))), LOG[30:].to_parquet("grown/2.parquet")
    assert cells("grown") == cells(LOG.assign(city=LOG.city.where(LOG.index >= 30)))
    assert '"city"' in warned("grown")["missing-columns"]
    save("grown/3.csv", csv(LOG.drop(columns="reward")))
    with pytest.raises(op.InputError, match=r'3\.csv has no column "reward"'):
        op.read_log("grown", default_reward=0)


def test_json_parts_omit_their_empty_keys():
    save("spark/0.json", LOG[:30].drop(columns="reward").to_json(orient="records", lines=True))
    save("spark/1.json", LOG[30:].to_json(orient="records", indent=2)), save("spark/2.json", "[]")
    assert cells("spark", default_reward=0) == cells(LOG.assign(reward=LOG.reward.where(LOG.index >= 30, 0)))


def test_a_bad_record_of_an_array_is_located():
    with pytest.raises(op.InputError, match="record 3"):
        op.read_log(save("a.json", LOG.assign(propensity=[1, 1, 2] * 20).to_json(orient="records", indent=1)))
    with pytest.raises(op.InputError, match="whole JSON array"):
        op.read_log(save("b.json", LOG.to_json(orient="records")[:-30]))


def test_workbooks():
    with pd.ExcelWriter("log.xlsx", engine="openpyxl") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About")
        LOG.to_excel(book, sheet_name="Log", startrow=3, startcol=1, index=False)
        book.sheets["Log"]["A1"] = "Campaign log"
        book.sheets["Log"].append([None, "Total", 1, None, 5])
    assert cells("log.xlsx") == cells(LOG)
    assert "total-row" in warned("log.xlsx")
    book = openpyxl.load_workbook("log.xlsx")
    book["Log"]["F10"] = 7
    book.save("bad.xlsx")
    with pytest.raises(op.InputError, match=r'bad\.xlsx, row 10, column "propensity"'):
        op.read_log("bad.xlsx")
    book.copy_worksheet(book["Log"])
    book.save("two.xlsx")
    with pytest.raises(op.InputError, match="several sheets"):
        op.read_log("two.xlsx")


def test_feather():
    LOG.to_feather("log.feather", chunksize=7), pl.from_pandas(LOG).write_ipc("log.arrow")
    assert cells("log.feather") == cells("log.arrow") == cells(LOG)


@pytest.mark.parametrize(
    "content", [csv().encode(), LOG.to_parquet(), LOG.to_json(orient="records").encode()], ids=len
)
def test_standard_input(content):
    command = [sys.executable, "-m", "offpolicy", "check", "-", "--json"]
    command += ["--format", "parquet"] if content.startswith(b"PAR1") else []
    found = json.loads(subprocess.run(command, input=content, capture_output=True, check=True).stdout)
    assert (found["rows"], found["logged_value"]) == (60, pytest.approx(LOG.reward.mean()))


@pytest.mark.parametrize(
    ("written", "value", "separator", "propensity"),
    [
        ("6.154", 6154, ";", "0,25"),
        ("6.154", 6.154, ";", "0.25"),
        ("6,154", 6.154, "\t", "0,25"),
        ("4,500", 4500, ",", "0.25"),
        ("$4,500.00", 4500, ",", "25%"),
        ("-$12.50", -12.5, ",", "0.25"),
        ("($1,200)", -1200, ",", "0.25"),
        ("$ -", 0, ",", "0.25"),
        ("1.234,50 €", 1234.5, ";", "25 %"),
        ("1 234 567,5", 1234567.5, ";", "0,25"),
        ("CHF 1'234.50", 1234.5, ";", "0.25"),
        ("₹1,23,456", 123456, ",", "0.25"),
        ("12.5%", 0.125, ",", "0.25"),
        ("YES", 1, ",", "0.25"),
        ("f", 0, ",", "0.25"),
    ],
)
def test_numbers_as_they_are_written(written, value, separator, propensity):
    table = LOG.assign(reward=written, income=written, propensity=propensity)
    assert cells(save("log.csv", csv(table, sep=separator))) == cells(
        LOG.assign(reward=value, income=float(value))
    )


@pytest.mark.parametrize("column", ["reward", "income"])
def test_a_number_that_reads_two_ways_is_refused(column):
    with pytest.raises(op.InputError, match=f'line 2, column "{column}".*thousands'):
        op.read_log(save("log.csv", csv(LOG.assign(propensity=1, **{column: "6.154"}), sep=";")))


def test_currencies_do_not_add_up():
    with pytest.raises(op.InputError, match="one currency"):
        op.read_log(LOG.assign(reward=["$5", "€5"] * 30))


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize(
    "titles",
    [['"Best offer', "plain", 'TV 55"'], ['"Best" offer', "a"], ['"open', "a", "b"], ['6" x 4"', "a"]],
)
def test_bare_quotes(titles, separator):
    table = LOG.assign(city=np.resize(titles, 60))
    lines = [separator.join(map(str, row)) for row in [list(table), *table.itertuples(index=False)]]
    assert cells(save("log.tsv", "\n".join(lines))) == cells(table)


@pytest.mark.parametrize(
    "text", ['say "hi", twice', 'TV 55"', "a,\nb", "Hi\na,b,c,d,e,f,g", 'C:\\dir\\, "x"']
)
def test_quoted_cells(text):
    table = LOG.assign(note=[text, "x"] * 30)
    assert cells(save("log.csv", csv(table))) == cells(table)
    spark = text.replace("\\", "\\\\").replace('"', '\\"')
    assert cells(
        save("spark.csv", csv(table.assign(note=["NOTE", "x"] * 30)).replace("NOTE", f'"{spark}"'))
    ) == cells(table)


def test_an_open_quote_among_quoted_cells_is_located():
    lines = csv(LOG.assign(city="a,b")).splitlines()
    lines[9] = lines[9].replace('b"', "b")
    with pytest.raises(op.InputError, match="line 10: a quote"):
        op.read_log(save("log.csv", "\n".join(lines)), skip_bad_rows=True)


def test_only_a_last_and_only_total_is_left_out():
    assert cells(save("log.csv", csv() + "Grand Total,1,7,99,1,v1\n,,,,,\n")) == cells(LOG)
    brand = LOG.assign(city=["Shell", "Total"] * 30)
    assert cells(save("brand.csv", csv(brand))) == cells(brand)


def test_one_id_in_two_spellings():
    names = {7: "Café", 8: "8", 9: "1.10"}
    table = LOG.assign(action=LOG.action.map(names), eligible="Café|8|1.10")
    other = table.assign(
        action=table.action.replace({"Café": "Cafe\u0301", "8": "8.0"}), city="Sa\u0303o Paulo"
    )
    save("ids/1.csv", csv(table[:30])), save("ids/2.csv", csv(other[30:]))
    clean = table.assign(city=table.city.where(table.index < 30, "São Paulo"))
    assert cells("ids") == cells(pd.concat([table[:30], other[30:]])) == cells(clean)


def test_an_id_keeps_its_only_spelling():
    policy = op.learn(
        op.read_log(LOG.assign(action=LOG.action.map("{}.0".format))), method="trees", test=0
    ).policy
    assert policy.actions == ["7.0", "8.0", "9.0"]
    assert policy.probability(LOG[:1].assign(eligible="7"), [7]).tolist() == [1]


def test_arrow_types():
    ids = [uuid.UUID(int=k) for k in LOG.action]
    table = pa.table(LOG)
    for column, spelled in [
        (pa.array([Decimal(k - 7) for k in LOG.action.tolist()], pa.decimal128(38, 9)), LOG.action - 7),
        (pa.array([one.bytes for one in ids], pa.uuid()), list(map(str, ids))),
        (table["action"].cast(pa.string()).cast(pa.binary()), LOG.action),
    ]:
        pq.write_table(table.set_column(2, "action", column), "log.parquet")
        assert cells("log.parquet") == cells(LOG.assign(action=spelled))
    assert cells(LOG.assign(action=ids)) == cells(LOG.assign(action=list(map(str, ids))))
    frame = pl.from_pandas(LOG).cast({"city": pl.Categorical, "logger": pl.Enum(["v1", "v2", "v3"])})
    frame.write_parquet("polars.parquet")
    assert cells(frame) == cells("polars.parquet") == cells(LOG)
    bands = pd.cut(LOG.income, [1000, 5000, 9000])
    assert cells(LOG.assign(income=bands)) == cells(LOG.assign(income=bands.astype(str).where(bands.notna())))
    assert cells(LOG.assign(income=pd.to_timedelta(LOG.income, "s"))) == cells(LOG)


def test_lists_of_any_type():
    vectors = [[-2, k] for k in range(60)]
    expected = cells(LOG.assign(v=[[float(x) for x in one] for one in vectors]))
    for kind in (pa.list_(pa.int8(), 2), pa.large_list(pa.decimal128(9, 2)), pa.list_view(pa.float32())):
        assert cells(pa.table(LOG).append_column("v", pa.array(vectors, kind))) == expected
    eligible = pl.from_pandas(LOG).with_columns(eligible=pl.lit(["7", "8", "9"], pl.List(pl.Categorical)))
    assert cells(eligible) == cells(LOG)


def test_an_ignored_column_may_hold_anything():
    odd = LOG.assign(
        z=1j, o=[object()] * 60, d=[{"a": {"b": [1]}, "c": b"\xff"}] * 60, m=[[{"a": 1}, 2]] * 60
    )
    assert cells(odd, ignore="z,o,d,m") == cells(LOG)
    frame = pl.from_pandas(LOG).with_columns(o=pl.Series([object()] * 60))
    with pytest.raises(op.InputError, match='"o" has the Polars type Object'):
        op.read_log(frame)


@pytest.mark.parametrize(
    "written",
    [
        "2024-03-14 00:30:00.000 -0800",
        "2024-03-14T08:30:00Z",
        "2024-03-14 08:30:00 UTC",
        "2024-03-14 09:30:00.000000000 +01:00",
        "2024-03-14 00:30:00 -0800 PST",
        "14/Mar/2024:00:30:00 -0800",
        "Thu, 14 Mar 2024 08:30:00 GMT",
        "3/14/2024 8:30 AM",
        "14.03.2024 08:30",
        "March 14, 2024, 8:30 AM",
        1710405000000,
        45365.3541666667,
    ],
)
def test_times_as_they_are_written(written):
    assert cells(LOG.assign(seen_at=written)) == cells(LOG.assign(seen_at=pd.Timestamp("2024-03-14 08:30")))


def test_doubtful_dates_are_not_guessed():
    assert "01/02/2024" in warned(LOG.assign(seen="01/02/2024"))["ambiguous-dates"]
    assert "holds dates" in warned(LOG.assign(seen=["2024-01-02"] * 59 + ["soon"]))["words-among-numbers"]
    assert op.check(op.read_log(LOG.assign(version="10.2.13"))).features["version"] == "category"


def test_demos_follow_their_positions():
    table = pd.DataFrame({"sequence": 1, "item": list("cab"), "Position": [10, 1, 2]})
    demos = op.read_demos(save("demos.csv", csv(table)))._data
    assert [demos.items[a] + demos.items[b] for a, b in zip(demos.context, demos.action, strict=True)] == [
        "ab",
        "bc",
    ]


def test_one_wild_reward_stops_the_gate():
    table = pd.concat([LOG] * 10, ignore_index=True).assign(income=rng.random(600), propensity=1 / 3)
    assert "extreme-reward" not in warned(table.assign(reward=rng.pareto(1.2, 600)))
    table.loc[17, "reward"] = 10**12
    assert 'line 19, column "reward": 1e+12' in warned(save("log.csv", csv(table)))["extreme-reward"]
    result = op.evaluate(op.read_log(table), f"always:{table.action[17]}")
    assert result.decision == "do-not-ship"
    assert "extreme-reward" in codes(result)


def test_a_file_keeps_its_mode_and_gets_its_format(cli):
    save("logs/jan.csv", csv())
    cli("learn logs --method trees --test 0 -o logs/a.policy")
    readers = {
        "out.jsonl": lambda name: pd.read_json(name, lines=True),
        "out.json": pd.read_json,
        "out.feather": pd.read_feather,
        "out.tsv.bz2": lambda name: pd.read_csv(name, sep="\t"),
    }
    for name, read in readers.items():
        os.chmod(save(name, ""), 0o640)
        assert cli("predict logs/a.policy logs -o", name).status == 0
        assert read(name)["row"].tolist() == list(range(1, 61))
        assert os.stat(name).st_mode & 0o777 == 0o640
    for line in (
        "predict logs/a.policy logs -o logs/jan.csv",
        "predict logs/a.policy logs/*.csv -o logs/jan.csv",
        "predict logs/a.policy logs -o out.xlsx",
        "learn logs -o b.policy --against logs/a.policy --report logs/a.policy",
    ):
        assert cli(line).status == 2
    assert Path("logs/jan.csv").read_text() == csv()
    assert op.load("logs/a.policy")


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "status"), [("| true", 141), ("> /dev/full", 2), ("> /dev/null", 0)])
@pytest.mark.parametrize("verb", ["check log.csv", "predict a.policy log.csv"])
def test_only_the_gate_exits_with_1(verb, ending, status):
    log = op.read_log(save("log.csv", csv(LOG.assign(action=["Łódź", "b"] * 30, logger="Ł"))))
    op.learn(log, method="trees", test=0).policy.save("a.policy")
    line = f"{sys.executable} -m offpolicy {verb} {ending}"
    ran = subprocess.run(
        ["bash", "-o", "pipefail", "-c", line],
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert ran.returncode == status
    assert b"Traceback" not in ran.stderr
