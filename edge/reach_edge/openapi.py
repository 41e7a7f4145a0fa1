"""The OpenAPI description, made from the route declarations."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from agent_reach.wire import CallView
from reach_core.model.changes import Manifest
from reach_edge.routing import Route

REFERENCE = "#/components/schemas/{name}"


def describe(routes: Sequence[Route]) -> dict[str, Any]:
    kinds = list({kind: None for route in routes for kind in (route.body, route.query, route.answer, CallView) if kind})
    found, components = msgspec.json.schema_components(kinds, ref_template=REFERENCE)
    schemas = dict(zip(kinds, found, strict=True))
    manifest = Manifest.model_json_schema(ref_template=REFERENCE.replace("name", "model"))
    components |= manifest.pop("$defs") | {"Manifest": manifest}
    paths: dict[str, Any] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas, components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Agent-Reach", "version": version("agent-reach")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(route: Route, schemas: dict[Any, Any], components: dict[str, Any]) -> dict[str, Any]:
    def content(kind: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": schemas[kind]}}} if kind else {}

    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"\{(\w+)\}", route.path)
    ]
    if route.query:
        query = components[route.query.__name__]
        required = () if route.reads_own_input else query.get("required", ())
        parameters += [
            {"name": name, "in": "query", "required": name in required, "schema": schema}
            for name, schema in query["properties"].items()
        ]
    return {
        "operationId": f"{route.handler.__module__.rpartition('.')[2]}_{route.handler.__name__}",
        "summary": route.handler.__doc__,
        "description": f"Roles: {', '.join(route.roles)}." if route.roles else "Needs no key.",
        "security": [{"key": []}] if route.roles else [],
        "parameters": parameters,
        **({"requestBody": {"required": True, **content(route.body)}} if route.body else {}),
        "responses": {
            "2XX": {"description": "Done, or accepted.", **content(route.answer)},
            "default": {"description": "An error from the catalogue.", **content(CallView)},
        },
    }
