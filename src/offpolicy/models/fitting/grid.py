"""Tune one setting by walking along a grid until the held-out loss rises."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import TypeVar

Fit = TypeVar("Fit")
LossComparison = Callable[[float, float], bool]
"""A test of a new loss (first argument) against an earlier one (second argument)."""


def walk_grid(
    fits: Iterable[Fit],
    held_out_loss: Callable[[Fit], float],
    *,
    has_risen: LossComparison = operator.gt,
    is_better: LossComparison = operator.le,
    incumbent: Fit | None = None,
    rise_from_lowest: bool = False,
) -> Fit:
    """Take fits in turn until their held-out loss rises, and return the best of them.

    Along a grid of ever weaker penalties the held-out loss falls and then rises, so the rest of the grid
    need not be fitted. Pass a generator: no fit after the rise is made, and each can start from the last.

    Args:
        fits: One fit for each point of the grid, from the simplest model on.
        held_out_loss: Gives a fit's loss on rows that it has not seen.
        has_risen: Whether a loss is so much worse than the best fit's that the walk ends. By default any
            rise is enough.
        is_better: Whether a loss is good enough for its fit to replace the best one. By default a tie is.
        incumbent: An earlier fit, which is returned unless one on the grid is better. Without it, the
            first fit is the one to beat.
        rise_from_lowest: Measure a rise from the lowest loss on this grid instead of from the best fit's.
            The walk may then begin above the incumbent's loss, and goes on for as long as it descends.

    Example:
        >>> losses = {100: 5.0, 10: 3.0, 1: 3.2, 0.1: 1.0}
        >>> walk_grid(losses, losses.get)
        10
        >>> walk_grid(losses, losses.get, has_risen=lambda loss, best: loss > best + 0.5)
        0.1
    """
    best = incumbent
    best_loss = math.inf if incumbent is None else held_out_loss(incumbent)
    lowest_loss = math.inf
    for fit in fits:
        loss = held_out_loss(fit)
        if best is not None and has_risen(loss, lowest_loss if rise_from_lowest else best_loss):
            break
        if best is None or is_better(loss, best_loss):
            best = fit
            best_loss = loss
        lowest_loss = min(lowest_loss, loss)
    if best is None:
        raise ValueError("The grid is empty.")
    return best
