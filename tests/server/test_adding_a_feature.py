"""A feature needs its own code, a migration and a place in the list, and nothing of the core's changes.

The one here is a small monitor of scheduled jobs. A Pulse that is not beaten in time opens an Action, and its
next beat closes that. A person who marks the Action done pauses the Pulse, and a message says so.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace as replace_in

import msgspec
import pytest
from msgspec import Struct
from msgspec.structs import replace

from askonce.db import Columns
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import Input
from askonce.protocol.requests import CreateAction, Resolve
from askonce.server.app import FEATURES
from askonce.server.core import retention, schema
from askonce.server.core.callers import PEOPLE, SOURCES, as_source
from askonce.server.core.commit import RecordType, Wanted
from askonce.server.core.context import allow
from askonce.server.core.hooks import Gauge, Reaction
from askonce.server.core.ids import new_id
from askonce.server.core.replies import Reply
from askonce.server.embedded import EmbeddedServer
from askonce.server.feature import Feature
from askonce.server.features.actions import records as actions
from askonce.server.features.actions.rules import deciding
from askonce.server.http.pages.route import PageRoute, Tab
from askonce.server.http.route import Route
from askonce.server.outbox import store as outbox
from askonce.server.outbox.channels import Channel
from tests.support.deliveries import Admin
from tests.support.pages import text_of
from tests.support.programs import eventually
from tests.support.receiver import Receiver
from tests.support.server import data, refusal, unique

MIGRATION = """
    CREATE TABLE pulses (
        id $key PRIMARY KEY, name $key NOT NULL UNIQUE, due_at_ms $int, state TEXT NOT NULL
    ) $strict;
    CREATE INDEX pulses_by_due_time ON pulses (due_at_ms);
