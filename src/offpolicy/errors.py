"""The one error that users are meant to see."""


class InputError(ValueError):
    """Bad input or usage. The message says where, what, and what to do."""


def require(holds: object, message: str) -> None:
    if not holds:
        raise InputError(message)


def one_of(option: str, value: str | None, allowed: tuple[str, ...]) -> None:
    """Refuse a value that is given and is not allowed."""
    require(
        value is None or value in allowed, f'{option} must be one of {", ".join(allowed)}, not "{value}".'
    )
