import operator

import pytest

from offpolicy.models.fitting.grid import walk_grid


@pytest.mark.parametrize(
    ("losses", "options", "best", "unfitted"),
    [
        ([5, 3, 3.2, 1], {}, 3, [1]),
        ([5, 3, 3.2, 1], {"has_risen": lambda loss, best: loss > best + 0.5}, 1, []),
        ([5, 4.9, 6], {"is_better": lambda loss, best: loss < best - 0.5}, 5, []),
        ([5, 3, 1], {"incumbent": 4}, 4, [3, 1]),
        ([5, 3, 3.5, 1], {"incumbent": 4, "rise_from_lowest": True}, 3, [1]),
    ],
)
def test_the_walk_keeps_the_best_and_fits_nothing_after_the_rise(losses, options, best, unfitted):
    remaining = iter(losses)
    assert walk_grid(remaining, float, **options) == best
    assert list(remaining) == unfitted


def test_a_tie_goes_to_the_later_fit_unless_it_must_be_better():
    losses = {"strong": 1.0, "weak": 1.0}
    assert walk_grid(losses, losses.get) == "weak"
    assert walk_grid(losses, losses.get, is_better=operator.lt) == "strong"
