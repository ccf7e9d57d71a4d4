"""Policy files of format 1, in which a `kind` stood for both the action space and the scorer."""

from typing import Any

KINDS = {
    "scored": ("choice", "features"),
    "label-sets": ("label-sets", "features"),
    "embedding": ("choice", "embedding"),
}


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """As format 2 holds it."""
    space, scorer = KINDS[record["kind"]]
    for encoder in (record[part] for part in ("features", "action_features") if part in record):
        for levels in filter(_are_positions, encoder["levels"]):
            levels["kind"] = "vector"
            if encoder is record["features"]:
                record["columns"]["features"][levels["name"]] = "vector"
    return {
        "within_offers": False,
        **record,
        "space": space,
        "scorer": {"spelled": False, **record, "type": scorer},
    }


def _are_positions(levels: dict[str, Any]) -> bool:
    """Vectors and sets of words were both "sparse". Every word has the value 1, and so the scale 1."""
    return bool(
        levels["kind"] == "sparse"
        and all(map(str.isdecimal, levels["names"]))
        and (levels["scale"] != 1).any()
    )
