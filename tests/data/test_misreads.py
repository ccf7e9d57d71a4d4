"""Ordinary input gives the right result or, where it is ambiguous, a message that names the cause."""

import io
import zipfile
from datetime import date, datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import offpolicy as op
from offpolicy.data.cells import times
from offpolicy.data.output import write_table
from offpolicy.data.sources.opening import Hints, open_sources

rng = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "income": rng.uniform(1, 900, 80).round(2),
        "action": rng.choice(["mail", "none"], 80),
        "reward": rng.choice([1.125, 2.375], 80),
        "propensity": 0.5,
    }
)


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def checked(source, **options):
    return op.check(op.read_log(source, **options))


def columns(path):
    (source,) = open_sources(path, Hints())
    return {
        name: [cell for part in source.cells(name) for cell in part.to_pylist()] for name in source.columns
    }


def workbook(table=LOG, **cells):
    table.to_excel("log.xlsx", index=False, engine="openpyxl")
    book = openpyxl.load_workbook("log.xlsx")
    for place, value in cells.items():
        book.active[place] = value
    book.save("log.xlsx")
    return "log.xlsx"


def test_typed_cells_stay_typed_beside_text():
    assert checked(workbook(LOG.assign(size="3,5"))).logged_value == pytest.approx(LOG.reward.mean())
    mixed = workbook(C2="3,5", C3="NA")
    assert checked(mixed, default_reward=0).logged_value == pytest.approx((LOG.reward[2:].sum() + 3.5) / 80)
    days = workbook(LOG[:2].assign(day=[date(2024, 3, 1), datetime(2024, 3, 1, 9)], note="a\nb"))
    assert columns(days)["day"] == [datetime(2024, 3, 1), datetime(2024, 3, 1, 9)]
    assert columns(days)["note"] == ["a\nb"] * 2


@pytest.mark.parametrize(
    ("value", "message"), [("#DIV/0!", "#DIV/0!"), ("#N/A", "#N/A"), ("=1+1", "never computed")]
)
def test_a_failed_formula_is_not_an_empty_cell(value, message):
    with pytest.raises(op.InputError, match=f'row 7: the column "reward" holds .*{message}'):
        op.read_log(workbook(C7=value), default_reward=0)
    assert checked("log.xlsx", skip_bad_rows=True).rows == 79
    assert checked(workbook(A7=value), ignore="income").rows == 80


def test_a_computed_formula_has_its_value():
    with zipfile.ZipFile(workbook(C2="=2+2")) as old, zipfile.ZipFile("computed.xlsx", "w") as new:
        for name in old.namelist():
            text = old.read(name).decode()
            for empty in ("<v />", "<v/>", "<v></v>"):
                text = text.replace(f"</f>{empty}", "</f><v>4</v>")
            new.writestr(name, text)
    assert columns("computed.xlsx")["reward"][0] == 4


def test_merged_cells_fill_their_rows():
    table = LOG.assign(logger=np.repeat(["v1", "v2"], 40), region="north")
    table.set_index(["region", "logger", "income"]).to_excel("pivot.xlsx", engine="openpyxl")
    assert {name: logger.rows for name, logger in checked("pivot.xlsx").loggers.items()} == {
        "v1": 40,
        "v2": 40,
    }


def test_ids_that_lost_digits_are_refused():
    long_ids = LOG.assign(action=1.2345678901234567e17 + 1024 * np.arange(80))
    for source in (
        long_ids,
        workbook(long_ids),
        workbook(long_ids, B2="a"),
        LOG.assign(action="1.23457E+17"),
    ):
        with pytest.raises(op.InputError, match="lost its last digits"):
            op.read_log(source)


def test_ids_in_two_letter_cases():
    table = LOG.assign(action=["Mail", *LOG.action[1:]], city=["Oslo", "oslo"] * 40)
    with pytest.raises(op.InputError, match=r'"Mail", "mail" differ only in letter case'):
        op.read_log(table)
    found = checked(table, case_sensitive=True)
    assert found.actions == 3
    assert "case-twins" in [warning.code for warning in found.warnings]
    with pytest.raises(op.InputError, match="letter case"):
        op.read_log(LOG.assign(logger=["v1", "V1"] * 40))
    with pytest.raises(op.InputError, match="letter case"):
        op.read_demos([["Abba", "abba"]])
    with pytest.warns(UserWarning, match="letter case"):
        assert len(op.read_demos([["Abba", "abba", *map(str, range(2000))]])) == 2001


def test_missing_values_and_invisible_characters_make_no_ids():
    with pytest.raises(op.InputError, match=r"row 2.*the cell is empty"):
        op.read_log(LOG[:3].assign(action=pd.Series([7, pd.NA, "a"], dtype=object)))
    assert op.read_demos([["a", pd.NA, "b", None, np.nan]])._data.items.tolist() == ["a", "b"]
    table = {"sequence": ["my list", "my\u00a0list", "my list\u200b"], "item": ["a", "b", "c"]}
    assert len(op.read_demos(table)) == 2


def test_joined_files():
    text = LOG.to_csv(index=False)
    Path("same.csv").write_text(f"{text}\ufeff{text.upper().partition(chr(10))[0]}\n{text}", encoding="utf-8")
    assert checked("same.csv").rows == 160
    Path("other.csv").write_text(text + LOG[LOG.columns[::-1]].to_csv(index=False))
    with pytest.raises(op.InputError, match="line 82: this is a second header"):
        op.read_log("other.csv", skip_bad_rows=True)
    Path("endings.csv").write_bytes(
        (text + LOG.to_csv(header=False, index=False, lineterminator="\r\n")).encode()
    )
    assert checked("endings.csv").rows == 160


