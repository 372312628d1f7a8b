"""How each decision was made, and what can approve where a passkey is required."""

import json
import subprocess
from unittest.mock import ANY

import actionbox
import msgspec
import pytest

from askonce.client.audit import verify_export
from askonce.protocol.interactions import Response
from askonce.protocol.receipts import KeySet
from askonce.protocol.signatures import challenge, response_fingerprint, subject_fingerprint
from askonce.server.core import passkeys, relying_party
from tests.server.features.accounts.test_commands import Operator, run
from tests.server.features.actions.test_actionbox_clients import public_keys
from tests.server.features.actions.test_verdicts import claims_of
from tests.server.features.audit.test_audit import export
from tests.server.features.inbox.samples import QUESTIONS, path_of
from tests.support import released
from tests.support.groups import go_away, quorum, set_policy
from tests.support.pages import Html, Visitor, hidden_fields, text_of
from tests.support.passkeys import new_passkey
from tests.support.rules import rule, set_rules
from tests.support.server import Caller, binding, data, message, new_person, new_source, refusal
from tests.support.signing import approve_signed, signed_form, signed_statements, statement

UNSIGNED = (403, "PASSKEY_REQUIRED")
FALLBACK = {"type": "resolve", "response": {"type": "single_choice", "value": "approve"}}


@pytest.fixture
def device(server, person):
    return new_passkey(server, person)


def test_a_token_that_the_operator_minted_is_revealed_everywhere(server, admin, source, person, visitor):
    minted = Operator(server).gets("add-token", person.email, "--label", "my ”own")
    action = data(Caller(server.url, minted["secret"]).decide(source.ask(), "approve"))
    how = {"type": "token", "token_id": minted["id"], "token_label": "my ”own", "issued_by": "operator"}
    assert (
        action["how"]
        == claims_of(action["receipt"])["how"]
        == export(admin, source)[-1]["data"]["how"]
        == how
    )
    words = f"with a token that the operator made for them (“my 'own”, {minted['id']})"
    assert export(admin, source, format="csv")[-1]["how"] == words
    assert f"Given {words}." in text_of(visitor.get(path_of(action)))


def test_each_way_of_deciding_is_recorded(server, admin, person, visitor):
    source = new_source(server, allow_self_resolve=True)
    data(
        set_rules(
            admin, source, rule("a", 'title == "rule"', "approve"), rule("b", "true", "ask", grants=True)
        )
    )
    asked = {way: source.ask() for way in ("page", "source")}
    asked |= {"rule": source.ask(title="rule"), "expiry": source.ask(expires_in=1, on_expire=FALLBACK)}
    visitor.submit(path_of(asked["page"]), path_of(asked["page"]), answer="approve")
    data(source.act(asked["source"], "resolve"))
    asked["token"] = data(person.decide(source.ask(decision_class="ls"), "approve", grant_seconds=60))
    asked["grant"] = source.ask(decision_class="ls")
    server.advance_clock(2)
    assert {way: source.read(action)["how"]["type"] for way, action in asked.items()} == {
        way: way for way in asked
    }
    assert data(source.test.decide(source.test.ask(), "approve"))["how"] == {"type": "test_key"}


