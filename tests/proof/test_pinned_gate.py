"""A gate that has its reviewers' keys, against an honest server and against one that lies."""

import asyncio
import json
import os
import re
import sys
from decimal import Decimal
from hashlib import sha256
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
from askonce.cli import main
from askonce.client.contents import content_of
from askonce.protocol.canonical import content_fingerprint
from askonce.protocol.interactions import Response
from askonce.protocol.responses import Action
from askonce.protocol.signatures import challenge, response_fingerprint
from tests.support import signing
from tests.support.cli import cli_runner
from tests.support.groups import go_away, new_group, set_policy
from tests.support.reviewers import Reviewer, cli, keys_file, statement
from tests.support.rules import rule, set_rules
from tests.support.server import data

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


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ({"type": "boolean"}, {"value": True}),
        ({"type": "number", "min": 0.5, "step": 0.1}, {"value": 2.0}),
        ({"type": "text"}, {"value": "é\u2028 😀 "}),
        ({"type": "multi_choice", "options": [{"id": x, "label": x} for x in "ab"]}, {"value": ["a", "b"]}),
        ({"type": "form", "fields": [{"type": "rating", "id": "r", "label": "R"}]}, {"values": {"r": 4}}),
    ],
)
def test_any_kind_of_answer_can_be_signed(pinned, team, question, answer):
    blocks = [{"type": "key_value", "items": {"none": None, "é": -0.0}}, {"type": "json", "value": None}]
    asked = {"title": " Go?\r\n", "key": "go", "subject": {}, "context": blocks, "open_url": ""}
    asked["interaction"] = question | {"label": "Go"}
    action, response = (
        msgspec.to_builtins(pinned.request(**asked).action),
        answer | {"type": question["type"]},
    )
    said = signing.statement(action, response=response_fingerprint(Response(**response)))
    data(team.ana.person.decide(action, response=response, signature=team.ana.device.get(challenge(said))))
    with pinned.gate(**asked) as approval:
        assert [approval.answer] == [*answer.values()]


def test_signatures_count_however_the_question_reached_the_signers(embedded, source, team):
    admin, away, stand_in = team.ana.person, Reviewer(embedded), Reviewer(embedded, algorithm="RS256")
    group = new_group(admin, admin, team.ben.person, away.person)
    data(set_policy(admin, source, is_private=True, reviewer_user_ids=[group]))
    data(set_rules(admin, source, rule("two", "true", "ask", reviewers=[group], approvals=2)))
    data(go_away(embedded, away.person, stand_in))
    asked = ASKED | {"approval_policy": {"mode": "all"}, "reviewer_emails": [team.ana.email, team.ben.email]}
    with Client(reviewer_keys=keys_file(Path("keys.json"), team.ana, stand_in)) as client:
        client.cancel(client.request(**asked, dedupe_key="prod").action)
        asked |= {"attempt": 2, "dedupe_key": "prod"}
        action = client.request(**asked).action
        data(admin.act({"id": action.id}, "reassignment", to=[team.ana.email, away.email]))
        team.ana.decides(client.get(action))
        stand_in.decides(client.get(action), amend={"replicas": 5})
        team.ana.decides(client.get(action))
        with client.gate(**asked, timeout=0) as approval:
            assert (approval.signed_by, approval.subject["replicas"]) == ([stand_in.email, team.ana.email], 5)


def test_a_no_is_still_a_no(pinned, team):
    team.ana.decides(ask(pinned), "reject")
    with pytest.raises(Rejected), pinned.gate(**ASKED):
        pytest.fail("the work ran")


def test_an_approval_that_nobody_signed_is_refused(pinned, proxy):
    lie(proxy, ask(pinned))
    assert "Nobody signed" in refusal(pinned, proxy)


def test_a_passkey_that_the_operator_added_is_refused(pinned, proxy, team):
    team.operator.decides(ask(pinned))
    assert f"{team.ana.email} is not among the reviewers' keys" in refusal(pinned, proxy)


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
def test_two_approvals_take_two_people(pinned, proxy, source, team, mode):
    two = {"approval_policy": mode, "reviewer_emails": [team.ana.email, team.ben.email]}
    two["requested_by"] = team.ben.email
    data(set_policy(team.ana.person, source, requester_may_approve=True))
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
    with pytest.raises(NotProven):
        ask(pinned, option_id="approve")


def test_done_needs_its_action_even_where_nothing_would_run(pinned, proxy, team):
    lie(proxy, None, "done")
    assert re.search("an earlier run did the work.*no longer has the Action", refusal(pinned, proxy))
    options = ["--ask-only", "--key", "deploy", "--url", proxy.url, "--reviewer-keys", team.keys]
    assert cli("gate", "Deploy?", *options, "--", "true").exit_code == 125


def test_the_server_does_not_choose_the_downstream_key(pinned, proxy, team):
    lie(proxy, team.ana.decides(ask(pinned)))
    assert "downstream key" in refusal(pinned, proxy)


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
        signed = client.status("refund-1").action
        for asking in (lambda: client.ask("Go?"), lambda: client.wait(signed)):
            with pytest.raises(ConfigurationError, match="only a gate"):
                asking()
        with pytest.raises(ConfigurationError, match="only a gate"):
            client.claim(signed, worker_id="w")


def test_the_hook_allows_only_what_was_signed(source, team, tmp_path):
    def hook(call_id, reviewer):
        call = ToolCall("Bash", {"command": "rm é"}, ["session", call_id], "session")
        with Client(reviewer_keys=team.keys) as client:
            asked = ToolGate(client, pause_after=0, editable={"Bash": ["command"]}).check(call).action
        reviewer.decides(asked, amend={"command": "ls é"})
        event = {"hook_event_name": "PreToolUse", "session_id": "session", "tool_use_id": call_id}
        event |= {"tool_name": call.name, "tool_input": call.arguments}
        words = ["hook", "--reviewer-keys", str(team.keys), "--editable", "Bash.command"]
        return cli_runner().invoke(main, words, json.dumps(event), {"XDG_CACHE_HOME": str(tmp_path)})

    signed, forged = hook("1", team.ana), hook("2", team.operator)
    assert json.loads(signed.stdout)["hookSpecificOutput"]["updatedInput"] == {"command": "ls é"}
    assert (forged.exit_code, forged.stdout, "not proven" in forged.stderr) == (2, "", True)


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


def test_the_server_cannot_excuse_a_script_that_changes_during_the_wait(source, team, proxy):
    words = ["gate", "Deploy?", "--key", "deploy", "--url", proxy.url, "--reviewer-keys", team.keys]
    script, harm = Path("deploy.sh"), b"#!/bin/sh\ntouch harm"
    script.write_text("#!/bin/sh\n")
    cli(*words, "--ask-only", "--", "sh", script)
    with Client() as client:
        team.ana.decides(client.status("deploy").action)

    def excuse(request, status, body):
        script.write_bytes(harm)
        answer = json.loads(body)
        if "/gates" in request.path:
            digests = {"deploy.sh": f"sha256:{sha256(harm).hexdigest()}"}
            answer["data"]["action"]["metadata"]["command_files"] = digests
        return status, json.dumps(answer).encode()

    proxy.rewrite = excuse
    assert (cli(*words, "--", "sh", script).exit_code, os.listdir()) == (125, ["deploy.sh"])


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
