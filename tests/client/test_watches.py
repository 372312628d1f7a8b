"""Watches and Runs through the SDK, sync and async, and through the JavaScript client."""

import asyncio
from datetime import timedelta
from unittest.mock import Mock

import httpx2
import pytest

from askonce import AsyncClient, Client, NotFound, Retry
from askonce.client import flow
from askonce.client.endpoint import Endpoint
from askonce.client.watches import WatchedRun
from tests.client.test_javascript import node
from tests.support.examples import code_blocks
from tests.support.lossy_proxy import Fault
from tests.support.programs import eventually, free_port


def test_a_watch_is_kept_by_name_and_a_lost_answer_does_nothing_twice(client, proxy):
    proxy.inject(Fault.DROP_RESPONSE)
    made = client.create_watch("backup", every=timedelta(hours=1), max_runtime=90)
    assert (made.interval_seconds, made.max_runtime_seconds, "/hb/hb_" in made.heartbeat_url) == (
        3600,
        90,
        True,
    )
    proxy.inject(Fault.DROP_RESPONSE)
    assert client.heartbeat("backup", "fail", exit_status=2, output="\0" + "é" * 200_000).status == "down"
    assert [run.exit_status for run in client.watch_history(made)] == [2]
    steps = (client.skip_watch, client.pause_watch, client.resume_watch)
    assert [step("Backup").status for step in steps] == ["healthy", "paused", "healthy"]
    assert client.update_watch(made.id, cron="@daily", max_runtime=0).max_runtime_seconds is None
    assert client.rotate_watch_token(made).heartbeat_url != made.heartbeat_url
    client.archive_watch("backup")
    assert client.list_watches() == []
    with pytest.raises(NotFound, match="no Watch named 'backup'"):
        client.get_watch("backup")


def test_a_run_is_found_by_either_id_and_a_lost_answer_counts_once(client, proxy):
    run = client.start_run("Fix 7", external_id="task 7", agent_name="triage", stall_after=60)
    client.create("Ship?", run_id="task 7")
    proxy.inject(Fault.DROP_RESPONSE)
    assert client.report_progress(run, stage="build").progress_sequence == 1
    assert client.complete_run("task 7", "failed", reason_code="tests").waiting_action_count == 1
    assert client.list_runs().data == [client.get_run(run.id)]


def test_a_start_that_holds_nothing_up_outlasts_an_outage(box):
    sent = []

    def send(request):
        sent.append(request)
        if len(sent) < 100:
            raise httpx2.ConnectError("away")
        return http.send(request)

    api = Endpoint.configure(box.url, box.key, 5, Retry(), None)
    with httpx2.Client() as http:
        flow.run(WatchedRun(api, "backup", {}).start(holds_up_the_job=False), send, lambda seconds: None)
    assert box.client.get_watch("backup").running


@pytest.mark.parametrize("is_async", [False, True])
def test_a_block_sends_a_lost_start_again_while_it_runs(box, proxy, is_async):
    def work():
        eventually(lambda: any(watch.running for watch in box.client.list_watches()))
        raise KeyError("order 7")

    async def in_a_task():
        async with AsyncClient(proxy.url) as client, client.watch("sync"):
            await asyncio.to_thread(work)

    def in_a_thread():
        with Client(proxy.url) as client, client.watch("sync"):
            work()

    proxy.inject(Fault.DROP_REQUEST, times=2)
    with pytest.raises(KeyError):
        asyncio.run(in_a_task()) if is_async else in_a_thread()
    [run] = box.client.watch_history("sync")
    assert (run.result, "order 7" in run.output) == ("failed", True)


def test_an_async_block_can_be_cancelled_while_the_server_is_away(caplog):
    async def work():
        async with (
            AsyncClient(f"http://127.0.0.1:{free_port()}", "key", retry=Retry(attempts=1)) as client,
            asyncio.timeout(None) as limit,
            client.watch("sync"),
        ):
            limit.reschedule(0)
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(work())
    assert "This run of sync was not reported" in caplog.text


def test_a_block_reports_its_end_and_its_exception(box):
    async def succeed():
        async with AsyncClient() as client, client.watch("sync"):
            assert (await client.get_watch("sync")).running

    with pytest.raises(KeyError), box.client.watch("sync", every=3600):
        raise KeyError("order 7")
    asyncio.run(succeed())
    good, bad = box.client.watch_history("sync")
    assert (good.result, bad.result, bad.output.endswith("KeyError: 'order 7'\n")) == (
        "success",
        "failed",
        True,
    )


def test_a_block_runs_and_warns_while_the_server_is_away(caplog):
    work = Mock()
    with (
        Client(f"http://127.0.0.1:{free_port()}", "key", retry=Retry(attempts=1)) as client,
        client.watch("sync"),
    ):
        work()
    assert (work.call_count, "This run of sync was not reported" in caplog.text) == (1, True)


def test_the_manuals_examples(box):
    box.reviewer.approves()
    for example in code_blocks("watches.md", "python") + code_blocks("runs.md", "python"):
        exec(example, {"sync_invoices": Mock(), "payments": Mock()})
    assert [watch.status for watch in box.client.list_watches()] == ["healthy"]
    assert [(run.status, run.action_count) for run in box.client.list_runs().data] == [("succeeded", 1)]


def test_javascript(box):
    assert "# pass 3\n" in node("--test", "--test-reporter=tap", "test/watches.test.js", TZ="Asia/Tokyo")
