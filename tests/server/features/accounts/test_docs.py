import json
import re
from pathlib import Path

import click

from askonce.cli.admin import groups, people, records, sources
from askonce.server import features
from tests.support.server import data

DOCS = Path(__file__).parents[4] / "docs"


def test_the_manual_names_every_command_and_route():
    manual = re.sub(r"{\w+}", "{}", (DOCS / "admin.md").read_text() + (DOCS / "people.md").read_text())
    defined = [one for module in (groups, people, records, sources) for one in vars(module).values()]
    names = [f"`{one.name}" for one in defined if isinstance(one, click.Command)]
    for route in (
        *features.accounts.FEATURE.routes,
        *features.sources.FEATURE.routes,
        *features.groups.FEATURE.routes,
        *features.absences.FEATURE.routes,
    ):
        names.append(f"`{route.method} {re.sub(r'{.*?}', '{}', route.path).removeprefix('/v1/admin')}`")
    assert [name for name in names if name not in manual] == []


def test_the_manuals_vote_needs_the_two_who_did_not_ask(server, source):
    asked = json.loads(re.search(r"```json(.*?)```", (DOCS / "people.md").read_text(), re.DOTALL)[1])
    for email in asked["reviewer_emails"]:
        server.add_user(email)
    progress = data(source.post("/v1/actions", asked), 201)["approval_progress"]
    assert (progress["required_approvals"], progress["eligible_reviewer_count"]) == (2, 2)
