"""The examples of the README and the API pages run as written, and every link leads somewhere."""

import json
import re
import subprocess
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import ANY, Mock

import pytest
from fastapi.testclient import TestClient

from askonce import AlreadyDone
from askonce.server.embedded import EmbeddedServer
from tests.support.examples import PAGES, code_blocks
from tests.support.programs import require
from tests.support.server import answered_by, http, new_person, new_source

README = "README.md"


@pytest.fixture
def source(tmp_path, monkeypatch):
    with EmbeddedServer(tmp_path / "data") as server:
        source = new_source(server)
        source.reviewer = new_person(server)
        monkeypatch.setenv("ASKONCE_URL", server.url)
        monkeypatch.setenv("ASKONCE_KEY", source.secret)
        monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.chdir(tmp_path)
        yield source


def example(page, language, start):
    return next(block for block in code_blocks(page, language) if block.startswith(start))


def shell(script):
    return subprocess.run(["sh", "-ec", script], check=True, capture_output=True, text=True).stdout


def approved_meanwhile(source, work):
    return answered_by(source.reviewer, source, work, option_id="approve")


def test_the_curl_replays_and_merges(source):
    require("curl", "curl")
    curl = example(README, "sh", "curl").replace("http://127.0.0.1:8642", source.url)
    answers = [json.loads(shell(line))["data"] for line in (curl, curl, curl.replace("run-1", "run-2"))]
    assert [(a["idempotent_replay"], a["occurrence_count"]) for a in answers] == [
        (False, 1),
        (True, 1),
        (False, 2),
    ]


def test_the_gate_command_runs_once(source):
    Path("deploy.sh").write_text("#!/bin/sh\necho deployed\n")
    Path("deploy.sh").chmod(0o755)
    gate = example(README, "sh", "askonce gate")
    assert (approved_meanwhile(source, lambda: shell(gate)), shell(gate)) == ("deployed\n", "")


def test_the_python_gate_runs_once(source):
    code, payments = example(README, "python", "from askonce import"), Mock()
    approved_meanwhile(source, lambda: exec(code, {"payments": payments}))
    with pytest.raises(AlreadyDone):
        exec(code, {"payments": payments})
    payments.refund.assert_called_once_with(order=1841, cents=2500, idempotency_key=ANY)


def test_the_middleware_replays(source):
    exec(example(README, "python", "from fastapi"), names := {"current_user": lambda: SimpleNamespace(id=7)})
    names["private"].post("/orders")(lambda: uuid.uuid4().hex)
    names["app"].include_router(names["private"])
    with TestClient(names["app"], headers={"Idempotency-Key": "1"}) as client:
        first, again = client.post("/orders"), client.post("/orders")
    assert (again.text, again.headers["idempotent-replayed"]) == (first.text, "true")


def test_the_actionbox_line(source):
    line = example("api.md", "sh", "ACTIONBOX_API_URL=https://ask.example.com ")
    line = line.replace("https://ask.example.com", source.url).replace("ask_live_…", source.secret)
    assert "approve" in approved_meanwhile(source, lambda: shell(line))


def test_the_mcp_settings(source):
    settings = example("mcp.md", "json", "{").replace("https://ask.example.com", source.url)
    server = json.loads(settings.replace("ask_live_…", source.secret))["mcpServers"]["askonce"]
    listed = http().post(
        server["url"], headers=server["headers"], json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    )
    assert listed.json()["result"]["tools"][0]["name"] == "ask"


def test_every_link_leads_somewhere():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                    page.name,
                    anchor,
                )
