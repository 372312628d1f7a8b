"""The examples of the README and the API pages run as written."""

import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import ANY, Mock

import pytest

from askonce import AlreadyDone
from askonce.server.embedded import EmbeddedServer
from tests.docs.shell import made
from tests.support.examples import code_blocks, transcript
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


def test_make_run_starts_the_server():
    """The tutorial's test follows it from there."""
    assert made(*code_blocks(README, "sh")) == [".venv/bin/askonce", "serve"]


def test_the_gate_command_runs_once(source):
    (block,) = code_blocks(README, "console")
    block = block.replace("http://127.0.0.1:8642", source.url).replace("you@example.com", "…")
    script, shown = transcript(block)
    assert shown.fullmatch(approved_meanwhile(source, lambda: shell(f"exec 2>&1\n{script}")))


def test_the_python_gate_runs_once(source):
    code, payments = example(README, "python", "from askonce import"), Mock()
    approved_meanwhile(source, lambda: exec(code, {"payments": payments}))
    with pytest.raises(AlreadyDone):
        exec(code, {"payments": payments})
    payments.refund.assert_called_once_with(order=1841, cents=2500, idempotency_key=ANY)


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