class Scene:
    """A Source that lets everything approve, until `require` puts an end to that, `where` it was told."""

    def __init__(self, server, admin, person, where):
        self.server, self.admin, self.person, self.where = server, admin, person, where
        self.source, self.other = new_source(server, allow_self_resolve=True), new_person(server)
        self.asked = {"subject": {"cents": 900}, "editable": ["cents"], "decision_class": "refund"}
        self.is_required = False

    def require(self):
        self.is_required = True
        if self.where == "policy":
            data(set_policy(self.admin, self.source, require_passkey=True))
        self.asked["require_passkey"] = self.where == "request"
        self.rules()

    def rules(self, more="", **keys):
        if self.is_required and self.where == "rule":
            keys = {name: value for name, value in keys.items() if name != "grants"} | {
                "require_passkey": True
            }
        small = rule("small", "subject.cents < 100", "approve")
        data(set_rules(self.admin, self.source, small, rule("rest", "true", "ask", more, **keys)))

    def ask(self, **fields):
        return self.source.ask(**self.asked | fields)

    def approve(self, action, by=None, **fields):
        (by or self.person).decide(self.source.read(action), "approve", **fields)
        return action

    def by_token(self):
        return self.approve(self.ask())

    def by_amending_into_a_rule(self):
        return self.approve(self.ask(), amend={"cents": 5})

    def by_rule(self):
        # Here the rule that wants a passkey is not the one that applies.
        return self.ask(subject={"cents": 900 if self.is_required and self.where == "rule" else 5})

    def by_grant(self):
        self.rules(grants=True)
        first = self.ask(require_passkey=False)
        approve_signed(self.person, new_passkey(self.server, self.person), first, grant_seconds=60)
        return self.ask()

    def by_the_source(self):
        self.source.act(action := self.ask(), "resolve", option_id="approve")
        return action

    def by_override(self):
        action = self.ask(approval_policy={"mode": "any", "allow_source_override": True})
        self.source.act(action, "resolve", option_id="approve", approval_override=True, reason="urgent")
        return action

    def by_deadline(self):
        action = self.ask(expires_in=1, on_expire=FALLBACK)
        self.server.advance_clock(2)
        return action

    def by_stand_in(self):
        data(go_away(self.server, self.other, self.person))
        return self.approve(self.ask(reviewer_emails=[self.other.email]))

    def by_escalation(self):
        self.rules(
            f'escalate = [{{after = "1m", to = ["{self.person.email}"]}}]', reviewers=[self.other.email]
        )
        action = self.ask()
        self.server.advance_clock(61)
        return self.approve(action)

    def by_reassigning(self):
        action = self.ask(reviewer_emails=[self.other.email])
        data(self.other.act(action, "reassignment", to=[self.person.email]))
        return self.approve(action)

    def by_merging(self):
        self.ask(dedupe_key="k")
        return self.approve(self.ask(dedupe_key="k", require_passkey=False, title="Again"))

    def by_editing(self):
        return self.approve(data(self.source.patch(self.ask(), title="Other")))

    def by_the_last_vote(self):
        action = self.ask(approval_policy=quorum(2))
        data(approve_signed(self.other, new_passkey(self.server, self.other), action))
        return self.approve(action)

    def by_lowering_the_policy(self):
        data(set_policy(self.admin, self.source, required_approvals=2))
        action = self.approve(self.ask())
        data(set_policy(self.admin, self.source, required_approvals=1))
        return action

    def by_a_free_answer(self):
        action = self.ask(interaction=QUESTIONS["text"])
        self.person.decide(action, response={"type": "text", "value": "go"})
        return action

    def is_yes(self, action):
        now = self.source.read(action)
        return now["response"] is not None or now["verdict"] in ("approved", "answered")


WAYS = [name for name in vars(Scene) if name.startswith("by_")]


@pytest.mark.parametrize("way", WAYS)
def test_nothing_unsigned_says_yes(server, admin, person, way):
    open_scene = Scene(server, admin, person, None)
    open_scene.rules()
    assert open_scene.is_yes(getattr(open_scene, way)()), "It must be a way to a yes to begin with."
    for where in ("policy", "rule", "request"):
        scene = Scene(server, admin, person, where)
        scene.require()
        action = getattr(scene, way)()
        assert not scene.is_yes(action), where
        assert refusal(scene.source.claim(action)) == (409, "NOT_APPROVED")


@pytest.mark.parametrize("where", ["policy", "rule"])
def test_what_was_given_unsigned_stops_counting(server, admin, person, device, visitor, where):
    scene = Scene(server, admin, person, where)
    scene.rules()
    source, unsigned = scene.source, [scene.by_token(), scene.by_rule(), scene.by_the_last_vote()]
    signed = data(approve_signed(person, device, scene.ask()))
    half = scene.approve(scene.ask(approval_policy=quorum(2)), scene.other)
    scene.require()
    for action in unsigned:
        assert source.claim(action).json()["error"]["details"]["state"] == "lapsed"
    assert "It was not signed with a passkey" in message(source.claim(unsigned[0]))
    data(source.claim(signed), 201)

    assert data(approve_signed(person, device, source.read(half)))["approval_progress"]["approval_count"] == 1
    assert "approved without the passkey that it now needs" in text_of(visitor.get(path_of(half)))
    done = data(approve_signed(scene.other, new_passkey(server, scene.other), source.read(half)))
    assert [one["user_id"] for one in done["signatures"]] == [person.id, scene.other.id]
    data(source.claim(done), 201)


def test_what_a_removed_passkey_signed_stops_counting(server, admin, person, device, visitor):
    source, other = new_source(server, require_passkey=True), new_person(server)
    spare, others = new_passkey(server, person), new_passkey(server, other)
    large = {"description": "x" * 9000}  # Lists read it without its signatures.
    unclaimed, running = (data(approve_signed(person, device, source.ask(**large))) for _ in "ab")
    by_spare = data(approve_signed(person, spare, source.ask()))
    half, voted = (data(approve_signed(person, device, source.ask(approval_policy=quorum(2)))) for _ in "ab")
    voted = data(approve_signed(other, others, voted))
    data(source.claim(running), 201)
    data(admin.request("DELETE", f"/v1/admin/users/{person.id}/passkeys/{device.id}", key="remove"))

    assert text_of(visitor.get(f"/?view=history&source={source.id}")).count("Lapsed") == 2
    for action in (unclaimed, voted):
        assert source.read(action)["state"] == "lapsed"
        assert f"with which {person.email} signed it has been removed" in message(source.claim(action))
    data(source.claim(running), 200)
    data(source.claim(by_spare), 201)

    assert half["id"] in visitor.get(f"/?source={source.id}").text, "It waits for them again."
    assert "You signed with a passkey that has since been removed" in text_of(visitor.get(path_of(half)))
    assert data(approve_signed(other, others, half))["status"] == "open"
    done = data(approve_signed(person, spare, half))
    assert [one["credential_id"] for one in done["signatures"]] == [others.credential_id, spare.credential_id]
    data(source.claim(done), 201)


