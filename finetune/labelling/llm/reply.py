"""What a server's chat completion says, in the dialects that servers speak."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_MIN_CONTEXT = 256  # tokens; a smaller count is a cache's remainder or a placeholder, and not a full context
_UNSPACED = r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{3}"  # Thai, Lao, Japanese and Chinese: a word's worth


class Reply(NamedTuple):
    content: str
    fault: str | None  # refused or cut_off
    tokens: tuple[int, int] | None
    seconds: float = 0.0


def provider_error(body: Any) -> tuple[int, object] | None:
    """The status and the body of an error that came inside HTTP 200, as OpenRouter sends those of its providers."""
    choice = (body.get("choices") or [{}])[0]
    error = choice.get("error") or body.get("error")
    if error and isinstance(error, dict):
        code = str(error.get("code"))
        return int(code) if re.fullmatch("[45][0-9][0-9]", code) else 502, error
    if choice.get("finish_reason") == "error" or (error and choice):
        return 502, error or "the provider failed while it answered"
    return None


def parse_reply(body: Any) -> Reply:
    choice, usage = body["choices"][0], body.get("usage") or {}
    message, finish = choice.get("message") or {}, choice.get("finish_reason")
    content, refusal = message.get("content"), message.get("refusal")
    if isinstance(content, list):  # of parts, among which is the reasoning
        refusal = refusal or "".join(part["refusal"] for part in content if part.get("type") == "refusal")
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    is_refused, is_cut_off = refusal or finish == "content_filter", finish in ("length", "model_length")
    tokens = usage.get("prompt_tokens"), usage.get("completion_tokens")
    return Reply(
        str(refusal or content or ""),
        "refused" if is_refused else "cut_off" if is_cut_off else None,
        (tokens[0], tokens[1]) if isinstance(tokens[0], int) and isinstance(tokens[1], int) else None,
    )


def is_truncated(messages: Sequence[Mapping[str, str]], prompt_tokens: int, fingerprint: object) -> bool:
    """Whether the server read fewer tokens than it was sent words. Ollama cuts a long prompt, and says no more."""
    # Some other servers leave a prefix that they have cached out of the count, so there only the text is compared.
    counted = messages if fingerprint == "fp_ollama" else messages[-1:]
    words = sum(len(re.sub(_UNSPACED, "x ", message["content"]).split()) for message in counted)
    return _MIN_CONTEXT <= prompt_tokens < words
