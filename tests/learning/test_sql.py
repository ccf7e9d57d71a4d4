"""The SQL of a policy chooses as the policy does, in DuckDB and SQLite, for every kind of column."""

import sqlite3
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import offpolicy as op

ROWS = 1_200
COLUMNS = {
    "float32": pd.Series(np.arange(6, dtype="f4") / 10),
    "float64": pd.Series([0.1, 0.1 + 0.2, 1 / 3, 2.5, 1e9, None]),
    "integers": pd.Series([-5, 0, 7, 2**40, 2**40 + 1, None], dtype="Int64"),
    "decimals": pd.Series([Decimal(text) for text in ("0.1", "0.2", "0.3", "0.7", "1.1", "2.2")]),
    "booleans": pd.Series([True, False, None], dtype="boolean"),
    "true and false": pd.Series(["true", "false", "TRUE", "False", None]),
    "yes and no": pd.Series(["Yes", "no", "No", "n/a", None]),
    "numbers as text": pd.Series(["9", "10", "100", "2.5", "NA", None]),
    "categories": pd.Series(["2.0", "2", "d'Or", "Café", "Cafe\u0301", "", None]),
    "codes": pd.Series(["007", "7", "08", "9", None]),
    "declared": pd.Series([1011, 9712, 3511, 4, None], dtype="Int64"),
}


def learned(column, seed, source, **options):
    """Learn rules that single out one value, and return the log, their choices and their explanation."""
    rng = np.random.default_rng(seed)
    special = [0, 3, -1][seed] % len(column)
    values = np.where(rng.random(ROWS) < 0.3, special, rng.integers(len(column), size=ROWS))
    best = values == special
    action = rng.integers(2, size=ROWS)
    table = pd.DataFrame(
        {"x": column.iloc[values].reset_index(drop=True), "action": action, "propensity": 0.5}
    )
    table["reward"] = 1 * (rng.random(ROWS) < 0.05 + 0.9 * (action == best))
    log = op.read_log(source(table), **options)
    policy = op.learn(log, method="rules", depth=3, test=0, threads=1).policy
    return table, policy.top(source(table))["action"].to_pylist(), op.explain(policy, log, depth=3)


def run(sql, duck_table, frame):
    """Return the actions that the SQL gives in DuckDB and in SQLite."""
    database = sqlite3.connect(":memory:")
    sqlite3.register_adapter(Decimal, float)
    frame.to_sql("customers", database, dtype={"x": "REAL"} if isinstance(frame.x[0], Decimal) else None)
    query = f"SELECT {sql} FROM customers"
    answers = duck_table.query("customers", query).fetchall(), database.execute(query).fetchall()
    database.close()
    return [[row[0] for row in rows] for rows in answers]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("as_csv", [False, True])
def test_the_sql_is_the_policy(kind, as_csv, seed, tmp_path):
    def source(table):
        if not as_csv:
            return table
        table.to_csv(tmp_path / "log.csv", index=False)
        return tmp_path / "log.csv"

    options = {"categorical": "x"} if kind == "declared" else {}
    table, chosen, explanation = learned(COLUMNS[kind], seed, source, **options)
    assert len(set(chosen)) == 2
    assert explanation.fidelity == 1
    if as_csv:
        loaded = duckdb.read_csv(str(source(table)))
        as_text = {"x": str} if kind == "codes" else None
        frame = pd.read_csv(source(table), dtype=as_text, float_precision="round_trip")
    else:
        loaded, frame = duckdb.from_arrow(pa.table(table)), table
    assert run(explanation.sql, loaded, frame) == [chosen, chosen]


@pytest.mark.slow
def test_nan_is_empty_and_spaces_are_listed():
    for column in (pd.Series([1.0, 2.0, 3.0, np.nan]), pd.Series([" a", "a", "b ", "c", " "])):
        for seed in range(3):

            def source(table):
                return pa.table({name: pa.array(table[name].tolist()) for name in table})

            table, chosen, explanation = learned(column, seed, source)
            assert run(explanation.sql, duckdb.from_arrow(source(table)), table) == [chosen, chosen]


def test_sql_is_withheld_for_numbers_that_it_cannot_read():
    *_, explanation = learned(pd.Series(["$900", "$4,500", "$12,000"]), 0, lambda table: table)
    assert explanation.sql is None
    assert "plain numbers" in explanation.warnings[-1].message
