"""A gate that has its reviewers' keys, against an honest server and against one that lies."""

import asyncio
import json
import os
import sys
from decimal import Decimal
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from askonce import (
    AlreadyDone,
    AsyncClient,
    Client,
    ConfigurationError,
    NotProven,
    Rejected,
    RunningElsewhere,
)
from askonce.agents.calls import ToolCall
from askonce.agents.tool_gate import NotRun, ToolGate
from askonce.client.contents import content_of
from askonce.protocol.canonical import content_fingerprint
from askonce.protocol.responses import Action
from tests.support.reviewers import cli, keys_file, statement

PLAN = {"type": "diff", "title": "plan", "content": "+ one server"}
ASKED = {"title": "Deploy?", "key": "deploy", "subject": {"build": 42, "replicas": 3}, "context": [PLAN]}
ASKED["editable"] = ["replicas"]
APPROVED = {
    "status": "resolved",
    "state": "approved",
    "verdict": "approved",
    "resolution_option_id": "approve",
}
APPROVED["response"] = {"type": "single_choice", "value": "approve"}


def ask(client, **changes):
    return client.request(**ASKED | changes).action


def lie(proxy, action, state="approved", **changes):
    """Whatever is asked, the server says that this Action approves it."""
    shown = action and msgspec.to_builtins(action) | APPROVED | changes
    status = {"key": "deploy", "attempt": 1, "state": state, "message": "", "downstream_key": "k"}
    answer = json.dumps({"data": status | {"action": shown, "is_claimed": True}}).encode()
    proxy.rewrite = lambda request, *real: (200, answer) if "/gates" in request.path else real


def refusal(client, proxy, **changes):
    with pytest.raises(NotProven) as caught, client.gate(**ASKED | changes, timeout=0):
        pytest.fail("the work ran")
    assert not [one for one in proxy.seen if "execution" in one.path or b"worker_id" in one.body]
    return str(caught.value)


def test_signed_work_runs_once_whatever_the_server_fills_in(pinned, team):
    asked = ASKED | {
        "subject": {"cost": 1.0, "big": 10**30, "tiny": 1e-7, "é": [None, Decimal("2.50")], "replicas": 3},
        "context": [pinned.show(b"+ line\n" * 100, title="plan", room=10), PLAN | {"language": None}],
        "description": None,
        "options": [{"id": "abort", "label": "No", "sort_order": 2}, {"id": "ship", "label": "Ship"}],
        "option_id": "ship",
        "reviewer_emails": [team.ben.email.upper(), team.ana.email],
        "requested_by": " Cy@Example.com",
        "visibility": "restricted",
        "valid_for": 7 * 24 * 3600,
        "on_expire": {"type": "return_expired"},
    }
    action = pinned.request(**asked).action
    assert team.ana.person.decide(msgspec.to_builtins(action), "ship").status_code == 403
    team.ana.decides(action, "ship", amend={"replicas": 5})
    with pinned.gate(**asked) as approval:
        assert (approval.signed_by, approval.subject.pop("replicas")) == ([team.ana.email], 5)
    for attempt in (1, 2):
        with pytest.raises(AlreadyDone), pinned.gate(**asked, attempt=attempt):
            pytest.fail("the work ran twice")


def test_a_no_is_still_a_no(pinned, team):
    team.ana.decides(ask(pinned), "reject")
    with pytest.raises(Rejected), pinned.gate(**ASKED):
        pytest.fail("the work ran")


def test_an_approval_that_nobody_signed_is_refused(pinned, proxy):
    lie(proxy, ask(pinned))
    assert "Nobody signed" in refusal(pinned, proxy)


def test_a_passkey_that_the_operator_added_is_refused(pinned, proxy, team):
    team.operator.decides(ask(pinned))
    assert f"{team.ana.person.id} is not among the reviewers' keys" in refusal(pinned, proxy)


