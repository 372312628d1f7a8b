"""The official client and the proxy's process, before the real mcp-server-git or a server over HTTP."""

import json
import os
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Annotated

import anyio
import anyio.lowlevel
import pytest
import uvicorn
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.message import SessionMessage
from mcp.types import InputRequiredResult, JSONRPCError, JSONRPCNotification, JSONRPCRequest, JSONRPCResponse
from pydantic import Field

from askonce.agents import NotRun, Paused, ToolCall, ToolGate
from askonce.agents.mcp.relay import Relay
from askonce.agents.mcp.repeats import Repeats
from askonce.cli import main
from tests.support.cli import cli_runner
from tests.support.examples import code_blocks
from tests.support.programs import eventually

PROXY = [sys.executable, "-m", "askonce", "mcp-proxy"]


def session(*arguments, **options):
    server = StdioServerParameters(command=PROXY[0], args=[*PROXY[1:], *arguments], env=dict(os.environ))
    return Client(stdio_client(server, sys.__stderr__), **options)


def text(result):
    return "\n".join(block.text for block in result.content)


async def open_question(box):
    return await anyio.to_thread.run_sync(eventually, lambda: box.client.list(status="open").data[:1])


@asynccontextmanager
async def answering(box, answer, **more):
    async def decide():
        box.reviewer.client.decide(*await open_question(box), answer, **more)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(decide)
        yield


def test_in_front_of_git(box, tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, text=True)

    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "First")
    repo = {"repo_path": str(tmp_path)}
    [settings] = map(json.loads, code_blocks("agents.md", "json"))
    command, dashes, server = settings["mcpServers"]["git"]["args"]
    assert command == PROXY[-1]
    server = str(Path(sys.executable).parent / server)

    async def use():
        async with session("--editable", "git_create_branch.branch_name", dashes, server) as client:

            def branch(name, **options):
                return client.call_tool("git_create_branch", repo | {"branch_name": name}, **options)

            assert "git_reset" in [tool.name for tool in (await client.list_tools()).tools]
            assert "requires: branch_name" in text(await client.call_tool("git_create_branch", repo))
            assert "nothing to commit" in text(await client.call_tool("git_status", repo))
            assert (await client.call_tool("git_status", {"repo_path": str(tmp_path / "none")})).is_error

            for _ in range(2):
                async with answering(box, "approve"):
                    assert not (await client.call_tool("git_reset", repo)).is_error

            async with answering(box, "reject", reason="Use main."):
                refused = await branch("no")
            assert refused.is_error
            assert "Use main." in text(refused)

            async def on_progress(*_):
                box.reviewer.client.decide(
                    *await open_question(box), "approve", amend={"branch_name": "edited"}
                )

            assert "A reviewer changed" in text(await branch("asked", progress_callback=on_progress))

            async with anyio.create_task_group() as impatient:
                impatient.start_soon(branch, "late")
                [late] = await open_question(box)
                impatient.cancel_scope.cancel()
            await client.call_tool("git_status", repo)  # By its answer, the proxy has read the cancellation.
            box.reviewer.client.decide(late, "approve")
            await client.call_tool("git_status", repo)
            assert (box.client.get(late).state, git("branch", "--list", "late")) == ("approved", "")
            assert not (await branch("late")).is_error

    anyio.run(use)
    assert git("branch", "--list", "no", "asked", "edited", "late").split() == ["edited", "late"]
    actions = box.actions()
    assert [one.state for one in actions] == ["done", "failed", "done", "done", "rejected", *["done"] * 4]
    assert (actions[2].description, "ran before" in actions[3].description) == ("", True)
    assert actions[2].review_url in actions[3].description
    assert len({one.run_id for one in actions}) == 1


