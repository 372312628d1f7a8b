"""An export proves itself, whether the file or the database was tampered with."""

import asyncio
import gzip
import json
import logging
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from askonce.cli import main
from askonce.client import audit
from askonce.client.audit import verify_export
from askonce.protocol import chain
from askonce.protocol.admin import AuditEntry
from askonce.protocol.chain import Checkpoint
from askonce.protocol.receipts import KEY_SET_PATH, KeySet
from askonce.server.core import retention, unsealed
from askonce.server.embedded import EmbeddedServer
from askonce.server.features.actions.rules.state import Change
from askonce.server.features.actions.store import actions
from askonce.server.features.audit import checkpoints, proof, sealing
from askonce.server.features.audit.rules import csv_header
from askonce.server.features.audit.sealing import seal_all
from tests.support.accounts import write
from tests.support.cli import cli_runner
from tests.support.examples import code_blocks
from tests.support.receiver import Receiver
from tests.support.rules import SMALL, refund, rule, set_rules
from tests.support.server import data, new_person, new_source

DAY = 24 * 3600


def deploy(source, person, plan):
    action = source.ask(
        title="Deploy é", subject={"plan": plan, "cost": 1.0, "big": 10**30}, dedupe_key="prod"
    )
    data(person.decide(action, "approve", reason="Fine\u2028"))
    data(source.claim(action))
    data(source.report(action, worker_id="worker-1"))
    return action["id"]


def with_record(server):
    source, admin = new_source(server), new_person(server, is_admin=True)
    source.ask(title="Replaced", dedupe_key="prod")
    source.test.ask()
    ids = [deploy(source, admin, plan) for plan in ("plan-one", "plan-two")]

    def export(**query):
        return admin.get("/v1/admin/audit", **query).content.splitlines()

    def verify(lines=None, kept=None, retention_days=None, **query):
        keys = msgspec.json.decode(admin.get(KEY_SET_PATH).content, type=KeySet)
        return verify_export(
            lines or export(**query), keys, kept and Checkpoint.all_in(kept), None, retention_days
        )

    def tamper(sql, *values):
        server.service.database.transact(lambda tx: tx.execute(sql, *values))

    def checkpoint():
        return data(admin.get("/v1/admin/audit/chain"))["checkpoint"]

    checkpoint()
    return SimpleNamespace(**locals())


@pytest.fixture
def kept(empty_server):
    return with_record(empty_server)


def event(action_id, number):
    return f"evt_{action_id[4:]}_{number}"


def test_an_edited_approver_or_plan_and_a_deleted_deploy_are_named(kept):
    assert kept.verify().faults == []
    first, second = kept.ids
    kept.tamper(
        "UPDATE events SET event = replace(event, ?, 'mallory@example.com') WHERE action_id = ?",
        kept.admin.email,
        first,
    )
    [fault] = kept.verify().faults
    assert fault.startswith(event(first, 3))
    assert fault.endswith("was changed.")
    kept.tamper("UPDATE actions SET content = replace(content, 'plan-one', 'plan-evil')")
    assert len(kept.verify().faults) == 4
    kept.tamper("DELETE FROM events WHERE action_id = ?", second)
    kept.tamper("DELETE FROM actions WHERE id = ?", second)
    removed = [one.split(",")[0] for one in kept.verify().faults if one.endswith("was removed.")]
    assert sorted(removed) == [event(second, number) for number in range(1, 5)]


@pytest.mark.parametrize("answer", [None, "reject", "closed by its Source"])
def test_work_on_an_approval_that_was_only_written_into_the_database_is_named(kept, answer):
    approved, action = data(kept.admin.decide(kept.source.ask(), "approve")), kept.source.ask()
    if answer == "reject":
        data(kept.admin.decide(action, answer))
    elif answer:
        data(kept.source.post(f"/v1/actions/{action['id']}/resolve", {}))

    def forge(tx):
        own, closing = actions.get(tx, action["id"]), actions.get(tx, approved["id"]).closing
        forged = replace(
            own, status="resolved", closing=replace(closing, receipt=own.closing and own.closing.receipt)
        )
        actions.save(tx, [Change(own, forged, event=None)])

    kept.server.service.database.transact(forge)
    data(kept.source.claim(action), 201)
    [fault] = kept.verify().faults
    assert action["id"][4:] in fault
    assert fault.endswith("no approval on the record.")


