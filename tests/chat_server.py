"""A scripted OpenAI-compatible server on loopback, for the real client to talk to."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

USAGE = {"prompt_tokens": 30, "completion_tokens": 5}


class Sent(NamedTuple):
    status: int | None  # None drops the connection
    body: object = None
    headers: tuple = ()


def completion(content, finish="stop", usage=USAGE, **message):
    content = content if content is None or isinstance(content, str) else json.dumps(content)
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content, **message}}
    return Sent(200, {"object": "chat.completion", "choices": [choice], "usage": usage})


def fault(status, message="", **headers):
    pairs = tuple((name.replace("_", "-"), value) for name, value in headers.items())
    return Sent(status, {"error": {"message": message}}, pairs)


class ChatServer(ThreadingHTTPServer):
    """`script` takes the text that was asked about, and gives a `Sent` or the answer's content."""

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.bodies, self.headers, self.texts, self.paths = script, [], [], [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        text = json.loads(body["messages"][-1]["content"])["text"]
        self.server.bodies.append(body)
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        self.server.texts.append(text)
        self.server.paths.append(self.path)
        sent = self.server.script(text)
        status, content, headers = sent if isinstance(sent, Sent) else completion(sent)
        if status is None:
            return
        payload = content if isinstance(content, bytes) else json.dumps(content).encode()
        with suppress(ConnectionError):  # the client may be gone
            self.send_response(status)
            for name, value in (("content-type", "application/json"), ("content-length", len(payload)), *headers):
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(payload)

    def log_message(self, *_):
        pass
