"""Making and keeping Watches, and their tokens."""

import pytest

from askonce.server.core import retention
from askonce.server.maintenance import catalog
from tests.support.server import data, http, message, new_source, refusal
from tests.support.watches import ALL, DAY, HOUR, Job, create


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"cron_expression": "61 * * * *"}, "cron_expression: “61 * * * *” cannot be read: bad minute"),
        ({"cron_expression": "0 2 * * * root"}, "must have five fields"),
        ({"cron_expression": "@reboot"}, "“@reboot” must have five fields"),
        ({"cron_expression": "0 0 30 2 *"}, "bad day-of-month"),
        ({"on_calendar": "Mon..Fry 09:00"}, "on_calendar: “Mon..Fry 09:00” cannot be read"),
        ({"on_calendar": "2020-01-01"}, "names no time that is still to come"),
        ({"on_calendar": "09:00 Europe"}, "on_calendar: “09:00 Europe” cannot be read"),
        ({"timezone": "Mars/Olympus"}, "timezone: “Mars/Olympus” is not a time zone"),
        ({"schedule_type": "cron"}, "cron_expression: is required"),
        ({"schedule_type": None}, "schedule_type: give"),
        ({"cron_expression": "0 2 * * *", "on_calendar": "daily"}, "give only one"),
        ({"interval_seconds": 59}, "interval_seconds: must be at least 60"),
        ({"runbook_url": "javascript:alert(1)"}, "runbook_url"),
        ({"source_id": "src_other"}, "source_id"),
    ],
)
def test_a_bad_setting_is_refused_by_name(source, fields, words):
    answer = create(source, **fields)
    assert refusal(answer) == (422, "VALIDATION_ERROR")
    assert words in message(answer)


def test_settings_are_read_as_people_type_them_and_changed_one_by_one(source):
    job = Job(
        source, cron_expression=" 0  9 * * mon-fri\r\n", timezone="america/new york", max_runtime_seconds=9
    )
    assert (job["cron_expression"], job["timezone"]) == ("0 9 * * mon-fri", "America/New_York")
    changed = data(source.request("PATCH", job.path, {"on_calendar": "daily", "max_runtime_seconds": 0}))
    assert (changed["schedule_type"], changed["cron_expression"]) == ("on_calendar", None)
    assert (changed["timezone"], changed["max_runtime_seconds"]) == ("America/New_York", None)


def test_a_name_is_one_watchs_until_that_is_archived(source):
    first, second = Job(source, name="Backup"), Job(source, name="other")
    assert refusal(create(source, name=" backup")) == (409, "ALREADY_EXISTS")
    assert refusal(source.request("PATCH", second.path, {"name": "BACKUP"})) == (409, "ALREADY_EXISTS")
    data(create(source.test, name="Backup"))
    assert [source.request("DELETE", first.path).status_code for _ in "12"] == [204, 204]
    assert refusal(source.post(f"{first.path}/resume")) == (409, "INVALID_STATE")
    assert http().post(first.url).status_code == 404
    third = Job(source, name="backup")
    page = source.get(ALL, limit=1).json()
    rest = source.get(ALL, cursor=page["next_cursor"]).json()
    assert ([one["id"] for one in page["data"] + rest["data"]], rest["next_cursor"]) == (
        [third.id, second.id],
        None,
    )
    data(source.request("PATCH", second.path, {"name": "another"}))
    assert [[one["id"] for one in data(source.get(ALL, name=name))] for name in ("other", "ANOTHER")] == [
        [],
        [second.id],
    ]


def test_a_watch_is_hidden_from_other_sources_and_from_the_test_key(server, source):
    job = Job(source)
    for stranger in (new_source(server), source.test):
        assert data(stranger.get(ALL)) == []
        for method, step in [("GET", ""), ("GET", "/history"), ("POST", "/token/rotate"), ("DELETE", "")]:
            assert refusal(stranger.request(method, job.path + step)) == (404, "NOT_FOUND")


def test_a_token_is_shown_once_stored_nowhere_and_ended_by_rotation(server, source):
    first, again = (data(create(source, key="k", name="backup")) for _ in "12")
    assert again["heartbeat_url"] == first["heartbeat_url"]
    rotated = data(source.post(f"{ALL}/{first['id']}/token/rotate", key="r"))
    assert [http().post(one["heartbeat_url"]).status_code for one in (first, rotated)] == [404, 204]
    assert data(source.get(ALL))[0]["heartbeat_url"] is None
    stored = server.service.database.read(
        lambda db: repr([db.execute(f"SELECT * FROM {table.name}") for table in catalog.tables()])
    )
    assert not any(one["heartbeat_url"][-70:-30] in stored for one in (first, rotated))


def test_output_of_up_to_eight_mebibytes_is_taken(source):
    job, most = Job(source), b"x" * 8 * 1024 * 1024
    assert len(job.send("fail", most).history()[0]["output"]) == 10 * 1024
    assert refusal(http().post(job.url, content=most + b"x")) == (413, "PAYLOAD_TOO_LARGE")


def test_get_is_a_signal_only_where_that_is_allowed(source):
    strict, lax = Job(source), Job(source, signal_method="any")
    assert [http().get(f"{job.url}/START?t=1").status_code for job in (strict, lax)] == [405, 204]
    assert (strict["status"], lax["derived_status"]) == ("new", "running")
    assert [http().post(f"{lax.url}/{signal}").status_code for signal in ("done", "256")] == [404, 404]


def test_a_report_by_name_makes_the_watch_and_changes_only_the_settings_that_it_gives(server, source):
    def report(**settings):
        return source.post("/v1/source/heartbeats", {"name": "sync", "settings": settings})

    made = data(report(priority="high"), 201)
    assert (made["schedule_type"], made["status"], made["next_evaluation_at"]) == ("none", "healthy", None)
    changed = data(report(interval_seconds=HOUR), 200)
    assert (changed["id"], changed["priority"]) == (made["id"], "high")
    server.advance_clock(2 * HOUR)
    assert data(source.get(ALL))[0]["incident_kind"] == "missed"


def test_history_is_bounded_and_goes_with_an_archived_watch(server, source):
    job, kept = Job(source), Job(source).send()
    job.report("start", run_key="slow")
    for number in range(103):
        job.send(str(number), b"kept" * (number % 20 == 3))
    history = job.history()
    assert [run["exit_status"] for run in history] == list(range(102, 2, -1))
    assert history[-1]["output"] == "kept"
    source.request("DELETE", job.path)
    server.advance_clock(2 * DAY)
    server.operate(lambda context: retention.apply_retention(context.service, 1))
    assert (source.get(job.path).status_code, kept["status"]) == (404, "down")
    sql = "SELECT 1 FROM watch_runs WHERE watch_id = ?"
    assert server.service.database.read(lambda db: db.execute(sql, job.id)) == []
