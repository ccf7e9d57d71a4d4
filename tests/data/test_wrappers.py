"""A source that wraps another must describe itself as that one does."""

from offpolicy.data.sources.base import Source
from offpolicy.data.sources.tables import Memory
from offpolicy.data.sources.wrappers import Held


def test_a_wrapper_passes_on_every_attribute_of_its_source():
    source = Memory({"action": ["a"]})
    markers = {name: object() for name in Source.__annotations__}
    vars(source).update(markers)
    wrapper = Held(source)
    assert [name for name, marker in markers.items() if getattr(wrapper, name) is not marker] == []
