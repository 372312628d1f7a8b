import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from askonce.server.embedded import EmbeddedServer
from askonce.server.features.inbox import action_page, reading
from tests.server.features.inbox.samples import EVERYTHING, QUESTIONS, path_of
from tests.support.pages import Html, Visitor, form_names, text_of
from tests.support.programs import eventually
from tests.support.server import data, message, new_person, new_source


def answer(client, action, page=None, **fields):
    return client.submit(page or path_of(action), path_of(action), **fields)


def strings_in(value):
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from () if name in ("type", "style", "id") else strings_in(item)
    else:
        yield from re.findall(r"\w+", str(value).lower())


def test_every_word_of_the_request_is_on_the_page_except_the_callback_url(source, visitor):
    action = source.ask(**EVERYTHING, callback_url="https://hooks.example.com/?token=hush")
    page = visitor.get(path_of(action))
    sent = {name: value for name, value in EVERYTHING.items() if name != "expires_in"}
    assert set(strings_in(sent)) - set(strings_in(page.text)) == set()
    assert "hush" not in page.text
    assert "Metadata Not part of the decision" in text_of(page)


def test_reading_changes_nothing(server, source, visitor):
    action = source.ask()
    before = source.read(action)
    for client in (visitor, Visitor(server)):
        for method in ("GET", "HEAD"):
            assert client.request(method, path_of(action) + "?answer=approve").status_code == 200
    assert source.read(action) == before


def test_a_double_tap_decides_once_and_another_answer_on_the_same_form_does_not(source, person, visitor):
    action = source.ask()
    page = visitor.get(path_of(action))
    for _ in range(2):
        done = answer(visitor, action, page, answer="approve", reason=" Fine.\r\nReally. ")
        assert "Your answer is recorded" in text_of(done)
    again = answer(visitor, action, page, answer="reject")
    assert (again.status_code, "that one stands" in again.text) == (409, True)
    decided = source.read(action)
    assert (decided["resolution_option_id"], decided["resolution_reason"]) == ("approve", "Fine.\nReally.")
    assert (decided["resolved_by"], len(source.events(action))) == (person.id, 2)
    assert "is recorded" not in text_of(visitor.get(path_of(action)))


def test_the_slower_of_two_people_sees_who_decided_and_keeps_their_words(server, source, visitor):
    action, quicker = source.ask(), new_person(server)
    page = visitor.get(path_of(action))
    data(quicker.decide(action, "reject"))
    late = answer(visitor, action, page, answer="approve", reason="my words")
    assert late.status_code == 409
    for words in (
        f"already resolved by {quicker.email}",
        "Answer: Reject",
        "not recorded: Reason (optional) my words",
    ):
        assert words in text_of(late)


def test_a_click_after_the_deadline_is_no_answer(server, source, visitor):
    action = source.ask(expires_in=60)
    page = visitor.get(path_of(action))
    server.advance_clock(61, run_timers=False)
    assert "Expired, with no answer" in text_of(answer(visitor, action, page, answer="approve"))
    assert source.read(action)["response"] is None


def test_a_stale_form_is_refused_even_if_the_question_is_now_another_kind(source, visitor):
    action = source.ask(dedupe_key="k")
    page = visitor.get(path_of(action))
    source.ask(dedupe_key="k", interaction=QUESTIONS["form"])
    refused = answer(visitor, action, page, answer="approve", reason="kept")
    assert refused.status_code == 409
    for words in ("changed while you were reading", '- "type": "single_choice"', "Rollout settings", "kept"):
        assert words in text_of(refused)


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ([{"expires_in": 60}], "The deadline is now"),
        ([{"title": "Other"}, {"title": "Ship build 42?"}], "changed back"),
    ],
)
def test_a_change_that_leaves_no_difference_is_still_explained(source, visitor, edits, words):
    action = source.ask()
    page = visitor.get(path_of(action))
    for edit in edits:
        data(source.patch(action, **edit))
    refused = answer(visitor, action, page, answer="approve")
    assert (refused.status_code, words in text_of(refused)) == (409, True)
    assert answer(visitor, action, refused, answer="approve").status_code == 200


