"""The server's Prometheus metrics, in a registry of its own, so that one process can hold several servers."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from finetune.serving.answers import Answer


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.queued = Gauge("finetune_queued_requests", "Requests that wait for the model.", registry=registry)
        self._requests = Counter("finetune_requests", "Finished requests.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "finetune_request_seconds", "The time to a successful response.", ["route"], registry=registry
        )
        self._batches = Histogram(
            "finetune_batch_texts", "The texts in a batch.", buckets=[2**n for n in range(11)], registry=registry
        )
        self._abstained = Counter("finetune_abstained", "Texts under the least certainty.", registry=registry)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        if status == 200:  # quick refusals would make an overloaded server look fast
            self._seconds.labels(route).observe(seconds)

    def count_batch(self, answers: Sequence[Answer]) -> None:
        self._batches.observe(len(answers))
        self._abstained.inc(sum(answer.abstained for answer in answers))
