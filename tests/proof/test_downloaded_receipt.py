"""An auditor takes the proof of a decision from its page."""

from pathlib import Path

from askonce import Client
from tests.support.pages import Visitor, text_of
from tests.support.reviewers import cli
from tests.support.server import new_person


def test_the_pages_receipt_verifies_offline(embedded, source, team):
    asked = {"subject": {"build": 42, "folder": "api"}, "editable": ["build"], "require_passkey": True}
    with Client() as client:
        action = client.request("Deploy?", key="d", metadata={"folder": "api", "runner": 7}, **asked).action
    auditor, path = Visitor(embedded, new_person(embedded, is_auditor=True)), f"/actions/{action.id}"
    assert auditor.get(f"{path}/receipt").status_code == 404
    team.ana.decides(action, amend={"build": 43})

    page = auditor.get(path)
    assert f'href="{path}/receipt"' in page.text
    assert (text_of(page).count("folder"), text_of(page).count("runner")) == (1, 1)
    Path("saved.json").write_bytes(auditor.get(f"{path}/receipt").content)
    result = cli("receipt", "verify", "saved.json", "--reviewer-keys", team.keys, "--gate", "d")
    assert (result.exit_code, result.output.splitlines()[0]) == (0, f"Approved by {team.ana.email}.")


def test_a_restricted_actions_receipt_is_for_its_reviewers(embedded, source, team):
    with Client() as client:
        only_ana = {"visibility": "restricted", "reviewer_emails": [team.ana.email]}
        action = client.request("Deploy?", key="d", **only_ana).action
    path = f"/actions/{team.ana.decides(action)['id']}/receipt"
    assert Visitor(embedded, team.ana.person).get(path).status_code == 200
    assert Visitor(embedded, new_person(embedded)).get(path).status_code == 404
