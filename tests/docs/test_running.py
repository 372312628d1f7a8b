"""The examples of the how-tos for those who run the server."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from askonce.server.embedded import EmbeddedServer
from chaos.__main__ import main as chaos
from tests.docs.shell import made, sh
from tests.ops.support import log_entries
from tests.support.examples import ROOT, code_blocks
from tests.support.programs import eventually
from tests.support.receiver import Receiver
from tests.support.server import Caller, ServerProcess, data, http, new_person, new_source


@pytest.fixture(scope="module")
def process(tmp_path_factory):
    """The server that the page on webhooks starts."""
    setting, *command = shlex.split(code_blocks("webhooks.md", "sh")[1])
    assert command == ["askonce", "serve"]
    process = ServerProcess(folder := tmp_path_factory.mktemp("data"), **dict([setting.split("=")]))
    with EmbeddedServer(folder) as server:
        process.live, process.reviewer = (
            new_source(server).at(process.url),
            new_person(server).at(process.url),
        )
    with process:
        yield process


def test_a_private_address_is_allowed(process):
    with Receiver() as receiver:
        data(process.reviewer.decide(process.live.ask(callback_url=receiver.url), "approve"))
        assert receiver.wait_for()[0].json["type"] == "action.resolved"


def test_a_decision_is_logged_as_shown(process):
    shown, action = json.loads(*code_blocks("operations.md", "json")), process.live.ask()
    request_id = process.reviewer.decide(action, "approve").headers["X-Request-Id"]
    [entry] = eventually(lambda: [one for one in log_entries(process) if one.get("request_id") == request_id])
    its_own = {name: entry[name] for name in ("time", "request_id", "ms", "client", "action_id")}
    assert (entry, list(entry)) == (shown | its_own, list(shown))


def test_a_backup_is_restored_and_moved(postgres, tmp_path):
    backup, restore, move = code_blocks("operations.md", "sh")
    with EmbeddedServer(tmp_path / "data") as server:
        source = new_source(server)
        action = source.ask()
        sh(backup.replace("/var/backups/askonce", "."), ASKONCE_DATA="data")
    [saved] = Path().glob("*.backup")
    restore = (
        re.sub(r"\S+\.backup", saved.name, restore).replace("/var/lib/", "").replace("askonce serve\n", "")
    )
    restore = restore.replace("askonce admin resume", "echo y | askonce admin resume")
    sh(restore + re.sub(r"postgresql://\S+", url := postgres.new_database(), move))
    with EmbeddedServer(tmp_path / "askonce-restored", {"ASKONCE_DATABASE_URL": url}) as server:
        assert Caller(server.url, source.secret).read(action)["fingerprint"] == action["fingerprint"]


def test_a_destination_is_added_and_tested(tmp_path):
    adding, allowing = code_blocks("notifications.md", "sh")
    with EmbeddedServer(tmp_path / "data"), Receiver() as ntfy:
        sh(adding.replace("ntfys://ntfy.example.com", f"ntfy://{ntfy.address}"), ASKONCE_DATA="data")
        assert [message.json["topic"] for message in ntfy.received] == ["approvals"]
        assert "mailtos://smtp.example.com" in sh(allowing, ASKONCE_DATA="data")


def test_the_fake_slack_starts():
    python, *arguments = code_blocks("slack.md", "sh")[1].split()
    command = [Path(sys.executable).with_name(python), *arguments, "--port=0"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as fake:
        try:
            assert "#approvals" in http().get(fake.stdout.readline().split()[-1]).text
        finally:
            fake.terminate()


def test_the_fault_runs_take_their_options():
    given = []
    for line in code_blocks("faults.md", "sh")[0].splitlines():
        _, _, module, *options = made(line)
        given.append(chaos.make_context(module, options).params)
    assert [(one["operations"], one["kills"], one["broken"]) for one in given] == [
        (10_000, 10, None),
        (100_000, 50, None),
        (10_000, 10, "forgets-keys"),
    ]
