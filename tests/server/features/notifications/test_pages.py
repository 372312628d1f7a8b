from playwright.sync_api import expect

from tests.support.browser import browse, chromium, serious_findings  # noqa: F401
from tests.support.pages import Html, Visitor, hidden_fields, text_of
from tests.support.receiver import Receiver
from tests.support.server import data

ALL, OWN, LOG = "/admin/destinations", "/account/notifications", "/admin/deliveries"


def test_an_admin_adds_tests_and_removes_a_destination(browse, admin, source, receiver):  # noqa: F811
    page = browse(admin, viewport={"width": 320, "height": 800})
    page.goto(ALL)
    page.get_by_label("Address").fill(f" json://{receiver.address}/s3cret ")
    page.get_by_label("Name (optional)").fill("<b>On call</b>")
    page.get_by_label("For", exact=True).select_option(label=f"Source: {source.name}")
    page.get_by_role("button", name="Add without a test").click()
    page.get_by_role("button", name="Send a test").click()
    expect(page.get_by_role("status")).to_have_text("<b>On call</b> took the test message.")
    assert [one["source_id"] for one in admin.destinations()] == [source.id]
    assert "s3cret" not in page.content()
    assert serious_findings(page) == []

    page.get_by_role("link", name="Log").click()
    expect(page.get_by_role("row", name="Test message")).to_contain_text("sent")
    assert serious_findings(page) == []
    page.get_by_role("link", name="1 attempt").click()
    expect(page.get_by_text("A test from askonce")).to_be_visible()
    assert serious_findings(page) == []
    page.goto(ALL)
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_text("There is no destination yet")).to_be_visible()


def test_a_person_adds_their_own_once_an_admin_allows_it(server, admin, person):
    with Receiver(500) as receiver, Visitor(server, admin) as boss, Visitor(server, person) as me:
        assert "not yet allowed" in text_of(me.get(OWN))
        assert "name one" in text_of(boss.submit(ALL, f"{ALL}/allow", allowed="json"))
        boss.submit(ALL, f"{ALL}/allow", allowed=f"slack\r\njson://{receiver.address}\r\n")

        refused = me.submit(OWN, OWN, url="json://127.0.0.2/s3cret")
        assert (refused.status_code, Html(refused.text).entries[OWN]["url"]) == (
            422,
            ["json://127.0.0.2/s3cret"],
        )
        assert f"only json://{receiver.address}, slack" in text_of(refused)
        form = me.get(OWN)
        for _ in range(2):  # A double tap.
            assert "Added." in text_of(me.submit(form, OWN, url=f"json://{receiver.address}/", name="Phone"))
        assert "The test to Phone failed. The service answered HTTP 500." in text_of(
            me.submit(OWN, f"{OWN}/test")
        )
        asking = boss.fill(ALL, f"{ALL}/allow", allowed="slack")
        assert f"{person.email} will no longer be told through “Phone”." in text_of(asking)
        assert "not working" not in text_of(me.get(OWN))
        boss.fill(asking, f"{ALL}/allow")
        assert "not working Its URL cannot be used" in text_of(me.get(OWN))
        assert "Removed Phone." in text_of(me.submit(OWN, f"{OWN}/remove"))


def test_an_older_form_of_allowed_services_undoes_nobodys_change(server, admin):
    data(admin.allow("slack", "discord", "pover"))
    with Visitor(server, admin) as boss:
        older = boss.get(ALL)
        data(admin.allow("slack", "pover", "tgram"))
        boss.fill(older, f"{ALL}/allow", allowed="discord\r\nSlack\r\ngchat")
    assert data(admin.get("/v1/admin/personal-services"))["allowed"] == ["gchat", "slack", "tgram"]


def test_the_log_resends_a_webhook_and_never_shows_its_url(server, admin, source, receiver):
    action = data(source.act(source.ask(title="<script>", callback_url=f"{receiver.url}/s3cret"), "cancel"))
    admin.settled(action)
    with Visitor(server, admin) as boss:
        log = boss.get(LOG, params={"action_id": action["id"], "status": ""})
        assert "<script> cancelled → Webhook receiver" in text_of(log)
        assert not [part for part in ("s3cret", receiver.address, "<script>") if part in log.text]
        assert hidden_fields(log)["delivery_id"] == admin.log(action)[0]["id"]
        asking = boss.submit(log, f"{LOG}/resend")
        assert ("Send a second copy?" in text_of(asking), admin.log(action)[0]["attempts"]) == (True, 1)
        assert action["id"] in str(boss.fill(asking, f"{LOG}/resend").url)
    first, second = receiver.wait_for(2)
    assert first.body == second.body
