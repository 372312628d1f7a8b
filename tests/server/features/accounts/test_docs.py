import json
import re
import shlex

import click

from askonce.cli.admin import groups, people, records, sources
from askonce.server import features
from askonce.server.embedded import EmbeddedServer
from tests.server.features.accounts.test_commands import run
from tests.support.examples import PAGES, code_blocks, manual
from tests.support.server import data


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


def test_the_manuals_commands_run(tmp_path):
    def lines(page):
        text = "".join(code_blocks(page, "sh")).replace("\\\n", " ").partition(" > ")[0]
        return [shlex.split(line) for line in text.splitlines()]

    pages = ("admin.md", "single-sign-on.md", "who-decides.md", "people.md")
    commands = [words for page in pages for words in lines(page)]
    settings = dict(words[1].split("=") for words in commands if words[0] == "export")
    with EmbeddedServer(tmp_path, settings) as server:
        server.add_source("monitoring")
        for name in ("release", "security", "on-call"):
            server.add_user(f"{name}@example.com")
        commands.sort(key=lambda words: "--deactivate" in words)
        for words in commands:
            if words[:2] == ["askonce", "admin"] and words[2] != "reassign":
                result = run(
                    dict(server.service.settings.variables),
                    *words[2:],
                    *["--yes"] * ("cancel-actions" in words),
                )
                assert result.exit_code == 0, (words, result.output)
