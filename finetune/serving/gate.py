"""What every request passes: the check of access, the limits on its body, the metrics, and one shape for errors."""

import asyncio
import time
from collections.abc import Container
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from finetune.serving.access import Access
from finetune.serving.errors import HttpError, log_failure
from finetune.serving.monitoring import Metrics

MAX_BODY_BYTES = 1_000_000
BODY_SECONDS = 30  # a client that stalls would otherwise hold up a shutdown
_PUBLIC = (("GET", "/"), ("GET", "/health"))


@dataclass
class AccessMiddleware:
    """Plain ASGI, since Starlette's own middleware class costs several tasks a request."""

    app: ASGIApp
    access: Access
    metrics: Metrics
    routes: Container[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 0

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            self.access.check(Headers(scope=scope), is_public=(scope["method"], scope["path"]) in _PUBLIC)
            await self.app(scope, receive, noting_status)
        except HttpError as error:
            await JSONResponse({"error": str(error)}, error.status, error.headers)(scope, receive, noting_status)
        except Exception as error:  # uvicorn would log its message
            log_failure(error)
            await JSONResponse({"error": "The server failed."}, 500)(scope, receive, noting_status)
        route = scope["path"] if scope["path"] in self.routes else "other"  # any other path is a client's text
        self.metrics.count_request(route, status, time.perf_counter() - started)


async def read_body(request: Request) -> bytes:
    _require_small(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                _require_small(len(body))
    except TimeoutError:
        raise HttpError(408, f"The body took over {BODY_SECONDS} seconds.", {"Connection": "close"}) from None
    except ClientDisconnect:
        raise HttpError(499, "The client has gone.") from None
    return bytes(body)


def _require_small(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HttpError(413, f"A request may hold {MAX_BODY_BYTES:,} bytes. Send it in parts.")
