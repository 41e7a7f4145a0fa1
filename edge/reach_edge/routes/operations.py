"""Health, readiness, metrics and diagnosis."""

from typing import Any, Literal

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import Response

from reach_core.broker.diagnosis import diagnose
from reach_core.store.checks import Finding
from reach_edge.routing import ANYONE, STAFF, Ask, Routes, json_response

routes = Routes()


@routes.add("GET", "/healthz", ANYONE)
async def health(ask: Ask) -> Response:
    """200 unless the process is past recovery and should be restarted."""
    broken = ask.edge.node.script.broken
    return json_response({"status": "broken" if broken else "ok"}, 503 if broken else 200)


@routes.add("GET", "/readyz", ANYONE)
async def readiness(ask: Ask) -> Response:
    """200 while the node has a confirmed registry and is not shutting down; otherwise 503."""
    ready = ask.edge.ready
    return json_response({"status": "ready" if ready else "not ready"}, 200 if ready else 503)


@routes.add("GET", "/metrics", STAFF, without_redis=True)
async def metrics(ask: Ask) -> Response:
    """This process's metrics, for Prometheus."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


@routes.add(
    "GET", "/v1/admin/doctor", ("operator",), answer=dict[Literal["findings"], list[Finding]], without_redis=True
)
async def doctor(ask: Ask) -> Any:
    """Check Kafka, Redis, the blob store, the roles and the credentials, as this node sees them."""
    return {"findings": await diagnose(ask.edge.broker)}
