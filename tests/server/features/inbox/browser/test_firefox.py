from tests.server.features.inbox.samples import EVERYTHING, QUESTIONS
from tests.support.browser import broken_words, overflowing
from tests.support.firefox import firefox_tab
from tests.support.server import data


def test_a_new_colleague_works_on_a_small_phone_in_german(source, person, tmp_path):
    with firefox_tab(tmp_path, language="de-DE", width=320) as tab:
        tab.goto(person.invite_url)
        tab.type("[name=password]", "a long enough password")
        tab.click("form button", times=2)
        tab.wait_for("you are signed in")

        asked = {"interaction": {"type": "number", "label": "Amount"}, "dedupe_key": "refund"}
        action = source.ask(**asked, subject={"order": 1})
        tab.goto(action["review_url"])
        tab.type("#value", "1.234")
        tab.click(".buttons button")
        tab.wait_for("either 1234 or 1.2340")
        tab.type("#value", "12,50")
        source.ask(**asked, subject={"order": 2})
        tab.click("#accept")
        tab.click(".buttons button", times=2)
        tab.wait_for("Your answer is recorded")
        decided = source.read(action)
        assert (decided["response"]["value"], decided["reviewed_version"]) == (12.5, 2)

        for asked in ({"interaction": QUESTIONS["form"]}, EVERYTHING):
            tab.goto((action := source.ask(**asked))["review_url"])
            assert (overflowing(tab), broken_words(tab)) == ([], [])
        tab.type("#reason", "Half a thought")
        tab.reload()
        data(source.act(action, "cancel"))
        tab.wait_for("Cancelled, with no answer")
        tab.wait_for("Half a thought")
