"""What 0.1.0 stored is found and listed as today's Actions are."""

from contextlib import closing

import pytest

from askonce.db import Database
from askonce.server.features.actions.store import actions
from askonce.server.features.inbox import lists
from tests.ops.support import opened
from tests.released.test_upgrade import install
from tests.server.features.inbox.test_lists import every_page
from tests.support.kept import check_pending_and_tallies
from tests.support.pages import Visitor, text_of
from tests.support.server import Caller, data, new_person


@pytest.mark.parametrize("road", ["sqlite", "postgresql"])
def test_it_is_found_without_accents_and_by_gate_key_and_listed_by_its_outline(
    road, tmp_path, request, monkeypatch
):
    variables, record = install(road, tmp_path, request)
    url = variables.get("ASKONCE_DATABASE_URL", f"sqlite:///{tmp_path}/askonce.db")
    with closing(Database(url)) as database:  # None of the kept Actions is large.
        grow = "UPDATE actions SET content = ? || substr(content, 2) WHERE title = 'Expired'"
        database.transact(lambda tx: tx.execute(grow, f'{{"description":"{"x" * 9000}",'))
    with opened(tmp_path, variables, record["made_at_ms"]) as server:
        source = Caller(server.url, record["source"])

        def found(search):
            return data(source.get("/v1/source/actions", search=search))

        assert [one["title"].split()[0] for one in found("zurich 東京")] == ["Zürich"]
        key = record["gate"]["gate"]["key"]
        assert key not in record["gate"]["title"]
        assert record["gate"]["id"] in [one["id"] for one in found(key)]
        browser = Visitor(server, new_person(server))
        check_pending_and_tallies(server)
        _check_the_kept_counts(server, source, monkeypatch)
        monkeypatch.setattr(actions, "from_row", None)
        assert "Expired" in text_of(browser.get("/?view=history&search=expired")).partition("found")[2]


def _check_the_kept_counts(server, source, monkeypatch):
    admin = new_person(server, is_admin=True)
    asked = data(source.get("/v1/source/actions", limit=100))
    source_id, browser = asked[0]["source_id"], Visitor(server, admin)
    days = data(admin.get(f"/v1/admin/sources/{source_id}/activity"))["days"]
    assert [sum(day[name] for day in days) for name in ("questions", "merges", "decided")] == [
        len(asked),
        sum(one["occurrence_count"] - 1 for one in asked),
        sum(one["resolved_by_type"] == "user" for one in asked),
    ]
    waiting = every_page(browser, f"/?source={source_id}")
    with monkeypatch.context() as patched:
        patched.setattr(lists, "PAGE_SIZE", 1)  # Which makes the Source a busy one.
        assert every_page(browser, f"/?source={source_id}") == waiting != []
