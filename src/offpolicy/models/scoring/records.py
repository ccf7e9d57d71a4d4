"""Convert dataclasses to and from the records of a policy file.

A record is a dict of JSON values, arrays and bytes. Its keys are the names of the dataclass's fields, so
renaming such a field changes the file format. A damaged record raises a built-in exception, which the
reader of the file turns into an `InputError`.
"""

from collections.abc import Collection, Mapping
from dataclasses import fields
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin

Instance = TypeVar("Instance")
Record = Mapping[str, Any]
TYPE_KEY = "type"
"""The key that says which of several classes a record is of. It is not a field."""


def to_record(instance: Any, **converted: Any) -> dict[str, Any]:
    """Return a dataclass's fields by name, in their order.

    Args:
        instance: The dataclass to store.
        **converted: The stored form of the fields that cannot be stored as they are.
    """
    return {field.name: getattr(instance, field.name) for field in fields(instance)} | converted


def from_record(
    cls: type[Instance], record: Record, optional: Collection[str] = (), **restored: Any
) -> Instance:
    """Build a dataclass from a record, converting scalars and tuples to the types of their fields.

    Args:
        cls: The dataclass to build.
        record: What `to_record` made. A key that is not a field is an error, as is a missing one.
        optional: The fields that a record may lack, which then take their defaults.
        **restored: The values of the fields that the caller has restored itself.
    """
    annotations = {field.name: field.type for field in fields(cls)}  # type: ignore[arg-type]
    unknown = record.keys() - annotations.keys() - {TYPE_KEY}
    if unknown:
        raise ValueError(f"it has an unknown part, {min(unknown)}")
    values = dict(restored)
    for name, annotation in annotations.items():
        if name not in restored and (name in record or name not in optional):
            values[name] = _converted(record[name], annotation)
    return cls(**values)


def _converted(value: Any, annotation: Any) -> Any:
    """Convert a JSON value to a scalar type, to `X | None` or to `tuple[X, ...]`. Leave any other alone."""
    if annotation in (bool, int, float, str):
        return annotation(value)
    arguments = get_args(annotation)
    if get_origin(annotation) is tuple:
        return tuple(_converted(member, arguments[0]) for member in value)
    if get_origin(annotation) is UnionType and arguments[1:] == (NoneType,):
        return None if value is None else _converted(value, arguments[0])
    return value


def require_consistent(is_consistent: bool) -> None:
    """Refuse a record whose arrays have shapes that contradict each other."""
    if not is_consistent:
        raise ValueError("its parts do not fit together")