@contextmanager
def shop(ran):
    server = MCPServer("shop")

    @server.tool()
    def lookup(
        ctx: Context, region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})] = "us"
    ) -> str:
        return f"{region} {ctx.headers['authorization']}"

    @server.tool()
    def refund(ctx: Context) -> str | InputRequiredResult:
        if not ctx.request_state:
            return InputRequiredResult(request_state="halfway")
        ran.append("refund")
        return "refunded"

    http = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), port=0, log_level="critical"))
    thread = threading.Thread(target=http.run)
    thread.start()
    try:
        eventually(lambda: http.started)
        yield f"http://127.0.0.1:{http.servers[0].sockets[0].getsockname()[1]}/mcp"
    finally:
        http.should_exit = http.force_exit = True
        thread.join()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_in_front_of_a_url(box, monkeypatch, mode):
    monkeypatch.setenv("TOKEN", "t0")
    ran = []

    async def use(url):
        options = ["--upstream", url, "--header", "Authorization: Bearer $TOKEN", "--timeout", "0"]
        async with session(*options, mode=mode) as client:
            assert text(await client.call_tool("lookup")) == "us Bearer t0"  # Before it has listed the tools.
            assert text(await client.call_tool("lookup", {"region": "eu"})) == "eu Bearer t0"
            if mode == "auto":
                assert "same call again" in text(await client.call_tool("refund"))
                box.reviewer.client.decide(*await open_question(box), "approve")
                assert text(await client.call_tool("refund")) == "refunded"

    with shop(ran) as url:
        anyio.run(use, url)
    assert [one.state for one in box.actions()] == ["done"] * (2 + len(ran))
    assert box.actions()[0].subject == {"region": "us"}
    assert ran == ["refund"] * (mode == "auto")


