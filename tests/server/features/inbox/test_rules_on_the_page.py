"""What rules, grants, edits and tool calls look like on an Action's page."""

import csv
import io
import random

import pytest

from askonce.server.features.inbox.rendering import subjects, verbatim
from tests.server.features.inbox.samples import path_of
from tests.support.pages import Html, Visitor, text_of
from tests.support.rules import SMALL, refund, rule, set_rules
from tests.support.server import data, new_person


def test_a_call_that_a_rule_decided_is_on_the_record_and_waits_for_nobody(server, admin, source, visitor):
    data(set_rules(admin, source, rule("small refunds", SMALL, "approve")))
    action = refund(source, 100, run_id="shift-1")
    data(source.claim(action))
    server.advance_clock(61)
    assert source.read(action)["state"] == "outcome_unknown"

    page = text_of(visitor.get(path_of(action)))
    assert 'Approved by the rule "small refunds"' in page
    assert "deadline" not in page
    for view in ("mine", "open", "unknown"):
        assert action["id"] not in visitor.get("/", params={"view": view}).text
    for path in (f"/?view=history&source={source.id}", f"/runs/of/{action['id']}"):
        assert 'the rule "small refunds"' in text_of(visitor.get(path))
    assert (
        "small refunds"
        in admin.get("/v1/admin/audit", format="csv", source_id=source.id).text.split("action.resolved")[1]
    )


def test_the_page_says_why_a_rule_did_not_approve_and_whom_it_escalates_to(
    server, admin, source, person, visitor
):
    lead = new_person(server)
    steps = f'escalate = [{{ after = "30m", to = ["{lead.email}"] }}]'
    rest = rule("the rest", "true", "ask", steps, reviewers=[person.email])
    data(set_rules(admin, source, rule("small", SMALL, "approve"), rest))
    path = path_of(refund(source, "100"))
    assert 'The rule "small" could not be evaluated' in (page := text_of(visitor.get(path)))
    assert f"Its reviewers{person.email}" in page
    assert f"UTC, to {lead.email}" in page
    server.advance_clock(1801)
    assert f"so it was escalated to {lead.email}" in text_of(visitor.get(path))
    data(set_rules(admin, source, rule("all", "true", "ask")))
    assert "rules changed, and it came under “all”" in text_of(visitor.get(path))


def test_a_yes_can_stand_for_a_while_and_a_no_ignores_that(admin, source, person, visitor):
    data(set_rules(admin, source, rule("refunds", "true", "ask", grants=True)))
    path = path_of(refund(source, 1))
    assert "Answer: Reject" in text_of(visitor.fill(path, path, answer="reject", grant_seconds="900"))
    path = path_of(refund(source, 2))
    assert "approved the same until" in text_of(
        visitor.fill(path, path, answer="approve", grant_seconds="900")
    )
    assert f"By a grant of {person.email}" in text_of(visitor.get(path_of(refund(source, 3))))
    assert "for a while" not in visitor.get(path_of(source.ask())).text


def test_an_edit_changes_only_what_was_touched_and_everyone_sees_it(server, admin, source, person, visitor):
    subject = {"cents": 9000, "rate": 1.234, "note": "a\r\nb", "to": ["a"], "urgent": False, "text": "\nx "}
    action = source.ask(subject=subject, editable=list(subject))
    path = path_of(action)
    refused = Html(
        visitor.fill(path, path, answer="approve", **{"amend.cents": "5 or 6", "amend.to": "a"}).text
    )
    assert len(refused.problems) == 2
    assert refused.entries[path]["amend.cents"] == ["5 or 6"]

    visitor.fill(path, path, answer="approve", **{"amend.cents": "4500", "amend.urgent": "true"})
    assert source.read(action)["subject"] == subject | {"cents": 4500, "urgent": True}
    page = text_of(Visitor(server, admin).get(path, params={"since": 1}))
    assert f"Changed by {person.email}" in page
    assert "cents- 9000 + 4500" in page
    assert "The content is the same" not in page
    export = admin.get("/v1/admin/audit", format="csv", source_id=source.id).content.decode("utf-8-sig")
    exported = {row["type"]: row["subject"] for row in csv.DictReader(io.StringIO(export))}
    assert ("9000" in exported["action.created"], "4500" in exported["action.resolved"]) == (True, True)


def test_money_is_edited_to_a_fraction_as_a_number_or_as_text(source, visitor):
    action = source.ask(subject={"amount": 900.0, "fee": "9.00"}, editable=["amount", "fee"])
    path = path_of(action)
    refused = visitor.fill(path, path, answer="approve", **{"amend.amount": "450,50", "amend.fee": "4,50"})
    [(control, problem)] = Html(refused.text).problems.items()
    assert (control, "decimal comma" in problem) == ("edit-2", True)
    visitor.fill(refused, path, answer="approve", **{"amend.fee": "4.50"})
    assert source.read(action)["subject"] == {"amount": 450.5, "fee": "4.50"}


def test_a_stale_form_does_not_edit_the_subject_back(source, visitor):
    action = source.ask(subject={"cents": 100}, editable=["cents"])
    page = visitor.get(path := path_of(action))
    data(source.patch(action, subject={"cents": 200}))
    visitor.fill(visitor.fill(page, path, answer="approve"), path, answer="approve")
    assert (source.read(action)["verdict"], source.read(action)["subject"]) == ("approved", {"cents": 200})


def test_a_tool_call_reads_as_a_command_or_a_diff(source, visitor):
    def page(**subject):
        return visitor.get(path_of(source.ask(subject=subject))).text

    assert '<pre class="code"><code>rm -rf &lt;b&gt;' in page(command="rm -rf <b>", timeout=5)
    edit = page(file_path="a.py", old_string="x = 1", new_string="x = 2", replace_all=True)
    assert "- x = 1 + x = 2" in Html(edit).text
    assert "+ one + two" in Html(page(file_path="a.txt", content="one\ntwo")).text


@pytest.mark.parametrize("seed", range(3))
def test_no_layout_hides_a_field_or_a_line(seed):
    luck, words = random.Random(seed), []
    names = [
        "command",
        "cmd",
        "file_path",
        "content",
        "old_string",
        "new_string",
        "oldText",
        "newText",
        "edits",
        "other",
    ]

    def text():
        words.extend(lines := [f"w{len(words) + number}w" for number in range(luck.randrange(4))])
        return "\n".join(["same"] * luck.choice([0, 9]) + lines)

    def value(depth):
        kind = luck.randrange(6 if depth else 4)
        return text() if kind < 3 else [text()] if kind == 3 else [fields(0) for _ in range(kind - 3)]

    def fields(depth):
        words.extend(chosen := luck.sample(names, luck.randrange(1, 9)))
        return {name: value(depth) for name in chosen}

    for _ in range(200):
        words.clear()
        parts = subjects.parts(subject := fields(1), verbatim.Painter())
        shown = " ".join(f"{part.heading} {Html(str(part.shown)).text}" for part in parts)
        assert [word for word in words if word not in shown] == [], subject
        assert "unchanged lines" not in shown
