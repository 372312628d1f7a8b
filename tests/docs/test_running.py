"""The examples of the how-tos for those who run the server."""

import re
from pathlib import Path

from askonce.server.embedded import EmbeddedServer
from tests.docs.shell import sh
from tests.support.examples import code_blocks
from tests.support.receiver import Receiver
from tests.support.server import Caller, new_source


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
