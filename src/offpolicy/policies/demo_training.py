"""What a policy keeps of its training on demos, so that it can be compared with counting and can go on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.logs.loading.demo_sketch import DemoSketch
from offpolicy.models.scoring.records import Record, from_record, require_consistent, to_record


@dataclass(frozen=True, eq=False)
class DemoTraining:
    """The state in which training on demos ended. The names of the fields are keys in a policy file.

    No score depends on it. Its arrays cover the items of the demos, which are the policy's first.

    Attributes:
        plays: The number of events of each item.
        noise: The smoothed count of each item as the next one, by which the negatives were drawn.
        squares: Adagrad's sums of squares, with shape (tables, items). A high one makes a row move little.
        link_scales: For each kind of link, the factor that was put on its strengths.
        embedding_weight: The factor that the blend has put on the embedding's scores.
        popularity_weight: The factor on the logarithm of `plays`, which the blend has added to the biases.
        sketch: A sketch of the events, by which they are known again.
    """

    plays: Floats
    noise: Floats
    squares: Floats
    link_scales: Floats
    embedding_weight: float
    popularity_weight: float
    sketch: DemoSketch

    def record(self) -> dict[str, Any]:
        """Return the state as a policy file holds it."""
        return to_record(self, sketch=to_record(self.sketch))

    @staticmethod
    def restore(record: Record, item_count: int) -> "DemoTraining":
        """Read the state from the file of a policy with this many items."""
        sketch = from_record(
            DemoSketch, record["sketch"], hashes=record["sketch"]["hashes"].astype(np.uint64)
        )
        training = from_record(DemoTraining, record, sketch=sketch)
        (size,) = training.plays.shape
        require_consistent(size <= item_count and training.embedding_weight > 0)
        require_consistent(training.noise.shape == training.squares.shape[1:] == (size,))
        return training
