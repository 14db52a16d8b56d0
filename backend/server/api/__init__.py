"""The runner's HTTP interface: the FastAPI app, its routes, and the servers that host it.

Routes only translate between HTTP and `service.Runner`. A public route's function name becomes its OpenAPI
operation id, and a docstring would become its description.
"""
