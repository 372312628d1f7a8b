"""The OpenAPI document and the API page say what the server does."""

import re

from askonce.protocol.errors import Code
from askonce.protocol.requests import CreateAction
from tests.support.examples import PAGES, manual
from tests.support.server import http

PAGE = manual("api.md")


def test_the_document_and_the_server_agree_on_each_route_of_the_manual(server):
    described = {name for name, _ in operations(server)}
    whole = "".join(page.read_text() for page in PAGES if page.name != "architecture.md")
    named = set(re.findall(r"`([A-Z]+ /v1/[\w/{}-]+)", re.sub(r"{\w+}", "{}", whole)))
    assert len(named) > 25
    assert named <= described

    for name, operation in operations(server):
        method, path = name.replace("{}", "unknown").split()
        answer = http().request(method, server.url + path)
        assert answer.status_code == (401 if "security" in operation else 404 if "{}" in name else 200), name


def operations(server):
    paths = http().get(f"{server.url}/openapi.json").json()["paths"]
    return [
        (f"{method.upper()} {re.sub(r'{.*?}', '{}', path)}", operation)
        for path, methods in paths.items()
        for method, operation in methods.items()
    ]


def test_the_document_has_the_limits_and_the_headers(server):
    document = http().get(f"{server.url}/openapi.json").json()
    assert document["openapi"] == "3.1.0"
    assert document["components"]["schemas"]["CreateAction"]["properties"]["title"]["maxLength"] == 500

    def parameters(path):
        return [parameter["name"] for parameter in document["paths"][path]["post"]["parameters"]]

    assert parameters("/v1/actions") == ["Idempotency-Key", "Idempotency-Key-TTL"]
    assert parameters("/v1/actions/{action_id}/execution") == ["action_id"]


def test_the_page_names_every_error_code_and_create_field():
    names = {*Code, *CreateAction.__struct_fields__}
    assert [name for name in names if f"`{name}`" not in PAGE] == []
