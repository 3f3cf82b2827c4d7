"""Who may call the server."""

import hmac
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import urlsplit

from finetune.errors import UserError
from finetune.serving.errors import HttpError

TOKEN_VARIABLE = "FINETUNE_TOKEN"


@dataclass(frozen=True)
class Access:
    token: str | None = field(repr=False)
    is_loopback: bool

    def check(self, headers: Mapping[str, str], is_public: bool) -> None:
        """A public route asks for no token."""
        if self.token is None:
            self._refuse_other_sites(headers)
        elif not is_public:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), self.token.encode()):
                message = "The token is missing or wrong. Send the header Authorization: Bearer TOKEN."
                raise HttpError(401, message, {"WWW-Authenticate": "Bearer"})

    def _refuse_other_sites(self, headers: Mapping[str, str]) -> None:
        """Any web page can post to loopback, and can read the answer if it points its own name there."""
        host = headers.get("host", "")
        if self.is_loopback and not _names_loopback(host):
            raise HttpError(403, f"Call this server as localhost or 127.0.0.1, or start it with {TOKEN_VARIABLE} set.")
        if "origin" in headers and headers["origin"].partition("://")[2] != host:
            raise HttpError(403, "A page of another site may not call this server.")


def access_for(address: str, no_token: bool) -> Access:
    """For a server that is to listen on that IP address."""
    token = None if no_token else os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if token and not re.fullmatch(r"[!-~]+", token):
        raise UserError(f"{TOKEN_VARIABLE} holds what a header cannot carry. Give ASCII with no spaces.")
    is_loopback = ip_address(address).is_loopback
    if not (is_loopback or token or no_token):
        raise UserError(
            f"Other machines can reach {address}. Put a secret in the environment variable {TOKEN_VARIABLE}, "
            "or give --no-token to let anyone call the model."
        )
    return Access(token, is_loopback)


def _names_loopback(host: str) -> bool:
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    return False
