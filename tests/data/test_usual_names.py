"""Columns that describe the experiment take their roles by their names, or are asked about."""

import numpy as np
import pandas as pd
import pytest
from worlds import shop

import offpolicy as op

TABLE = shop(300, skills=(0,)).drop(columns="logger")
TIMES = pd.date_range("2026-01-01", periods=300, freq="h")
USERS, VERSIONS = [f"u{k % 60}" for k in range(300)], ["v1", "v2"] * 150


def roles(options=None, **columns):
    found = op.check(op.read_log(TABLE.assign(**columns), **options or {})).roles
    return {role: name for role, name in found.items() if role not in ("action", "reward", "propensity")}


@pytest.mark.parametrize(
    ("role", "cells", "names"),
    [
        ("time", TIMES, ["timestamp", "Sent At", "eventTime", "DATE", "created_at"]),
        ("time", 1_767_225_600_000 + 60_000 * np.arange(300), ["ts"]),
        ("group", USERS, ["user_id", "UserID", "Customer", "visitor.id", "uid", "session_id"]),
        ("logger", VERSIONS, ["model_version", "Policy Version", "version", "arm", "ab_group"]),
        ("logger", ["alpha", "beta"] * 150, ["modelVersion"]),
    ],
)
def test_a_usual_name_gives_the_role_unless_it_is_cancelled(role, cells, names):
    for name in names:
        assert roles(**{name: cells}) == {role: name}
    column = {names[0]: cells}
    assert roles({"ignore": names[0]}, **column) == roles({role: "none"}, **column) == {}
    assert names[0] in op.check(op.read_log(TABLE.assign(**column), **{role: "none"})).features


@pytest.mark.parametrize(
    "column",
    [
        {"signup_date": TIMES},
        {"day": np.arange(300) % 7},
        {"time": np.arange(300) / 7},
        {"customer": ["new", "returning"] * 150},
        {"model": ["Pixel", "Galaxy", "iPhone"] * 100},
        {"variant": TABLE["action"].map({"007": "A", "NA": "B", "c": "C", "d": "D"})},
        {"weight": np.arange(300) - 100},
        {"rank": np.arange(300) + 500},
    ],
    ids=lambda column: next(iter(column)),
)
def test_other_cells_under_such_a_name_stay_a_feature(column):
    assert roles(**column) == {}


@pytest.mark.parametrize(
    ("columns", "role"),
    [({"Sample Weight": 1 + np.arange(300) % 2}, "weight"), ({"date": TIMES.date, "sent_at": TIMES}, "time")],
)
def test_a_doubtful_column_stops_the_run_until_it_is_settled(columns, role):
    name = next(iter(columns))
    with pytest.raises(op.InputError, match=f'{role}="{name}".*{role}="none"'):
        roles(**columns)
    assert roles({role: name}, **columns) == {role: name}
    assert roles({role: "none"}, **columns) == {}


def test_visitors_without_an_id_are_each_their_own_user():
    found = op.check(op.read_log(TABLE.assign(user_id=[*USERS[:200], *[None] * 100])))
    assert found.design == "no time column; 160 users"


def test_ones_own_model_still_gets_a_column_that_took_a_role(cli):
    TABLE.assign(user_id=USERS, timestamp=TIMES).to_csv("a.csv", index=False)
    assert "time=timestamp (assumed), group=user_id (assumed)" in cli("check a.csv").err
    found = op.evaluate(op.read_log("a.csv"), lambda rows: np.where(rows["user_id"] == "u1", "c", "d"))
    assert found.value is not None


def test_an_address_is_the_user_where_no_id_is():
    addresses, numbers = [f"{user}@example.org" for user in USERS], 2_025_550_100 + np.arange(300) % 60
    assert roles(**{"E-Mail": addresses}) == {"group": "E-Mail"}
    assert roles(phone=numbers) == {"group": "phone"}
    assert roles(email=addresses, user_id=USERS) == {"group": "user_id"}
    assert roles(email=USERS) == roles(phone_storage=numbers) == {}
