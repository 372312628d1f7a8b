"""Follows the tutorial, with a real server, a shell, and Chromium as the phone."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from playwright.sync_api import expect

from tests.docs.shell import made
from tests.support.accounts import PASSWORD
from tests.support.browser import open_page
from tests.support.examples import code_blocks, transcript
from tests.support.server import ServerProcess

_ADDRESS = "http://192.168.1.20:8642"
_PHONE = {"viewport": {"width": 390, "height": 700}, "is_mobile": True, "has_touch": True}


def follow(chromium, folder, look=lambda phone: None):
    """`look` is called at each screen that the tutorial's picture shows."""
    make_run, make_script = code_blocks("tutorial.md", "sh")
    asking, carrying_on, again, borrowing, asking_only, changing = code_blocks("tutorial.md", "console")
    program, command, *options = made(make_run.replace("192.168.1.20", "127.0.0.1"))
    assert (program, command) == (".venv/bin/askonce", "serve")
    with ServerProcess(folder / "data", *options) as server, ExitStack() as stack:
        greeting = server.log.read_text()
        export = re.search(r"export .*", greeting)[0]

        @contextmanager
        def typing(block):
            script, shown = transcript(block.replace(_ADDRESS, server.url))
            with _shell(f"{export}\n{script}", folder / "shop") as shell:
                yield
                printed = shell.communicate(timeout=60)[0]
            assert shown.fullmatch(printed), printed

        computer, phone = open_page(chromium, server), open_page(chromium, server, **_PHONE)
        stack.callback(computer.context.close)
        stack.callback(phone.context.close)
        _enter(computer, re.search(r"http\S+/setup/\S+", greeting)[0], "Create account")
        _enter(phone, "/", "Sign in")

        steps = make_script.removeprefix(". .venv/bin/activate\n").replace("/tmp/shop", "shop")
        assert _shell(steps, folder).communicate() == ("", None)

        with typing(asking + carrying_on):
            _approve(phone, "Deploy build 42?", look)
        expect(phone.get_by_text("Succeeded").first).to_be_visible()
        look(phone)
        for block in (again, borrowing, asking_only):
            with typing(block):
                pass
        phone.goto("/")
        _approve(phone, "Deploy build 43?", lambda phone: None)
        with typing(changing):
            phone.goto("/")
            phone.get_by_role("link", name="History").tap()
            expect(phone.get_by_role("link", name="Deploy build")).to_have_count(2)
            phone.get_by_role("link", name="Deploy build 43?").tap()
            expect(phone.get_by_text("Revoke").first).to_be_visible()


def _shell(script, folder):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environ = {"PATH": path, "HOME": str(folder), "LANG": "C.UTF-8"}
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(["sh", "-c", script], cwd=folder, env=environ, **merged)


def _enter(page, address, button):
    page.goto(address)
    page.get_by_label("Email").fill("you@example.com")
    page.get_by_label("Password", exact=True).fill(PASSWORD)
    page.get_by_role("button", name=button, exact=True).click()
    expect(page.get_by_role("link", name="History")).to_be_visible()


def _approve(phone, title, look):
    expect(question := phone.get_by_role("link", name=title)).to_be_visible()
    look(phone)
    question.tap()
    expect(phone.get_by_text("./deploy.sh 4").first).to_be_visible()
    look(phone)
    phone.wait_for_timeout(700)  # A button ignores a tap that comes sooner than a person could have read.
    with phone.expect_navigation():
        phone.get_by_role("button", name="Approve").tap()
