"""Put the parts of a fitted reward model side by side, so that it scores as one embedding does.

A sum of dot products is one dot product of the concatenated vectors. So each part of the model adds some
columns to the tables, and deciding needs no code beyond `EmbeddingTables`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.learning.embeddings.reward import lazy
from offpolicy.models.scoring.embedding import MANY_ITEMS, EmbeddingTables


@dataclass
class Block:
    """Some columns of each table of an `EmbeddingTables`. A part that is None adds nothing to the scores.

    Attributes:
        action: Each item's vector as an action, with shape (items + 1, columns).
        context: Each item's vector as the current item, likewise.
        earlier: Each item's vector as an earlier item, likewise.
        distances: The weights on an earlier item's vector, with shape (memory, columns) or (memory, 1).
        gains: The factors on the context vector of a short history, likewise.
        listener: What each encoded user feature adds to the context vector, with shape (features, columns).
    """

    action: Floats
    context: Floats | None = None
    earlier: Floats | None = None
    distances: Floats | None = None
    gains: Floats | None = None
    listener: Floats | None = None


@dataclass
class Assembly:
    """A fitted reward model, to which the terms add their parts.

    Attributes:
        bias: Each item's main effect as an action.
        repeat: The effect of choosing the current item again.
        level: The intercept plus each item's main effect as the current item. Like `moods`, it changes the
            predicted reward but not the choice.
        repeats: The effect of choosing again the item at each distance.
        moods: The main effect of each encoded user feature.
        blocks: The groups of columns whose dot products make up the rest of the score.
    """

    bias: Floats
    repeat: float
    level: Floats
    repeats: Floats | None = None
    moods: Floats | None = None
    blocks: list[Block] = field(default_factory=list)

    def block_for(self, action: Floats) -> Block:
        """Return the block that has this very table for the actions, adding one if there is none."""
        for block in self.blocks:
            if block.action is action:
                return block
        self.blocks.append(Block(action))
        return self.blocks[-1]

    def _item_table(self, parts: Sequence[Floats | None], whole: bool) -> Floats | None:
        """Join the blocks' parts of a table of items. A large one stays lazy unless it must be `whole`."""
        rows = _most_rows(parts)
        if not rows:
            return None
        filled = [
            lazy.zeros(rows, block.action.shape[1]) if part is None else part
            for part, block in zip(parts, self.blocks, strict=True)
        ]
        table = lazy.hstack(filled)
        return table if rows > MANY_ITEMS and not whole else table[:]

    def _small_table(self, parts: Sequence[Floats | None], filler: float = 0) -> Floats | None:
        """Join the blocks' parts of any other table, each spread over its block's columns."""
        rows = _most_rows(parts)
        if not rows:
            return None
        filled = [
            np.broadcast_to(filler if part is None else part, (rows, block.action.shape[1]))
            for part, block in zip(parts, self.blocks, strict=True)
        ]
        return lazy.hstack(filled)[:]

    def tables(self, whole: bool = True) -> EmbeddingTables:
        """Return the model as an embedding, without its `level` and `moods`.

        Args:
            whole: Whether to write out every row. If not, a large catalogue's tables are lazy, and good only
                for scoring.
        """
        if all(block.context is None for block in self.blocks):
            zeros = np.zeros((len(self.bias), 1))
            self.blocks.append(Block(action=zeros, context=zeros))
        context = self._item_table([block.context for block in self.blocks], whole)
        action = self._item_table([block.action for block in self.blocks], whole)
        assert context is not None
        assert action is not None
        distances = self._small_table([block.distances for block in self.blocks])
        repeats = self.repeats
        if repeats is None and distances is not None:  # their number tells the tables' memory
            repeats = np.zeros(len(distances))
        return EmbeddingTables(
            context=context,
            action=action,
            bias=self.bias.astype(np.float32),
            repeat=self.repeat,
            earlier=self._item_table([block.earlier for block in self.blocks], whole),
            distances=distances,
            repeats=repeats,
            gains=self._small_table([block.gains for block in self.blocks], filler=1),
            listener=self._small_table([block.listener for block in self.blocks]),
        )


def _most_rows(parts: Sequence[Floats | None]) -> int:
    """Return the number of rows of the longest part, or 0 if all are None."""
    return max(0 if part is None else len(part) for part in parts)
