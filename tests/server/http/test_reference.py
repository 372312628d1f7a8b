"""The OpenAPI document and the API page say what the server does."""

from pathlib import Path

from askonce.protocol.errors import Code
from askonce.protocol.requests import CreateAction
from askonce.server.http.table import ROUTES
from tests.support.server import http

PAGE = (Path(__file__).parents[3] / "docs" / "api.md").read_text()


def test_the_openapi_document_has_every_route_with_its_types_and_headers(server):
    document = http().get(f"{server.url}/openapi.json").json()
    described = {(method.upper(), path) for path, methods in document["paths"].items() for method in methods}
    assert (document["openapi"], described) == ("3.1.0", {(route.method, route.path) for route in ROUTES})
    assert document["components"]["schemas"]["CreateAction"]["properties"]["title"]["maxLength"] == 500

    def parameters(path):
        return [parameter["name"] for parameter in document["paths"][path]["post"]["parameters"]]

    assert parameters("/v1/actions") == ["Idempotency-Key", "Idempotency-Key-TTL"]
    assert parameters("/v1/actions/{action_id}/execution") == ["action_id"]


def test_the_page_names_every_error_code_and_create_field():
    names = {*Code, *CreateAction.__struct_fields__} - {"controls", "context_request_mode"}
    assert [name for name in names if f"`{name}`" not in PAGE] == []
