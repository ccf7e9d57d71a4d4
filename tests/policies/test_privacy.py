"""Policy files and reports get passed around, so neither tells who was in the log."""

import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from worlds import FIXED, at_home, listens

import offpolicy as op
from offpolicy.models.scoring.basis import NystromFeatures

SHARP = FIXED | {"temperature": 0.01, "method": "dr"}
PERSONAL = re.compile(rb"(?i)person\d+|surname\d+|202 555|ext\d+")


def customers(people, rows=3000):
    """A few customers have many of the rows, and tastes of their own."""
    rng = np.random.default_rng(0)
    activity = 1 / np.arange(1, people + 1)
    who, action = rng.choice(people, rows, p=activity / activity.sum()), rng.integers(2, size=rows)
    city = np.array(["Oslo", "Lima", "Pune"])[who % 3]
    is_liked = action == (city == "Oslo") ^ ((who == 3) | (who == 4))
    table = {
        "city": city,
        "action": action,
        "reward": rng.random(rows) < 0.1 + 0.6 * is_liked,
        "propensity": 0.5,
    }
    return pd.DataFrame(table), who


def shared_bytes(result, folder):
    result.policy.save(folder / "a.policy")
    result.report(folder / "a.html")
    with zipfile.ZipFile(folder / "a.policy") as archive:
        return b"".join(map(archive.read, archive.namelist())) + (folder / "a.html").read_bytes()


COLUMNS = {
    "addresses": lambda who: {"sent_to": [f"person{k}@example.org" for k in who]},
    "names": lambda who: {"Last Name": [f"Surname{k}" for k in who]},
    "beside a user id": lambda who: {
        "user_id": who,
        "ref": [f"Surname{k}" for k in who],
        "friends": [[f"person{k}"] for k in who],
    },
    "notes": lambda who: {
        "note": [f"call Surname{k} on ext{k}" for k in who],
        "tel": [f"+1 202 555 {k:04}" for k in who],
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("options", [SHARP, {"method": "rules"}], ids=["linear", "rules"])
@pytest.mark.parametrize(("columns", "people"), list(zip(COLUMNS, [40, 300, 300, 300], strict=True)))
def test_nobody_is_named(columns, people, options, tmp_path):
    table, who = customers(people)
    result = op.learn(op.read_log(table.assign(**COLUMNS[columns](who))), **options)
    assert not PERSONAL.findall(shared_bytes(result, tmp_path))
    assert "city" in result.policy._saved.policy.schema.features


def test_a_sealed_category_is_known_again_in_any_spelling(tmp_path):
    table = customers(300)[0].assign(size=["7", "é", None] * 1000)
    policy = op.learn(op.read_log(table), method="dr", **FIXED).policy
    policy.save(tmp_path / "a.policy")
    assert b"Oslo" not in zipfile.ZipFile(tmp_path / "a.policy").read("policy.json")
    rows = [
        {"city": city, "size": size}
        for city in ("Oslo", "OSLO", "Lima", "new")
        for size in ("7.0", "e\u0301", None)
    ]
    loaded = op.load(tmp_path / "a.policy")
    assert loaded.probabilities(rows).equals(policy.probabilities(rows))
    assert [loaded.decide(row, seed=0) for row in rows] == [policy.decide(row, seed=0) for row in rows]


def test_a_value_of_a_few_users_is_not_learned_at_all():
    table, who = customers(300)
    policy = op.learn(
        op.read_log(table.assign(user_id=who, household=[f"h{k // 3}" for k in who])), **SHARP
    ).policy
    assert list(policy._saved.policy.schema.features) == ["city"]


@pytest.mark.slow
def test_an_embedding_names_no_listener(tmp_path):
    table = listens(1500, at_home)
    log = op.read_log(table.assign(home="Surname1" + table["home"]))
    result = op.learn(log, method="nce-reward", dim=4, epochs=2, threads=1)
    assert "home" in result.policy._saved.policy.schema.features
    assert not PERSONAL.findall(shared_bytes(result, tmp_path))


def test_a_report_quotes_no_cell_in_its_warnings(tmp_path):
    table = customers(300)[0].astype({"reward": str}).assign(age=["person1@example.org", *["30"] * 2999])
    table.loc[1, "reward"] = "Surname2"
    policy = op.learn(op.read_log(customers(300)[0]), **SHARP).policy
    found = op.evaluate(op.read_log(table.assign(city="Surname3"), skip_bad_rows=True), policy)
    found.report(tmp_path / "a.html")
    assert len(PERSONAL.findall(" ".join(notice.message for notice in found.warnings).encode())) == 3
    assert not PERSONAL.findall((tmp_path / "a.html").read_bytes())


def test_no_landmark_is_a_row():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 5)).astype(np.float32)
    basis = NystromFeatures.fit(x, np.ones(5, np.float32), rng)
    assert np.abs((basis.points / basis.stretch)[:, None] - x).max(axis=2).min() > 0.01
