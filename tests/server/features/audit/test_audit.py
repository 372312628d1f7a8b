import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from askonce.protocol.admin import AuditQuery
from askonce.protocol.canonical import content_fingerprint
from askonce.protocol.content import Content
from askonce.protocol.decoding import convert
from askonce.protocol.errors import Refusal
from askonce.server.core.callers import PEOPLE
from askonce.server.core.context import Context
from askonce.server.features.audit import operations as audit
from askonce.server.features.audit.rules import spreadsheet_text
from tests.support.accounts import DAY, update_user, write
from tests.support.pages import Visitor
from tests.support.server import data, message, new_person, new_source, refusal


def export(admin, source, **query):
    answer = admin.get("/v1/admin/audit", source_id=source.id, **query)
    assert answer.status_code == 200, answer.text
    if query.get("format") == "csv":
        return list(csv.DictReader(io.StringIO(answer.content.decode("utf-8-sig"), newline="")))
    return [one for one in map(json.loads, answer.text.splitlines()) if not one["type"].startswith("chain.")]


def test_each_vote_carries_the_content_that_was_voted_on(server, admin, person):
    source, second = new_source(server, required_approvals=2), new_person(server)
    data(person.decide(source.ask(dedupe_key="k", subject={"digest": "1"}), "approve", reason="looks right"))
    action = source.ask(dedupe_key="k", subject={"digest": "2"})
    data(person.decide(action, "approve"))
    resolved = data(second.decide(action, "approve"))
    data(source.claim(action))
    data(source.report(action, worker_id="worker-1"))

    created, *steps = export(admin, source)
    assert (created["type"], created["actor"]["name"]) == ("source.created", "operator")
    assert [(one["type"], one["actor"]["name"], one["content"]["subject"]["digest"]) for one in steps] == [
        ("action.created", source.name, "1"),
        ("action.approval_recorded", person.email, "1"),
        ("action.updated", source.name, "2"),
        ("action.approval_recorded", person.email, "2"),
        ("action.approval_recorded", second.email, "2"),
        ("action.resolved", second.email, "2"),
        ("action.execution_claimed", source.name, "2"),
        ("action.outcome_recorded", source.name, "2"),
    ]
    assert (steps[1]["data"]["reason"], steps[5]["receipt"]) == ("looks right", resolved["receipt"])
    for step in steps:
        assert content_fingerprint(convert(step["content"], Content)) == step["content_fingerprint"]


def test_the_csv_can_be_read_alone(server, admin, person):
    second = new_person(server)
    source = new_source(server, required_approvals=2, reviewer_user_ids=[person.id, second.id])
    ask = {
        "dedupe_key": "k",
        "options": [{"id": "approve", "label": "Ship it"}, {"id": "reject", "label": "Hold"}],
    }
    data(person.decide(source.ask(**ask, requested_by="ci"), "approve"))
    action = source.ask(**ask, title="Ship build 43?")
    data(person.decide(action, "approve"))
    data(second.decide(action, "reject"))
    data(second.decide(source.ask(), "approve"))
    data(update_user(admin, second, is_active=False))

    rows = export(admin, source, format="csv")
    assert [
        (one["type"], one["answer"], one["answer_as_sent"], one["vote"], one["verdict"]) for one in rows
    ] == [
        ("source.created", "", "", "", ""),
        ("action.created", "", "", "", ""),
        ("action.approval_recorded", "Ship it", "approve", "voided", ""),
        ("action.updated", "", "", "", ""),
        ("action.approval_recorded", "Ship it", "approve", "counted", ""),
        ("action.approval_recorded", "Hold", "reject", "counted", ""),
        ("action.resolved", "Hold", "reject", "", "rejected"),
        ("action.created", "", "", "", ""),
        ("action.approval_recorded", "Approve", "approve", "voided", ""),
    ]
    assert {one["source"] for one in rows} == {source.name}
    assert set(json.loads(rows[0]["details"])["policy"]["reviewer_user_ids"]) == {person.email, second.email}
    assert json.loads(rows[1]["details"]) == {"requested_by": ["ci"]}


def test_a_forms_answer_is_exported_under_its_labels(admin, source, person):
    sizes = [{"id": "s", "label": "Small"}, {"id": "l", "label": "Large"}]
    fields = [
        {"id": "a", "type": "number", "label": "Amount", "unit": "EUR"},
        {"id": "b", "type": "boolean", "label": "Notify"},
        {"id": "c", "type": "multi_choice", "label": "Sizes", "options": sizes},
    ]
    action = source.ask(interaction={"type": "form", "label": "Refund", "fields": fields})
    data(person.decide(action, response={"type": "form", "values": {"a": 12.5, "b": False, "c": ["s", "l"]}}))
    assert (
        export(admin, source, format="csv")[-1]["answer"]
        == "Amount: 12.5 EUR; Notify: No; Sizes: Small, Large"
    )


def test_admins_changes_are_recorded_once_and_hold_no_secret(admin, source, person):
    change = {"policy": {"allow_self_resolve": True}}
    for _unchanged_the_second_time in range(2):
        data(write(admin, "PATCH", f"sources/{source.id}", change))
    for _replayed_the_second_time in range(2):
        key = data(admin.post(f"/v1/admin/sources/{source.id}/keys", {"environment": "live"}, key="rotate"))
    data(update_user(admin, person, is_admin=True))

    _, updated, rotated = export(admin, source)
    assert updated["actor"]["name"] == admin.email
    assert updated["data"]["changed"] == {"allow_self_resolve": {"from": False, "to": True}}
    assert (rotated["type"], rotated["data"]["key_id"]) == ("source.key_rotated", key["id"])
    everything = admin.get("/v1/admin/audit").text
    assert f'"email":"{person.email}","changed":{{"is_admin":{{"from":false,"to":true}}}}' in everything
    assert "ask_" not in everything
    assert "whsec_" not in everything


