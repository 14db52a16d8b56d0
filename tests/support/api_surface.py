"""Every operation that the API has, from its own route table, so that a new one is tested by itself."""

import re

from fastapi import FastAPI
from fastapi.routing import APIRoute, iter_route_contexts

from rollboard.backend.server.api.app import create_api


def operations(value="1"):
    """Each as a method and a path, with `value` for every parameter."""
    return sorted(
        (method, re.sub(r"\{[^}]+\}", value, route.path))
        for route in iter_route_contexts(create_api().routes)
        for method in route.methods
    )


def whole_schema():
    """With the internal routes, which the published one leaves out."""

    flat = FastAPI()
    for route in iter_route_contexts(create_api().routes):
        if isinstance(route.original_route, APIRoute):
            flat.add_api_route(route.path, route.endpoint, methods=route.methods, response_model=None)
    return flat.openapi()
