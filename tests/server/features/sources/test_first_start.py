import asyncio
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

from askonce.server.app import open_service
from askonce.server.features.sources.welcome import welcome
from tests.support.accounts import DAY, PASSWORD, is_signed_in, sign_in, use_link
from tests.support.pages import Visitor, text_of
from tests.support.programs import require
from tests.support.server import ServerProcess, data, new_person


def start(server):
    """What one more start on this server's database prints."""
    with closing(open_service(server.service.settings)) as service:
        return asyncio.run(welcome(service))


def link_in(greeting):
    return re.findall(r"http\S+/setup/\S+", greeting)[-1]


def test_a_new_user_gets_from_the_first_start_to_a_merged_question(tmp_path):
    require("curl", "curl")
    with ServerProcess(tmp_path / "data") as server:
        greeting = server.log.read_text()
        curl = re.search(r"curl .*", greeting)[0]

        def paste(line):
            command = f"{line} --silent --noproxy '*' --write-out ' %{{http_code}}'"
            said = subprocess.check_output(command, shell=True, text=True)
            return said[-3:], '"idempotent_replay":true' in said

        assert paste(curl) == ("201", False)
        assert paste(curl) == ("201", True)
        assert paste(curl.replace("run-1", "run-2")) == ("200", False)
        browser = use_link(server, link_in(greeting), email="Admin@Example.com")
        assert "Ship build 42?" in text_of(browser.get("/"))
        assert browser.get("/admin").status_code == 200

        server.stop()
        server.start()
        assert is_signed_in(browser)
        later = server.log.read_text().removeprefix(greeting)
        assert "ask_" not in later
        assert PASSWORD not in later
    stored = b"".join(path.read_bytes() for path in (tmp_path / "data").glob("askonce.db*"))
    assert b"$argon2id$v=19$m=65536,t=3,p=1$" in stored


def test_servers_that_start_together_make_one_source_and_one_first_admin(empty_server):
    with ThreadPoolExecutor() as pool:
        greetings = list(pool.map(start, [empty_server] * 3))
        assert sum("ask_live_" in greeting for greeting in greetings) == 1

        def set_up(url):
            return browsers[url].submit(pages[url], urlsplit(url).path, email=emails[url], password=PASSWORD)

        browsers = {link_in(greeting): Visitor(empty_server) for greeting in greetings}
        emails = {url: f"admin-{number}@example.com" for number, url in enumerate(browsers)}
        pages = {url: browser.get(url) for url, browser in browsers.items()}
        assert [page.status_code for page in pages.values()] == [200, 200, 200]
        assert sorted(answer.status_code for answer in pool.map(set_up, browsers)) == [200, 404, 404]
    assert start(empty_server) == ""
    assert len(data(new_person(empty_server, is_admin=True).get("/v1/admin/users"))) == 2


def test_links_come_until_an_admin_can_sign_in_and_then_all_end(empty_server):
    invited = new_person(empty_server, is_admin=True)
    use_link(empty_server, new_person(empty_server).invite_url)
    browser, old = Visitor(empty_server), link_in(start(empty_server))
    assert browser.head(old).status_code == 200
    empty_server.advance_clock(DAY)
    assert "expired" in text_of(browser.get(old))

    empty_server.advance_clock(-DAY)
    fresh = link_in(start(empty_server))
    assert browser.get(fresh).status_code == 200
    use_link(empty_server, invited.invite_url)
    assert "already has an admin" in text_of(browser.get(fresh))
    assert start(empty_server) == ""


def test_setup_keeps_the_link_after_a_mistake_and_takes_an_address_that_was_added(empty_server):
    added, link = new_person(empty_server), link_in(start(empty_server))
    mistake = Visitor(empty_server).submit(link, urlsplit(link).path, email="admin", password=PASSWORD)
    assert "is not an address" in text_of(mistake)
    use_link(empty_server, link, email=added.email)
    assert data(added.get("/v1/me"))["is_admin"]
    assert sign_in(Visitor(empty_server), added.email).url.path == "/"


def test_the_top_level_help_loads_no_server():
    program = (
        "import sys; from askonce.cli import main; main(['--help'], standalone_mode=False);"
        "print([name for name in sys.modules if name.startswith('askonce.server')])"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "Manage the server" in printed
    assert printed.endswith("[]\n")
