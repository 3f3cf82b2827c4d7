"""The settings of `data split`."""

from dataclasses import dataclass
from typing import Literal

from finetune.data.dates import DateOrder
from finetune.errors import UserError
from finetune.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class Splitting(Settings):
    dev: float = setting(0.1, "The size of the dev part: a share below 1, or a number of rows.", least=0)
    test: float = setting(0.1, "The size of the test part: a share below 1, or a number of rows.", least=0)
    group: str | None = setting(None, "A column, such as the author, whose equal values stay on one side.")
    time: str | None = setting(None, "A column of dates or times. The latest rows are test.")
    date_order: DateOrder | None = setting(None, "How to read 01/02/03, where the other dates do not settle it.")
    duplicates: Literal["near", "exact", "ignore"] = setting("near", "Which duplicates stay on one side.")
    seed: int = setting(0, "The seed of the random choices.", least=0)

    def __post_init__(self) -> None:
        if self.group and self.time:
            raise UserError("A split is by --group or by --time. Give one of them.")
        if not self.dev and not self.test:
            raise UserError("With --dev 0 and --test 0 there is nothing to split off. Give one of them a size.")
        if any(size > 1 and size % 1 for size in (self.dev, self.test)):
            raise UserError("--dev and --test take a share below 1, such as 0.125, or a whole number of rows.")

    def shares(self, rows: int) -> list[float]:
        """Of train, dev and test. Each makes a whole number of rows."""
        dev, test = (size if size >= 1 or not size else max(1, round(size * rows)) for size in (self.dev, self.test))
        if dev + test >= rows:
            raise UserError(
                f"Of {rows:,} rows, {dev:,.0f} for dev and {test:,.0f} for test leave none to train on."
                " Give a smaller --dev and --test, or more rows."
            )
        return [(rows - dev - test) / rows, dev / rows, test / rows]
