"""Requests to the one server that the caller named: counted, retried, and cached."""

import hashlib
import ipaddress
import json
import os
import random
import re
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from finetune.config import LLMConfig
from finetune.errors import UserError, needing_extra
from finetune.labelling.llm.prompt import LABELLED, Answer, Fault
from finetune.labelling.llm.reply import Reply, is_truncated, parse_reply, provider_error

if TYPE_CHECKING:
    from openai import OpenAI

_EXAMPLE = "as in --endpoint http://127.0.0.1:8000/v1"
_PLAIN_HEADERS = ("host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent")
_KEY_FRAGMENT = 6  # this many characters of a key in a row are never shown
_MAX_WAIT = 600  # seconds; a server that asks for more has ended this run
_MAX_FAILURES = 5  # texts in a row
_TEXT_REJECTED = r"(?i)context.(length|size|window)|too long|maximum.{0,20}length|content.(filter|policy|management)"
_TEXT_MODERATED = r"(?i)moderat|flagged|guardrail|content.(filter|policy|violat)|prompt.injection|refusal"
_CACHE_VERSION = 2  # of a record; one with no version may hold a provider's error as an invalid answer


@dataclass
class Server:
    url: str
    key_env: str | None
    key: str = field(repr=False)
    api_version: str | None = None  # Azure's
    is_quoted: bool = True  # whether messages may show what it said

    def client(self, timeout: float) -> OpenAI:
        with needing_extra("llm", "A prompt file"):
            import openai

        try:
            http = openai.DefaultHttpxClient(
                follow_redirects=False,
                trust_env=not _is_loopback(self.url),  # a proxy would carry the text off the machine
                event_hooks={"request": [self._set_headers]},
            )
        except ImportError, ValueError:  # their messages may quote a proxy's password
            raise UserError(
                "The proxy that the environment names cannot be used. Give an http:// one in HTTPS_PROXY, or unset it "
                "and ALL_PROXY."
            ) from None
        limits = openai.Timeout(timeout, connect=min(timeout, 10))
        query = {"api-version": self.api_version} if self.api_version else None
        return openai.OpenAI(
            base_url=self.url, api_key="unused", max_retries=0, timeout=limits, http_client=http, default_query=query
        )

    def excerpt(self, message: object) -> str:
        """The start of what the server said, without any word that holds a part of the key."""
        if not self.is_quoted:
            return "the reply is not shown, since it may quote the text"
        starts = range(max(len(self.key) - _KEY_FRAGMENT, 0) + 1)
        parts = {self.key[start : start + _KEY_FRAGMENT] for start in starts} - {""}
        words = str(message)[:2000].split()
        return " ".join("[key]" if any(part in word for part in parts) else word for word in words)[:300]

    def _set_headers(self, request: Any) -> None:
        """The client fills in headers from OPENAI_ variables, which are for OpenAI alone."""
        if not _is_openai(self.url):
            for name in set(request.headers).difference(_PLAIN_HEADERS):
                del request.headers[name]
        # Azure takes a key in a header of its own, and a Microsoft Entra token, which is a JWT, as a bearer.
        if self.key and self.api_version and self.key.count(".") != 2:
            request.headers["api-key"] = self.key
        elif self.key:
            request.headers["authorization"] = f"Bearer {self.key}"


def named_server(settings: LLMConfig) -> Server:
    if not settings.endpoint:
        raise UserError(
            f"A prompt file sends your texts to a server, and there is no default one. Name it, {_EXAMPLE}."
        )
    versioned = re.fullmatch(r"(.*)\?api-version=([A-Za-z0-9.-]+)", settings.endpoint.strip())
    url = _validate_url(versioned[1] if versioned else settings.endpoint.strip())
    variable = settings.key_env or ("OPENAI_API_KEY" if _is_openai(url) else None)
    key = os.environ.get(variable, "").strip() if variable else ""
    if variable and not re.fullmatch(r"[!-~]+", key):
        # What was given as a name may be the key itself.
        which = "The variable that --key-env names" if settings.key_env else variable
        raise UserError(f"{which} is not set, or holds more than a key. Export the key, and give the variable's name.")
    return Server(url, variable, key, versioned[2] if versioned else None)


