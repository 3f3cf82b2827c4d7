"""What a model costs, beside what it scores."""

from typing import NamedTuple


class Cost(NamedTuple):
    """None where a figure is unknown, or is not one of this kind of model."""

    training_seconds: float | None = None
    examples_per_second: float | None = None
    bytes: int | None = None  # on disk
    tokens: int | None = None  # that a prompted model read and wrote