def test_work_on_any_real_approval_raises_no_alarm(kept):
    source, admin = kept.source, kept.admin
    data(
        set_rules(
            admin,
            source,
            rule("ruled", 'title == "Ruled"', "approve"),
            rule("rest", "true", "ask", grants=True),
        )
    )
    giving = data(admin.decide(source.ask(decision_class="test"), "approve", grant_seconds=60))
    played = data(source.test.decide(source.test.ask(), "approve"))
    answered = data(
        admin.decide(source.ask(options=[{"id": one, "label": one} for one in ("eu", "us")]), "eu")
    )
    editable = source.ask(subject={"cents": 9}, editable=["cents"])
    amended = data(admin.decide(editable, "approve", amend={"cents": 5}))
    for action in (giving, source.ask(decision_class="test"), source.ask(title="Ruled")):
        data(source.claim(action), 201)
    data(source.test.claim(played), 201)
    data(source.claim(answered, option_id="eu"), 201)
    data(source.claim(amended, fingerprint=amended["fingerprint"]), 201)
    assert kept.verify().faults == kept.verify(environment="test").faults == []


def test_a_range_may_begin_between_an_approval_and_its_claim(kept):
    approved = data(kept.admin.decide(kept.source.ask(), "approve"))
    kept.server.advance_clock(1)
    since = kept.source.ask()["created_at"]
    data(kept.source.claim(approved), 201)
    assert kept.verify(since=since).faults == []


def test_someone_with_only_the_database_cannot_get_anything_sealed(kept):
    kept.tamper(
        "INSERT INTO admin_log SELECT id || 'x', created_at_ms, actor, 'forged', data FROM admin_log LIMIT 1"
    )
    kept.tamper(
        "INSERT INTO unsealed VALUES ('lnk_x', 'forged', 0, 0, 1, ?)", f"{kept.ids[0]} 0 - - retired\n"
    )
    kept.tamper("DELETE FROM events WHERE action_id = ? AND sequence = 5", kept.ids[0])
    assert [one.split()[-1] for one in kept.verify().faults] == ["added.", "removed."]


def test_a_chain_that_was_hashed_anew_is_not_vouched_for(kept):
    last = "(SELECT max(number) FROM chain)"
    kept.tamper(
        f"UPDATE chain SET block = replace(block, ?, ?) WHERE number = {last}", 'at_ms":1', 'at_ms":2'
    )
    assert any("found the chain altered" in one for one in kept.verify().faults)


def test_a_checkpoint_shows_a_rewrite_by_the_holder_of_the_secret_key(kept):
    before = f"2027-01-01 INFO The audit log so far: {kept.checkpoint()}"
    deploy(kept.source, kept.admin, "plan-three")
    assert kept.verify(kept=before).faults == []
    service = kept.server.service

    def rewrite(tx):
        tx.execute("DELETE FROM events WHERE action_id = ?", kept.ids[0])
        tx.execute("DELETE FROM chain")
        sealing.begin(tx, service.vault)

    service.database.transact(rewrite)
    unaided = kept.verify()
    assert unaided.faults == []
    assert any("secret key" in note for note in unaided.notes)
    assert "since the checkpoint" in kept.verify(kept=before).faults[0]
    [old] = data(write(kept.admin, "POST", "receipt-keys"))["keys"][1:]
    kept.tamper("DELETE FROM receipt_keys WHERE id = ?", old["kid"])
    assert "fits neither" in kept.verify(kept=f"{before} {kept.checkpoint()}").faults[0]


def seal(kept, *links):
    """As the holder of the secret key can, leaving every earlier block as it is."""
    service = kept.server.service
    service.database.transact(lambda tx: unsealed.add(tx, service.vault, links))


def link_of(kept, entry_id):
    [line] = [one for one in kept.export() if json.loads(one)["id"] == entry_id]
    return chain.link_of(msgspec.json.decode(line, type=AuditEntry))


def lie(monkeypatch, **said):
    monkeypatch.setattr(proof, "Statement", lambda **true: chain.Statement(**true | said))


