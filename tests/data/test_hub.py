"""The real datasets client, against a loopback server that answers as the hub does."""

import hashlib
import http.server
import json
import os
import re
import subprocess
import sys
import threading
from urllib.parse import unquote, urlsplit

import pytest

CARD = """---
configs:
- config_name: en
  data_files: [{split: train, path: en-train.csv}, {split: validation, path: en-dev.csv}, {split: more, path: more.csv}]
- config_name: fr
  data_files: [{split: train, path: fr-train.csv}]
---
"""
TABLES = {f"{name}.csv": f"text,label\n{name},a\n" for name in ("en-train", "en-dev", "fr-train", "more")}
REVISIONS = {"a" * 40: {"tickets.py": "raise SystemExit"}, "b" * 40: {"README.md": CARD, **TABLES}}
NAMED = {"main": "a" * 40, "tables": "b" * 40}

SCRIPT = """
import datasets, json
from finetune.config import DataConfig
from finetune.data.load import has_split, read_corpus
from finetune.errors import UserError

datasets.config.USE_PARQUET_EXPORT = False  # that service is on another host

def texts(source, split=None, **settings):
    try:
        return [example.text for example in read_corpus(source, DataConfig(**settings), split).examples]
    except UserError as error:
        return str(error)

english = {"data_revision": "tables", "data_config": "en"}
print(json.dumps({
    "script": texts("desk/tickets"),
    "missing": texts("desk/nothing"),
    "french": texts("desk/tickets", data_revision="tables", data_config="fr"),
    "dev": texts("desk/tickets", "dev", **english),
    "test": texts("desk/tickets", "test", **english),
    "named": texts("desk/tickets:more", "test", **english),
    "splits": [has_split("desk/tickets", DataConfig(**english), split) for split in ("train", "dev", "test")],
}))
"""


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = unquote(urlsplit(self.path).path)
        match = re.fullmatch(r"(?:/api)?/datasets/desk/tickets(?:/([\w-]+)/(\w+)/?(.*))?", path)
        if not match:
            return self.answer("", 404, {"X-Error-Code": "RepoNotFound"})
        action, revision, name = match[1], NAMED.get(match[2] or "main", match[2]), match[3]
        files, headers = REVISIONS[revision], {"X-Repo-Commit": revision}
        if action in (None, "revision"):
            return self.answer(json.dumps({"id": "desk/tickets", "sha": revision, "siblings": []}))
        if action in ("tree", "paths-info") and not name:
            listed = [{"type": "file", "path": n, "size": len(text), "oid": "0" * 40} for n, text in files.items()]
            return self.answer(json.dumps(listed))
        if name in files:
            return self.answer(files[name], 200, headers | {"ETag": hashlib.sha256(files[name].encode()).hexdigest()})
        return self.answer("", 404, headers | {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_POST = do_GET

    def answer(self, body, status=200, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body.encode())


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    home = tmp_path_factory.mktemp("hub")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(home),
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, stdout=subprocess.PIPE, check=True)
        server.shutdown()
    return json.loads(done.stdout)


def test_a_configuration_a_revision_and_a_split(outcomes):
    assert [outcomes[name] for name in ("french", "dev", "named")] == [["fr-train"], ["en-dev"], ["more"]]
    assert outcomes["splits"] == [True, True, False]


def test_a_missing_split_is_not_replaced_by_another(outcomes):
    assert "no test split" in outcomes["test"]


def test_a_script_is_explained_with_a_revision_to_try(outcomes):
    assert "--data-revision refs/convert/parquet" in outcomes["script"]


def test_a_wrong_name_is_our_error(outcomes):
    assert "no file or folder desk/nothing" in outcomes["missing"]
