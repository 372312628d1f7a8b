"""Receipts and exports, checked with no server. The forger has the server's own signing key."""

import json
import re
import shlex
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from askonce import Client, ConfigurationError, InvalidReceipt, verify_receipt
from askonce.protocol.canonical import content_fingerprint
from askonce.protocol.content import Content
from askonce.protocol.receipts import KEY_SET_PATH, Receipt
from askonce.protocol.responses import Action
from tests.support.examples import code_blocks
from tests.support.reviewers import Reviewer, cli, keys_file
from tests.support.server import new_source

ASKED = {"subject": {"build": 42, "replicas": 3}, "editable": ["replicas"], "require_passkey": True}
ANYTHING = {"allow_rejection": True, "allow_machine": True}


@pytest.fixture(scope="module")
def saved(embedded, team, tmp_path_factory):
    path, key = tmp_path_factory.mktemp("saved") / "proof.json", new_source(embedded).secret
    with Client(embedded.url, key) as client:
        asked = client.request("Deploy?", key="deploy", description="To production", **ASKED).action
    team.ana.decides(asked, amend={"replicas": 5})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ASKONCE_KEY", key)
        assert cli("receipt", "save", asked.id, "--to", path, "--url", embedded.url).exit_code == 0
    return json.loads(path.read_text())


def verify(file, *options):
    Path("proof.json").write_text(json.dumps(file))
    return cli("receipt", "verify", "proof.json", *options)


