"""The parts of a fitted reward model, put side by side as one embedding."""

from dataclasses import dataclass, field

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.learning.embeddings.reward import lazy
from offpolicy.models.scoring.embedding import MANY_ITEMS, EmbeddingTables

BY_ITEM = ("context", "action", "earlier")


@dataclass
class Block:
    """Some columns of the tables. A part that is None adds nothing to the scores."""

    action: Floats
    context: Floats | None = None
    earlier: Floats | None = None
    distances: Floats | None = None
    gains: Floats | None = None
    listener: Floats | None = None


@dataclass
class Assembly:
    bias: Floats
    repeat: float
    level: Floats
    """Each item's own. Like `moods`, it matters to the reward but not to the choice."""
    repeats: Floats | None = None
    moods: Floats | None = None
    blocks: list[Block] = field(default_factory=list)

    def block(self, action: Floats) -> Block:
        """The one with this table for the actions, which is added if there is none."""
        if not any(block.action is action for block in self.blocks):
            self.blocks.append(Block(action))
        return next(block for block in self.blocks if block.action is action)

    def _joined(self, name: str, whole: bool = True, filler: float = 0) -> Floats | None:
        parts = [getattr(block, name) for block in self.blocks]
        if not (rows := max(0 if part is None else len(part) for part in parts)):
            return None
        blanks = (np.broadcast_to(filler, (rows, block.action.shape[1])) for block in self.blocks)
        filled = [
            blank if part is None else part if name in BY_ITEM else np.broadcast_to(part, blank.shape)
            for part, blank in zip(parts, blanks, strict=True)
        ]
        table = lazy.joined(filled)
        return table if name in BY_ITEM and rows > MANY_ITEMS and not whole else table[:]

    def tables(self, whole: bool = True) -> EmbeddingTables:
        """Unless they must be `whole`, a large catalogue's are lazy, and good only for scoring."""
        if all(block.context is None for block in self.blocks):
            self.blocks.append(Block(nothing := np.zeros((len(self.bias), 1)), nothing))
        context, action, earlier = (self._joined(name, whole) for name in ("context", "action", "earlier"))
        distances = self._joined("distances")
        assert context is not None and action is not None
        repeats = np.zeros(len(distances)) if self.repeats is None and distances is not None else self.repeats
        gains, listener = self._joined("gains", filler=1), self._joined("listener")
        bias = self.bias.astype(np.float32)
        return EmbeddingTables(
            context, action, bias, self.repeat, earlier, distances, repeats, gains, listener
        )
