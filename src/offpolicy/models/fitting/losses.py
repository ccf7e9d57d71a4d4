"""Loss functions that several models share."""

from offpolicy.data.arrays import Floats, softplus


def logistic_loss(margin: Floats, target: Floats) -> Floats:
    """Return the negative log-likelihood of each target under the probability `sigmoid(margin)`.

    Its gradient in the margin is `sigmoid(margin) - target`.

    Args:
        margin: The predicted log-odds.
        target: Values from 0 to 1, with the same shape.
    """
    loss: Floats = softplus(margin) - target * margin
    return loss
