"""The options that name demos and their columns, which `learn`, `evaluate` and `predict` share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from offpolicy.errors import require
from offpolicy.options.declare import Option, Panel, Repeated
from offpolicy.options.reading import ReadingOptions

if TYPE_CHECKING:
    from offpolicy.api.reading import Demos


@dataclass(frozen=True)
class DemoOptions:
    """The files of demos, and the column that holds their items together."""

    demos: Annotated[
        Sequence[Path],
        Option(
            "Sequences or baskets of items that people made, such as playlists or a table of "
            "user_id,item_id,timestamp. There may be several.",
            "FILE",
            Panel.SEQUENCES,
            repeated=Repeated.VALUES,
            flag_type=Path,
        ),
    ] = ()
    sequence: Annotated[
        str | None,
        Option(
            "The column of the demos whose rows with one id are a sequence, such as a user. Default: found "
            "by its name. --item and --time name columns of the demos too.",
            "COL",
            Panel.SEQUENCES,
        ),
    ] = None
    basket: Annotated[
        str | None,
        Option(
            "The column of the demos whose rows with one id are a basket, in which the order means nothing. "
            "Default: found by its name.",
            "COL",
            Panel.SEQUENCES,
        ),
    ] = None

    def __post_init__(self) -> None:
        has_columns = self.sequence or self.basket
        require(self.demos or not has_columns, "--sequence and --basket name columns of --demos.")

    def read(self, reading: ReadingOptions, has_log: bool) -> "Demos | None":
        """Read the demos, if any. A table of action features goes with the log if there is one."""
        if not self.demos:
            return None
        from offpolicy.api.reading import open_demos
        from offpolicy.logs.columns.demo_columns import NamedColumns

        return open_demos(
            list(self.demos),
            NamedColumns(self.sequence, self.basket, reading.item, reading.time, are_the_logs=has_log),
            encoding=reading.encoding,
            action_features=None if has_log else reading.action_features,
            categorical=reading.categorical,
            case_sensitive=reading.case_sensitive,
        )
