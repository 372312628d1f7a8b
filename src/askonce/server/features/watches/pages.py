"""All Watches at a glance, and one with its runs. A heartbeat URL is shown once, in its form's answer."""

from itertools import islice
from statistics import median
from typing import Annotated, Any
from urllib.parse import urlencode

from msgspec import Meta, Struct
from msgspec.structs import asdict
from starlette.responses import Response

from askonce.db import Connection
from askonce.protocol.decoding import convert
from askonce.protocol.errors import invalid
from askonce.protocol.fields import Environment, ShortText
from askonce.protocol.watches import CreateWatch, UpdateWatch, Watch, WatchStatus
from askonce.server.core import directory
from askonce.server.core.callers import ADMINS, PEOPLE, REVIEWERS, Caller
from askonce.server.core.lookups import Lookups
from askonce.server.features.actions.rules.reviewers import may_see_source
from askonce.server.features.watches import form, store, tokens
from askonce.server.features.watches.operations import watches
from askonce.server.features.watches.rules.incidents import readable, zone_hint
from askonce.server.features.watches.rules.schedules import local_time
from askonce.server.features.watches.rules.state import may_silence, require_visible
from askonce.server.features.watches.rules.views import derived_status
from askonce.server.http.pages.forms import Secret, refused_on
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab

_ONE = "/watches/{watch_id}"
_PAGE_SIZE = 100
_RESULTS_AT_A_GLANCE = 12
_BARS = 40
_STEPS = {
    "pause": (watches.pause, "Paused. Nothing is expected until you resume it."),
    "resume": (watches.resume, "Resumed."),
    "skip": (watches.skip, "Skipped. The next run is expected as usual."),
}


class _Shown(Struct, frozen=True):
    environment: Environment = "live"
    status: WatchStatus | None = None
    search: ShortText = ""
    page: Annotated[int, Meta(ge=1, le=100_000)] = 1


async def list_page(request: PageRequest) -> Response:
    given = {name: text for name in _Shown.__struct_fields__ if (text := request.query.text(name))}
    query = convert(given, _Shown, strict=False)

    def read(db: Connection, caller: Caller) -> dict[str, Any]:
        skip, now_ms = (query.page - 1) * _PAGE_SIZE, db.now_ms()
        sources = directory.sources(db)
        hidden = [source.id for source in sources if not may_see_source(caller, source.policy)]
        found = store.find(db, query.environment, hidden, query.status, query.search, skip, _PAGE_SIZE + 1)
        return {
            "watches": [(watch, derived_status(watch, now_ms)) for watch in found[:_PAGE_SIZE]],
            "has_more": len(found) > _PAGE_SIZE,
            "results": store.latest_results(db, found, _RESULTS_AT_A_GLANCE),
            "counts": store.counts(db, query.environment, hidden),
            "sources": {source.id: source.name for source in sources},
        }

    def link(**changed: object) -> str:
        values = asdict(query) | {"page": None} | changed
        return "/watches?" + urlencode({name: value for name, value in values.items() if value})

    return request.render("watches/list.html", query=query, link=link, **await request.context.read(read))


async def watch_page(request: PageRequest, watch_id: str, heartbeat_url: str | None = None) -> Response:
    def read(db: Connection, caller: Caller) -> dict[str, Any]:
        watch, now_ms = require_visible(caller, store.get(db, watch_id)), db.now_ms()
        source, schedule = Lookups(db).source(watch.source_id), watch.plan.schedule
        require_visible(caller, watch if may_see_source(caller, source.policy) else None)
        history = store.history(db, watch)
        timed = [entry for entry in history if entry.duration_ms is not None][:_BARS]
        durations_ms = [entry.duration_ms or 0 for entry in timed]
        first_ms = watch.expected_at_ms or 0
        coming = [first_ms, *islice(schedule.times_after(first_ms), 4)] if first_ms > now_ms else []
        if not (coming and watch.armed_at_ms):
            coming = list(islice(schedule.times_after(now_ms), 5))
        works = bool(heartbeat_url) and tokens.opens(str(heartbeat_url).rpartition("/")[2], watch)
        return {
            "watch": watch,
            "source": source,
            "derived": derived_status(watch, now_ms),
            "may_silence": may_silence(caller, source.policy),
            "hint": zone_hint(watch),
            "coming": [(at_ms, local_time(at_ms, schedule.timezone)) for at_ms in coming],
            "history": history,
            "timed": timed[::-1],
            "median_ms": median(durations_ms or [0]),
            "longest_ms": max(durations_ms, default=0),
            "saved": form.values_of(watch.plan),
            "secret": heartbeat_url and Secret(heartbeat_url, works),
        }

    return request.render("watches/watch.html", readable=readable, **await request.context.read(read))


async def new_page(request: PageRequest) -> Response:
    sources = await request.context.read(lambda db, _: directory.sources(db))
    return request.render("watches/new.html", sources=sources, saved=form.BLANK)


@refused_on(new_page)
async def create(request: PageRequest) -> Response:
    with form.problems_in_place():
        made = (await watches.create(request.context, form.read(request, CreateWatch))).read(Watch)
    return await watch_page(request, made.id, made.heartbeat_url)


@refused_on(watch_page)
async def update(request: PageRequest, watch_id: str) -> Response:
    with form.problems_in_place():
        await watches.update(request.context, watch_id, form.read(request, UpdateWatch))
    return request.redirect(f"/watches/{watch_id}", notice="Saved.")


@refused_on(watch_page)
async def take_step(request: PageRequest, watch_id: str) -> Response:
    if (step := request.form.text("step")) not in _STEPS:
        raise invalid("step", f"must be one of {', '.join(_STEPS)}.")
    operation, notice = _STEPS[step]
    await operation(request.context, watch_id)
    return request.redirect(f"/watches/{watch_id}", notice=notice)


@refused_on(watch_page)
async def rotate(request: PageRequest, watch_id: str) -> Response:
    rotated = (await watches.rotate_token(request.context, watch_id)).read(Watch)
    return await watch_page(request, watch_id, rotated.heartbeat_url)


@refused_on(watch_page)
async def archive(request: PageRequest, watch_id: str) -> Response:
    await watches.archive(request.context, watch_id)
    return request.redirect("/watches", notice="The Watch is archived.")


PAGES = [
    PageRoute("GET", "/watches", list_page, PEOPLE, tabs=[Tab("main", 20, "Watches")]),
    PageRoute("GET", "/watches/new", new_page, ADMINS),
    PageRoute("POST", "/watches/new", create, ADMINS),
    PageRoute("GET", _ONE, watch_page, PEOPLE),
    PageRoute("POST", f"{_ONE}/step", take_step, REVIEWERS),
    PageRoute("POST", _ONE, update, ADMINS),
    PageRoute("GET", f"{_ONE}/rotate", watch_page, ADMINS),  # The form's answer leaves the browser here.
    PageRoute("POST", f"{_ONE}/rotate", rotate, ADMINS),
    PageRoute("POST", f"{_ONE}/archive", archive, ADMINS),
]
