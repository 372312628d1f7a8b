"""The guide's complete examples run, and the reference leaves nothing out."""

import re

import pytest
from starlette.testclient import TestClient

from askonce.cli.proxy import proxy
from askonce.idempotency import KeyOutcome
from askonce.idempotency.http.markers import MARKERS
from askonce.idempotency.http.settings import Options
from tests.support.examples import manual

GUIDE = manual("layer.md")


@pytest.mark.parametrize(
    "example",
    re.findall(r"```python\n(from (?:fastapi|flask|dataclasses) .*?)```", GUIDE, re.DOTALL),
    ids=len,
)
def test_an_example_protects_its_application(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(example, names := {"__name__": __name__})
    if app := names.get("app"):
        runs = []
        names.get("private", app).post("/orders")(lambda: runs.append(1) or {})
        if "private" in names:
            app.include_router(names["private"])
        client = app.test_client() if "Flask" in names else TestClient(app)
        headers = {"x-api-key": "demo", "Idempotency-Key": "order-1"}
        assert ([client.post("/orders", headers=headers).status_code for _ in "12"], runs) == (
            [200, 200],
            [1],
        )
    assert (tmp_path / "keys.db").exists()


def test_everything_is_documented():
    text = GUIDE + manual("layer-reference.md") + manual("proxy.md")
    names = [*Options.__annotations__, *MARKERS, *KeyOutcome, *(option.opts[0] for option in proxy.params)]
    assert [name for name in names if f"{name}`" not in text] == []