def test_the_requester_gets_the_apis_refusal_and_may_still_reject(server, source, person, visitor):
    action = source.ask(requested_by=person.email)
    refused = answer(visitor, action, answer="approve")
    assert refused.status_code == 403
    assert message(person.decide(action, "approve")) in text_of(refused)
    assert "Answer: Reject" in text_of(answer(visitor, action, answer="reject"))


def test_someone_who_may_only_watch_gets_no_form(server, source, visitor):
    page = visitor.get(path_of(source.ask(assignee_email=new_person(server).email)))
    assert "you are not one of them" in text_of(page)
    assert form_names(page) == ["say"]


@pytest.mark.parametrize(
    ("question", "typed", "value"),
    [
        ({"type": "number"}, ".5", 0.5),
        ({"type": "number"}, " 007 ", 7),
        ({"type": "number"}, "12,50", 12.5),
        ({"type": "integer"}, "1e3", 1000),
        ({"type": "integer"}, "9007199254740991", 9007199254740991),
        ({"type": "text", "max_length": 4}, " a\r\nb", " a\nb"),
        ({"type": "multi_choice", "options": [{"id": "a", "label": "A"}], "min_selections": 0}, [], []),
        ({"type": "text", "min_length": 0}, "", ""),
        ({"type": "single_choice", "options": [{"id": " a%41\n", "label": "A"}]}, "%20a%2541%0A", " a%41\n"),
    ],
)
def test_an_answer_arrives_as_it_was_meant(source, visitor, question, typed, value):
    action = source.ask(interaction={"label": "Which?", **question})
    assert answer(visitor, action, answer=typed).status_code == 200
    assert source.read(action)["response"]["value"] == value


@pytest.mark.parametrize(
    ("kind", "typed", "words"),
    [
        ("integer", "3", "This must go in steps of 2 from 2."),
        ("integer", "1,5", "This must be a whole number."),
        ("integer", "2 or 3", "This must be one whole number, with no unit or words, such as 12."),
        ("number", "1,250", "This could be read in two ways. Write either 1250 or 1,25."),
        ("number", "", "This is required."),
        ("text", "", "This is required."),
        ("text", " \n ", "This is required."),
        ("multi_choice", [], "This is required."),
        ("rating", [], "This is required."),
    ],
)
def test_an_answer_that_does_not_fit_is_refused_beside_its_field(source, visitor, kind, typed, words):
    action = source.ask(interaction=QUESTIONS[kind])
    refused = answer(visitor, action, answer=typed, reason="kept")
    page = Html(refused.text)
    assert (refused.status_code, page.problems) == (422, {"value": words})
    assert page.entries[path_of(action)] == {"reason": ["kept"]} | (
        {} if typed == [] else {"answer": [typed]}
    )
    assert source.read(action)["status"] == "open"


def test_a_form_hears_of_all_its_problems_at_once(source, visitor):
    action = source.ask(interaction=QUESTIONS["form"])
    typed = {"boolean": "true", "multi_choice": ["eu", "us", "ap"], "integer": "1", "number": "0,3"}
    entries = {f"answer.{name}": value for name, value in typed.items()}
    assert Html(answer(visitor, action, **entries, reason="x" * 10_001).text).problems == {
        "part-2": "This is required.",
        "part-3": "This must have at most 2 selected.",
        "part-4": "This is required.",
        "part-5": "This must be at least 2.",
        "part-7": "This is required.",
        "reason": "This must be at most 10000 characters.",
    }


@pytest.mark.parametrize("ending", ["cancelled", "expired", "asked otherwise"])
def test_an_answer_whose_question_has_gone_is_kept_to_copy(server, source, visitor, ending):
    action = source.ask(interaction=QUESTIONS["text"], expires_in=60, dedupe_key="k")
    page = visitor.get(path_of(action))
    match ending:
        case "cancelled":
            data(source.act(action, "cancel"))
        case "expired":
            server.advance_clock(61)
        case _:
            source.ask(interaction=QUESTIONS["integer"], dedupe_key="k")
    assert "not recorded: Release note my words" in text_of(answer(visitor, action, page, answer="my words"))


