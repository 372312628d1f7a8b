"""Makes the manual's pictures: `python -m tests.docs.pictures`, with Inter and JetBrains Mono installed.

Given a folder, it saves every kind of page there instead, at both widths, in light and dark.
"""

import sys
from base64 import b64encode
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from askonce.server.embedded import EmbeddedServer
from tests.docs.tutorial import follow
from tests.server.features.inbox.samples import DEPLOY, EVERYTHING, QUESTIONS
from tests.support.browser import launch_chromium, open_page
from tests.support.examples import ROOT
from tests.support.server import Caller, data

SIDE_BY_SIDE = """
<body style="margin: 0; padding: 24px; display: flex; gap: 24px; width: max-content">
<style>img {{ border: 1px solid #c5cad4; border-radius: 14px }}</style>
{}
"""


def fill(server):
    """A team's afternoon. Returns the reader, and the paths worth looking at."""
    reader, other = (
        Caller(server.url, added.token, id=added.id)
        for added in (
            server.add_user(f"{role}@example.com", is_admin=True) for role in ("on-call", "release")
        )
    )
    deploys, support, alerts = (
        Caller(server.url, server.add_source(name, **policy).live_key)
        for name, policy in (("deploys", {"required_approvals": 2}), ("support-agent", {}), ("alerts", {}))
    )
    server.advance_clock(-3 * 3600)
    refund = support.ask(title="Refund €1,240 on order 88213?", subject={"order": 88213, "cents": 124000})
    refund = data(reader.decide(refund, "approve", reason="Charged twice."))
    data(support.claim(refund))
    data(other.decide(support.ask(title="Close the account of a dormant customer?"), "reject"))
    support.ask(title="Raise the credit limit of account 5521 to €20,000?", expires_in=2 * 86400)
    server.advance_clock(2 * 3600)
    form = support.ask(title="Choose how to roll out the new invoices", interaction=QUESTIONS["form"])
    alerts.ask(title="Certificate for status.example.com ends in 20 days", options=[], priority="low")
    server.advance_clock(48 * 60)
    for _ in range(3):
        deploy = deploys.ask(**DEPLOY)
    data(other.decide(deploy, "approve", reason="The canary looks clean."))
    server.advance_clock(8 * 60)
    for _ in range(41):
        alerts.ask(
            title="Fail over the orders database?", priority="urgent", dedupe_key="db", expires_in=1800
        )
    server.advance_clock(4 * 60)
    return reader, {"deploy": deploy, "form": form, "unknown": refund}, deploys


def every_page(chromium, server, folder):
    reader, actions, deploys = fill(server)
    actions["everything"] = deploys.ask(**EVERYTHING | {"dedupe_key": "everything"})
    changed = deploys.ask(**DEPLOY | {"dedupe_key": "changed"})
    data(deploys.patch(changed, subject=DEPLOY["subject"] | {"image": "checkout@sha256:9f2c41d7e0b8a911"}))
    paths = {name: f"/actions/{action['id']}" for name, action in actions.items()} | {
        "changed": f"/actions/{changed['id']}?since=1",
        "list": "/",
        "history": "/?view=history",
        "empty": "/?environment=test",
        "account": "/account",
        "admin": "/admin",
    }
    for width, scheme in product((390, 1280), ("light", "dark")):
        page = open_page(
            chromium, server, reader, viewport={"width": width, "height": 800}, color_scheme=scheme
        )
        for name, path in paths.items():
            page.goto(path)
            page.screenshot(path=folder / f"{name}-{width}-{scheme}.png", full_page=True)
        page.close()


def for_the_readme(chromium, server, path):
    reader, actions, _ = fill(server)
    pictures = []
    for address, width, scheme in (
        (f"/actions/{actions['deploy']['id']}", 1080, "light"),
        ("/", 390, "dark"),
    ):
        page = open_page(
            chromium, server, reader, viewport={"width": width, "height": 844}, color_scheme=scheme
        )
        page.goto(address)
        pictures.append(page.screenshot())
    side_by_side(chromium, pictures, path)


def for_the_tutorial(chromium, folder, path):
    pictures = []
    follow(chromium, folder, lambda phone: pictures.append(phone.screenshot()))
    side_by_side(chromium, pictures, path)


def side_by_side(chromium, pictures, path):
    page = chromium.new_page()
    images = (f'<img src="data:image/png;base64,{b64encode(one).decode()}">' for one in pictures)
    page.set_content(SIDE_BY_SIDE.format("".join(images)))
    page.locator("body").screenshot(path=path, omit_background=True)


if __name__ == "__main__":
    with (
        TemporaryDirectory() as scratch,
        EmbeddedServer(Path(scratch)) as server,
        launch_chromium() as chromium,
    ):
        if sys.argv[1:]:
            every_page(chromium, server, Path(sys.argv[1]))
        else:
            for_the_readme(chromium, server, ROOT / "docs" / "inbox.png")
            for_the_tutorial(chromium, Path(scratch), ROOT / "docs" / "tutorial.png")
