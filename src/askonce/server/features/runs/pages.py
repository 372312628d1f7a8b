"""All Runs, and one with its progress and its questions."""

from typing import Any
from urllib.parse import urlencode

from msgspec import Struct
from starlette.responses import Response

from askonce.db import Connection
from askonce.protocol.decoding import convert
from askonce.protocol.fields import Environment, OptionalName
from askonce.server.core import directory
from askonce.server.core.callers import PEOPLE, PersonCaller
from askonce.server.core.lookups import Lookups
from askonce.server.features.actions.rules import reviewers
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.rules.wording import answer_in_words
from askonce.server.features.actions.store.outlines import outlines
from askonce.server.features.runs import store
from askonce.server.features.runs.rules import require_visible
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab

_PAGE_SIZE = 50


class _Shown(Struct, frozen=True):
    environment: Environment = "live"
    before: OptionalName = ""


async def list_page(request: PageRequest) -> Response:
    query = _query(request)

    def read(db: Connection, caller: PersonCaller) -> dict[str, Any]:
        sources = directory.sources(db)
        hidden = [source.id for source in sources if not reviewers.may_see_source(caller, source.policy)]
        runs = store.newest(db, query.environment, None, query.before, _PAGE_SIZE + 1, hidden)
        return {
            "runs": runs[:_PAGE_SIZE],
            "has_more": len(runs) > _PAGE_SIZE,
            "tallies": store.tallies(
                db, [run.id for run in runs], with_restricted=caller.person.sees_everything
            ),
            "sources": {source.id: source for source in sources},
        }

    def link(**changed: str) -> str:
        return "/runs?" + urlencode({"environment": query.environment} | changed)

    return request.render("runs/list.html", query=query, link=link, **await request.context.read(read))


async def run_page(request: PageRequest, run_id: str) -> Response:
    query = _query(request)

    def read(db: Connection, caller: PersonCaller) -> dict[str, Any]:
        def visible(ids: list[str]) -> list[ActionRecord]:
            return [
                action
                for action in outlines(db, ids)
                if reviewers.may_see(caller.person, action, source.policy)
            ]

        run = require_visible(caller, store.get(db, run_id))
        source = Lookups(db).source(run.source_id)
        require_visible(caller, run if reviewers.may_see_source(caller, source.policy) else None)
        ids = store.action_ids(db, run.id, query.before, _PAGE_SIZE + 1)
        waiting = [] if query.before else store.action_ids(db, run.id, None, _PAGE_SIZE, only_open=True)
        if not (run.milestones or store.tallies(db, [run.id], with_restricted=False)[run.id].total):
            require_visible(caller, run if visible(ids) else None)  # Only restricted questions have named it.
        return {
            "run": run,
            "in_words": answer_in_words,
            "source": source,
            "waiting": visible(waiting),
            "others": visible([one for one in ids[:_PAGE_SIZE] if one not in waiting]),
            "next_before": ids[-2] if len(ids) > _PAGE_SIZE else None,
        }

    return request.render("runs/run.html", query=query, **await request.context.read(read))


async def run_of_action(request: PageRequest, action_id: str) -> Response:
    def read(db: Connection, caller: PersonCaller) -> str:
        reviewers.require_visible(caller, next(outlines(db, [action_id]), None), Lookups(db))
        return require_visible(caller, store.get(db, store.run_of(db, action_id) or "")).id

    return request.redirect(f"/runs/{await request.context.read(read)}")


def _query(request: PageRequest) -> _Shown:
    return convert(
        {name: text for name in _Shown.__struct_fields__ if (text := request.query.text(name))}, _Shown
    )


PAGES = [
    PageRoute("GET", "/runs", list_page, PEOPLE, tabs=[Tab("main", 30, "Runs")]),
    PageRoute("GET", "/runs/{run_id}", run_page, PEOPLE),
    PageRoute("GET", "/runs/of/{action_id}", run_of_action, PEOPLE),
]
