import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from worlds import choose, shared

import offpolicy as op
from offpolicy.data.sources.vw import parse_features
from offpolicy.logs.log import NeededColumns


def rows_of(path):
    data = op.read_log(path)._data
    return data, data.sample(10**6, NeededColumns(data.kinds), 0)


def test_vowpal_wabbits_own_files():
    folder = shared("data", "vw")
    for name, expected in json.loads((folder / "expected.json").read_text())["files"].items():
        data, rows = rows_of(folder / name)
        assert (len(rows), len(rows) + data.skipped) == (expected["usable_events"], expected["events"]), name
        assert -rows.reward.sum() == pytest.approx(expected["cost_sum"]), name
        assert rows.propensity.sum() == pytest.approx(expected["probability_sum"]), name
        if expected["format"] != "cb":
            sizes = rows.contexts.eligible.sizes
            assert (sizes.min(), sizes.max()) == (expected["min_actions"], expected["max_actions"]), name


def test_namespaces_scales_and_categories():
    assert parse_features("user:2 age:3 new | city:Oslo") == [
        ("user^age", 6),
        ("user^new", 2),
        ("city=Oslo", 1),
    ]


def test_identical_lines_are_told_apart(tmp_path):
    (tmp_path / "a.vw").write_text("shared | u\n| same\n0:1:0.5 | same\n\nshared | u\n| a\n| b\n")
    data, rows = rows_of(tmp_path / "a.vw")
    assert (rows.action.texts().to_pylist(), data.skipped) == (["same #2"], 1)


def test_pdrop_is_a_weight(tmp_path):
    event = {"_label_cost": -1, "_label_probability": 0.5, "_labelIndex": 1, "pdrop": 0.75}
    (tmp_path / "a.json").write_text(json.dumps(event | {"c": {"_multi": [{"k": "a"}, {"k": "b"}]}}))
    _, rows = rows_of(tmp_path / "a.json")
    assert (rows.weight[0], rows.propensity[0], rows.action.texts()[0].as_py()) == (4, 0.5, "k=b")


@pytest.mark.slow
def test_a_policy_learned_from_action_lines_scores_new_ones(tmp_path):
    rng, events = np.random.default_rng(0), []
    for user, taken in zip(rng.integers(2, size=600), choose(np.full((600, 2), 0.5), rng), strict=True):
        lines = [f"|a topic={k} id={rng.integers(10**6)}" for k in range(2)]
        lines[taken] = f"0:{int(user != taken)}:0.5 {lines[taken]}"
        events.append("\n".join([f"shared |u likes={user}", *lines]))
    (tmp_path / "log.vw").write_text("\n\n".join(events))
    (tmp_path / "new.vw").write_text("shared |u likes=1\n|a topic=0 id=x\n|a topic=1 id=y\n")
    result = op.learn(op.read_log(tmp_path / "log.vw"), method="dr")
    assert result.evaluation.verdict == "better"
    assert result.evaluation.value < 0.05
    assert result.policy.top(tmp_path / "new.vw")["action"].to_pylist() == ["a^topic=1 a^id=y"]


WORDS = [
    "shared",
    "|",
    "|a",
    "|a:2",
    " ",
    " ",
    "\n",
    "\n\n",
    "1:0:0.5",
    "0:1:1",
    "2:1e99:0",
    "f:nan",
    "f:1e308",
    ":",
    "'",
    "é",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "_text", ""]), inner),
    max_leaves=4,
)
EVENTS = st.fixed_dictionaries(
    {
        "c": st.fixed_dictionaries(
            {"_multi": st.lists(st.dictionaries(st.just("k"), VALUES)) | VALUES, "u": VALUES}
        )
    },
    optional={
        name: st.just(0.5 * ("Index" not in name)) | VALUES
        for name in ("_label_cost", "_label_probability", "_labelIndex", "pdrop")
    },
)


@given(
    st.lists(st.sampled_from(WORDS)).map(lambda words: ("vw", "".join(words)))
    | EVENTS.map(lambda e: ("dsjson", json.dumps(e)))
)
def test_any_text_gives_a_log_or_an_input_error(tmp_path, case):
    (path := tmp_path / f"a.{case[0]}").write_text(case[1], encoding="utf-8")
    try:
        assert op.check(op.read_log(path, skip_bad_rows=len(case[1]) % 2 == 0)).rows > 0
    except op.InputError as error:
        assert path.name in str(error)