def test_a_summary_row_is_named():
    Path("log.csv").write_text(LOG.to_csv(index=False) + "Yhteensä,,140,\n", encoding="utf-8")
    with pytest.raises(op.InputError, match="sums up the others"):
        op.read_log("log.csv")


@pytest.mark.parametrize("header", [True, False])
def test_a_part_with_another_suffix_is_not_passed_over(header):
    Path("logs").mkdir()
    LOG.to_csv("logs/v1.csv", index=False)
    Path("logs/README.txt").write_text("The log of March, by action and reward.\nAsk the CRM team.\n")
    assert checked("logs").rows == 80
    LOG.to_csv("logs/v2.txt", index=False, header=header)
    with pytest.raises(op.InputError, match=r"v2\.txt may hold more rows"):
        op.read_log("logs")


@pytest.mark.parametrize("word", ["#DIV/0!", "unknown"])
def test_a_word_does_not_turn_measurements_into_a_category(word):
    table = LOG.assign(income=[word, *map(str, LOG.income[1:])])
    with pytest.raises(op.InputError, match=f'row 1, column "income": "{word}"'):
        op.read_log(table)
    found = checked(table, skip_bad_rows=True)
    assert (found.rows, found.features) == (79, {"income": "number"})
    prices = {"action": list("abcdef"), "price": [word, "1.5", "2", "3.5", "8", "9"]}
    with pytest.raises(op.InputError, match=word):
        op.read_log(LOG.assign(action="a"), action_features=prices)


def test_categorical():
    table = LOG.assign(postcode=[1011, 9712] * 40)
    described = {"action": ["mail", "none"], "sender": [1, 2]}
    log = op.read_log(table, categorical="Postcode,sender", action_features=described)
    assert op.check(log).features["postcode"] == "category"
    assert log._data.action_features["sender"].to_pylist() == ["1", "2"]
    with pytest.raises(op.InputError, match='no column "zip"'):
        op.read_log(table, categorical="zip")


def test_files_in_different_currencies_do_not_add_up():
    for name, sign in (("us.csv", "$"), ("de.csv", "€")):
        LOG.assign(reward=f"{sign}5").to_csv(name, index=False)
    with pytest.raises(op.InputError, match="one currency"):
        op.read_log(["us.csv", "de.csv"])


def test_an_event_with_two_labels():
    Path("log.vw").write_text("0:1:0.5 | a\n0:0:0.5 | b\n| c\n\n0:1:0.5 | a\n| b\n")
    with pytest.raises(op.InputError, match="line 2: the event has a second label"):
        op.read_log("log.vw")


def test_an_empty_cell_keeps_a_slates_feature():
    slates = pd.DataFrame(
        {"slate": np.repeat(range(40), 2), "position": [1, 2] * 40, "action": ["a", "b"] * 40}
    )
    ages = np.repeat(np.arange(40.0), 2)
    table = slates.assign(reward=1, propensity=0.5, age=np.where(np.isin(range(80), [0, 5]), np.nan, ages))
    data = op.read_log(table, slate="slate", position="position")._data
    assert data.sample(100, data.everything, 0).contexts.features["age"].tolist() == ages.tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2026-07-01 14:00 CEST", "2026-07-01 12:00"], ["2026-07-01 12:00"] * 2),
        (["2026-07-01 13:00 Europe/London", "2026-07-01 13:00:00 GMT+1"], ["2026-07-01 12:00"] * 2),
        (
            ["3/14/24 8:30 AM", "3/1/24 8:30 PM", "1 Mar 2024"],
            ["2024-03-14 08:30", "2024-03-01 20:30", "2024-03-01"],
        ),
        (["03.25.2024", "03.04.2024"], ["2024-03-25", "2024-03-04"]),
        (["25/03/2024", "03/25/2024", "now"], ["2024-03-25", None, None]),
        (["01/02/2024", "2024-05-06"], [None, "2024-05-06"]),
        ([2026070112, 2026070118, 2026073218], ["2026-07-01 12:00", "2026-07-01 18:00", None]),
        (["20260701123005"], ["2026-07-01 12:30:05"]),
        ([1_780_000_001_234_567_999], ["2026-05-28 20:26:41.234567"]),
        (["2026-05-28T20:26:41.234567999Z"], ["2026-05-28 20:26:41.234567"]),
    ],
)
def test_times(cells, expected):
    instants = [np.nan if text is None else pd.Timestamp(text).value // 1000 / 1e6 for text in expected]
    np.testing.assert_array_equal(times.moments(pa.array(cells), "date"), instants)


@pytest.mark.parametrize("column", ["time", "seen"])
def test_a_zone_with_several_meanings_is_refused(column):
    with pytest.raises(op.InputError, match='BST" ends in an abbreviation'):
        op.read_log(LOG.assign(**{column: "2026-07-01 12:00:00 BST"}))


texts = st.text("ab ,;\t\r\n\"'\\=-1é|", min_size=1, max_size=8).map(lambda text: f"{text}x".strip())


@pytest.mark.slow
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(texts, texts), min_size=1, max_size=6),
    st.sampled_from(["csv", "tsv", "jsonl", "csv.gz"]),
)
def test_what_is_written_reads_back(tmp_path_factory, rows, suffix):
    path = tmp_path_factory.mktemp("written") / f"table.{suffix}"
    table = dict(zip(["first", "second"], map(list, zip(*rows, strict=True)), strict=True))
    write_table([pa.table(table)], path)
    assert columns(path) == table
    if suffix == "csv":
        assert len(pd.read_csv(io.BytesIO(path.read_bytes()))) == len(rows)


def test_a_spreadsheets_day_numbers_are_dates():
    assert "20 days" in checked(LOG.assign(date=45352 + np.arange(80) / 4)).design
