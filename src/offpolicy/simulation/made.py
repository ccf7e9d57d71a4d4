"""What a simulation makes."""

from dataclasses import dataclass

from offpolicy.data.arrays import Table


@dataclass(frozen=True)
class Simulated:
    log: Table
    truth: Table
    """What is kept back, from which `true_value` scores a policy."""
    loggers: dict[str, float]
    """Each logger's value on the truth's rows."""
    is_loss: bool = False
