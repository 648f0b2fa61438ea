"""Prometheus metrics: the status, and the requests of this process and its fellow workers."""

import os
import shutil
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from fastapi import APIRouter, Request, Response
from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
    values,
)
from prometheus_client.core import Metric
from prometheus_client.multiprocess import MultiProcessCollector
from pydantic import BaseModel
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shared.web.problems import answers
from shared.web.requests import GuardedRoute, ThisSite
from shared.web.scopes import needs
from shared.wire import access
from shared.wire.status import AnyStatus, sites_in

router = APIRouter(tags=["Status"], route_class=GuardedRoute)

# Where Prometheus's conventions ask for another name than the status has.
_NAMES = {
    "count": "blobs",
    "bytes": "blob_bytes",
    "as_of": "status_timestamp_seconds",
    "unverified_since": "unverified_since_timestamp_seconds",
    "open_request_count": "open_requests",
    "unknown_file_count": "unknown_files",
    "downloaded_bytes": "downloaded_bytes_total",
    "download_rate": "download_bytes_per_second",
    "bandwidth_limit": "bandwidth_limit_bytes_per_second",
    "expire_after": "expire_after_seconds",
    "keep_versions": "keep_versions_seconds",
    "seconds_left": "remaining_seconds",
}
_SUFFIXES = {"_count": "_blobs", "_at": "_timestamp_seconds", "_percentage": "_ratio"}
_SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_METHODS = {"GET", "HEAD", "PUT", "POST", "PATCH", "DELETE"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}, **answers()})
@needs(access.Scope.MONITOR)
async def get_metrics(request: Request, site: ThisSite) -> Response:
    """Everything in the status, for Prometheus. The primary also reports each secondary's."""
    text = generate_latest(StatusCollector(await site.status())) + generate_latest(request.app.state.traffic.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


class StatusCollector:
    """Turns a status into metrics. It walks the status model, so that a new field cannot be left out."""

    def __init__(self, status: AnyStatus) -> None:
        self._metrics: dict[str, Metric] = {}
        for site in sites_in(status):
            where = {"site": site.name, "role": site.role.value}
            self._add("site_info", "The site's version.", where | {"version": site.version or ""}, 1)
            for code in {problem.code for problem in site.problems}:
                self._add("problem", "A reason why the site is unhealthy.", where | {"code": code}, 1)
            for code, about in {(warning.code, warning.about or "") for warning in site.warnings}:
                self._add("warning", "Something that needs a look.", where | {"code": code, "about": about}, 1)
            self._add_fields(site, where)
            for type, counts in site.types.items():
                self._add_fields(counts, where | {"type": type})

    def collect(self) -> Iterator[Metric]:
        return iter(self._metrics.values())

    def _add_fields(self, model: BaseModel, labels: dict[str, str]) -> None:
        for field in (*type(model).model_fields, *type(model).model_computed_fields):
            value = getattr(model, field)
            value = value.timestamp() if isinstance(value, datetime) else value
            if isinstance(value, int | float):
                scale = 100 if field.endswith("_percentage") else 1
                self._add(_name_for(field), f"The status's {field}.", labels, value / scale)

    def _add(self, name: str, about: str, labels: dict[str, str], value: float) -> None:
        family, kind = name.removesuffix("_total"), "counter" if name.endswith("_total") else "gauge"
        metric = self._metrics.setdefault(name, Metric(f"geoblob_{family}", about, kind))
        metric.add_sample(f"geoblob_{name}", labels, value)


def _name_for(field: str) -> str:
    renamed = (field.removesuffix(old) + new for old, new in _SUFFIXES.items() if field.endswith(old))
    return _NAMES.get(field) or next(renamed, field)


def share_counters(folder: Path) -> None:
    """Have the processes that are forked from here on count in files there, so that each can report the sums."""
    shutil.rmtree(folder, ignore_errors=True)  # an earlier run's
    os.environ[_SHARED_FOLDER] = str(folder)
    values.ValueClass = values.MultiProcessValue()  # type: ignore[no-untyped-call]


class Traffic:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        if _SHARED_FOLDER in os.environ:
            os.makedirs(os.environ[_SHARED_FOLDER], exist_ok=True)
            MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
            registry = CollectorRegistry()  # this process's own counts are in those sums
        route, buckets = ["method", "route"], (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)
        self.requests = Counter("geoblob_http_requests", "Requests answered.", [*route, "status"], registry=registry)
        self.duration = Histogram(
            "geoblob_http_request_duration_seconds", "To the answer's end.", route, registry=registry, buckets=buckets
        )
        self.received = Counter("geoblob_http_received_bytes", "Of request bodies.", route, registry=registry)
        self.sent = Counter("geoblob_http_sent_bytes", "Of response bodies.", route, registry=registry)

    def record(self, method: str, route: str, status: int, *, seconds: float, received: int, sent: int) -> None:
        self.requests.labels(method, route, status).inc()
        self.duration.labels(method, route).observe(seconds)
        self.received.labels(method, route).inc(received)
        self.sent.labels(method, route).inc(sent)


class CountTraffic:
    """By the route's name, so that no key and no caller's invention becomes a label."""

    def __init__(self, app: ASGIApp, traffic: Traffic) -> None:
        self._app = app
        self._traffic = traffic

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, received, sent = time.perf_counter(), 500, 0, 0

        async def counted_receive() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            return message

        async def counted_send(message: Message) -> None:
            nonlocal status, sent
            status, sent = message.get("status", status), sent + len(message.get("body", b""))
            await send(message)

        try:
            return await self._app(scope, counted_receive, counted_send)
        finally:
            method = scope["method"] if scope["method"] in _METHODS else "other"
            route = scope.get("operation") or getattr(scope.get("endpoint"), "__name__", "none")
            seconds = time.perf_counter() - started
            self._traffic.record(method, route, status, seconds=seconds, received=received, sent=sent)