def test_the_difference_is_from_what_was_read_however_many_refusals_follow(source, visitor):
    page = visitor.get(path_of(action := source.ask(dedupe_key="k", description="first")))
    for words in ("second", "third"):
        source.ask(dedupe_key="k", description=words)
        page = answer(visitor, action, page, answer="approve")
        assert f"- first + {words}" in text_of(page)


def labelled(**labels):
    return [{"id": name, "label": label} for name, label in labels.items()]


@pytest.mark.parametrize(
    ("asked", "shown"),
    [
        ({}, "Approve Reject"),
        ({"interaction": {"type": "boolean", "label": "Go?"}}, "Yes No"),
        ({"options": labelled(approve="Stop", reject="Approve")}, "Stop approves Approve rejects"),
        ({"options": labelled(approve="Approve", reject="Approve")}, "Approve Approve rejects"),
        ({"options": labelled(approve="Approve", deny="Reject")}, "Approve Reject"),
        (
            {"options": labelled(production="Staging", try_later="Try later")},
            "Staging production Try later",
        ),
        ({"options": labelled(a="A", b="B", c="C", d="D", approve="None")}, "A B C D None approves"),
        (
            {"interaction": {"type": "boolean", "label": "Go?", "true_label": "No", "false_label": "Yes"}},
            "No approves Yes rejects",
        ),
        (
            {"options": labelled(stop="Stop", reject="Go"), "approval_policy": {"mode": "any"}},
            "Stop approves Go rejects",
        ),
        ({"interaction": QUESTIONS["form"]}, "Go yes Stop no"),
        ({"interaction": QUESTIONS["multi_choice"]}, "Europe eu Americas us"),
    ],
)
def test_a_label_cannot_disguise_what_a_choice_does(source, visitor, asked, shown):
    _, found, after = text_of(visitor.get(path_of(source.ask(**asked)))).partition(shown)
    assert found
    assert after.split()[0] not in ("approves", "rejects", "reject", "deny", "no", "try_later")


def test_an_option_that_is_not_the_rejection_is_closed_to_the_requester(source, person, visitor):
    action = source.ask(options=labelled(approve="Approve", later="Later"), requested_by=person.email)
    assert "decision" not in form_names(visitor.get(path_of(action)))
    assert person.decide(action, "later").status_code == 403


@pytest.mark.parametrize(
    ("before", "typed", "change", "is_kept"),
    [
        ("multi_choice", "eu", {}, True),
        ("multi_choice", "eu", {"options": labelled(eu="Everywhere")}, False),
        ("integer", "18", {}, True),
        ("integer", "18", {"unit": "thousand"}, False),
        ("text", "my words", {"label": "Note", "max_length": 5}, True),
    ],
)
def test_a_stale_answer_is_kept_only_for_the_same_question(source, visitor, before, typed, change, is_kept):
    action = source.ask(dedupe_key="k", interaction=QUESTIONS[before])
    page = visitor.get(path_of(action))
    source.ask(dedupe_key="k", description="New", interaction=QUESTIONS[before] | change)
    refused = answer(visitor, action, page, answer=typed).text
    assert bool(re.search(f'"eu" checked|value="18"|\n{typed}</textarea>', refused)) == is_kept


def test_a_click_does_not_become_the_answer_to_a_later_question(source, visitor):
    action = source.ask(dedupe_key="k")
    page = visitor.get(path_of(action))
    source.ask(dedupe_key="k", interaction=QUESTIONS["text"])
    assert "approve</textarea>" not in answer(visitor, action, page, answer="approve").text