def test_pages_join_up_and_filters_go_by_the_time_of_the_decision(server, admin, source, person, monkeypatch):
    monkeypatch.setattr(audit, "_PAGE", 2)
    actions, played = [source.ask() for _ in range(5)], source.test.ask()
    data(source.test.decide(played, "approve"))
    data(person.decide(new_source(server).ask(), "approve"))
    early = [data(person.decide(action, "reject")) for action in actions[:3]]
    server.advance_clock(2 * DAY)
    late = [data(source.act(action, "cancel")) for action in actions[3:]]
    for _ in range(3):
        data(write(admin, "POST", f"sources/{source.id}/webhook-secrets"))

    def ids(**query):
        return [
            entry.get("action_id")
            for entry in export(admin, source, **query)
            if entry["type"] != "action.created"
        ]

    assert ids() == [None] * 4 + [action["id"] for action in actions]
    assert ids(since=late[0]["closed_at"]) == [None] * 3 + [action["id"] for action in late]
    assert ids(until=early[-1]["closed_at"][:10]) == [None] + [action["id"] for action in early]
    assert ids(environment="test") == [None] * 4 + [played["id"]]
    assert ids(until="9999-12-31", since="0001-01-01") == ids()


def test_a_bad_filter_is_refused_before_the_download_starts(admin):
    assert message(admin.get("/v1/admin/audit", since="last week")).startswith("since:")
    assert message(admin.get("/v1/admin/audit", since="2027-02-01", until="2027-01-01")).startswith("until:")
    assert refusal(admin.get("/v1/admin/audit", source_id="typo")) == (404, "NOT_FOUND")


def test_a_restricted_action_is_exported_only_to_admins_and_only_while_they_are(
    server, admin, source, person
):
    hidden = source.ask(title="Dismiss the vendor?", visibility="restricted", reviewer_emails=[person.email])
    data(person.decide(hidden, "approve"))
    outsider = new_person(server)
    assert refusal(outsider.get("/v1/admin/audit")) == (403, "FORBIDDEN")
    assert Visitor(server, outsider).get("/admin/audit/export").status_code == 403
    assert "Dismiss the vendor?" in Visitor(server, admin).get("/admin/audit/export?format=csv&since=").text

    async def begin(operator):
        caller = await server.service.authenticate(admin.secret, PEOPLE)
        chunks = await audit.chunks(Context(server.service, caller), AuditQuery(source_id=source.id))
        assert b"source.created" in await anext(chunks)
        return chunks

    download = server.operate(begin)
    data(update_user(new_person(server, is_admin=True), admin, is_admin=False))
    with pytest.raises(Refusal, match="needs an admin's token"):
        server.operate(lambda operator: anext(download))


def test_hostile_text_stays_text_in_csv_and_exact_in_json_lines(admin, source, person):
    title, reason = '=CMD("x")\x1b[2J\u202e<script>', "@SUM(1)\r\n+2;-3\u2028"
    data(person.decide(source.ask(title=title, subject={"run": "rm\u200b -rf"}), "approve", reason=reason))

    row = export(admin, source, format="csv")[-1]
    assert row["title"] == '\'=CMD("x")<U+001B>[2J<U+202E><script>'
    assert row["reason"] == "'@SUM(1)\r\n'+2;'-3<U+2028>"
    assert (row["subject"], row["answer"]) == ('{"run":"rm<U+200B> -rf"}', "Approve")
    assert row["actor"] == person.email
    entry = export(admin, source)[-1]
    assert (entry["content"]["title"], entry["data"]["reason"]) == (title, reason)
    assert not {"\x1b", "\u202e"} & set(admin.get("/v1/admin/audit").text)


@given(st.text('=+-@;,\t\r\n "a1\uff1d'), st.sampled_from(",;\t"))
def test_no_cell_is_a_formula_whichever_separator_the_spreadsheet_uses(text, separator):
    written = io.StringIO()
    csv.writer(written, quoting=csv.QUOTE_ALL).writerow(["id", spreadsheet_text(text), "last"])
    for row in csv.reader(io.StringIO(written.getvalue(), newline=""), delimiter=separator):
        assert not [cell for cell in row if cell.strip().startswith(tuple("=+-@\uff1d"))]


def test_a_cell_is_cut_before_a_spreadsheet_would_spill_it():
    assert len(spreadsheet_text("\U0001f600" * 40_000).encode("utf-16-le")) // 2 <= 32_767


def test_the_csv_and_the_history_mark_an_approval_that_a_deactivation_ended(server, admin, person):
    source = new_source(server)
    data(admin.decide(source.ask(valid_for=60), "approve"))
    server.advance_clock(61)
    data(admin.decide(source.ask(), "approve"))
    data(person.decide(source.ask(), "approve"))
    data(update_user(admin, person, is_active=False))
    rows = export(admin, source, format="csv")
    assert [one["lapsed"] for one in rows if one["verdict"]] == [
        "",
        "",
        f"{person.email} may no longer approve it.",
    ]
    with Visitor(server, admin) as boss:
        assert boss.get(f"/?view=history&source={source.id}").text.count(">Lapsed<") == 1
