import json
import re
import shlex

import click

from askonce.cli.admin import groups, people, records, sources
from askonce.protocol.groups import AddGroup
from askonce.server import features
from askonce.server.embedded import EmbeddedServer
from askonce.server.features.groups.operations import add as add_group
from tests.docs.shell import sh
from tests.server.features.accounts.test_commands import run
from tests.support.examples import PAGES, code_blocks, manual
from tests.support.server import data, new_person, new_source


def test_the_manual_names_every_command_and_route():
    whole = re.sub(r"{\w+}", "{}", "".join(page.read_text() for page in PAGES))
    defined = [one for module in (groups, people, records, sources) for one in vars(module).values()]
    names = [f"`{one.name}" for one in defined if isinstance(one, click.Command)]
    for route in (
        *features.accounts.FEATURE.routes,
        *features.sources.FEATURE.routes,
        *features.groups.FEATURE.routes,
        *features.absences.FEATURE.routes,
    ):
        names.append(f"`{route.method} {re.sub(r'{.*?}', '{}', route.path).removeprefix('/v1/admin')}`")
    assert [name for name in names if name not in whole] == []


def test_the_manuals_vote_needs_the_two_who_did_not_ask(server, source):
    asked = json.loads(re.search(r"```json(.*?)```", manual("who-decides.md"), re.DOTALL)[1])
    for email in asked["reviewer_emails"]:
        server.add_user(email)
    progress = data(source.post("/v1/actions", asked), 201)["approval_progress"]
    assert (progress["required_approvals"], progress["eligible_reviewer_count"]) == (2, 2)


def test_the_manuals_shell_examples_run(tmp_path):
    """`askonce admin` runs in this process, since each start of another costs half a second."""
    pages = ("admin.md", "single-sign-on.md", "who-decides.md", "people.md", "passkeys.md")
    script = "".join(block for page in pages for block in code_blocks(page, "sh")).replace("\\\n", " ")
    lines = sorted(script.splitlines(), key=lambda line: "--deactivate" in line)
    settings = dict(shlex.split(line)[1].split("=") for line in lines if line.startswith("export "))
    with EmbeddedServer(tmp_path, settings) as server:
        admin, asked = new_person(server, is_admin=True), new_source(server).ask()
        server.add_source("monitoring")
        for name in ("release", "security", "on-call"):
            server.add_user(f"{name}@example.com")
        server.operate(add_group, AddGroup("on-call", ["on-call@example.com"]))
        for line in lines:
            if line.startswith("curl "):
                assert "data" in json.loads(sh(line, ASKONCE_URL=server.url, ADMIN_TOKEN=admin.secret))
            elif not line.startswith("export "):
                typed = line.replace("act_…", asked["id"]).replace("cancel-actions", "cancel-actions --yes")
                words = shlex.split(typed.removeprefix("askonce admin ").partition(" > ")[0])
                result = run(dict(server.service.settings.variables), *words)
                assert result.exit_code == 0, (line, result.output)
