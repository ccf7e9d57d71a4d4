import json
from dataclasses import dataclass

import pytest

from offpolicy.models.scoring.records import from_record, to_record


@dataclass(frozen=True)
class Sample:
    names: tuple[str, ...]
    threshold: float | None
    count: int = 1


def test_a_record_survives_json():
    for sample in (Sample(("a", "b"), 0.5, 3), Sample((), None)):
        assert from_record(Sample, json.loads(json.dumps({"type": "sample", **to_record(sample)}))) == sample


def test_only_an_optional_field_may_be_missing():
    record = {"names": [], "threshold": None}
    assert from_record(Sample, record, optional=["count"]).count == 1
    with pytest.raises(KeyError):
        from_record(Sample, record)


@pytest.mark.parametrize("damage", [{"names": 0}, {"threshold": "x"}, {"count": None}, {"more": 1}])
def test_a_damaged_record_raises(damage):
    with pytest.raises((TypeError, ValueError)):
        from_record(Sample, to_record(Sample((), 0.5)) | damage)