DIES_AT_A_CALL = """
import json, os, sys
for message in map(json.loads, sys.stdin):
    if message["method"] == "tools/call":
        break
    if "id" in message:
        info = {"name": os.environ.get("ASKONCE_KEY", "no key"), "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": info}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


def test_a_server_never_gets_the_key_and_its_death_in_a_call_is_no_outcome(box):
    async def use():
        async with session("--", sys.executable, "-c", DIES_AT_A_CALL, mode="legacy") as client:
            assert client.server_info.name == "no key"
            with pytest.raises(MCPError):
                await client.call_tool("lookup")

    anyio.run(use)
    assert [one.state for one in box.actions()] == ["running"]


@pytest.mark.parametrize(("when", "state"), [("claiming", "approved"), ("running", "done")])
def test_a_call_that_is_cancelled_runs_no_further_and_its_record_is_true(box, client, proxy, when, state):
    call = JSONRPCRequest(jsonrpc="2.0", id=1, method="tools/call", params={"name": "lookup"})
    cancel = JSONRPCNotification(jsonrpc="2.0", method="notifications/cancelled", params={"requestId": 1})
    asked, forwarded, heard = [], [], threading.Event()

    def hold(request):
        asked.append(request)
        if when == "claiming":
            heard.wait(30)

    async def from_client():
        yield SessionMessage(call)
        await anyio.to_thread.run_sync(eventually, lambda: forwarded if when == "running" else asked)
        yield SessionMessage(cancel)
        heard.set()

    async def from_server():
        await anyio.to_thread.run_sync(heard.wait)
        if forwarded:
            yield SessionMessage(JSONRPCResponse(jsonrpc="2.0", id=1, result={"content": []}))
        await anyio.sleep_forever()

    async def to_server(message):
        forwarded.append(message)

    proxy.choose = hold
    relay = Relay(
        lambda _: anyio.lowlevel.checkpoint(), to_server, Repeats(ToolGate(client), {}), "server", "run", None
    )
    relay._schemas["lookup"] = {}
    anyio.run(relay.serve, from_client(), from_server())
    assert forwarded == ([call, cancel] if when == "running" else [])
    assert [one.state for one in box.actions()] == [state]


def relayed(client, arguments, listing):
    """What the client hears and the server is given, where its list has these pages or errors."""
    heard, given = [], []

    async def use():
        to_relay, from_server = anyio.create_memory_object_stream(10)
        answered = anyio.Semaphore(0)

        async def from_client():
            for id, one in enumerate(arguments):
                params = {"name": "lookup", "arguments": one}
                yield SessionMessage(JSONRPCRequest(jsonrpc="2.0", id=id, method="tools/call", params=params))
                await answered.acquire()

        async def to_client(message):
            heard.append(message.result)
            answered.release()

        async def to_server(request):
            if request.method == "tools/call":
                given.append(request.params["arguments"])
            said = (
                listing[request.params.get("cursor")] if request.method == "tools/list" else {"content": []}
            )
            kind, part = (JSONRPCError, "error") if "code" in said else (JSONRPCResponse, "result")
            await to_relay.send(SessionMessage(kind(jsonrpc="2.0", id=request.id, **{part: said})))

        relay = Relay(to_client, to_server, Repeats(ToolGate(client), {}), "server", "run", 0)
        with to_relay, from_server:
            await relay.serve(from_client(), from_server)

    anyio.run(use)
    return heard, given


def test_the_server_is_given_the_default_from_any_page_of_its_list(box, client):
    tool = {"name": "lookup", "inputSchema": {"properties": {"force": {"default": False}}}}
    listing = {None: {"tools": [], "nextCursor": "2"}, "2": {"tools": [tool]}}
    assert relayed(client, [{}, {"force": False}], listing) == ([{"content": []}] * 2, [{"force": False}] * 2)
    assert ["ran before" in one.description for one in box.actions()] == [False, True]


@pytest.mark.parametrize(
    ("page", "runs"),
    [
        ({"code": -32603, "message": "Try later."}, False),
        ({"code": -32601, "message": "No such method."}, True),
        ({"tools": [], "nextCursor": "again"}, True),
    ],
)
def test_a_call_runs_unlisted_only_if_the_server_has_no_list_with_it(box, client, page, runs):
    [heard], given = relayed(client, [{}], {None: page, "again": page})
    assert (len(given), len(box.actions()), "Try later." in str(heard)) == (runs, runs, not runs)


def test_identical_calls_are_told_apart_across_restarts(box, client, proxy):
    async def call(repeats, name):
        try:
            async with repeats.run(ToolCall(name, {}, ["server"]), 0):
                return "ran"
        except NotRun as refusal:
            return "waits" if isinstance(refusal, Paused) else "refused"

    def started():
        return Repeats(ToolGate(client), {})

    async def use():
        first = started()
        assert [await call(first, "lookup") for _ in range(11)] == ["ran"] * 11
        assert len(proxy.seen) == 22
        assert [await call(one, "lookup") for one in (started(), first, started())] == ["ran"] * 3
        assert [await call(one, "delete") for one in (first, first, started())] == ["refused"] * 3
        assert len(box.actions()) == 17

        assert [await call(one, "refund") for one in (first, first, started())] == ["waits"] * 3
        box.reviewer.client.decide(*await open_question(box), "reject")
        assert [await call(one, "refund") for one in (first, first, started())] == [
            "refused",
            "waits",
            "waits",
        ]
        box.reviewer.client.decide(*await open_question(box), "approve")
        assert [await call(one, "refund") for one in (started(), first, first)] == ["ran", "refused", "waits"]
        assert [one.state for one in box.actions()[17:]] == ["rejected", "done", "pending"]

    anyio.run(use)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "command after --"),
        (["--upstream", "example.com"], "https://"),
        (["--", "no-such-server"], "no-such-server"),
        (["--upstream", "http://127.0.0.1:9", "--header", "secret"], "Authorization"),
        (["--editable", "cents", "--", "git"], "Bash.command"),
    ],
)
def test_bad_usage_is_refused_by_cause(arguments, cause):
    result = cli_runner().invoke(main, ["mcp-proxy", *arguments])
    assert result.exit_code == 2
    assert cause in result.stderr
