"""The JSON API: a table of routes, each naming an operation, that also yields the OpenAPI document."""
