"""What a prompted model's answers came to, and what they cost."""

from collections import Counter
from typing import Any, NamedTuple

from finetune.models.prompted.answers import FAULTS, LABELLED, Answer


class Tokens(NamedTuple):
    prompt: int
    completion: int


class Account:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()  # of texts
        self.first_faults: dict[str, str] = {}  # by outcome: where, and what the server said
        self.paid: dict[str, Answer] = {}  # by request
        self.reused: dict[str, Answer] = {}  # those that an earlier run paid for

    @property
    def answers(self) -> list[Answer]:
        return [*self.paid.values(), *self.reused.values()]

    def to_json(self, requests: int) -> dict[str, Any]:
        totals = {"tokens": total_tokens(self.answers), "new_tokens": total_tokens(list(self.paid.values()))}
        return {
            "examples": self.outcomes.total(),
            **{outcome: self.outcomes[outcome] for outcome in (LABELLED, *FAULTS)},
            "requests": requests,
            "cached": len(self.reused),
            **{name: tokens and tokens._asdict() for name, tokens in totals.items()},
        }

    def summary(self, requests: int) -> str:
        faults = "; ".join(f"{self.outcomes[name]:,} {words}" for name, words in FAULTS.items() if self.outcomes[name])
        lines = [
            f"Labelled {self.outcomes[LABELLED]:,} of {self.outcomes.total():,} texts."
            + (f" Unlabelled: {faults}." if faults else ""),
            *(f"First {FAULTS[name]}: {detail}" for name, detail in self.first_faults.items()),
            f"Requests: {requests:,}. Tokens: {_spelled(total_tokens(list(self.paid.values())))}.",
        ]
        if self.reused:
            earlier = _spelled(total_tokens(list(self.reused.values())))
            lines.append(f"Answers from the cache: {len(self.reused):,}. Their tokens, paid for earlier: {earlier}.")
        return "\n".join(lines)


def total_tokens(answers: list[Answer]) -> Tokens | None:
    """None unless the server counted them for every answer, since a part would pass for the whole."""
    counts = [answer.tokens for answer in answers if answer.tokens is not None]
    if len(counts) < len(answers):
        return None
    return Tokens(sum(count[0] for count in counts), sum(count[1] for count in counts))


def _spelled(tokens: Tokens | None) -> str:
    return f"{tokens.prompt:,} prompt, {tokens.completion:,} completion" if tokens else "not given by the server"