def test_the_holder_of_the_key_cannot_seal_a_changed_or_a_backdated_entry(kept):
    kept.server.advance_clock(DAY)
    kept.source.ask()
    before, changed = kept.checkpoint(), event(kept.ids[0], 3)
    edit = "UPDATE events SET event = replace(event, ?, 'mallory@example.com') WHERE action_id = ?"
    kept.tamper(edit, kept.admin.email, kept.ids[0])
    seal(kept, link_of(kept, changed))
    assert kept.verify().faults == [f"{changed} was changed, and sealed a second time."]
    kept.tamper(
        "INSERT INTO admin_log SELECT id || 'x', created_at_ms, actor, 'forged', data FROM admin_log LIMIT 1"
    )
    [added] = [one["id"] for one in map(json.loads, kept.export()) if one["type"] == "forged"]
    seal(kept, link_of(kept, added))
    assert any(one.startswith(added) and "backdated" in one for one in kept.verify(kept=before).faults)


def test_the_holder_of_the_key_cannot_excuse_a_deletion(kept, monkeypatch):
    before, first = kept.checkpoint(), link_of(kept, event(kept.ids[1], 1))
    kept.tamper("DELETE FROM events WHERE action_id = ?", kept.ids[1])
    lie(monkeypatch, complete_to=0)
    assert any(first.id in note for note in kept.verify(kept=before).notes)
    kept.server.advance_clock(3600)
    assert len(kept.verify(kept=before).faults) == 4
    seal(kept, chain.Link(kept.ids[1], first.at_ms + 3_600_000, chain.NONE, chain.NONE, chain.RETIRED))
    assert len(kept.verify(kept=before).faults) == 4


def test_the_holder_of_the_key_cannot_pass_a_checkpoint_off_as_later_or_earlier(kept, monkeypatch):
    first = kept.checkpoint()
    kept.server.advance_clock(DAY)
    late = kept.source.ask()
    kept.server.advance_clock(3600)
    kept.source.ask()
    second, [(number, at_ms, *_)] = kept.checkpoint(), Checkpoint.all_in(first)
    kept.server.advance_clock(1)
    kept.tamper("DELETE FROM events WHERE created_at_ms > ?", at_ms)
    kept.tamper("DELETE FROM chain WHERE number > ?", number)
    with monkeypatch.context() as patch:
        lie(patch, made_at_ms=at_ms)
        assert "cut back" in kept.verify(kept=f"{first} {second}").faults[0]
    for _ in range(5):  # Until the blocks of the range have higher numbers than the checkpoint's.
        seal(kept, link_of(kept, event(kept.ids[0], 1)))
    findings = kept.verify(kept=f"{second} {kept.checkpoint()}", since=late["created_at"])
    assert "rewritten" in findings.faults[0]


def test_a_checkpoint_or_a_renaming_during_an_export_raises_no_alarm(kept, monkeypatch):
    made = [kept.checkpoint()]

    def meanwhile(*arguments, line=proof._line):
        if len(made) == 1:
            data(write(kept.admin, "PATCH", f"sources/{kept.source.id}", {"name": "renamed"}))
            made.append(kept.checkpoint())
        return line(*arguments)

    monkeypatch.setattr(proof, "_line", meanwhile)
    lines = kept.export()
    assert kept.verify(lines, " ".join(made)).faults == []


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE chain SET block = 'x' WHERE number = (SELECT max(number) FROM chain)",
        "INSERT INTO chain SELECT 999, latest_so_far_ms, signature, block, links FROM chain WHERE number = 0",
    ],
)
def test_sealing_goes_on_after_a_damaged_block_and_exports_say_so(kept, damage):
    kept.tamper(damage)
    later = event(kept.source.ask()["id"], 1)
    faults = kept.verify().faults
    assert any("found the chain altered" in one for one in faults)
    assert not any(later in one for one in faults)


def test_a_range_or_one_source_verifies_and_says_what_it_leaves_out(kept):
    other = new_source(kept.server)
    for _ in range(2):
        kept.server.advance_clock(DAY)
        middle = other.read({"id": deploy(other, kept.admin, "theirs")})["created_at"]
        kept.checkpoint()
    for query in ({"since": middle}, {"until": middle}, {"source_id": other.id}, {"environment": "test"}):
        lines = kept.export(**query)
        findings = kept.verify(lines)
        assert findings.faults == []
        assert "nothing about the rest" in findings.notes[0]
        assert kept.verify(lines[1:]).faults[0].endswith("was removed.")
    assert kept.ids[0][4:].encode() not in b"".join(kept.export(since=middle))


