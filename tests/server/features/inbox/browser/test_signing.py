from playwright.sync_api import expect

from tests.server.features.inbox.browser.test_deciding import CHOICES, click
from tests.server.features.inbox.samples import QUESTIONS, path_of
from tests.support.browser import overflowing
from tests.support.passkeys import new_passkey, plug_in
from tests.support.server import data, new_source
from tests.support.signing import signed_statements, statement

# Holds each prompt until the test calls `goOn()`, or `goOn("cancel")`.
SLOW_PROMPT = """() => {
  const get = navigator.credentials.get.bind(navigator.credentials);
  navigator.credentials.get = async (options) => {
    if (await new Promise((goOn) => (window.goOn = goOn))) throw new DOMException("", "NotAllowedError");
    return get(options);
  };
}"""


def test_a_real_authenticator_signs_what_is_on_the_page(browse, server, person):
    source, page = new_source(server, require_passkey=True), browse(viewport={"width": 390, "height": 844})
    origin = plug_in(page, server, person, new_passkey(server, person))

    def answer_prompt(*how):
        expect(page.get_by_text("Waiting for your passkey")).to_be_visible()
        page.evaluate("how => goOn(...how)", list(how))

    form = source.ask(interaction=QUESTIONS["form"])
    page.goto(origin + path_of(form))
    click(page, "Send answer")
    expect(page.locator(".problem").first).to_contain_text("required")
    for enter, _ in CHOICES.values():
        enter(page)
    page.get_by_role("button", name="Send answer").dblclick()
    expect(page.get_by_text("Your answer is recorded")).to_be_visible()
    expect(page.locator(".how")).to_contain_text("signed with the passkey “Laptop”")
    assert source.read(form)["response"]["values"] == {part: value for part, (_, value) in CHOICES.items()}

    action = source.ask(subject={"cents": 900}, editable=["cents"])
    page.goto(origin + path_of(action))
    page.evaluate(SLOW_PROMPT)
    page.get_by_label("cents").fill("450")
    page.get_by_label("Reason").fill("Half of it")
    click(page, "Approve")
    answer_prompt("cancel")
    expect(page.locator("#signing")).to_contain_text("Your answer was not sent. No passkey was used")
    assert not overflowing(page)

    click(page, "Approve")
    expect(page.get_by_text("Waiting for your passkey")).to_be_visible()
    action = data(source.patch(action, title="Refund the order?"))
    expect(page.locator("#just-changed")).to_be_visible()
    answer_prompt()
    expect(page.locator("#signing")).to_contain_text("changed while you were signing")
    assert source.read(action)["status"] == "open"

    # A reload does not pass for having read the change, and a stale answer asks for no passkey.
    page.reload()
    page.evaluate(SLOW_PROMPT)
    expect(page.locator("#unread")).to_be_visible()
    click(page, "Approve")
    expect(page.get_by_text("Your answer was not recorded")).to_be_visible()
    page.evaluate(SLOW_PROMPT)

    click(page, "Approve")
    answer_prompt()
    expect(page.get_by_text("Your change is recorded")).to_be_visible()
    done = source.read(action)
    assert (signed_statements(done), done["resolution_reason"]) == (
        [statement(action, amend={"cents": 450})],
        "Half of it",
    )

    refused = source.ask()
    page.goto(origin + path_of(refused))
    page.evaluate(SLOW_PROMPT)
    click(page, "Reject")
    expect(page.get_by_text("Your answer is recorded")).to_be_visible()
