"""The figures behind /metrics. Each app has its own."""

from collections.abc import Callable

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
)
from prometheus_client.exposition import choose_encoder
from starlette.responses import Response

from strictcall.server.catalog import Catalog
from strictcall.server.records import Record

_SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320)
# Named as in a `Record`.
_SUMS = {
    "prompt_tokens": "Tokens of prompts, and of texts to embed or rank.",
    "cached_tokens": "Tokens of prompts that came from the cache.",
    "completion_tokens": "Tokens of replies.",
    "conflicts": "Values that a schema made the model change.",
}


class Metrics:
    def __init__(self, catalog: Catalog, in_progress: Callable[[], int]) -> None:
        self._catalog = catalog
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"strictcall_{name}", about, labels, registry=registry)

        def gauge(name: str, about: str, *labels: str) -> Gauge:
            return Gauge(f"strictcall_{name}", about, labels, registry=registry)

        def histogram(name: str, about: str, *labels: str) -> Histogram:
            full = f"strictcall_{name}_seconds"
            return Histogram(full, about, labels, registry=registry, buckets=_SECONDS)

        self._requests = counter("requests", "Requests that ended.", "route", "model", "status")
        self._errors = counter("errors", "Errors, in mid-stream too.", "route", "code")
        self._sums = {name: counter(name, about, "model") for name, about in _SUMS.items()}
        self._duration = histogram("request_duration", "From arrival to the last byte.", "route")
        self._first_token = histogram("time_to_first_token", "From arrival.", "model")
        self._running = gauge("sequences_running", "Replies that are being written.", "model")
        self._waiting = gauge("queue_depth", "Replies that wait for a place.", "model")
        gauge("requests_in_progress", "What max_requests limits.").set_function(in_progress)
        for served in catalog:
            for metric in (*self._sums.values(), self._first_token):
                metric.labels(served.name)

    def count(self, record: Record) -> None:
        self._requests.labels(record.route, record.model, record.status).inc()
        self._duration.labels(record.route).observe(record.seconds)
        if record.error:
            self._errors.labels(record.route, record.error).inc()
        if record.first_token_seconds is not None:
            self._first_token.labels(record.model).observe(record.first_token_seconds)
        for name, total in self._sums.items() if record.model else ():
            total.labels(record.model).inc(getattr(record, name))

    def response(self, accept: str) -> Response:
        for served in self._catalog:
            running, waiting = served.runtime.queue()
            self._running.labels(served.name).set(running)
            self._waiting.labels(served.name).set(waiting)
        encode, media_type = choose_encoder(accept)
        return Response(encode(self._registry), headers={"content-type": media_type})