def test_a_saved_receipt_says_who_approved_what(saved, team, source):
    Path("windows.json").write_bytes(team.keys.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    result = verify(saved, "--reviewer-keys", "windows.json", "--gate", "deploy")
    assert result.exit_code == 0
    assert result.stdout.splitlines()[:4] == [
        f"Approved by {team.ana.email}.",
        "Title         Deploy?",
        'Subject       {"build": 42, "replicas": 5}',
        'Amended from  {"replicas": 3}',
    ]
    assert "the server's word" in verify(saved, "--keys", "proof.json").stdout
    assert verify(saved).exit_code == 2
    for other in [["--gate", "other"], ["--action", "act_1"], ["--environment", "test"]]:
        assert verify(saved, "--reviewer-keys", team.keys, *other).exit_code == 1
    edited = saved | {"content": saved["content"] | {"note": "Read by the board"}}
    assert "not what the receipt's fingerprint stands for" in verify(edited, "--keys", "proof.json").stdout


def test_a_rejection_and_an_unsigned_approval(source, team):
    with Client() as client:
        team.ben.decides(client.request("Deploy?", key="no", **ASKED).action, "reject")
        team.ben.person.decide(msgspec.to_builtins(client.request("Deploy?", key="token").action), "approve")
        team.ben.person.decide(
            msgspec.to_builtins(client.request("Deploy?", key="plain", **ASKED).action), "reject"
        )
    no, token, plain = (
        cli("receipt", "save", "--key", key).stdout.strip() for key in ("no", "token", "plain")
    )
    result = cli("receipt", "verify", plain, "--reviewer-keys", team.keys)
    assert (result.exit_code, "the server's word" in result.stdout) == (3, True)
    result = cli("receipt", "verify", no, "--reviewer-keys", team.keys)
    assert (result.exit_code, result.stdout.splitlines()[0]) == (3, f"Rejected by {team.ben.email}.")
    result = cli("receipt", "verify", token, "--reviewer-keys", team.keys, "--json")
    assert (result.exit_code, json.loads(result.stdout)["result"]) == (1, "invalid")
    Path("bare.txt").write_text(json.loads(Path(token).read_text())["receipt"] + "\n")
    result = cli("receipt", "verify", "bare.txt", "--keys", no)
    assert (result.exit_code, f"{team.ben.email}: token" in result.stdout) == (0, True)


def test_a_forged_receipt_passes_with_the_servers_keys_and_not_with_the_reviewers(saved, team):
    claims = verify_receipt(saved["receipt"], saved)
    content = saved["content"] | {"subject": {"build": 666, "replicas": 3}}
    subject = {"build": 666, "replicas": 5}
    fingerprint = content_fingerprint(msgspec.convert(content, Content))
    forged = team.server_key.sign(replace(claims, subject=subject, content_fingerprint=fingerprint))
    assert verify_receipt(forged, saved, content=content, subject=subject)
    with pytest.raises(InvalidReceipt, match="signed for other content"):
        verify_receipt(forged, saved, content=content, reviewer_keys=team.keys)
    with pytest.raises(ConfigurationError, match="content"):
        verify_receipt(forged, saved, reviewer_keys=team.keys)

    renamed = team.server_key.sign(replace(claims, resolved_by_name="chief@example.com"))
    checked = verify_receipt(renamed, saved, content=saved["content"], reviewer_keys=team.keys)
    assert checked.resolved_by_name == team.ana.email


SIGNED = ["action_id", "source_id", "environment", "content_fingerprint", "subject", "gate", "option_id"]
SIGNED += ["response", "verdict", "approved", "rejected", "resolved_by_type", "signatures"]


def leaves(value):
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(item) if isinstance(item, dict | list) else [(value, name)]


@given(drawn=st.data())
def test_any_change_to_what_is_signed_is_refused(saved, team, drawn):
    claims = json.loads(msgspec.json.encode(verify_receipt(saved["receipt"], saved)))
    content = json.loads(json.dumps(saved["content"]))
    signed = {name: claims[name] for name in SIGNED}
    places = [*leaves(signed), *leaves(content), *leaves(claims["amendment"]["original"])]
    holder, name = places[drawn.draw(st.integers(0, len(places) - 1))]
    if isinstance(was := holder[name], str):
        at = drawn.draw(st.integers(0, max(len(was) - 2, 0)))  # base64's last character has spare bits.
        holder[name] = was[:at] + drawn.draw(st.sampled_from("aZ0").filter(was[at].__ne__)) + was[at + 1 :]
    else:
        holder[name] = not was if isinstance(was, bool) else (was or 0) + drawn.draw(st.integers(1, 9))
    if content != saved["content"] and drawn.draw(st.booleans()):
        signed["content_fingerprint"] = content_fingerprint(content)
    forged = team.server_key.sign(Receipt(**claims | signed))
    with pytest.raises(InvalidReceipt):
        verify_receipt(forged, saved, content=content, reviewer_keys=team.keys, **ANYTHING)


def test_a_receipt_cannot_call_a_no_approved_or_one_vote_all(source, team):
    with Client() as client:
        no, keys = client.request("Deploy?", key="no", **ASKED).action, client.receipt_keys()
        two = {"approval_policy": {"mode": "all"}, "reviewer_emails": [team.ana.email, team.ben.email]}
        vote = client.request("Deploy?", key="all", **ASKED, **two).action
        for action, answer, reviewer in [(no, "reject", team.ana), (vote, "approve", team.ana)]:
            reviewer.decides(action, answer)
        team.ben.decides(client.get(vote))
        for action, forge, cause in [
            (
                client.get(no),
                lambda claims: replace(claims, approved=True),
                "not what the signed answer means",
            ),
            (
                client.get(vote),
                lambda claims: replace(claims, signatures=claims.signatures[:1]),
                "2 different",
            ),
        ]:
            checks = {"content": action, "reviewer_keys": team.keys, **ANYTHING}
            forged = team.server_key.sign(forge(verify_receipt(action.receipt, keys, **checks)))
            with pytest.raises(InvalidReceipt, match=cause):
                verify_receipt(forged, keys, **checks)


def test_an_export_is_held_to_the_reviewers_keys(source, team):
    def audit(keys=None, **scope):
        admin = team.ana.person
        Path("export.jsonl").write_bytes(admin.get("/v1/admin/audit", source_id=source.id, **scope).content)
        Path("keys.json").write_bytes(admin.get(KEY_SET_PATH).content)
        options = ["--keys", "keys.json", *(["--reviewer-keys", keys] if keys else [])]
        return cli("audit", "verify", "export.jsonl", *options)

    with Client() as client:
        two = {"approval_policy": {"mode": "all"}, "reviewer_emails": [team.ana.email, team.ben.email]}
        for answer in ("approve", "reject"):
            voted = team.ana.decides(client.request("Deploy?", key=answer, **ASKED, **two).action)
            team.ben.decides(msgspec.convert(voted, Action), answer)
        team.ana.decides(client.request("Deploy?", key="amended", **ASKED).action, amend={"replicas": 5})
        unsigned = client.request("Deploy?", key="token").action
        team.ben.person.decide(msgspec.to_builtins(unsigned), "approve")
        team.ben.person.decide(msgspec.to_builtins(client.create("A notice", require_passkey=True)))
        with Client(key=source.test.secret) as tester:
            tester.decide(tester.request("Deploy?", key="test", allow_test=True, **ASKED).action, "approve")
        assert audit(team.keys, environment="test").exit_code == 0
        result = audit(team.keys)
        assert result.exit_code == 0, result.output
        assert re.search(r"signatures prove: 3\.\n.*server's word: 1\.", result.stdout)
        strict = audit(keys_file(Path("strict.json"), team.ana, team.ben, source_ids=[source.id]))
        assert (strict.exit_code, re.findall(r"act_\w+", strict.stdout)) == (1, [unsigned.id])

        forged = team.operator.decides(client.request("Deploy?", key="forged", **ASKED).action)
    assert audit().exit_code == 0
    result = audit(team.keys)
    assert (result.exit_code, re.findall(r"act_\w+", result.stdout)) == (1, [forged["id"]])


def test_the_examples_of_the_page(embedded, source, team, monkeypatch, capsys):
    ana = Reviewer(embedded)
    collect, gate, check = (
        [shlex.split(line.replace("ana@example.com", ana.email))[1:] for line in block.splitlines()]
        for block in code_blocks("proof.md", "sh")
    )
    with monkeypatch.context() as as_admin:
        as_admin.setenv("ASKONCE_DATA", str(embedded.service.settings.data))
        as_admin.setenv("ASKONCE_PUBLIC_URL", embedded.url)
        as_admin.delenv("ASKONCE_KEY")
        as_admin.delenv("ASKONCE_URL")
        *words, _, name = [source.name if word == "deploys" else word for word in collect[0]]
        Path(name).write_text(cli(*words).stdout)
    Path("deploy.sh").write_text("#!/bin/sh\n")
    Path("deploy.sh").chmod(0o755)
    with Client(reviewer_keys=name) as client:
        assert cli("gate", "--ask-only", *gate[0][1:]).exit_code == 0
        ana.decides(client.status("deploy-42").action)
        ana.decides(client.request("Refund order 1841?", key="refund-1841", subject={"cents": 2500}).action)
    *_, verified = results = [cli(*words) for words in gate + check]
    assert [one.exit_code for one in results] == [0, 0, 0]
    shown = code_blocks("proof.md", "text")[0].replace("ana@example.com", ana.email)
    assert re.fullmatch(re.escape(shown).replace("…", ".+"), verified.stdout), verified.stdout
    exec(code_blocks("proof.md", "python")[0], {})
    assert capsys.readouterr().out == f"['{ana.email}'] {{'cents': 2500}}\n"