"""
DAY = 24 * 3600
_ROW, _WANTED = Columns(id=str, name=str, due_at_ms=int, state=str), Columns(wanted=str)


class Pulse(Struct, frozen=True):
    id: str
    held_name: str
    source_id: str
    url: str
    beats: int = 0
    due_at_ms: int | None = None
    incident_id: str | None = None
    paused_at_ms: int | None = None


class Changed(Struct):
    after: Pulse


class Beat(Input):
    url: str


def lock_and_load(tx, ids, names):
    sql = f"SELECT state FROM batch CROSS JOIN pulses WHERE wanted IN (id, name) ORDER BY id {tx.for_update}"
    rows = tx.send_batch(sql, _WANTED, [(one,) for one in (*ids, *names)])
    return lambda: [msgspec.json.decode(state, type=Pulse) for (state,) in rows()]


def save(tx, changes):
    latest = {change.after.id: change.after for change in changes}.values()
    sql = """
        INSERT INTO pulses SELECT * FROM batch WHERE true
        ON CONFLICT (id) DO UPDATE SET due_at_ms = excluded.due_at_ms, state = excluded.state
    """
    tx.send_batch(
        sql,
        _ROW,
        [(one.id, one.held_name, one.due_at_ms, msgspec.json.encode(one).decode()) for one in latest],
    )


def outlived(db, ids, cutoff_ms):
    sql = "SELECT state FROM batch CROSS JOIN pulses WHERE id = wanted"
    found = (
        msgspec.json.decode(state, type=Pulse)
        for (state,) in db.execute_batch(sql, _WANTED, [(one,) for one in ids])
    )
    return [pulse.id for pulse in found if pulse.paused_at_ms and pulse.paused_at_ms < cutoff_ms]


def open_incident(commit, pulse):
    asked = CreateAction(f"{pulse.held_name} is late", dedupe_key=pulse.id)
    opened = actions.open_or_merge(commit, asked, as_source(commit.source(pulse.source_id), "live", None))
    actions.stage(commit, opened)
    commit.stage(PULSES, Changed(replace(pulse, due_at_ms=None, incident_id=opened.after.id)))


PULSES = RecordType(
    table="pulses",
    id_prefix="pls",
    lock_and_load=lock_and_load,
    save=save,
    catch_up=open_incident,
    outlived=outlived,
)


@allow(SOURCES)
async def beat(context, name: str, body: Beat) -> Reply[Pulse]:
    """Say that the job has run. The next beat is due within a minute."""

    def run(commit, caller):
        pulse = commit.holder(PULSES, name) or Pulse(
            new_id("pls", commit.now_ms), name, caller.source.id, body.url
        )
        if pulse.paused_at_ms:
            raise Refusal(Code.INVALID_STATE, "It is paused.")
        if pulse.incident_id:
            incident = commit.get(actions.ACTIONS, pulse.incident_id)
            actions.stage(commit, deciding.resolve(incident, Resolve(), caller, commit.now_ms))
        pulse = replace(pulse, beats=pulse.beats + 1, due_at_ms=commit.now_ms + 60_000, incident_id=None)
        commit.stage(PULSES, Changed(pulse))
        return Reply.of(pulse, about=pulse.id)

    return await context.change(run, Wanted(PULSES, name=name))


def pause_if_marked_done(commit, changes):
    for action in (change.after for change in changes):
        is_done = action.closing and action.closing.by.type == "user"
        if is_done and (pulse := commit.get(PULSES, action.dedupe_key or "")):
            commit.stage(PULSES, Changed(replace(pulse, paused_at_ms=commit.now_ms)))


def tell_of_pauses(commit, changes):
    paused = [change.after for change in changes if change.after.paused_at_ms]
    outbox.add(
        commit,
        [outbox.Queued(f"pulse_{one.id}", "paused", commit.now_ms, one.id, note=one.url) for one in paused],
    )


def prepare_messages(service, parcels, client_of):
    async def send(parcel):
        [due] = parcel.deliveries
        return [
            await client_of(parcel.lane).post(due.note, msgspec.json.encode([due.kind, due.subject_id]), {})
        ]

    return [lambda parcel=parcel: send(parcel) for parcel in parcels]


async def list_page(request):
    names = await request.context.read(lambda db, _: db.execute("SELECT name FROM pulses"))
    return request.render("pulses/list.html", names=names)


FEATURE = Feature(
    record_types=[PULSES],
    reactions=[Reaction(actions.ACTIONS, pause_if_marked_done), Reaction(PULSES, tell_of_pauses)],
    channels=[Channel("pulse", prepare_messages)],
    routes=[Route("POST", "/v1/pulses/{name}", beat)],
    pages=[PageRoute("GET", "/pulses", list_page, PEOPLE, tabs=[Tab("main", 20, "Pulses")])],
    gauges=[Gauge("pulses", "Jobs that are watched.", "pulses")],
)
TEMPLATE = """{% extends "base.html" %}{% block title %}Pulses{% endblock %}
{% block main %}{% for (name,) in names %}<p>{{ name }}</p>{% endfor %}{% endblock %}"""


@pytest.fixture(scope="module")
def start(new_database_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("feature") / "pulses"
    (folder / "templates").mkdir(parents=True)
    (folder / "templates" / "list.html").write_text(TEMPLATE)
    variables = {"ASKONCE_DATABASE_URL": new_database_url(), "ASKONCE_CALLBACK_ALLOW": "127.0.0.1"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schema, "migrations", lambda known=schema.migrations: [*known(), MIGRATION])
        yield lambda: EmbeddedServer(
            folder.parent, variables, [*FEATURES, replace_in(FEATURE, folder=folder)]
        )


@pytest.fixture(scope="module")
def server(start):
    with start() as started:
        yield started


def beat_once(source, name, url="http://127.0.0.1:9", **options):
    return source.post(f"/v1/pulses/{name}", {"url": url}, **options)


def incidents(source):
    return data(source.get("/v1/source/actions"))


def test_its_writes_are_checked_and_keyed_like_any_other(source, person):
    name = unique("backup")
    assert [data(beat_once(source, name, key=key))["beats"] for key in "aab"] == [1, 1, 2]
    assert refusal(beat_once(person, name)) == (403, "FORBIDDEN")
    assert "/v1/pulses/{name}" in source.get("/openapi.json").json()["paths"]


def test_two_servers_lose_none_of_its_changes(start, server, source):
    name = unique("backup")
    with start() as other, ThreadPoolExecutor(8) as pool:
        beats = pool.map(
            lambda url: data(beat_once(source.at(url), name))["beats"], [server.url, other.url] * 30
        )
        assert sorted(beats) == list(range(1, 61))


def test_its_timer_opens_an_action_that_people_are_told_of_and_a_beat_closes_it(server, source, admin):
    with Receiver() as receiver:
        Admin(**vars(admin)).listen(receiver, source_id=source.id)
        data(beat_once(source, name := unique("backup")))
        server.advance_clock(59)
        assert incidents(source) == []
        server.advance_clock(2)
        assert [action["status"] for action in incidents(source)] == ["open"]
        assert receiver.wait_for()[0].json["title"] == f"{name} is late"
    data(beat_once(source, name))
    [closed] = incidents(source)
    assert closed["status"] == "resolved"
    assert closed["receipt"]


def test_a_deadline_holds_at_a_write_that_comes_before_the_timer(server, source):
    data(beat_once(source, name := unique("backup")))
    server.advance_clock(61, run_timers=False)
    data(beat_once(source, name))
    [incident] = incidents(source)
    assert [event["type"] for event in source.events(incident)] == ["action.created", "action.resolved"]


def test_it_reacts_to_a_decision_sends_through_the_outbox_and_is_subject_to_retention(
    server, source, person, admin
):
    with Receiver() as receiver:
        pulse = data(beat_once(source, name := unique("backup"), receiver.url))
        server.advance_clock(61)
        data(person.decide(incidents(source)[0]))
        assert refusal(beat_once(source, name)) == (409, "INVALID_STATE")
        assert receiver.wait_for()[0].json == ["paused", pulse["id"]]
        eventually(
            lambda: not data(admin.get("/v1/admin/deliveries", status="pending", action_id=pulse["id"]))
        )

    server.advance_clock(2 * DAY)
    server.operate(lambda context: retention.apply_retention(context.service, 1))
    assert data(admin.get("/v1/admin/deliveries", action_id=pulse["id"])) == []
    assert data(beat_once(source, name))["id"] != pulse["id"]


def test_it_has_a_page_in_the_menu_and_a_metric(source, visitor, admin):
    data(beat_once(source, name := unique("backup")))
    assert "Inbox Pulses Watches" in text_of(visitor.get("/"))
    assert name in text_of(visitor.get("/pulses"))
    assert "# HELP askonce_pulses Jobs that are watched." in admin.get("/metrics").text