@pytest.mark.parametrize(
    ("forge", "cause"),
    [
        (lambda team, said: team.ana.signature(said, is_verified=False), "User verification is required"),
        (lambda team, said: team.ana.signature(said, origin="https://other.example"), "origin"),
        (lambda team, said: team.ana.signature(said) | {"user_id": team.ben.person.id}, "is said to be"),
        (lambda team, said: team.ana.signature(said) | team.ana.device.get(bytes(48)), "challenge"),
        (lambda team, said: team.ana.signature(said) | {"authenticator_data": "AA"}, "malformed"),
        (lambda team, said: team.ana.signature(said) | {"statement": {"type": "v2"}}, "later version"),
        (
            lambda team, said: (
                team.operator.signature(said) | {"credential_id": team.ana.device.credential_id}
            ),
            "not genuine",
        ),
        (lambda team, said: team.ana.signature(replace(said, action_id="act_2")), "another Action"),
        (lambda team, said: team.ana.signature(replace(said, source_id="src_2")), "another Source"),
        (lambda team, said: team.ana.signature(replace(said, environment="test")), "another environment"),
    ],
)
def test_a_signature_that_is_false_or_for_something_else_is_refused(pinned, proxy, team, forge, cause):
    action = ask(pinned)
    lie(proxy, action, signatures=[forge(team, statement(action))])
    assert cause in refusal(pinned, proxy)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"subject": {"build": 43, "replicas": 3}}, "subject"),
        ({"subject": {"build": 42.0, "replicas": 3}}, "subject"),
        ({"context": [PLAN | {"content": "- the database"}]}, "context"),
        ({"title": "Restart?"}, "title"),
        ({"key": "deploy-again"}, "gate key or attempt"),
        ({"attempt": 2}, "gate key or attempt"),
        ({"editable": []}, "editable"),
    ],
)
def test_the_approval_of_other_work_is_refused_however_it_is_dressed(pinned, proxy, team, other, cause):
    signed = msgspec.convert(team.ana.decides(ask(pinned)), Action)
    lie(proxy, signed)
    assert f"differs in its {cause}" in refusal(pinned, proxy, **other)


def test_a_swapped_subject_is_refused(pinned, proxy, team):
    signed = msgspec.convert(team.ana.decides(ask(pinned)), Action)
    swapped = {"build": 666, "replicas": 3}
    lie(proxy, signed, subject=swapped)
    assert "not what its fingerprint stands for" in refusal(pinned, proxy, subject=swapped)
    fingerprint = content_fingerprint(replace(content_of(signed), subject=swapped))
    lie(proxy, signed, subject=swapped, content_fingerprint=fingerprint)
    assert "signed for other content" in refusal(pinned, proxy, subject=swapped)


def test_an_approval_from_the_test_environment_is_refused(pinned, proxy, team):
    action = replace(ask(pinned), environment="test")
    lie(proxy, action, signatures=[team.ana.signature(statement(action))])
    assert "from the test environment" in refusal(pinned, proxy)


def test_a_rejection_does_not_pass_for_an_approval(pinned, proxy, team):
    rejected = team.ana.decides(ask(pinned), "reject")
    lie(proxy, rejected)
    assert "signed another verdict: rejected" in refusal(pinned, proxy)
    lie(proxy, rejected, verdict="rejected", response=rejected["response"])
    assert "no approval" in refusal(pinned, proxy)


def test_an_amendment_is_only_what_was_signed(pinned, proxy, team):
    amended = team.ana.decides(ask(pinned), amend={"replicas": 5})
    by = amended["amendment"]["by"]
    for subject, original, cause in [
        ({"build": 42, "replicas": 500}, {"replicas": 3}, "other changes to the subject"),
        ({"build": 42, "replicas": 3}, None, "other changes to the subject"),
        ({"build": 42, "replicas": 5}, None, "not what its fingerprint stands for"),
        ({"build": 666, "replicas": 5}, {"build": 42, "replicas": 3}, "'build' was changed"),
        ({"replicas": 5}, {"build": 42, "replicas": 3}, "not the one that was asked"),
    ]:
        lie(proxy, amended, subject=subject, amendment=original and {"by": by, "original": original})
        assert cause in refusal(pinned, proxy)


@pytest.mark.parametrize("mode", [{"mode": "quorum", "required_approvals": 2}, {"mode": "all"}])
def test_two_approvals_take_two_people(pinned, proxy, team, mode):
    two = {"approval_policy": mode, "reviewer_emails": [team.ana.email, team.ben.email]}
    action, honest = ask(pinned, **two), proxy.rewrite
    lie(proxy, action, signatures=[one.signature(statement(action)) for one in (team.ana, team.anas_phone)])
    assert f"2 different people must sign, and only {team.ana.email} did" in refusal(pinned, proxy, **two)
    proxy.rewrite = honest
    team.ben.decides(msgspec.convert(team.ana.decides(action), Action))
    with pinned.gate(**ASKED | two) as approval:
        assert approval.signed_by == [team.ana.email, team.ben.email]


def test_the_files_say_how_many_must_sign_and_for_which_source(pinned, proxy, source, team):
    team.ana.decides(ask(pinned))
    for limit, cause in [
        ({"required_approvals": 2}, "2 different"),
        ({"source_ids": ["src_2"]}, "not among"),
    ]:
        files = [keys_file(Path("ana.json"), team.ana, **limit), keys_file(Path("ben.json"), team.ben)]
        with Client(proxy.url, reviewer_keys=files) as client:
            assert cause in refusal(client, proxy)
    ours = keys_file(Path("ana.json"), team.ana, source_ids=[source.id])
    with Client(reviewer_keys=ours) as client, client.gate(**ASKED) as approval:
        assert approval.signed_by == [team.ana.email]


