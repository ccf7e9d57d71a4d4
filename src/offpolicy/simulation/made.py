"""The result of a simulation."""

from dataclasses import dataclass

from offpolicy.data.arrays import Table


@dataclass(frozen=True)
class Simulated:
    """A log of simulated feedback, with the truth behind it.

    Attributes:
        log: The log, as `read_log` takes it.
        truth: The table that is kept back, from which `true_value` scores a policy.
        loggers: Each logger's true value, on the rows of the truth.
        is_loss: Whether the outcome is a loss, so that lower is better.
    """

    log: Table
    truth: Table
    loggers: dict[str, float]
    is_loss: bool = False
