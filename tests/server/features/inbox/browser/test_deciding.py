from playwright.sync_api import expect

from tests.server.features.inbox.samples import QUESTIONS, path_of
from tests.support.server import data

# For each kind of question: what a person does, and the answer that it gives.
CHOICES = {
    "boolean": (lambda page: page.get_by_label("Stop").check(), False),
    "single_choice": (lambda page: page.get_by_label("Plan 4").check(), "plan 4"),
    "multi_choice": (
        lambda page: [page.get_by_label(name).check() for name in ("Europe", "Asia")],
        ["eu", "ap"],
    ),
    "text": (lambda page: page.get_by_label("Release note").fill("two\nlines ✓"), "two\nlines ✓"),
    "integer": (lambda page: page.get_by_label("Replicas").fill("8"), 8),
    "number": (lambda page: page.get_by_label("Traffic share").fill("0.3"), 0.3),
    "rating": (lambda page: page.get_by_label("4", exact=True).check(), 4),
}


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_all_eight_kinds_of_answer_without_scripts(browse, source, person):
    page = browse(person, java_script_enabled=False)
    for kind, question in QUESTIONS.items():
        action = source.ask(interaction=question)
        page.goto(path_of(action))
        if kind == "boolean":
            click(page, "Stop rejects")
        else:
            for part in CHOICES if kind == "form" else [kind]:
                CHOICES[part][0](page)
            click(page, "Send answer")
        expect(page.get_by_text("Your answer is recorded")).to_be_visible()
        given = source.read(action)["response"]
        if kind == "form":
            assert given["values"] == {part: value for part, (_, value) in CHOICES.items()}
        else:
            assert given["value"] == CHOICES[kind][1]


def test_a_refused_form_keeps_every_entry(browse, source, person):
    page = browse(person, java_script_enabled=False)
    page.goto(path_of(action := source.ask(interaction=QUESTIONS["form"])))
    for choose, _ in CHOICES.values():
        choose(page)
    page.get_by_label("Americas").check()
    click(page, "Send answer")
    expect(page.get_by_role("group", name="Which regions?")).to_contain_text("must have at most 2 selected")
    expect(page.get_by_label("Europe")).to_be_focused()
    page.get_by_label("Americas").uncheck()
    click(page, "Send answer")
    expect(page.get_by_text("Your answer is recorded")).to_be_visible()
    assert source.read(action)["response"]["values"] == {part: value for part, (_, value) in CHOICES.items()}


def test_a_person_records_an_unknown_outcome(browse, server, source, person):
    action = data(person.decide(source.ask(title=source.name), "approve"))
    data(source.claim(action))
    server.advance_clock(61)
    page = browse(person)
    page.goto("/")
    page.get_by_role("link", name="Outcome unknown").click()
    page.get_by_role("link", name=source.name).click()
    page.get_by_label("What did you find?").fill("Half of it ran.")
    page.get_by_label("It was rolled back").check()
    click(page, "It failed")
    expect(page.get_by_role("heading", name="Outcome: failed, and rolled back")).to_be_visible()
    outcome = source.read(action)["outcome"]
    assert (outcome["note"], outcome["reported_by"]["id"]) == ("Half of it ran.", person.id)


def test_a_button_that_has_just_appeared_takes_no_click(browse, source, person):
    page = browse(person)
    page.goto(path_of(source.ask()))
    is_hit_after = """(button, ms) => {
        button.style.animation = "none";
        button.getAnimations();
        button.style.animation = "";
        button.getAnimations()[0].currentTime = ms;
        const box = button.getBoundingClientRect();
        return document.elementFromPoint(box.x + 5, box.y + 5) === button;
    }"""
    approve = page.get_by_role("button", name="Approve")
    assert [approve.evaluate(is_hit_after, ms) for ms in (500, 1000)] == [False, True]


def test_the_keyboard_is_enough(browse, source, person):
    older, _ = source.ask(title=source.name), source.ask(title=source.name)
    page = browse(person)
    page.goto("/")
    page.keyboard.press("/")
    page.keyboard.type(source.name)
    expect(page.locator(".entry")).to_have_count(2)
    page.wait_for_url(f"**search={source.name}")
    for key in ("Tab", "Tab", "Tab", "j", "Enter"):
        page.keyboard.press(key)
    page.wait_for_url(f"**{path_of(older)}?list=*")
    page.get_by_label("Reason").focus()
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="Answer: Reject")).to_be_visible()


def test_enter_on_a_tick_box_records_no_outcome(browse, server, source, person):
    action = data(person.decide(source.ask(), "approve"))
    data(source.claim(action))
    server.advance_clock(61)
    page = browse(person, java_script_enabled=False)
    page.goto(path_of(action))
    page.get_by_label("It was rolled back").press("Enter")
    page.get_by_label("What did you find?").fill("Half of it ran.")
    click(page, "It failed")
    expect(page.get_by_role("heading", name="Outcome: failed")).to_be_visible()