@pytest.mark.parametrize("state", ["done", "answered"])
def test_no_other_state_gets_round_the_check(pinned, proxy, state):
    lie(proxy, ask(pinned, option_id="approve"), state)
    assert "Nobody signed" in refusal(pinned, proxy, option_id="approve")
    lie(proxy, None, state)
    assert "no longer has the Action" in refusal(pinned, proxy)


def test_a_claim_that_was_never_sent_is_not_believed(pinned, proxy):
    lie(proxy, ask(pinned), "running")
    with pytest.raises(RunningElsewhere), pinned.gate(**ASKED):
        pytest.fail("the work ran")


def test_the_variable_holds_every_way_in(source, team, monkeypatch):
    files = [keys_file(Path(f"{name}.json"), getattr(team, name)) for name in ("ana", "ben")]
    monkeypatch.setenv("ASKONCE_REVIEWER_KEYS", os.pathsep.join(map(str, files)))

    async def refund(signer, cents):
        async with AsyncClient() as client:

            @client.gated("Refund?", key="refund-{cents}", on_wait=signer.decides)
            async def pay(cents):
                return cents

            return await pay(cents)

    assert asyncio.run(refund(team.ben, 1)) == 1
    with pytest.raises(NotProven):
        asyncio.run(refund(team.operator, 2))
    with Client() as client:
        call = ToolCall("refund", {"cents": 3}, ["call-1"])
        with (
            pytest.raises(NotRun, match="not proven"),
            ToolGate(client, on_wait=team.operator.decides).run(call),
        ):
            pytest.fail("the tool ran")
        with pytest.raises(NotProven):
            client.claim(client.status("refund-2").action, worker_id="w")
        with pytest.raises(ConfigurationError, match="only a gate"):
            client.ask("Deploy?")


def test_the_command_and_its_files_are_signed(source, team, proxy):
    def gate(*more):
        options = ["--key", "deploy", "--url", proxy.url, "--reviewer-keys", team.keys, *more]
        return cli("gate", "Deploy?", *options, "--", "sh", "deploy.sh")

    Path("deploy.sh").write_text("#!/bin/sh\ntouch deployed")
    assert gate("--ask-only").exit_code == 0
    with Client() as client:
        signed, honest = team.ana.decides(client.status("deploy").action), proxy.rewrite

    Path("deploy.sh").write_text("#!/bin/sh\ntouch harm")
    lie(proxy, signed, metadata={})
    refused = gate("--json")
    assert (refused.exit_code, json.loads(refused.stdout)["result"]) == (125, "not_proven")
    assert "differs in its subject" in refused.stderr

    Path("deploy.sh").write_text("#!/bin/sh\ntouch deployed")
    proxy.rewrite = honest
    assert f"Approved and signed by {team.ana.email}." in gate().stderr
    assert sorted(os.listdir()) == ["deploy.sh", "deployed"]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: b" \r\n", "is empty"),
        (lambda text: text.encode("utf-16"), "is not UTF-8"),
        (lambda text: text[:-9].encode(), "truncated"),
        (lambda text: (text + text).encode(), "trailing characters"),
        (lambda text: text.replace('"keys"', '"required_aprovals": 2, "keys"').encode(), "required_aprovals"),
        (lambda text: json.dumps(json.loads(text) | {"keys": []}).encode(), "holds no key"),
        (lambda text: text.replace('"public_key": "', '"public_key": "AAAA').encode(), "damaged public key"),
        (lambda text: text.replace('"usr_', '"usr_2').encode(), "is also"),
    ],
)
def test_a_bad_file_of_keys_is_refused_by_cause(team, tmp_path, spoil, cause):
    (path := tmp_path / "more.json").write_bytes(spoil(team.keys.read_text()))
    with pytest.raises(ConfigurationError, match=f"more.json.*{cause}"):
        Client(reviewer_keys=[team.keys, path])


def test_what_is_missing_never_lifts_the_check(team, monkeypatch):
    for given, cause in [("", "is empty"), ([], "is empty"), ("nowhere.json", "cannot be read")]:
        with pytest.raises(ConfigurationError, match=cause):
            Client(reviewer_keys=given)
    monkeypatch.setenv("ASKONCE_REVIEWER_KEYS", "")
    with pytest.raises(ConfigurationError, match="is empty"):
        Client()
    monkeypatch.setitem(sys.modules, "webauthn", None)
    with pytest.raises(ConfigurationError, match=r"install askonce\[passkeys\]"):
        Client(reviewer_keys=team.keys)
