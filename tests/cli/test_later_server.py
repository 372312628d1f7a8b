"""The commands against a server that sends what they have never seen."""

import json
from hashlib import sha256
from pathlib import Path

import msgspec
import pytest

from askonce.protocol.canonical import canonical_json
from tests.support import later


@pytest.fixture
def cli(cli, proxy, monkeypatch):
    monkeypatch.setenv("ASKONCE_URL", proxy.url)
    return cli


def with_content(action, **changes):
    """The changes to an Action that a server would make for this content, its fingerprint among them."""
    content = {"title": action.title, "interaction": msgspec.to_builtins(action.interaction)} | changes
    return changes | {"content_fingerprint": f"sha256:{sha256(canonical_json(content)).hexdigest()}"}


def serve_exactly(proxy, changes):
    def rewrite(request, status, body):
        answer = json.loads(body)
        return status, json.dumps({"data": answer["data"] | changes}).encode()

    proxy.rewrite = rewrite


def test_additions_are_shown_as_they_were_sent(box, cli, proxy):
    action = box.client.create("Ship?")
    later.serve(proxy, later.ADDITIONS | {"interaction": later.SLIDER, "environment": "staging"})
    shown = cli("get", action.id, "--events").stdout
    for text in (
        "critical",
        "The plan",
        "sha256:4f1c",
        "/runs/1",
        "grave",
        "escalate",
        "slider",
        "(staging)",
    ):
        assert text in shown
    assert json.loads(cli("get", action.id, "--json").stdout)["context"][0]["digest"] == "sha256:4f1c"
    assert "critical" in cli("list").stdout
    assert cli("doctor").exit_code == 0


def test_an_unknown_state_runs_nothing_and_is_listed_by_its_name(box, cli, proxy):
    box.reviewer.approves()
    later.serve(proxy, later.UNKNOWN_STATE)
    gated = cli("gate", "Ship?", "--key", "ship", "--json", "--", "touch", "ran")
    assert (gated.exit_code, json.loads(gated.stdout)["result"]) == (125, "not_understood")
    waited = cli("wait", box.actions()[0].id)
    assert (waited.exit_code, waited.stdout, Path("ran").exists()) == (125, "", False)
    assert cli("list").stdout.splitlines()[1].split()[1] == "vetoed"


def test_a_wait_that_cannot_read_its_answer_says_what_is_wrong(box, cli, proxy):
    later.answer_polls(proxy, *later.UNREADABLE[0])
    waited = cli("wait", box.client.create("Ship?").id)
    assert (waited.exit_code, "`$.data.status` is missing" in waited.stderr) == (125, True)


def test_a_person_decides_on_a_new_kind_of_block_having_seen_it(box, cli, proxy):
    action = box.client.create("Ship?", options=["approve"])
    serve_exactly(proxy, with_content(action, context=[later.RECORDING]))
    decided = cli("decide", action.id, "approve", key=box.token, input="y\n")
    assert (decided.exit_code, "sha256:4f1c" in decided.stderr) == (0, True)
    assert box.client.get(action).status == "resolved"


@pytest.mark.parametrize(
    "changes",
    [
        {"also_deletes": "the backups"},
        {"context": [{"type": "logs", "content": "ok", "truncated": True}]},
        {"interaction": later.SLIDER},
        {"interaction": {"type": "form", "label": "Settings", "fields": [later.SLIDER | {"id": "n"}]}},
    ],
    ids=["field", "nested field", "question", "form field"],
)
def test_nobody_decides_what_cannot_be_shown_or_answered(box, cli, proxy, changes):
    action = box.client.create("Ship?", options=["approve"])
    serve_exactly(proxy, with_content(action, **changes))
    assert ("cannot show" in cli("get", action.id).stdout) == ("interaction" not in changes)
    refused = cli("decide", action.id, "approve", "--fingerprint", action.fingerprint, key=box.token)
    assert (refused.exit_code, action.review_url in refused.stderr) == (1, True)
    assert not proxy.requests("POST")
