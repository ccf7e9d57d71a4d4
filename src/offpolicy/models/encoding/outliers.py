"""How standardised numbers are bounded, so that one outlier cannot decide."""

import numpy as np

from offpolicy.data.arrays import Floats

TAIL = 4.0
"""The number of standard deviations beyond which a number is squeezed."""
CONSTANT_SCALE = 1e300
"""The scale of a number that never varied in training, which encodes any later value as about 0."""


def squeeze(z: Floats) -> Floats:
    """Leave standardised values alone up to `TAIL`, and let them grow only logarithmically beyond it."""
    kept = z.clip(-TAIL, TAIL)
    return z if np.array_equal(kept, z) else kept + np.arcsinh(z - kept)
