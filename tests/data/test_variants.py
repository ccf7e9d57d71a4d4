"""A file as people save it gives the clean file's result."""

import gzip
import re

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from worlds import ACTION_FEATURES, learned, shop

import offpolicy as op

TABLE = shop(120).assign(when=[f"2024-03-{1 + k // 5:02} 10:{k % 60:02}:00" for k in range(120)])


def semicolons(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";"))


def header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


def padded_title(text):
    commas = "," * text.partition("\n")[0].count(",")
    return f"Export for March{commas}\n{commas}\n{text}"


def indexed(text):
    return "".join(f"{k - 1 if k else ''},{line}\n" for k, line in enumerate(text.splitlines()))


SAVED = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "semicolons and decimal commas": semicolons,
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "capitals": header(str.upper),
    "title": lambda text: "Export for March\n\n" + text,
    "title over semicolons": lambda text: "Export, March\n" + semicolons(text),
    "padded title": padded_title,
    "empty rows": lambda text: text.replace("\n", "\n\n", 3) + "\n\n",
    "rows of separators": lambda text: text + padded_title(text).splitlines()[1] + "\n",
    "index column": indexed,
    "all quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "no last newline": str.rstrip,
}
DATES = {
    "day first": r"\3/\2/\1 ",
    "month first": r"\2/\3/\1 ",
    "dots": r"\3.\2.\1 ",
    "ISO": r"\1-\2-\3T",
    "month's name": r"\3 Mar \1 ",
}


def write(path, text):
    path.write_text(text, encoding="utf-8", newline="")
    return path


def outcome(source, **options):
    """Depends on the features, the roles and the order in time."""
    log = op.read_log(source, time="when", **options)
    result = op.learn(log, method="crm", l2=0.01, clip=10, variance_penalty=1, temperature=1, test=0.5)
    assert result.policy.actions == ["007", "NA", "c", "d"]
    return [*result.evaluation.estimates.values(), *vars(result.rows).values()]


@pytest.fixture(scope="module")
def clean():
    return pytest.approx(outcome(TABLE), rel=1e-6)


@pytest.mark.parametrize("way", SAVED)
def test_log(way, tmp_path, clean):
    assert outcome(write(tmp_path / "log.csv", SAVED[way](TABLE.to_csv(index=False)))) == clean


@pytest.mark.parametrize("way", DATES)
def test_dates(way, tmp_path, clean):
    text = re.sub(r"(2024)-(03)-(\d\d) ", DATES[way], TABLE.to_csv(index=False))
    assert outcome(write(tmp_path / "log.csv", text)) == clean


def test_dates_that_could_be_either_way_are_refused():
    with pytest.raises(op.InputError, match="01/02/2024 could be day/month or month/day"):
        op.read_log(TABLE.assign(when="01/02/2024"), time="when")


def test_true_and_false(tmp_path, clean):
    TABLE.assign(reward=TABLE["reward"].map({0: "FALSE", 1: "TRUE"})).to_csv(tmp_path / "a.csv", index=False)
    assert outcome(tmp_path / "a.csv") == clean
    assert outcome(TABLE.assign(reward=TABLE["reward"] == 1)) == clean


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.parquet"])
@pytest.mark.parametrize("zipped", [False, True])
def test_formats(name, zipped, tmp_path, clean):
    path = tmp_path / name
    if name.endswith("sv"):
        TABLE.to_csv(path, sep="," if name == "a.csv" else "\t")
    elif name == "a.jsonl":
        TABLE.to_json(path, orient="records", lines=True, double_precision=15)
    else:
        TABLE.to_parquet(path)
    if zipped:
        (path := tmp_path / f"{name}.gz").write_bytes(gzip.compress((tmp_path / name).read_bytes()))
    assert outcome(path) == clean


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, lambda t: t.astype({"action": "category"})])
def test_tables(convert, clean):
    assert outcome(convert(TABLE)) == clean


def test_encoding(tmp_path, clean):
    TABLE.replace("Oslo", "Osló").to_csv(tmp_path / "a.csv", index=False, encoding="cp1252")
    assert outcome(tmp_path / "a.csv", encoding="cp1252") == clean
    with pytest.raises(op.InputError, match=r"not utf-8 text.\n.*encoding="):
        op.read_log(tmp_path / "a.csv")


def test_folder_of_mixed_formats(tmp_path, clean):
    TABLE[:50].to_csv(tmp_path / "a.csv", index=False)
    TABLE[50:].to_parquet(tmp_path / "b.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert outcome(tmp_path) == clean
    loggers = op.check(op.read_log(tmp_path, logger_per_file=True)).loggers
    assert {name: one.rows for name, one in loggers.items()} == {"a": 50, "b": 70}


@pytest.mark.parametrize("way", SAVED)
def test_contexts_and_action_features(way, tmp_path):
    result, contexts = learned("described")
    action_features = pd.concat(
        [pd.DataFrame(ACTION_FEATURES), pd.DataFrame([{"action": "new", "east": 0.5, "north": 1.5}])]
    )
    files = [
        write(tmp_path / f"{k}.csv", SAVED[way](t.to_csv(index=False)))
        for k, t in enumerate([contexts, action_features])
    ]
    expected = result.policy.probabilities(contexts, action_features=action_features)
    assert result.policy.probabilities(files[0], action_features=files[1]) == expected


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize(
    "text", ["sequence,item\n1,007\n2,c\n1,NA\n2,007\n1,c\n", "item,action\n007,NA\nNA,c\nc,007\n"]
)
def test_demos(way, text, tmp_path):
    demos = op.read_demos(write(tmp_path / "demos.csv", SAVED[way](text)))._data
    pairs = {(demos.items[i], demos.items[j]) for i, j in zip(demos.context, demos.action, strict=True)}
    assert pairs == {("007", "NA"), ("NA", "c"), ("c", "007")}


def test_demos_as_lines(tmp_path):
    demos = op.read_demos(
        write(tmp_path / "d.txt", "\ufeffEarth, Wind\t311\t\r\n\r\nalone\r\n311\tB.o.B\r\n")
    )._data
    assert [demos.items[k] for k in (*demos.context, *demos.action)] == ["Earth, Wind", "311", "311", "B.o.B"]