CCB = """ccb shared |u a
ccb action |a x
ccb action |a y
ccb action |a z
ccb slot 2:-1:0.5,0:0.25,1:0.25 |s first
ccb slot 0:0.5:0.75 0,1 |s second

ccb shared |u b
ccb action |a x
ccb action |a y
ccb slot |s first
"""
SLATES = """slates shared -0.8 |u a
slates action 0 |a x
slates action 0 |a y
slates action 1 |a z
slates action 1 |a w
slates slot 1:0.6,0:0.4 |s
slates slot 0:0.3 |s
"""
ITEMS = [{"a": {name: 1}} for name in "xyzw"]
OUTCOMES = [
    {"_a": [2, 0, 1], "_p": [0.5, 0.25, 0.25], "_label_cost": -1},
    {"_a": 0, "_p": 0.75, "_label_cost": 0.5},
]
CCB_JSON = {
    "_outcomes": OUTCOMES,
    "c": {"u": {"a": 1}, "_multi": ITEMS[:3], "_slots": [{}, {"_inc": [0, 1]}]},
}
SLATES_JSON = {
    "_label_cost": -0.8,
    "_outcomes": [{"_a": [1, 0], "_p": [0.6, 0.4]}, {"_a": 0, "_p": 0.3}],
    "c": {
        "u": {"a": 1},
        "_multi": [one | {"_slot_id": k // 2} for k, one in enumerate(ITEMS)],
        "_slots": [{}, {}],
    },
}
OF_CCB = ["a^z", "a^x"], [1, -0.5], [0.5, 0.75], [3, 2]
OF_SLATES = ["a^y", "a^z"], [0.8, 0.8], [0.6, 0.3], [2, 2]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.vw", CCB, OF_CCB),
        ("a.json", json.dumps(CCB_JSON), OF_CCB),
        ("a.vw", SLATES, OF_SLATES),
        ("a.json", json.dumps(SLATES_JSON), OF_SLATES),
    ],
    ids=["ccb", "ccb json", "slates", "slates json"],
)
def test_slots_are_positions(name, text, expected, tmp_path):
    (tmp_path / name).write_text(text)
    data, rows = rows_of(tmp_path / name)
    found = rows.action.texts().to_pylist(), rows.reward.tolist(), rows.propensity.tolist()
    assert (*found, rows.contexts.eligible.sizes.tolist()) == expected
    assert data.space.is_slate
    assert rows.contexts.position.tolist() == [0, 1]


@pytest.mark.parametrize("name", ["a.vw", "a.json"])
def test_ca_is_an_amount(name, tmp_path):
    played = [(185.5, 0.65, 0.02), (200, -1, 1.5)]
    text = ["ca {}:{}:{} | a b".format(*one) for one in played]
    records = [{"_label_ca": {"action": a, "cost": c, "pdf_value": p}, "c": {"x": 1}} for a, c, p in played]
    (tmp_path / name).write_text("\n".join(text if name == "a.vw" else map(json.dumps, records)))
    found = op.check(op.read_log(tmp_path / name))
    assert (found.rows, found.logged_value, found.mean_propensity) == pytest.approx((2, -0.175, 0.76))
    assert "185.5:200" in next(one.message for one in found.warnings if one.code == "assumed-range")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CCB.replace("slot 2:", "slot 7:"), "names the action 7"),
        (CCB.replace("0:0.5:0.75 0,1", "2:0.5:0.75"), "line 6.*already"),
        (CCB + "\nca 1:1:1 | a\n", "a ca event, in a file of ccb"),
    ],
    ids=["no such action", "repeated", "mixed"],
)
def test_faulty_slots(text, message, tmp_path):
    (tmp_path / "a.vw").write_text(text)
    with pytest.raises(op.InputError, match=message):
        op.read_log(tmp_path / "a.vw")


def test_tags_are_no_labels(tmp_path):
    (tmp_path / "a.vw").write_text("sku:1| a\n0:2:0.5 12:30:45| b\n'x:y:z | c\n\n0:1:0.25| a\nid| b\n")
    _, rows = rows_of(tmp_path / "a.vw")
    assert (rows.action.texts().to_pylist(), rows.propensity.tolist()) == (["b", "a"], [0.5, 0.25])


def test_cb_lists_its_eligible_actions(tmp_path):
    (tmp_path / "a.vw").write_text("1:2:0.5 3 | a\n2:0:0.2 | b\n2 4:1:0.5 tag| c:nan d\n")
    _, rows = rows_of(tmp_path / "a.vw")
    assert rows.contexts.eligible.texts().to_pylist() == ["1|3", "1|2|3|4", "2|4"]
    assert rows.contexts.features["features"][2].as_py() == [{"name": "d", "value": 1}]


def test_dsjson_keeps_repeated_keys_and_passes_over_bookkeeping(tmp_path):
    event = '{"_label_cost":1,"_label_probability":0.5,"_labelIndex":0,'
    event += '"c":{"_multi":[{"n":{"a":1},"n":{"b":1}},{}]}}'
    (tmp_path / "a.json").write_text(f'[{{"Offset":3}}]\n{{"RewardValue":1,"EventId":"x"}}\n{event}\n')
    data, rows = rows_of(tmp_path / "a.json")
    assert (rows.action.texts().to_pylist(), data.skipped) == (["n^a n^b"], 0)


def test_actions_that_are_always_new(tmp_path):
    rng = np.random.default_rng(0)
    events = [f"0:{-a:.6f}:0.5 |A q:{a:.6f}\n|A q:{b:.6f}\n" for a, b in rng.random((300, 2))]
    (
        (tmp_path / "a.vw").write_text("\n".join(events)),
        (tmp_path / "one.vw").write_text("|A q:0.1\n|A q:0.9 z:nan\n"),
    )
    result = op.learn(op.read_log(tmp_path / "a.vw"), method="dr")
    assert result.evaluation.best_action is None
    assert result.policy.top(tmp_path / "one.vw")["action"].to_pylist() == ["A^q:0.9"]
