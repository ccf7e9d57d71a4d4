"""Policy files of format 1, in which a `kind` stood for both the action space and the scorer."""

from typing import Any

KINDS = {
    "scored": ("choice", "features"),
    "label-sets": ("label-sets", "features"),
    "embedding": ("choice", "embedding"),
}
"""The names of the action space and of the scorer that each kind stood for."""


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """Return a record of format 1 as format 2 holds it. Its encoders are changed in place."""
    space, scorer = KINDS[record["kind"]]
    for part in ("features", "action_features"):
        if part not in record:
            continue
        for levels in filter(_are_of_a_vector, record[part]["levels"]):
            levels["kind"] = "vector"
            if part == "features":
                record["columns"]["features"][levels["name"]] = "vector"
    return {
        "within_offers": False,
        **record,
        "space": space,
        "scorer": {"spelled": False, **record, "type": scorer},
    }


def _are_of_a_vector(levels: dict[str, Any]) -> bool:
    """Say whether stored levels are the positions of a vector, which format 1 called "sparse".

    It called sets of words that too. But every word has the value 1, and so the scale 1.
    """
    return bool(
        levels["kind"] == "sparse"
        and all(map(str.isdecimal, levels["names"]))
        and (levels["scale"] != 1).any()
    )