def test_rulings_edits_comments_and_withdrawals_verify_too(kept):
    source, admin = kept.source, kept.admin
    data(set_rules(admin, source, rule("small", SMALL, "approve")))
    data(source.act(refund(source, 100), "revocation"))
    edited = data(admin.decide(refund(source, 9000, editable=["cents"]), "approve", amend={"cents": 8000}))
    data(source.claim(edited, fingerprint=edited["fingerprint"]))
    data(admin.act(source.ask(), "comments", text="Why?"))
    assert kept.verify().faults == []
    [resolved] = [one for one in map(json.loads, kept.export()) if one.get("receipt") == edited["receipt"]]
    assert resolved["data"]["amended"] == {"cents": 8000}


def test_it_survives_retention_and_a_new_receipt_key(kept, monkeypatch):
    kept.server.advance_clock(100 * DAY)
    kept.server.operate(lambda context: retention.apply_retention(context.service, days=30))
    data(write(kept.admin, "POST", "receipt-keys"))
    findings = kept.verify()
    assert findings.faults == []
    assert any("deleted 9 entries" in note and "100 days" in note for note in findings.notes)
    monkeypatch.setattr(audit, "time", SimpleNamespace(time=lambda: time.time() + 100 * DAY))
    assert [len(kept.verify(retention_days=days).faults) for days in (30, 365)] == [0, 9]


def test_a_postdated_deletion_does_not_pass_for_the_retention_that_the_auditor_expects(kept):
    first = link_of(kept, event(kept.ids[1], 1))
    kept.tamper("DELETE FROM events WHERE action_id = ?", kept.ids[1])
    seal(kept, chain.Link(kept.ids[1], first.at_ms + 400 * DAY * 1000, chain.NONE, chain.NONE, chain.RETIRED))
    assert any("--retention-days" in note for note in kept.verify().notes)
    faults = kept.verify(retention_days=365).faults
    assert [one.endswith("too soon for retention.") for one in faults] == [True] * 4


def queue(tx, vault, name, at_ms):
    unsealed.add(tx, vault, [chain.Link(name, at_ms, chain.NONE, chain.NONE, chain.RETIRED)])


@pytest.fixture
def idle(monkeypatch, database_url, tmp_path):
    """A server that seals only when a test has it do so."""
    for workers in (sealing, checkpoints):
        monkeypatch.setattr(workers, "seal_all", lambda service: asyncio.Event().wait())
    with EmbeddedServer(tmp_path, {"ASKONCE_DATABASE_URL": database_url}) as server:
        yield server


def test_what_another_server_seals_meanwhile_is_in_the_last_block(idle, monkeypatch):
    database, vault, theirs = idle.service.database, idle.service.vault, []
    database.transact(lambda tx: queue(tx, vault, "waiting", 1))

    def tip_then_theirs(db, vault, tip=sealing._tip):
        found = tip(db, vault)
        monkeypatch.setattr(sealing, "_tip", tip)
        with ThreadPoolExecutor(1) as other:
            theirs.append(other.submit(database.transact, lambda tx: sealing._seal(tx, vault, 1)).result())
        return found

    monkeypatch.setattr(sealing, "_tip", tip_then_theirs)
    assert [idle.operate(lambda context: seal_all(context.service))] == theirs


def test_a_late_commit_takes_no_waiting_entrys_turn(idle, monkeypatch):
    database, vault = idle.service.database, idle.service.vault
    database.transact(lambda tx: [queue(tx, vault, "waiting", at_ms) for at_ms in (10, 20)])

    def late_then_seal(tx, vault, now_ms, seal=sealing._seal):
        monkeypatch.setattr(sealing, "_seal", seal)
        queue(tx, vault, "late", 1)
        return seal(tx, vault, now_ms)

    monkeypatch.setattr(sealing, "_ROWS_AT_ONCE", 1)
    monkeypatch.setattr(sealing, "_seal", late_then_seal)
    idle.operate(lambda context: seal_all(context.service))
    assert database.read(lambda db: db.execute("SELECT id FROM unsealed")) == []


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with EmbeddedServer(tmp_path / "data") as server:
        with_record(server)
        for line in code_blocks("audit.md", "sh")[0].replace("2027", "2020").splitlines():
            command, _, file = line.replace(">>", ">").partition(" > ")
            result = cli_runner(env=dict(server.service.settings.variables)).invoke(
                main, shlex.split(command)[1:]
            )
            assert result.exit_code == 0, result.output
            (tmp_path / (file or "said")).write_text(result.stdout)
    assert "entries verify" in result.stdout
    assert "A checkpoint shows" in result.stdout