def test_a_new_reviewer_cannot_read_what_was_restricted_to_others(server, source, person, admin, visitor):
    def ask(description, reviewer):
        named = {"visibility": "restricted", "reviewer_emails": [reviewer.email]}
        return source.ask(dedupe_key="k", description=description, **named)

    ask("first words", new_person(server))
    ask("second words", person)
    path = path_of(ask("third words", person))
    for address in (f"{path}?since=1", f"{path}/live?since=1"):
        assert "first words" not in (shown := text_of(visitor.get(address)))
        assert "restricted to other reviewers" in shown
    assert "- second words" in text_of(visitor.get(f"{path}?since=2"))
    assert "- first words" in text_of(Visitor(server, admin).get(f"{path}?since=1"))


def test_a_notice_is_marked_done(source, visitor):
    action = source.ask(options=[])
    assert "Marked as done" in text_of(answer(visitor, action))


def test_a_closing_that_no_person_made_says_so(server, visitor):
    source = new_source(server, allow_self_resolve=True)
    own = data(source.act(source.ask(), "resolve", option_id="approve"))
    fallback = source.ask(expires_in=1, on_expire=EVERYTHING["on_expire"])
    server.advance_clock(2)
    for action in (own, fallback):
        assert "not by a person" in text_of(visitor.get(path_of(action)))


def test_only_its_reviewers_record_an_unknown_outcome_and_the_first_is_final(server, source, person, visitor):
    action = data(person.decide(source.ask(assignee_email=person.email), "approve"))
    data(source.claim(action, lease_seconds=5))
    assert "Running" in text_of(visitor.get(path_of(action)))
    server.advance_clock(6)
    assert form_names(Visitor(server, new_person(server)).get(path_of(action))) == ["say"]
    page = visitor.get(path_of(action))
    data(source.report(action, worker_id="worker-1"))
    late = answer(visitor, action, page, outcome="failed", note="my findings")
    assert late.status_code == 409
    for words in ("first one is final", "Outcome: succeeded", "my findings"):
        assert words in text_of(late)


def test_the_timeline_folds_repeats_and_says_what_it_leaves_out(source, visitor, monkeypatch):
    for title in "AAABB":
        action = source.ask(title=title, dedupe_key="k")
    steps = r"asked .* Repeated 2 times, unchanged .* changed the title.* Repeated once, unchanged"
    assert re.search(steps, text_of(visitor.get(path_of(action))).partition("Timeline")[2])
    monkeypatch.setattr(reading, "_TIMELINE_STEPS", 1)
    assert "3 earlier steps are not shown" in text_of(visitor.get(path_of(action)))


def test_a_poll_sends_the_content_only_when_that_has_changed(source, visitor):
    action = source.ask(description="the long part", dedupe_key="k")
    poll = path_of(action) + "/live?seen=1&shown=1&since=1"
    assert visitor.get(poll).status_code == 204
    source.ask(description="the long part", dedupe_key="k")
    repeated = text_of(visitor.get(poll))
    assert ("asked 2 times" in repeated, "the long part" in repeated) == (True, False)
    source.ask(description="the new part", dedupe_key="k")
    assert "- the long part + the new part" in text_of(visitor.get(poll))


def test_a_held_poll_returns_at_a_change_and_when_the_server_drains(tmp_path, monkeypatch):
    monkeypatch.setattr(action_page, "HOLD_SECONDS", 3600)
    with EmbeddedServer(tmp_path) as server, ThreadPoolExecutor() as threads:
        source, visitor, signals = (
            new_source(server),
            Visitor(server, new_person(server)),
            server.service.signals,
        )
        action = source.ask()
        for seen, happen, status in (
            (1, lambda: source.patch(action, title="New"), 200),
            (2, signals.drain, 204),
        ):
            held = threads.submit(visitor.get, f"{path_of(action)}/live?seen={seen}&hold")
            eventually(lambda: action["id"] in signals._subscriptions)
            happen()
            assert held.result().status_code == status
        assert [visitor.get(poll).status_code for poll in ("/live", path_of(action) + "/live")] == [503, 503]
