import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from worlds import choose, shared

import offpolicy as op
from offpolicy.data.sources.vw import parse_features
from offpolicy.logs.log import Need


def rows_of(path):
    data = op.read_log(path)._data
    return data, data.sample(10**6, Need(data.kinds), 0)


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


def test_a_policy_learned_from_action_lines_scores_new_ones(tmp_path):
    rng, events = np.random.default_rng(0), []
    for user, taken in zip(rng.integers(2, size=600), choose(np.full((600, 2), 0.5), rng), strict=True):
        lines = [f"|a topic={k} id={rng.integers(10**6)}" for k in range(2)]
        lines[taken] = f"0:{int(user != taken)}:0.5 {lines[taken]}"
        events.append("\n".join([f"shared |u likes={user}", *lines]))
    (tmp_path / "log.vw").write_text("\n\n".join(events))
    (tmp_path / "new.vw").write_text("shared |u likes=1\n|a topic=0 id=x\n|a topic=1 id=y\n")
    result = op.learn(op.read_log(tmp_path / "log.vw"), method="dr")
    assert result.evaluation.verdict == "better" and result.evaluation.value < 0.05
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


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        ("a.vw", "ccb shared |u a\nccb action |a x\nccb action |a y\nccb slot 0:1:0.5 |\n", "ccb"),
        ("a.vw", "slates shared 0.8 |u a\nslates action 0 |a x\nslates slot 0:1 |\n", "slates"),
        ("a.vw", "ca 185.1:0.65:6.2e-05 | a b\n", "ca"),
        ("a.json", '{"_outcomes": [], "c": {"_multi": [{"x": 1}], "_slots": [{}]}}\n', "ccb"),
        ("a.json", '{"_label_cost": 1, "c": {"_multi": [{"_slot_id": 0}], "_slots": [{}]}}\n', "slates"),
        ("a.json", '{"_label_ca": {"cost": 1, "pdf_value": 0.1, "action": 3}, "c": {"x": 1}}\n', "ca"),
    ],
)
def test_slates_and_amounts_are_refused_by_name(name, text, kind, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(op.InputError, match=f"line 1: this is a Vowpal Wabbit {kind} log"):
        op.read_log(tmp_path / name, skip_bad_rows=True)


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
