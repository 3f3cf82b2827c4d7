"""The address that the caller named, the key that belongs to it, and a client that talks to nothing else."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from finetune.errors import UserError, needing_extra
from finetune.running import Prompting

if TYPE_CHECKING:
    from openai import OpenAI

_EXAMPLE = "as in --endpoint http://127.0.0.1:8000/v1"
_PLAIN_HEADERS = ("host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent")
_TELLING = 6  # this many characters of a key in a row are never shown


@dataclass(frozen=True)
class Server:
    url: str
    key_env: str | None
    key: str = field(repr=False)

    def client(self, timeout: float) -> "OpenAI":
        with needing_extra("llm", "A prompt file"):
            import openai

        try:
            http = openai.DefaultHttpxClient(
                follow_redirects=False,
                trust_env=not _is_loopback(self.url),  # a proxy would carry the text off the machine
                event_hooks={"request": [self._set_headers]},
            )
        except (ImportError, ValueError):  # their messages may quote a proxy's password
            raise UserError(
                "The proxy that the environment names cannot be used. Give an http:// one in HTTPS_PROXY, or unset it "
                "and ALL_PROXY."
            ) from None
        limits = openai.Timeout(timeout, connect=min(timeout, 10))
        return openai.OpenAI(base_url=self.url, api_key="unused", max_retries=0, timeout=limits, http_client=http)

    def excerpt(self, said: object) -> str:
        """The start of what the server said, without any word that holds a part of the key."""
        parts = {self.key[start : start + _TELLING] for start in range(max(len(self.key) - _TELLING, 0) + 1)} - {""}
        words = str(said)[:2000].split()
        return " ".join("[key]" if any(part in word for part in parts) else word for word in words)[:300]

    def _set_headers(self, request: Any) -> None:
        """The client fills in headers from OPENAI_ variables, which are for OpenAI alone."""
        if not _is_openai(self.url):
            for name in set(request.headers).difference(_PLAIN_HEADERS):
                del request.headers[name]
        if self.key:
            request.headers["authorization"] = f"Bearer {self.key}"


def named_server(settings: Prompting) -> Server:
    if not settings.endpoint:
        raise UserError(
            f"A prompt file sends your texts to a server, and there is no default one. Name it, {_EXAMPLE}."
        )
    url = _checked(settings.endpoint.strip())
    variable = settings.key_env or ("OPENAI_API_KEY" if _is_openai(url) else None)
    key = os.environ.get(variable, "").strip() if variable else ""
    if variable and not re.fullmatch(r"[!-~]+", key):
        # What was given as a name may be the key itself.
        which = "The variable that --key-env names" if settings.key_env else variable
        raise UserError(f"{which} is not set, or holds more than a key. Export the key, and give the variable's name.")
    return Server(url, variable, key)


def _checked(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address or not re.fullmatch(r"[!-~]+", url):
        raise UserError(f"The endpoint is not a web address. Give it in full, {_EXAMPLE}.")
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise UserError("The endpoint holds a password or a query. Give the address alone, and a key with --key-env.")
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
