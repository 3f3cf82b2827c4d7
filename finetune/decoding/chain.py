"""The scores that a linear chain adds to its words' emissions, and the constraints of tag schemes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from finetune.data.tag_schemes import parse_tag

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Booleans = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Chain:
    """Additive scores. Minus infinity forbids."""

    start: Floats  # (tags,)
    transitions: Floats  # (from, to)
    end: Floats  # (tags,)

    def __add__(self, other: "Chain") -> "Chain":
        return Chain(self.start + other.start, self.transitions + other.transitions, self.end + other.end)

    def __mul__(self, factor: float) -> "Chain":
        return Chain(self.start * factor, self.transitions * factor, self.end * factor)

    @property
    def is_zero(self) -> bool:
        """Whether each word's tag is independent of its neighbours and its place."""
        return not (self.start.any() or self.transitions.any() or self.end.any())


def constraints(tags: Sequence[str], scheme: Literal["bio", "bioes"] | None) -> Chain:
    """Zero where the scheme allows a tag, forbidden elsewhere. No scheme allows everything."""
    roles = [parse_tag(tag)[0] for tag in tags]
    needs_previous = np.array([scheme is not None and role in "IE" for role in roles])
    needs_next = np.array([scheme == "bioes" and role in "BI" for role in roles])
    clashes = (needs_next[:, None] | needs_previous) & ~continuations(tags)
    return Chain(_forbid(needs_previous), _forbid(clashes), _forbid(needs_next))


def continuations(tags: Sequence[str]) -> Booleans:
    """(from, to): whether the second tag carries on the run of the first."""
    roles, labels = np.array([parse_tag(tag) for tag in tags]).T
    same_label: Booleans = labels[:, None] == labels
    return same_label & np.isin(roles, ["B", "I"])[:, None] & np.isin(roles, ["I", "E"])


def _forbid(where: Booleans) -> Floats:
    return np.where(where, -np.inf, 0).astype(np.float32)