def _validate_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address or not re.fullmatch(r"[!-~]+", url):
        raise UserError(f"The endpoint is not a web address. Give it in full, {_EXAMPLE}.")
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise UserError(
            "The endpoint holds a password, or a query other than api-version. Give the address alone, and a key with "
            "--key-env."
        )
    return url.rstrip("/").removesuffix("/chat/completions")


def _is_openai(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" and f".{parts.hostname}".endswith(".api.openai.com")


def _is_loopback(url: str) -> bool:
    host = (urlsplit(url).hostname or "").rstrip(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".endswith(".localhost") or bool(re.fullmatch(r"127(\.\d+){1,2}", host))
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


class _TransientError(Exception):
    """A fault that another try may not meet."""


class Endpoint:
    def __init__(self, server: Server, settings: LLMConfig, has_answered_before: bool) -> None:
        self._server, self._settings = server, settings
        self._client = server.client(settings.request_timeout)
        self._lock = threading.Lock()
        self.requests = 0
        self.has_answered = False
        self._accepts_prompt = has_answered_before
        self._failures = 0
        self._backoff_until = 0.0  # one Retry-After holds for every thread
        self._open, self._charged_until = 0, 0.0

    def ask(self, request: dict[str, Any], stop: threading.Event) -> Reply:
        """Raises a Fault for what concerns this text alone, and a UserError for what concerns them all."""
        with self._lock:
            self._charged_until = self._charged_until if self._open else time.monotonic()
            self._open += 1
        try:
            reply = self._with_retries(request, stop)
        finally:
            with self._lock:
                self._open -= 1
        with self._lock:
            # Each reply takes the time since the one before, so that the shares add up to the time on the clock.
            since, self._charged_until = self._charged_until, time.monotonic()
            self.has_answered = self._accepts_prompt = True
            self._failures = 0
            return reply._replace(seconds=self._charged_until - since)

    def note_cached(self) -> None:
        """Failures with a kept answer between them are not in a row, or a resumed run would stop at them each time."""
        with self._lock:
            self._failures = 0

    def _with_retries(self, request: dict[str, Any], stop: threading.Event) -> Reply:
        problem, earliest = "", 0.0
        for attempt in range(self._settings.retries + 1):
            self._wait_for_slot(earliest, stop)
            try:
                return self._send(request)
            except _TransientError as error:
                problem, wait = error.args
                earliest = time.monotonic() + (min(2**attempt, 60) * random.uniform(0.4, 0.6) if wait is None else wait)
                if wait is not None:
                    with self._lock:
                        self._backoff_until = max(self._backoff_until, earliest)
        raise self._failure("failed", problem, "Check the server, and give the command again.")

    def _wait_for_slot(self, earliest: float, stop: threading.Event) -> None:
        max_requests = self._settings.max_requests
        while self.requests < max_requests and (wait := max(earliest, self._backoff_until) - time.monotonic()) > 0:
            if stop.wait(wait):
                break
        with self._lock:
            if stop.is_set() or self.requests >= max_requests:
                raise Fault("not_asked")
            self.requests += 1

    def _send(self, request: dict[str, Any]) -> Reply:
        import openai

        try:
            body = self._client.post("/chat/completions", body=request, cast_to=bytes)
        except openai.APIStatusError as error:
            raise self._status_error(error.status_code, error.response.headers, error.body) from None
        except openai.APIConnectionError as error:
            problem = f"gave no answer ({self._server.excerpt(error.__cause__ or error)})"
            if not self.has_answered and type(error.__cause__).__name__.startswith(("Connect", "Proxy")):
                raise self._fatal_error(problem, "Check the address, and that the server runs.") from None
            raise _TransientError(problem, None) from None
        return self._read(request, body)

    def _read(self, request: dict[str, Any], body: bytes) -> Reply:
        try:
            completion = json.loads(body)
            if error := provider_error(completion):
                raise self._status_error(error[0], {}, error[1])
            reply = parse_reply(completion)
        except ValueError, LookupError, TypeError, AttributeError:
            problem = f"sent something other than a chat completion ({self._server.excerpt(body[:2000])})"
            raise self._failure("failed", problem, "Check the address, which usually ends in /v1.") from None
        if not (reply.content or reply.fault or (reply.tokens and reply.tokens[1])):  # as while a provider warms up
            raise _TransientError("answered with nothing", None)
        if reply.tokens and is_truncated(request["messages"], reply.tokens[0], completion.get("system_fingerprint")):
            raise Fault(
                "rejected",
                f"cut the prompt to {reply.tokens[0]:,} tokens; it needs a longer context, which Ollama takes from "
                "OLLAMA_CONTEXT_LENGTH",
            )
        return reply

    def _status_error(self, status: int, headers: Mapping[str, str], body: object) -> Exception:
        message = body.get("message") or body.get("detail") or body if isinstance(body, dict) else body
        problem = f"answered {status} ({self._server.excerpt(message)})"
        if status == 403 and re.search(_TEXT_MODERATED, str(body)):
            return Fault("refused", problem)
        if status in (401, 403):  # the body is left out, since it tends to quote the key
            sent = f"Check the key in {self._server.key_env}, and that it may use the model."
            unsent = "No key was sent: name the environment variable that holds one with --key-env."
            problem, remedy = f"refused access ({status})", sent if self._server.key else unsent
            # A firewall may answer 403 to one text, and give no reason.
            return self._failure("refused", problem, remedy) if status == 403 else self._fatal_error(problem, remedy)
        if status < 400:
            remedy = "Texts go only where you say: give --endpoint the final address."
            return self._fatal_error(f"redirects ({status})", remedy)
        wait = retry_after(headers)  # with a 402, OpenRouter's sign that open requests hold the credit for now
        if (status == 402 and wait is None) or "insufficient_quota" in str(body):
            return self._fatal_error(problem, "Check the account's credit.")
        if status in (402, 408, 409, 429) or (status >= 500 and status != 501):
            if wait is not None and wait > _MAX_WAIT:
                return self._fatal_error(f"asks for a wait of {wait:,.0f} s", "Give the command again after that.")
            return _TransientError(problem, wait)
        if status == 413 or re.search(_TEXT_REJECTED, str(body)):
            return Fault("rejected", problem)
        if status in (400, 422):
            return self._failure("rejected", problem, "Check the model's name, and the options in the prompt file.")
        return self._fatal_error(problem, "Check the model's name, and the address, which usually ends in /v1.")

    def _failure(self, outcome: str, problem: str, remedy: str) -> Exception:
        """It is put down to the text only while the server answers others."""
        with self._lock:
            self._failures += 1
            is_fatal = not self._accepts_prompt or self._failures >= _MAX_FAILURES
        return self._fatal_error(problem, remedy) if is_fatal else Fault(outcome, problem)

    def _fatal_error(self, problem: str, remedy: str) -> UserError:
        kept = " The answers so far are kept." if self._accepts_prompt else ""
        return UserError(f"{self._server.url} {problem}. {remedy}{kept}")


def retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds; the header gives them, or a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value := headers.get(name, "")):
            return float(value) * unit
    with suppress(ValueError):
        return max(parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time(), 0)
    return None


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


class AnswerCache:
    """Paid answers by request, in a file that is only appended to."""

    def __init__(self, folder: str | None, name: str) -> None:
        default_folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "finetune", "answers")
        self.path = Path(folder or default_folder).expanduser() / f"{name}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch(0o600)  # a folder that cannot be written fails before anything is paid for
        self._lock = threading.Lock()
        self.answers: dict[str, Answer] = {}
        unversioned: dict[str, Answer] = {}
        with self.path.open("rb") as file:
            for line in file:
                with suppress(ValueError, TypeError, KeyError):  # a line that a kill or a full disk tore
                    record = json.loads(line)
                    answers = self.answers if "version" in record else unversioned
                    answers[record["request"]] = Answer(**record["answer"])
        self.answers = _without_provider_errors(unversioned) | self.answers

    def add(self, key: str, answer: Answer) -> None:
        # The break comes first, so that a torn line never swallows the next.
        line = "\n" + json.dumps({"request": key, "answer": answer._asdict(), "version": _CACHE_VERSION})
        with self._lock, self.path.open("ab") as file:
            file.write(line.encode())
            file.flush()
            os.fsync(file.fileno())
            self.answers[key] = answer


def _without_provider_errors(answers: dict[str, Answer]) -> dict[str, Answer]:
    """An invalid answer of no tokens was no answer, unless the server counts none for good answers either."""
    uncounted = {key: answer.outcome for key, answer in answers.items() if not (answer.tokens and answer.tokens[1])}
    if LABELLED in uncounted.values():
        return answers
    return {key: answer for key, answer in answers.items() if uncounted.get(key) != "invalid"}
