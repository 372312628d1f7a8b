"""An agent's way through a gate, with the official MCP client and with ActionBox's bridge."""

import asyncio
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from tests.support.conversation import question, said
from tests.support.server import data, http, refusal

REFUND = {"key": "refund-1841", "title": "Refund order 1841?", "subject": {"order": 1841, "cents": 2500}}


@pytest.fixture
def agent(server, source, tmp_path):
    """Runs `script(call, client)` as an agent of `source`."""

    async def run(script, via):
        headers = {"Authorization": f"Bearer {source.secret}", "Host": "ask.example.com"}
        async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as session:
            if via == "bridge":
                environ = {
                    "ACTIONBOX_API_URL": server.url,
                    "ACTIONBOX_TOKEN": source.secret,
                    "HOME": str(tmp_path),
                }
                program = str(Path(sys.executable).with_name("actionbox"))
                transport = stdio_client(StdioServerParameters(command=program, args=["mcp"], env=environ))
            else:
                transport = streamable_http_client(f"{server.url}/mcp", http_client=session)
            async with Client(transport) as client:

                async def call(tool, **arguments):
                    result = await client.call_tool(tool, arguments)
                    assert result.is_error == ("error" in result.structured_content)
                    return result.structured_content.get("error", result.structured_content)

                await script(call, client)

    return lambda script, via="http": asyncio.run(run(script, via))


def pin(standing):
    return {name: standing[name] for name in ("action_id", "content_fingerprint")}


def decide(person, standing, option_id):
    data(person.decide(person.read({"id": standing["action_id"]}), option_id))


@pytest.mark.parametrize("via", ["http", "bridge"])
def test_an_approval_is_asked_for_taken_and_spent_once(agent, person, via):
    async def script(call, client):
        tools = [tool.name for tool in (await client.list_tools()).tools]
        assert tools == ["ask", "wait", "reply", "cancel", "revoke", "take_execution", "report_outcome"]
        asked = await call("ask", **REFUND)
        assert (await call("wait", **pin(asked), wait_seconds=0))["state"] == "pending"
        assert (await call("take_execution", **pin(asked)))["code"] == "NOT_APPROVED"
        decide(person, asked, "approve")
        assert (await call("wait", **pin(asked)))["state"] == "answered"
        taken = await call("take_execution", **pin(asked))
        assert taken["subject"] == REFUND["subject"]
        assert (await call("take_execution", **pin(asked)))["code"] == "ALREADY_CLAIMED"
        await call(
            "report_outcome", action_id=asked["action_id"], worker_id=taken["worker_id"], status="success"
        )
        again = await call("ask", **REFUND)
        assert (again["action_id"], again["state"]) == (asked["action_id"], "done")

    agent(script, via)


def test_every_doubt_means_do_not_act(agent, source, person):
    async def script(call, client):
        asked = await call("ask", **REFUND)
        reworded = await call("ask", **REFUND | {"title": "Please refund 1841"})
        assert reworded["code"] == "IDEMPOTENCY_KEY_REUSED"
        decide(person, asked, "reject")
        assert (await call("wait", **pin(asked)))["state"] == "rejected"

        mine, theirs = [await call("ask", **REFUND | {"key": key, "dedupe_key": "prod"}) for key in "ab"]
        assert (await call("wait", **pin(mine)))["state"] == "superseded"
        assert (await call("cancel", **pin(mine)))["code"] == "ACTION_CHANGED"
        assert (await call("cancel", **pin(theirs)))["state"] == "not_answered"
        assert (await call("ask", title="No key"))["message"] == "key: is required."
        assert (await call("approve"))["code"] == "NOT_FOUND"
        assert len(data(source.get("/v1/source/actions"))) == 2

    agent(script)


def test_it_shares_its_gates_with_every_other_client(agent, source, person):
    question = {name: REFUND[name] for name in ("title", "subject")}
    action = source.gate(REFUND["key"], **question)["action"]
    data(person.decide(action, "approve"))
    data(source.claim(action))
    data(source.report(action, worker_id="worker-1"))

    async def script(call, client):
        assert (await call("ask", **REFUND))["state"] == "done"
        assert (await call("ask", **REFUND, attempt=2))["state"] == "done"
        assert "line break" in (await call("ask", **REFUND | {"key": "refund-1841\n"}))["message"]

        options = [{"id": name, "label": name} for name in ("allow", "deny")]
        choice = {"type": "single_choice", "label": "May I?", "options": options}
        denied = await call("ask", **REFUND | {"key": "a", "interaction": choice})
        decide(person, denied, "deny")
        standing = await call("wait", **pin(denied))
        assert (standing["state"], standing["verdict"]) == ("rejected", "rejected")

        again = await call("ask", **REFUND | {"key": "a", "attempt": 2})
        decide(person, again, "approve")
        assert (await call("wait", **pin(again)))["verdict"] == "approved"
        assert (await call("revoke", **pin(again)))["state"] == "revoked"
        assert (await call("take_execution", **pin(again)))["code"] == "NOT_APPROVED"

    agent(script)


def test_only_a_source_key_gets_in(server, person):
    assert refusal(http().post(f"{server.url}/mcp", json={})) == (401, "UNAUTHORIZED")
    assert refusal(person.post("/mcp", {})) == (403, "FORBIDDEN")


def test_a_page_of_another_origin_is_refused(server, source):
    def ping(origin):
        headers = {
            "Origin": origin,
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
        }
        return source.post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "ping"}, headers=headers)

    assert ping(server.url).status_code == 200
    for origin in ("https://elsewhere.example", "null", f"{server.url}.elsewhere.example"):
        assert refusal(ping(origin)) == (403, "FORBIDDEN")


def test_an_agent_is_handed_a_reviewers_question_and_answers_it(agent, person):
    async def script(call, client):
        asked = await call("ask", **REFUND)
        put = question(person, action := {"id": asked["action_id"]})
        waited = await call("wait", **pin(asked), wait_seconds=0)
        assert waited["questions"] == [{"id": put["id"], "question": "Why?", "asked_by": person.email}]
        assert (waited["state"], "reply" in waited["next"]) == ("pending", True)
        assert await call("reply", **pin(asked), text="It broke", question_id=put["id"]) == asked
        assert said(person, action) == [("question", "Why?"), ("reply", "It broke")]

    agent(script)
