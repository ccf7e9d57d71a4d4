"""A made-up shop whose visitors click on banners, for a loop to learn from as it serves."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Bools, Floats, Table

BANNERS = ("sale", "sneakers", "garden", "app")
"""The actions."""
USUAL_BANNER = "sale"
"""The banner that does best when everybody gets the same."""
DEVICES = ("phone", "desktop")
"""The devices from which visitors come."""
AGES = range(18, 80)
"""Their ages."""


def click_rates(visitors: Table) -> Floats:
    """Return the true click rate of each banner for each visitor, with shape (visitors, banners)."""
    age = visitors["age"].to_numpy()
    is_on_phone = np.array(visitors["device"].to_pylist()) == "phone"
    rates = [
        np.full(len(age), 0.10),
        np.where(age < 35, 0.20, 0.04),
        0.02 + 0.2 * ((age - 35) / 45).clip(min=0),
        np.where(is_on_phone, 0.13, 0.02),
    ]
    return np.column_stack(rates)


class Shop:
    """Draws visitors, and their simulated clicks."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    @property
    def truth(self) -> Table:
        """Each kind of visitor, with the true click rate of each banner."""
        kinds = pa.Table.from_pylist(
            [{"age": age, "device": device} for age, device in product(AGES, DEVICES)]
        )
        for banner, rates in zip(BANNERS, click_rates(kinds).T, strict=True):
            kinds = kinds.append_column(banner, pa.array(rates.round(4)))
        return kinds

    def visitors(self, count: int) -> Table:
        """Draw the contexts of some visitors."""
        return pa.table({"age": self.rng.choice(AGES, count), "device": self.rng.choice(DEVICES, count)})

    def respond(self, visitors: Table, banners: Sequence[str]) -> tuple[Bools, float]:
        """Return who clicks on the banner that each was shown, and the true lift over the usual banner."""
        rates = click_rates(visitors)
        shown = rates[np.arange(len(banners)), list(map(BANNERS.index, banners))]
        lift = (shown - rates[:, BANNERS.index(USUAL_BANNER)]).mean()
        return self.rng.random(len(shown)) < shown, float(lift)