def test_several_servers_seal_one_chain_while_exports_are_taken(database_url, tmp_path):
    variables = {"ASKONCE_DATABASE_URL": database_url}
    with EmbeddedServer(tmp_path, variables) as one, EmbeddedServer(tmp_path, variables) as other:
        kept = with_record(one)
        sealer = kept.admin.at(other.url)
        jobs = [kept.source.ask, kept.source.at(other.url).ask] * 3
        jobs += [lambda: sealer.get("/v1/admin/audit/chain"), lambda: kept.verify().faults]
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda job: job(), jobs * 10))
        assert results[7::8] == [[]] * 10
        assert kept.verify().faults == []


def test_checkpoints_go_to_the_log_and_a_destination(kept, caplog):
    with Receiver() as receiver, caplog.at_level(logging.INFO):
        destination = data(write(kept.admin, "POST", "destinations", {"url": receiver.url}))
        data(write(kept.admin, "PUT", "audit/chain", {"destination_id": destination["id"]}))
        kept.server.advance_clock(61)
        kept.server.operate(lambda context: checkpoints.publish(context.service))
        [request] = receiver.wait_for()
    for text in (request.body.decode(), caplog.text):
        assert kept.verify(kept=text).faults == []
    assert "checkpoint" in [one["kind"] for one in data(kept.admin.get("/v1/admin/deliveries"))]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    with EmbeddedServer(tmp_path_factory.mktemp("data")) as server:
        kept = with_record(server)
        return kept.export(), kept.admin.get(KEY_SET_PATH).content


def leaves(value, path=()):
    if not (value and isinstance(value, dict | list)):
        return [path]
    return [
        leaf
        for key in (value if isinstance(value, dict) else range(len(value)))
        for leaf in leaves(value[key], (*path, key))
    ]


@seed(15)
@settings(max_examples=300, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_no_value_of_the_file_can_change_and_no_line_go_unnoticed(exported, draw):
    lines, keys = list(exported[0]), msgspec.json.decode(exported[1], type=KeySet)
    at = draw.draw(st.integers(0, len(lines) - 1))
    line = json.loads(lines[at])
    within = ("data",) if line["type"].startswith("chain.") else ()
    *path, last = draw.draw(st.sampled_from(leaves(line["data"] if within else line, within)))
    holder = line
    for key in path:
        holder = holder[key]
    old = holder[last]
    holder[last] = (not old) if isinstance(old, bool) else old + 1 if isinstance(old, int) else f"x{old}"
    lines[at : at + 1] = draw.draw(st.sampled_from([[json.dumps(line).encode()], []]))
    assert verify_export(lines, keys).faults


def test_nothing_can_be_added_to_an_actor(exported):
    lines, keys = list(exported[0]), msgspec.json.decode(exported[1], type=KeySet)
    lines[0] = lines[0].replace(b'"actor":{', b'"actor":{"on_behalf_of":"mallory",')
    assert verify_export(lines, keys).faults


def test_the_command_takes_files_as_people_save_them(exported, tmp_path):
    def run(*lines):
        (tmp_path / "export").write_bytes(b"\xef\xbb\xbf" + b"\r\n".join(lines) + b"\r\n\r\n")
        return cli_runner().invoke(
            main, ["audit", "verify", str(tmp_path / "export"), "--keys", str(tmp_path / "keys")]
        )

    lines, keys = exported
    (tmp_path / "keys").write_bytes(keys)
    whole, doubled, cut = run(*lines), run(lines[0], *lines), run(*lines[:-1])
    assert (whole.exit_code, doubled.exit_code, cut.exit_code) == (0, 1, 1)
    for result, said in ((whole, "entries verify"), (doubled, "a second time"), (cut, "cut short")):
        assert said in result.output
    text = b"\n".join(lines)
    for saved, said in (
        (text.decode().encode("utf-16"), "UTF-16"),
        (gzip.compress(text), "compressed"),
        (csv_header(), "CSV"),
    ):
        (tmp_path / "export").write_bytes(saved)
        result = cli_runner().invoke(
            main, ["audit", "verify", str(tmp_path / "export"), "--keys", str(tmp_path / "keys")]
        )
        assert (result.exit_code, said in result.output) == (2, True)
