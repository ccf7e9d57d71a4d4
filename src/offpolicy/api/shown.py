"""How a result shows itself: as JSON, in a terminal and in a notebook."""

import math
from dataclasses import fields, is_dataclass
from typing import Any

from offpolicy.reporting import summary, text


def plain(value: Any) -> Any:
    """As JSON holds it: an undefined number is None."""
    if is_dataclass(value):
        names = (part.name for part in fields(value) if not part.name.startswith("_"))
        return {name: plain(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {name: plain(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value


class Shown:
    def _summary(self) -> summary.Summary:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return dict(plain(self))

    def __repr__(self) -> str:
        return text.as_text(self._summary())

    def _repr_html_(self) -> str:
        from offpolicy.reporting import page

        return page.compact(self._summary())
