"""Clients for a server on loopback, and a model that can be held up."""

import json
import threading
import time
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

from finetune.data.types import Prediction
from finetune.models.base import Model


def connect(url):
    return HTTPConnection(url.removeprefix("http://"), timeout=60)


def send(url, path, body=None, **headers):
    """The open connection, whose answer `reply` reads."""
    connection = connect(url)
    encoded = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, encoded, headers)
    return connection


def reply(connection):
    response = connection.getresponse()
    body = response.read().decode()
    connection.close()
    return response.status, json.loads(body) if "json" in response.headers["content-type"] else body


def call(url, path, body=None, **headers):
    return reply(send(url, path, body, **headers))


def metric(url, name, **labels):
    samples = (
        sample for family in text_string_to_metric_families(call(url, "/metrics")[1]) for sample in family.samples
    )
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Echo(Model):
    """A text is its own class, though never the likeliest. It waits at "hold", and fails on "poison"."""

    task, labels = "classification", ()

    def __init__(self):
        self.batches, self.held, self.release = [], threading.Event(), threading.Event()

    def stream(self, examples):
        texts = [example.text for example in examples]
        self.batches.append(texts)
        for text in texts:
            if text == "hold":
                self.held.set()
                self.release.wait(60)
            if text.startswith("poison"):
                raise ValueError(text)
            yield Prediction(text, label=text, score=0.3, probabilities={"likeliest": 0.7, text: 0.3})
