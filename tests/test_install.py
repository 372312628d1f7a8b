"""What a user installs, with no extras, does the main job from another folder.

The tests' own packages would hide a missing dependency or a file left out of the wheel.
"""

import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.pages import Visitor, text_of
from tests.support.programs import require
from tests.support.server import Caller, ServerProcess, data, message

ROOT = Path(__file__).parents[1]
PASSWORD = "a long enough password"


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


@pytest.fixture(params=[as_wheel, as_git_url])
def askonce(request, tmp_path):
    project, environment = tmp_path / "project", tmp_path / "venv"
    shutil.copytree(ROOT / "src", project / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, project)
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python"]
    run(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", request.param(project))
    shutil.rmtree(project)
    return environment / "bin/askonce"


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
