"""Headless Chromium, kept to loopback, and axe-core. Import the fixtures `chromium` and `browse` by name."""

import fcntl
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.pages import new_session
from tests.support.programs import require

AXE_VERSION = "4.14.1"
_TOOLS = Path(__file__).parents[2] / "node_modules" / ".askonce"
_PATIENCE_MS = 30_000
_FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-quic",
]
_OVERFLOWING = """() => [...document.querySelectorAll("html, h1, .card, .block, .entries, .summary, .tabs")]
    .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.outerHTML.slice(0, 80))"""
_BROKEN_WORDS = r"""() => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), found = [];
    while (texts.nextNode()) {
        if (texts.currentNode.parentElement.closest("pre, .unseen, .skip")) continue;
        for (const {0: word, index} of texts.currentNode.data.matchAll(/[^\s/-]+/g)) {
            const range = new Range();
            range.setStart(texts.currentNode, index);
            range.setEnd(texts.currentNode, index + word.length);
            const lines = [...range.getClientRects()].filter(box => box.width).map(box => box.top);
            if (word.length <= 24 && new Set(lines).size > 1) found.push(word);
        }
    }
    return found;
}"""


@contextmanager
def launch_chromium():
    program = require("chromium", "chromium")
    expect.set_options(timeout=_PATIENCE_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_FLAGS) as it,
    ):
        yield it


def open_page(chromium, server, person=None, **options):
    """A tab in a browser profile of its own. `options` are those of Playwright's `new_context`."""
    context = chromium.new_context(base_url=server.url, **options)
    context.set_default_timeout(_PATIENCE_MS)
    if person:
        name, value = new_session(server, person)
        context.add_cookies([{"name": name, "value": value, "url": server.url, "httpOnly": True}])
    return context.new_page()


# Not for the whole run: while Playwright is open, its thread cannot start another event loop.
@pytest.fixture(scope="module")
def chromium():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def browse(chromium, server):
    """`browse(person)` opens a signed-in tab. A script error or a breach of the CSP fails the test."""
    contexts, faults = [], []

    def new_tab(person=None, **options):
        page = open_page(chromium, server, person, **options)
        contexts.append(page.context)
        page.context.on("weberror", lambda failure: faults.append(failure.error))
        page.context.on(
            "console", lambda line: "Content Security Policy" in line.text and faults.append(line)
        )
        return page

    yield new_tab
    for context in contexts:
        context.close()
    assert not faults


def npm_package(name, version):
    """The folder of a pinned package, installed on first use."""
    prefix = _TOOLS / f"{name}-{version}"
    prefix.mkdir(parents=True, exist_ok=True)
    with (prefix / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done := prefix / "installed").exists():
            flags = ["--no-save", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
            command = [require("npm", "npm"), "install", "--prefix", prefix, *flags, f"{name}@{version}"]
            subprocess.run(command, check=True)
            done.touch()
    return prefix / "node_modules" / name


def overflowing(page):
    """What sticks out of the page, or out of a box that would clip it."""
    return page.evaluate(_OVERFLOWING)


def broken_words(page):
    """Words of ordinary length that are split over two lines, other than at a hyphen or a slash."""
    return page.evaluate(_BROKEN_WORDS)


def serious_findings(page):
    """What axe-core rates serious or critical on the page as it stands, in light and in dark."""
    page.evaluate(_axe_source())
    found = []
    for scheme, only in (("dark", {"runOnly": ["color-contrast", "link-in-text-block"]}), ("light", {})):
        page.emulate_media(color_scheme=scheme)
        options = {"resultTypes": ["violations"], "preload": False, **only}
        violations = page.evaluate("async options => (await axe.run(options)).violations", options)
        found += [
            f"{scheme}: {violation['id']}: {node['html'][:120]}: {node['failureSummary']}"
            for violation in violations
            if violation["impact"] in ("serious", "critical")
            for node in violation["nodes"]
        ]
    return found


@cache
def _axe_source():
    return (npm_package("axe-core", AXE_VERSION) / "axe.min.js").read_text() + ";undefined"
