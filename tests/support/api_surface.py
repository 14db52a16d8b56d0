"""Every operation of the API, read from its route table, so that a new route is tested automatically."""

import re

from fastapi import FastAPI
from fastapi.routing import APIRoute, iter_route_contexts

from rollboard.backend.server.api.app import create_api


def operations(value="1"):
    """Return every operation as (method, path), with `value` for each path parameter."""
    return sorted(
        (method, re.sub(r"\{[^}]+\}", value, route.path))
        for route in iter_route_contexts(create_api().routes)
        for method in route.methods
    )


def full_schema():
    """Return the OpenAPI schema with the internal routes, which the published one leaves out."""

    flat = FastAPI()
    for route in iter_route_contexts(create_api().routes):
        if isinstance(route.original_route, APIRoute):
            flat.add_api_route(route.path, route.endpoint, methods=route.methods, response_model=None)
    return flat.openapi()