def test_a_copied_passkey_is_reported_but_a_vote_sent_again_is_not(server, source, person, device, visitor):
    new_person(server)
    action = source.ask(require_passkey=True, approval_policy=quorum(2))
    signature = device.get(challenge(statement(action)))
    data(person.decide(action, "approve", signature=signature))
    assert refusal(person.decide(action, "approve", signature=signature)) == (409, "ALREADY_VOTED")
    assert "may have been copied" not in text_of(visitor.get("/"))

    device.count = 0
    assert "may have been copied" in message(approve_signed(person, device, source.ask()))
    assert "may have been copied" in text_of(visitor.get("/"))


def test_a_no_a_notice_and_a_test_key_need_none(server, person):
    source = new_source(server, require_passkey=True)
    action = source.ask()
    assert (action["needs_passkey"], action["require_passkey"]) == (True, False)
    assert refusal(person.decide(action, "approve")) == UNSIGNED
    assert data(person.decide(action, "reject"))["verdict"] == "rejected"
    assert data(person.decide(source.ask(options=[])))["status"] == "resolved"
    trial = source.test.ask()
    assert refusal(person.decide(trial, "approve")) == UNSIGNED
    data(source.test.claim(data(source.test.decide(trial, "approve"))), 201)


def test_a_signature_fits_one_answer_by_one_person_to_one_version(server, source, person, device):
    action, other = source.ask(require_passkey=True, subject={"n": 1}, editable=["n"]), new_person(server)
    others = {
        "action_id": source.ask()["id"],
        "source_id": "src_other",
        "environment": "test",
        "action_version": 2,
        "content_fingerprint": "sha256:" + "0" * 64,
        "verdict": "rejected",
        "response": response_fingerprint(Response("single_choice", "reject")),
        "amended_subject": subject_fingerprint({"n": 2}),
    }
    right = challenge(statement(action))
    wrong = [device.get(challenge(statement(action, **{name: value}))) for name, value in others.items()]
    wrong += [device.get(right, is_verified=False), device.get(right, origin="https://example.com")]
    for signature in [*wrong, new_passkey(server, other).get(right)]:
        assert refusal(person.decide(action, "approve", signature=signature)) == (403, "FORBIDDEN")
    assert person.decide(action, "approve", signature=device.get(right), amend={"n": 2}).status_code == 403
    assert [one["type"] for one in source.events(action)] == ["action.created"]

    edited = data(source.patch(action, title="Other"))
    assert refusal(approve_signed(person, device, action)) == (409, "ACTION_CHANGED")
    server.service.database.transact(lambda tx: passkeys.remove(tx, device.id))
    assert "may have been removed" in message(approve_signed(person, device, edited))


def test_an_amendment_is_signed_by_all_and_the_record_holds_each_signature(server, admin, person, device):
    source, other = new_source(server, require_passkey=True, required_approvals=2), new_person(server)
    second, action = new_passkey(server, other), source.ask(subject={"n": 1, "to": "eu"}, editable=["n"])
    data(approve_signed(other, second, action))
    amended = data(approve_signed(person, device, action, amend={"n": 2}))
    done = data(approve_signed(other, second, amended))
    assert signed_statements(done) == [statement(action, amend={"n": 2}), statement(amended)]
    assert [vote["how"]["passkey"] for vote in done["approval_progress"]["votes"]] == ["Laptop"] * 2

    assert claims_of(done["receipt"])["signatures"] == done["signatures"]
    votes = [
        one["data"]["signature"] for one in export(admin, source) if one["type"].endswith("approval_recorded")
    ]
    assert votes[1:] == done["signatures"]
    lines = admin.get("/v1/admin/audit", source_id=source.id).content.splitlines()
    assert not verify_export(lines, msgspec.convert(public_keys(server), KeySet)).faults


def test_actionbox_and_the_last_release_verify_a_signed_receipt(empty_server):
    server = empty_server  # Its clock has not jumped.
    person, asked = new_person(server), new_source(server).ask(approval_policy={"mode": "any"})
    action = data(approve_signed(person, new_passkey(server, person), asked))
    assert actionbox.verify_decision_receipt(action["receipt"], public_keys(server))["signatures"]
    program = "import askonce, json, sys; print(askonce.verify_receipt(*json.load(sys.stdin)).action_id)"
    given = json.dumps([action["receipt"], public_keys(server)])
    done = subprocess.run([*released.python(), "-c", program], input=given, capture_output=True, text=True)
    assert done.stdout.strip() == action["id"], done.stderr


