"""The container of a policy file: a zip of `policy.json`, plain arrays and text.

In the JSON, `{"$file": "3.npy"}` stands for the array or the bytes in that member. Nothing is unpickled.
"""

import json
import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from offpolicy.data import limits
from offpolicy.errors import require

JSON_MEMBER = "policy.json"
"""The name of the member that holds everything but the arrays and long texts."""
REFERENCE = "$file"
"""The key of a JSON object that stands for another member."""


def write_record(record: dict[str, Any], target: Path | IO[bytes]) -> None:
    """Write a record as a zip, storing once an array or a text that it holds twice.

    No member has a date, so the same record gives the same bytes.
    """
    members: dict[int | bytes, tuple[str, Any]] = {}

    def refer_to(value: Any) -> dict[str, str]:
        is_text = isinstance(value, bytes)
        key = value if is_text else id(value)
        if key not in members:
            suffix = "txt" if is_text else "npy"
            members[key] = f"{len(members)}.{suffix}", value
        return {REFERENCE: members[key][0]}

    text = json.dumps(record, default=refer_to, ensure_ascii=False, allow_nan=False)
    with zipfile.ZipFile(target, "w") as archive:
        archive.writestr(zipfile.ZipInfo(JSON_MEMBER), text, zipfile.ZIP_DEFLATED, 1)
        for name, value in members.values():
            if isinstance(value, bytes):
                archive.writestr(zipfile.ZipInfo(name), value, zipfile.ZIP_DEFLATED)
            else:
                with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, value, version=(1, 0), allow_pickle=False)


def read_json(archive: zipfile.ZipFile, name: str) -> Any:
    """Return the record with its references unresolved, unless the file, called `name`, unpacks too large."""
    require(
        sum(member.file_size for member in archive.infolist()) <= limits.POLICY_BYTES
        and archive.getinfo(JSON_MEMBER).file_size <= limits.POLICY_SETTINGS_BYTES,
        f"{name} unpacks to more than the limit: {limits.POLICY_BYTES >> 30} GB, "
        f"with {limits.POLICY_SETTINGS_BYTES >> 20} MB of JSON.",
    )
    return json.loads(archive.read(JSON_MEMBER))


def resolve_references(record: Any, archive: zipfile.ZipFile) -> Any:
    """Return the record with the content of each member in place of the references to it."""
    loaded: dict[str, Any] = {}

    def resolve(node: Any) -> Any:
        if isinstance(node, list):
            is_names = node and isinstance(node[0], str)  # perhaps millions of them, with no reference
            return node if is_names else [resolve(part) for part in node]
        if not isinstance(node, dict):
            return node
        name = str(node.get(REFERENCE))
        if not name.endswith((".npy", ".txt")):
            return {key: resolve(part) for key, part in node.items()}
        if name not in loaded:
            loaded[name] = archive.read(name) if name.endswith(".txt") else _read_array(archive, name)
        return loaded[name]

    return resolve(record)


def _read_array(archive: zipfile.ZipFile, name: str) -> Any:
    """Read an array of finite numbers. Its header is checked first, so that it cannot claim a huge size."""
    with archive.open(name) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        data_bytes = archive.getinfo(name).file_size - member.tell()
        if dtype.kind not in "fiu" or math.prod(shape) * dtype.itemsize != data_bytes:
            raise ValueError(f"{name} is not a plain array of its stated size")
        member.seek(0)
        array = np.lib.format.read_array(member, allow_pickle=False)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds numbers that are not finite")
    return array
