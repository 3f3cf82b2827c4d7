"""uvicorn on a thread, so that a notebook can start it and go on."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack
from ipaddress import ip_address
from typing import Self

import uvicorn
from starlette.types import ASGIApp

from finetune.errors import UserError
from finetune.serving.access import Access, access_for

KEEP_ALIVE_SECONDS = 75  # longer than clients and load balancers keep theirs, so that none writes to a closing one


class Server:
    """A running server. It stops at `close`, at the end of a `with` block, or with the process."""

    def __init__(self, app: ASGIApp, listener: socket.socket, on_stop: Callable[[], None]) -> None:
        address, port = listener.getsockname()[:2]
        if ip_address(address).is_unspecified:  # which is no address to call
            address = "::1" if listener.family == socket.AF_INET6 else "127.0.0.1"
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="warning",
            access_log=False,  # a path may hold text
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
        )
        self._uvicorn = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._run, args=(listener, on_stop), name="finetune-http", daemon=True)
        self._thread.start()
        while not self._uvicorn.started:
            self._thread.join(0.005)
            if not self._thread.is_alive():
                raise OSError(f"The server did not start at {self.url}.")

    def __repr__(self) -> str:
        return f"<finetune server at {self.url}{'' if self._thread.is_alive() else ', closed'}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self) -> None:
        """Block until the server has stopped."""
        while self._thread.is_alive():
            self._thread.join(0.5)  # a signal that another thread receives does not wake this one

    def close(self) -> None:
        """Take no more requests, and return when those in flight are answered."""
        self._uvicorn.should_exit = True
        self.wait()

    def _run(self, listener: socket.socket, on_stop: Callable[[], None]) -> None:
        try:
            self._uvicorn.run([listener])
        finally:
            on_stop()


def bind(host: str, port: int, no_token: bool) -> tuple[socket.socket, Access]:
    """A socket that takes no connection yet, and who may call it."""
    if not 0 <= port <= 65535:
        raise UserError(f"--port is a number from 0 to 65535, not {port}.")
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        access = access_for(str(address[0]), no_token)
        with ExitStack() as on_failure:
            # Unless the protocol is named, asyncio leaves Nagle's algorithm on, which delays each answer by 40 ms.
            listener = on_failure.enter_context(socket.socket(family, kind, protocol))
            if os.name == "posix":  # on Windows, it would take a port that is in use
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
            on_failure.pop_all()
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"The server cannot listen on {host}, port {port} ({error}). Give another --host or --port; "
            "--port 0 picks a free one."
        ) from error
    return listener, access
