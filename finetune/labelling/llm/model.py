"""A prompt file as a model, and what its answers cost."""

import threading
from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import chain, islice
from typing import Any, NamedTuple, NoReturn, SupportsIndex

from finetune.config import LLMConfig
from finetune.console import log
from finetune.data.types import Example, Prediction, Span
from finetune.errors import UserError
from finetune.labelling.llm.client import AnswerCache, Endpoint, digest, named_server
from finetune.labelling.llm.prompt import FAULTS, LABELLED, Answer, Fault, Prompt, read_answer
from finetune.labelling.phrases import with_spans
from finetune.models.base import Model
from finetune.registry import TaskName

_PREFETCH = 64  # texts for each open request that are read ahead, so that one slow answer holds up no others
_TRIAL_TEXTS = 5  # when this many get no label and none has got one, the fault is likely to hit them all
_TRIAL_LOOKAHEAD = 1000  # texts, of which the shortest gets the last try
_MAX_WASTED = 50  # paid answers in a row that are invalid or cut off
_REMEDIES = {
    "cut_off": "Raise max_tokens in the prompt file. A reasoning model spends them on its reasoning first.",
    "rejected": "Lower max_tokens in the prompt file, shorten the prompt, or give the server a longer context.",
}


class Tokens(NamedTuple):
    prompt: int
    completion: int


class Usage:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()  # of texts
        self.first_faults: dict[str, str] = {}  # by outcome: where, and what the server said
        self.paid: dict[str, Answer] = {}  # by request
        self.reused: dict[str, Answer] = {}  # those that an earlier run paid for

    @property
    def answers(self) -> list[Answer]:
        return [*self.paid.values(), *self.reused.values()]

    def to_json(self, requests: int) -> dict[str, Any]:
        totals = {"tokens": _total_tokens(self.answers), "new_tokens": _total_tokens(list(self.paid.values()))}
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
            f"Requests: {requests:,}. Tokens: {_format_tokens(_total_tokens(list(self.paid.values())))}.",
        ]
        if self.reused:
            earlier = _format_tokens(_total_tokens(list(self.reused.values())))
            lines.append(f"Answers from the cache: {len(self.reused):,}. Their tokens, paid for earlier: {earlier}.")
        return "\n".join(lines)


class _Queued(NamedTuple):
    example: Example
    key: str
    answer: Answer | Future[Answer]


