import io
import json
import zipfile
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from worlds import KINDS, learned

import offpolicy as op
from offpolicy.data import limits
from offpolicy.policies import file


@cache
def saved(kind):
    file.write(learned(kind)[0].policy._saved, written := io.BytesIO())
    return written.getvalue()


def members(kind):
    with zipfile.ZipFile(io.BytesIO(saved(kind))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, parts):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path


def works_or_is_refused(path):
    try:
        policy = op.load(path)
    except op.InputError as error:
        return path.name in str(error)
    blank = {name: [None] for name in ["any", *policy._saved.policy.schema.required()]}
    propensity = policy.top(blank, force=True)["probability"][0].as_py()
    return 0 <= propensity * policy._saved.policy.space.unit <= 1


@pytest.mark.slow
@given(st.sampled_from(KINDS), st.floats(0, 1), st.binary(max_size=8), st.booleans())
def test_damaged_bytes(tmp_path, kind, where, junk, cut):
    whole = saved(kind)
    at = int(where * len(whole))
    (tmp_path / "a.policy").write_bytes(whole[:at] + junk + (b"" if cut else whole[at + len(junk) :]))
    assert works_or_is_refused(tmp_path / "a.policy")


def places(node):
    for key in (
        list(node) if isinstance(node, dict) else range(min(len(node), 2)) if isinstance(node, list) else ()
    ):
        yield node, key
        yield from places(node[key])


@pytest.mark.slow
@settings(max_examples=200)
@given(
    st.sampled_from(KINDS),
    st.integers(0, 999),
    st.sampled_from([None, 0, -1, 1e308, "x", [], {}, [[1]], True, {"$file": "1.npy"}]),
)
def test_damaged_settings(tmp_path, kind, place, value):
    parts = members(kind)
    found = list(places(record := json.loads(parts["policy.json"])))
    node, key = found[place % len(found)]
    node[key] = value
    assert works_or_is_refused(rewrite(tmp_path / "a.policy", parts | {"policy.json": json.dumps(record)}))


def test_a_newer_version_is_refused(tmp_path):
    with pytest.raises(op.InputError, match=r"format version 99.*Upgrade"):
        op.load(rewrite(tmp_path / "a.policy", {"policy.json": '{"format_version": 99}'}))


def test_pickles_are_refused(tmp_path):
    np.save(pickled := io.BytesIO(), np.array([{}], object))
    with pytest.raises(op.InputError, match="not a plain array"):
        op.load(rewrite(tmp_path / "a.policy", members("linear") | {"0.npy": pickled.getvalue()}))


def test_the_unpacked_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "POLICY_BYTES", 1000)
    with pytest.raises(op.InputError, match="more than the limit"):
        op.load(rewrite(tmp_path / "a.policy", members("linear")))
