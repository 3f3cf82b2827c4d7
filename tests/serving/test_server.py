"""Batching, limits, access and stopping, on loopback."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading

import pytest
from huggingface_hub import InferenceClient

from finetune import UserError
from finetune.serving.access import access_for
from finetune.serving.batcher import MAX_QUEUED_CHARACTERS, MAX_QUEUED_REQUESTS
from finetune.serving.gate import MAX_BODY_BYTES
from finetune.workflows.serve import serve
from tests.serving.clients import Echo, call, connect, metric, reply, send, until


@pytest.fixture
def busy(served):
    """A model that is in the middle of a batch, and its URL."""
    model = Echo()
    url = served(model)
    first = send(url, "/predict", {"inputs": "hold"})
    assert model.held.wait(60)
    yield model, url
    model.release.set()
    assert reply(first)[0] == 200


def queue(url, texts):
    before = metric(url, "finetune_queued_requests")
    connections = [send(url, "/predict", {"inputs": text}) for text in texts]
    until(lambda: metric(url, "finetune_queued_requests") == before + len(texts))
    return connections


def test_a_full_queue_refuses_and_then_runs_as_one_batch(busy):
    model, url = busy
    texts = [str(number) for number in range(MAX_QUEUED_REQUESTS)]
    waiting = queue(url, texts)
    refusal = send(url, "/predict", {"inputs": "late"}).getresponse()
    assert (refusal.status, refusal.headers["Retry-After"]) == (429, "1")
    model.release.set()
    assert [reply(connection)[1]["label"] for connection in waiting] == texts
    assert list(map(len, model.batches)) == [1, len(texts)]


def test_a_client_that_leaves_frees_its_room_and_costs_nothing(busy):
    model, url = busy
    long = "a" * (MAX_QUEUED_CHARACTERS * 2 // 3)
    leaving, staying = queue(url, [long, "stays"])
    assert call(url, "/predict", {"inputs": long})[0] == 429
    leaving.close()
    until(lambda: metric(url, "finetune_queued_requests") == 1)
    [later] = queue(url, [long.upper()])
    model.release.set()
    assert (reply(staying)[0], reply(later)[0]) == (200, 200)
    assert model.batches[1:] == [["stays", long.upper()]]


def test_a_bad_request_fails_alone_and_no_text_is_logged(busy, capfd, caplog):
    model, url = busy
    caplog.set_level(1)
    waiting = queue(url, ["a", "b", "poison Zanzibar", "c"])
    model.release.set()
    assert [reply(connection)[0] for connection in waiting] == [200, 200, 500, 200]
    bodies = [
        (b"Zanzibar", 400),
        (b'{"inputs": "Zanzibar \\ud800"}', 400),
        (b'{"inputs": "Zanzibar \xff"}', 400),
        (b'{"inputs": ' + b"[" * 100_000, 400),
        (b'["Zanzibar"]', 422),
        ({"inputs": ["Zanzibar", 1]}, 422),
        ({"inputs": "a", "parameters": {"top_k": "Zanzibar"}}, 422),
        ({"inputs": "a", "parameters": {"ignore_labels": ["Zanzibar"]}}, 422),
        ({"inputs": ["Zanzibar"] * 1025}, 413),
        ({"inputs": []}, 200),
    ]
    assert [call(url, "/?q=Zanzibar", body)[0] for body, _ in bodies] == [status for _, status in bodies]
    assert call(url, "/Zanzibar")[0] == 404
    assert metric(url, "finetune_requests_total", route="/predict", status="500") == 1
    logged = "".join(capfd.readouterr()) + caplog.text + call(url, "/metrics")[1]
    assert "failed with ValueError" in logged and "Zanzibar" not in logged


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_large_body_is_refused_before_it_ends(is_chunked, served):
    connection, size = connect(served(Echo())), MAX_BODY_BYTES + 1
    connection.putrequest("POST", "/")
    connection.putheader(*(("Transfer-Encoding", "chunked") if is_chunked else ("Content-Length", size)))
    connection.endheaders(b"%x\r\n%s\r\n" % (size, b" " * size) if is_chunked else None)
    assert reply(connection)[0] == 413


def test_a_token_guards_all_but_the_page_and_health(served, monkeypatch):
    monkeypatch.setenv("FINETUNE_TOKEN", "sesame\n")
    url, body = served(Echo()), {"inputs": "a"}
    given = ["", "sesame", "Basic sesame", "Bearer sesam", "Bearer sésame", "Bearer sesame"]
    assert [call(url, "/", body, Authorization=header)[0] for header in given] == [401] * 5 + [200]
    assert [call(url, path)[0] for path in ("/", "/health", "/metrics", "/openapi.json")] == [200, 200, 401, 401]
    assert InferenceClient(model=url, token="sesame").text_classification("a")[0].label == "a"


def test_without_a_token_other_sites_are_refused(served):
    url, body = served(Echo()), {"inputs": "a"}
    hosts = ["localhost:1", "[::1]:1", "127.0.0.1", "site.test", "127.0.0.1.site.test", "["]
    assert [call(url, "/", body, Host=host)[0] for host in hosts] == [200] * 3 + [403] * 3
    assert [call(url, "/", body, Origin=origin)[0] for origin in (url, "http://site.test", "null")] == [200, 403, 403]


def test_another_host_needs_a_token_or_the_flag(command, monkeypatch):
    monkeypatch.setenv("FINETUNE_TOKEN", "")
    status, _, err = command("serve", "./absent", "--host", "0.0.0.0", "--port", 0)
    assert status == 2 and "FINETUNE_TOKEN" in err and "--no-token" in err
    assert access_for("0.0.0.0", no_token=True).token is None
    monkeypatch.setenv("FINETUNE_TOKEN", "sesame")
    assert access_for("0.0.0.0", no_token=False).token == "sesame"


def test_a_port_in_use_is_the_users_mistake(served):
    with pytest.raises(UserError, match="--port 0 picks a free one"):
        serve(Echo(), port=int(served(Echo()).rpartition(":")[2]))


def is_listening(url):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", int(url.rpartition(":")[2])))


def test_closing_answers_what_is_running_and_what_is_queued():
    model = Echo()
    server = serve(model, port=0, no_token=True)
    running = send(server.url, "/predict", {"inputs": "hold"})
    assert model.held.wait(60)
    [waiting] = queue(server.url, ["queued"])
    threading.Thread(target=server.close).start()
    until(lambda: not is_listening(server.url))
    model.release.set()
    assert (reply(running)[0], reply(waiting)[0]) == (200, 200)
    server.wait()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_an_export_serves_without_torch_and_a_signal_finishes_its_request(number, export):
    script = (
        "import sys; from finetune.cli.main import main; status = main(sys.argv[1:]);"
        "assert not {'torch', 'transformers'} & sys.modules.keys(); sys.exit(status)"
    )
    words, environment = ["serve", export, "--port", "0"], os.environ | {"FINETUNE_TOKEN": ""}
    with subprocess.Popen([sys.executable, "-c", script, *words], stderr=subprocess.PIPE, env=environment) as process:
        try:
            url = re.search(r"http://[\d.:]+", process.stderr.readline().decode())[0]
            body, connection = b'{"inputs": "the Clara in Oslo ."}', connect(url)
            connection.request("POST", "/", body[:5], {"Content-Length": len(body)})
            assert call(url, "/health")[0] == 200
            process.send_signal(number)
            until(lambda: not is_listening(url))
            connection.send(body[5:])
            assert [span["word"] for span in reply(connection)[1]] == ["Clara", "Oslo"]
            assert process.wait(60) == 0, process.stderr.read()
        finally:
            process.kill()


@pytest.fixture(scope="module")
def export(toy_run, tmp_path_factory):
    from finetune.cli.main import main

    pytest.importorskip("onnxruntime")
    folder = tmp_path_factory.mktemp("served") / "export"
    assert main(["export", str(toy_run("ner")), str(folder)]) == 0
    return folder
