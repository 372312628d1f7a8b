"""What a user installs, with no extras, does the main job from another folder.

The tests' own packages would hide a missing dependency or a file left out of the wheel.
"""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import packages_distributions
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.pages import Visitor, text_of
from tests.support.programs import require
from tests.support.server import Caller, ServerProcess, data, message

ROOT = Path(__file__).parents[1]
PASSWORD = "a long enough password"
# As it was locked in January 2025, but for h11, of which every httpcore2 asks for 0.16.
APPLICATION = """
    fastapi==0.115.6 starlette==0.41.3 uvicorn==0.34.0 click==8.1.8 cryptography==44.0.0 django==4.2.17
    anyio==4.8.0 h11==0.16.0 httptools==0.6.4 idna==3.10 jinja2==3.1.5 markdown-it-py==3.0.0 markupsafe==3.0.2
    prometheus-client==0.21.1 pydantic==2.10.4 pygments==2.18.0 rich==13.9.4 typing-extensions==4.12.2
    uvloop==0.21.0
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_wheel(project):
    run(sys.executable, "-m", "build", "--wheel", project)
    [wheel] = project.glob("dist/*.whl")
    return wheel


def as_git_url(project):
    git = [require("git", "git"), "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Copy"]):
        run(*git, *arguments, cwd=project)
    return f"git+{project.as_uri()}"


@pytest.fixture
def project(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "project/src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture
def pip(tmp_path):
    """Runs pip on a new environment, `venv`."""
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    return partial(run, sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python")


@pytest.fixture
def askonce(project, pip, tmp_path):
    """From git, where pip builds the wheel itself, and only of files that are not ignored."""
    pip("install", "--no-compile", "--constraint", ROOT / "constraints.txt", as_git_url(project))
    shutil.rmtree(project)
    return tmp_path / "venv/bin/askonce"


def test_installing_into_an_older_application_moves_nothing(project, pip, tmp_path):
    pip("install", "--no-compile", *APPLICATION.split())
    (lock := tmp_path / "lock.txt").write_text(pip("freeze"))
    wheel = as_wheel(project)

    # Told of no lock, pip takes the newest httpx2, and with it what that one asks for.
    unlocked = json.loads(pip("install", "--dry-run", "--quiet", "--report=-", wheel))["install"]
    fetched = {canonicalize_name(package["metadata"]["name"]) for package in unlocked}
    locked = {canonicalize_name(Requirement(line).name) for line in lock.read_text().split()}
    assert fetched & locked <= {"anyio", "idna", "typing-extensions"}

    pip("install", "--no-compile", "--constraint", lock, wheel)
    assert set(lock.read_text().split()) < set(pip("freeze").split())
    pip("check")

    with ServerProcess(tmp_path / "data", program=[tmp_path / "venv/bin/askonce"]) as server:
        action = server.source().ask()
        assert data(server.person().decide(action, "approve"))["status"] == "resolved"
    run(tmp_path / "venv/bin/python", "-c", "import askonce.idempotency.django, askonce.idempotency.fastapi")


def test_every_dependency_is_imported_and_every_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [group for name, group in project["optional-dependencies"].items() if name not in ("all", "dev")]
    declared = {canonicalize_name(Requirement(line).name) for line in chain(project["dependencies"], *extras)}
    source = "\n".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    modules = set(re.findall(r"^ *(?:import|from) (\w+)[\w.]*(?: import |$| as |  #)", source, re.MULTILINE))
    providers = packages_distributions()
    imported = {
        canonicalize_name(providers[name][0]) for name in modules - {"askonce", *sys.stdlib_module_names}
    }
    # uvicorn and zoneinfo load three of these, and one is imported by name. An extra only caps django-ninja.
    assert declared - imported <= {"httptools", "uvloop", "tzdata", "authlib", "askonce", "django-ninja"}
    # An adapter imports its host, which whoever uses the adapter has already.
    hosts = {canonicalize_name(Requirement(line).name) for line in project["optional-dependencies"]["dev"]}
    come_with_hosts = {"asgiref", "werkzeug", "langchain-core", "langgraph-prebuilt", "pydantic-core"}
    assert imported - declared <= hosts | come_with_hosts


def test_the_main_job(askonce, tmp_path):
    require("curl", "curl")
    with ServerProcess(tmp_path / "data", program=[askonce]) as server, Visitor(server) as browser:
        printed = server.log.read_text()
        curl = re.search(r"curl .*", printed)[0]
        source = Caller(server.url, re.search(r"ask_live_\w+", printed)[0])

        def paste(line):
            return json.loads(run("sh", "-c", line, env=server.environ | {"no_proxy": "*"}))["data"]

        action = paste(curl)
        assert paste(curl) == action | {"idempotent_replay": True}
        assert paste(curl.replace("run-1", "run-2"))["occurrence_count"] == 2

        setup = re.search(r"/setup/\S+", printed)[0]
        inbox = browser.submit(setup, setup, email="admin@example.com", password=PASSWORD)
        assert browser.get(re.search(r'/static/[^"]+\.css[^"]*', inbox.text)[0]).is_success
        assert "Ship build 42?" in text_of(browser.get("/"))

        page = f"/actions/{action['id']}"
        stale = browser.get(page)
        data(source.patch(action, title="Ship build 43?"))
        refused = browser.submit(stale, page, answer="approve")
        assert (source.read(action)["status"], "Ship build 43?" in text_of(refused)) == ("open", True)
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(source.read, action, wait_seconds=30)
            browser.submit(refused, page, answer="approve")
            assert waiting.result()["resolution_option_id"] == "approve"
        data(source.report(waiting.result()), 201)

        server.stop()
        server.start()
        client = server.environ | {"ASKONCE_URL": server.url, "ASKONCE_KEY": source.secret}
        assert (
            json.loads(run(askonce, "get", action["id"], "--json", env=client))["outcome"]["status"]
            == "success"
        )
        assert "askonce[mcp]" in message(source.post("/mcp", {}))

    postgres = server.environ | {"ASKONCE_DATABASE_URL": "postgresql://127.0.0.1/none"}
    refused = subprocess.run([askonce, "serve", "--port=0"], env=postgres, capture_output=True, text=True)
    assert "askonce[postgres]" in refused.stderr
    assert "Traceback" not in refused.stderr