def test_an_amendment_that_comes_under_a_stricter_rule_is_asked_for_again(
    server, admin, source, device, visitor
):
    data(set_rules(admin, source, rule("large", "subject.n > 9", "ask", require_passkey=True)))
    path = path_of(action := source.ask(subject={"n": 1}, editable=["n"]))
    refused = visitor.fill(path, path, answer="approve", reason="more", **{"amend.n": "10"})
    assert "has to be signed with a passkey" in text_of(refused)
    assert source.read(action)["amendment"] is None
    sent = Html(refused.text).sent[path]
    assert (sent["signature"], sent["reason"]) == ([""], ["more"])
    visitor.post(path, data=signed_form(visitor, device, action, **sent, answer="approve"))
    assert signed_statements(source.read(action)) == [statement(action, amend={"n": 10})]


def test_a_form_that_is_sent_or_signed_again_is_one_decision(server, source, person, device, visitor):
    other = new_person(server)
    data(go_away(server, other, person))
    action = source.ask(require_passkey=True, dedupe_key="k", reviewer_emails=[other.email])
    sent = signed_form(visitor, device, action, answer="approve")
    signed_again = sent | {"signature": json.dumps(device.get(challenge(statement(action))))}
    source.ask(require_passkey=True, dedupe_key="k", reviewer_emails=[other.email])
    for form in (sent, sent, signed_again, sent | {"signature": ""}):
        assert "Your answer is recorded" in text_of(visitor.post(path_of(action), data=form))
    done = source.read(action)
    assert (signed_statements(done), done["stand_in_for"]["id"]) == ([statement(action)], other.id)
    assert done["how"] == {
        "type": "page",
        "passkey": "Laptop",
        "passkey_id": device.id,
        "passkey_age_seconds": ANY,
    }


def test_people_without_a_passkey_are_named_and_told(server, person, visitor):
    other = new_person(server)
    new_passkey(server, other)
    source = new_source(server, reviewer_user_ids=[person.id, other.id])
    stale = new_passkey(server, person)
    moved = "UPDATE passkeys SET rp_id = 'former.example.com' WHERE id = ?"
    server.service.database.transact(lambda tx: tx.execute(moved, stale.id))
    warned = run(Operator(server).environ, "update-source", source.name, "--require-passkey").stderr
    assert f"cannot approve until they add a passkey: {person.email}." in warned
    path = path_of(action := source.ask())
    assert "This needs a passkey, and you have none" in text_of(visitor.get(path))
    visitor.submit(path, path, answer="reject")
    assert source.read(action)["verdict"] == "rejected"


def test_saving_a_rule_names_its_reviewers_who_have_no_passkey(server, admin, source, person, tmp_path):
    text = rule("all", "true", "ask", reviewers=[person.email], require_passkey=True)
    (file := tmp_path / "rules.toml").write_text(text)
    warning, path = f"until they add a passkey: {person.email}.", f"/admin/sources/{source.id}/rules"
    assert warning in text_of(Visitor(server, admin).submit(path, path, text=text))
    assert warning in run(Operator(server).environ, "set-rules", source.name, str(file)).stderr


def test_a_server_without_the_extra_fails_closed(server, person, device, visitor, monkeypatch):
    monkeypatch.setattr(relying_party, "_HAS_LIBRARY", False)
    source = new_source(server, require_passkey=True)
    action = source.ask()
    assert refusal(person.decide(action, "approve")) == UNSIGNED
    for words in (
        message(approve_signed(person, device, action)),
        message(source.create(require_passkey=True)),
        text_of(visitor.get(path_of(action))),
    ):
        assert "askonce[passkeys]" in words


def test_a_challenge_is_only_for_someone_who_may_see_the_action_and_decide(server, source, device, visitor):
    hidden = source.ask(
        require_passkey=True, visibility="restricted", reviewer_emails=[new_person(server).email]
    )
    path, auditor = (
        path_of(source.ask(require_passkey=True)),
        Visitor(server, new_person(server, is_auditor=True)),
    )
    sent = Html(visitor.get(path).text).sent[path] | {"answer": "approve"}
    [offered] = visitor.post(f"{path}/challenge", data=sent).json()["options"]["allowCredentials"]
    assert offered["id"] == device.credential_id
    assert visitor.post(f"{path_of(hidden)}/challenge", data=sent | binding(hidden)).json() == {}
    assert (
        auditor.post(f"{path}/challenge", data=sent | hidden_fields(auditor.get("/account"))).status_code
        == 403
    )
