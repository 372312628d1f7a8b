import json
import re

import click

from askonce.cli.admin import groups, people, records, sources
from askonce.server import features
from tests.support.examples import PAGES, manual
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
    asked = json.loads(re.search(r"```json(.*?)```", manual("people.md"), re.DOTALL)[1])
    for email in asked["reviewer_emails"]:
        server.add_user(email)
    progress = data(source.post("/v1/actions", asked), 201)["approval_progress"]
    assert (progress["required_approvals"], progress["eligible_reviewer_count"]) == (2, 2)