class PromptedModel(Model):
    def __init__(self, prompt: Prompt, settings: LLMConfig) -> None:
        self._prompt, self._settings, self._server = prompt, settings, named_server(settings)
        self.source = f"llm:{prompt.model}"
        self.cache = AnswerCache(settings.cache, digest(self._server.url, prompt.request("")))
        self.endpoint = Endpoint(self._server, settings, has_answered_before=bool(self.cache.answers))
        self.usage = Usage()
        self._has_labelled = any(answer.outcome == LABELLED for answer in self.cache.answers.values())
        self._misses: dict[str, str] = {}  # by request: the outcomes before the first label
        self._wasted: dict[str, str] = {}  # by request: those of the paid answers since the last label

    def __reduce_ex__(self, protocol: SupportsIndex) -> NoReturn:
        raise UserError(
            "A prompted model cannot be pickled or copied: its key and its cap on requests belong to one process."
            " Raise concurrency, or load the prompt file in each worker."
        )

    @property
    def task(self) -> TaskName:
        return self._prompt.task

    @property
    def labels(self) -> tuple[str, ...]:
        return self._prompt.labels

    @property
    def tokens(self) -> Tokens | None:
        """What the answers so far cost, whichever run paid for them. None if the server does not count them."""
        return _total_tokens(self.usage.answers)

    @property
    def seconds(self) -> float:
        """How long the server took over the answers so far; for one from the cache, when it was first asked."""
        return sum(answer.seconds for answer in self.usage.answers)

    def withhold_replies(self) -> None:
        """From now on no message quotes the server."""
        self._server.is_quoted = False

    def stream(self, examples: Iterable[Example]) -> Iterator[Prediction]:
        """It stops at the cap on requests, since a text that was never asked about would count as a wrong answer."""
        before = self.usage.outcomes.total()
        with closing(self._answers(examples)) as answers:
            try:
                for example, answer in answers:
                    if answer.outcome == "not_asked":
                        raise UserError(
                            f"The cap of {self._settings.max_requests:,} requests was reached at {example.where}. The "
                            "answers so far are kept: give the command again to go on, or raise --max-requests."
                        )
                    yield self._prediction(example, answer)
            finally:
                answers.close()  # the open requests belong in the totals
                if self.usage.outcomes.total() > before:
                    log(self.usage.summary(self.endpoint.requests))

    def stream_until_cap(self, examples: Iterable[Example]) -> Generator[Prediction]:
        """`stream` for labelling: it logs nothing, and the texts beyond the cap get no answer."""
        with closing(self._answers(examples)) as answers:
            yield from (self._prediction(example, answer) for example, answer in answers)

    def _answers(self, examples: Iterable[Example]) -> Generator[tuple[Example, Answer]]:
        queue: deque[_Queued] = deque()
        asked: dict[str, Future[Answer]] = {}  # and not in the cache yet
        errors: list[BaseException] = []
        stop = threading.Event()
        pool = ThreadPoolExecutor(self._settings.concurrency)

        def ask(example: Example, key: str) -> Answer:
            try:
                return self._ask(example, key, stop)
            except BaseException as error:
                errors.append(error)
                stop.set()
                raise

        def submit(example: Example) -> _Queued:
            key = self._key(example)
            known = self.cache.answers.get(key) if _has_text(example) else Answer("empty")
            if known is None and key not in asked:
                asked[key] = pool.submit(ask, example, key)
            return _Queued(example, key, known or asked[key])

        def wait(queued: _Queued) -> Answer:
            answer = queued.answer.result() if isinstance(queued.answer, Future) else queued.answer
            if errors:
                raise errors[0]
            self._note_outcome(queued.key, answer.outcome, is_new=isinstance(queued.answer, Future))
            return answer

        def take() -> tuple[Example, Answer]:
            example, key, _ = queued = queue.popleft()
            answer = wait(queued)
            if key in self.cache.answers:
                asked.pop(key, None)
                if key not in self.usage.paid:
                    self.usage.reused[key] = answer
                    self.endpoint.note_cached()
            self.usage.outcomes[answer.outcome] += 1
            return example, answer

        try:
            pending, on_trial = iter(examples), True
            while (example := next(pending, None)) is not None:
                queue.append(submit(example))
                # Until an answer is good, one request at a time: a wrong key then costs one, and a wrong option a few.
                is_working = self.endpoint.has_answered and self._has_labelled
                while len(queue) > (self._settings.concurrency * _PREFETCH if is_working else 0):
                    yield take()
                if on_trial and not self._has_labelled and len(self._misses) >= _TRIAL_TEXTS:
                    # The first texts may be the file's longest, so a short one decides.
                    ahead = list(islice(pending, _TRIAL_LOOKAHEAD))
                    pending, on_trial = chain(ahead, pending), False
                    shortest = self._shortest_untried(ahead)
                    if not shortest or wait(submit(shortest)).outcome not in (LABELLED, "not_asked"):
                        raise self._stopped(f"None of the {len(self._misses)} texts tried", self._misses.values())
            while queue:
                yield take()
        except KeyboardInterrupt:
            log("Waiting for the open requests, so that their answers are kept.")
            raise
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)  # it waits for the open requests, which are paid for

    def _key(self, example: Example) -> str:
        return digest(self._server.url, self._prompt.request(example.text, example.pair))

    def _shortest_untried(self, examples: Iterable[Example]) -> Example | None:
        by_length = sorted(filter(_has_text, examples), key=lambda example: len(example.text + (example.pair or "")))
        return next((example for example in by_length if self._key(example) not in self._misses), None)

    def _note_outcome(self, key: str, outcome: str, is_new: bool) -> None:
        if outcome == LABELLED:
            self._has_labelled = True
            self._wasted.clear()
        elif not self._has_labelled and outcome not in ("empty", "not_asked"):
            self._misses[key] = outcome
        elif is_new and outcome in ("invalid", "cut_off"):
            self._wasted[key] = outcome
            if len(self._wasted) >= _MAX_WASTED:
                going_on = " The same command again goes on after them."
                raise self._stopped(f"None of the last {len(self._wasted)} texts", self._wasted.values(), going_on)

    def _stopped(self, texts: str, outcomes: Iterable[str], ending: str = "") -> UserError:
        outcome, count = Counter(outcomes).most_common(1)[0]
        first = f" The first: {detail}." if (detail := self.usage.first_faults.get(outcome)) else ""
        remedy = _REMEDIES.get(outcome, f"Change the prompt or the model, or delete {self.cache.path} to ask anew.")
        return UserError(f"{texts} got a label ({count} {FAULTS[outcome]}), so the run stops.{first} {remedy}{ending}")

    def _ask(self, example: Example, key: str, stop: threading.Event) -> Answer:
        try:
            reply = self.endpoint.ask(self._prompt.request(example.text, example.pair), stop)
        except Fault as fault:
            if fault.detail:
                self.usage.first_faults.setdefault(fault.outcome, f"{example.where}: the server {fault.detail}")
            return Answer(fault.outcome)
        outcome, value = reply.fault or LABELLED, None
        try:
            value = None if reply.fault else read_answer(reply.content, self._prompt.schema, example.text)
        except Fault as fault:
            outcome = fault.outcome
        answer = self.usage.paid[key] = Answer(outcome, value, reply.tokens, reply.seconds)
        self.cache.add(key, answer)
        if outcome != LABELLED:
            self.usage.first_faults.setdefault(outcome, f"{example.where}: {self._server.excerpt(reply.content)}")
        return answer

    def _prediction(self, example: Example, answer: Answer) -> Prediction:
        if answer.outcome != LABELLED:
            return Prediction(example.text, tokens=example.tokens)
        if self.task == "ner":
            return with_spans(example, ((Span(*span), None) for span in answer.value))
        if self.task == "multilabel":
            return Prediction(example.text, labels=tuple(answer.value))
        return Prediction(example.text, label=answer.value)


def _has_text(example: Example) -> bool:
    return bool(example.text.strip() or example.pair)


def _total_tokens(answers: list[Answer]) -> Tokens | None:
    """None unless the server counted them for every answer, since a part would pass for the whole."""
    counts = [answer.tokens for answer in answers if answer.tokens is not None]
    if len(counts) < len(answers):
        return None
    return Tokens(sum(count[0] for count in counts), sum(count[1] for count in counts))


def _format_tokens(tokens: Tokens | None) -> str:
    return f"{tokens.prompt:,} prompt, {tokens.completion:,} completion" if tokens else "not given by the server"
