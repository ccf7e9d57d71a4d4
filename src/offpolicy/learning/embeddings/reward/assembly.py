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
from offpolicy.models.scoring.links import Links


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
        positions: The main effect of each position in a slate.
        links: The counted links of the model that it goes on from.
        blocks: The groups of columns whose dot products make up the rest of the score.
    """

    bias: Floats
    repeat: float
    level: Floats
    repeats: Floats | None = None
    moods: Floats | None = None
    positions: Floats | None = None
    links: Links | None = None
    blocks: list[Block] = field(default_factory=list)

    def add_repeats(self, repeats: Floats) -> None:
        """Add to the effect of choosing again the item at each distance."""
        own = np.zeros(0) if self.repeats is None else self.repeats
        memory = max(len(own), len(repeats))
        self.repeats = _lengthened(own, memory) + _lengthened(repeats, memory)

    def block_for(self, action: Floats) -> Block:
        """Return the block that has this very table for the actions, adding one if there is none."""
        for block in self.blocks:
            if block.action is action:
                return block
        self.blocks.append(Block(action))
        return self.blocks[-1]

    def _item_table(self, parts: Sequence[Floats | None], whole: bool) -> Floats | None:
        """Join the first blocks' parts of a table of items. A large one is lazy unless it must be `whole`."""
        rows = _most_rows(parts)
        if not rows:
            return None
        filled = [
            lazy.zeros(rows, block.action.shape[1]) if part is None else part
            for part, block in zip(parts, self.blocks, strict=False)
        ]
        table = lazy.hstack(filled)
        return table if rows > MANY_ITEMS and not whole else table[:]

    def _small_table(self, parts: Sequence[Floats | None], rows: int, filler: float = 0) -> Floats | None:
        """Join the first blocks' parts of any other table, filled up to `rows` and spread over columns."""
        if not _most_rows(parts):
            return None
        filled = [
            np.broadcast_to(
                filler if part is None else _lengthened(part, rows, filler), (rows, block.action.shape[1])
            )
            for part, block in zip(parts, self.blocks, strict=False)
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
        # The blocks that look at the history come first, so that its table needs no columns for the others.
        self.blocks.sort(key=lambda block: block.earlier is None)
        remembering = [block for block in self.blocks if block.earlier is not None]
        context = self._item_table([block.context for block in self.blocks], whole)
        action = self._item_table([block.action for block in self.blocks], whole)
        assert context is not None
        assert action is not None
        memory = _most_rows([self.repeats, *(block.distances for block in self.blocks)])
        listeners = [block.listener for block in self.blocks]
        return EmbeddingTables(
            context=context,
            action=action,
            bias=self.bias.astype(np.float32),
            repeat=self.repeat,
            earlier=self._item_table([block.earlier for block in remembering], whole),
            distances=self._small_table([block.distances for block in remembering], memory),
            repeats=_lengthened(np.zeros(0) if self.repeats is None else self.repeats, memory)
            if memory
            else None,
            gains=self._small_table([block.gains for block in self.blocks], memory, filler=1),
            listener=self._small_table(listeners, _most_rows(listeners)),
            links=self.links,
        )


def _lengthened(table: Floats, rows: int, filler: float = 0) -> Floats:
    """Add rows of `filler` to a table until it has this many."""
    return np.pad(table, [(0, rows - len(table))] + [(0, 0)] * (table.ndim - 1), constant_values=filler)


def _most_rows(parts: Sequence[Floats | None]) -> int:
    """Return the number of rows of the longest part, or 0 if all are None."""
    return max((len(part) for part in parts if part is not None), default=0)
