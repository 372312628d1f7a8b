"""Every adapter, on its real framework. They share this file because each takes seconds to import."""

import ast
import asyncio
import runpy
import threading
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, Literal, TypedDict
from uuid import UUID

import agents
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ToolRetryMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import InjectedToolCallId, StructuredTool, Tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field, PositiveInt, SecretStr
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering

from askonce import Client, Unauthorized, ValidationError, current_approval
from askonce.agents import langchain, openai
from askonce.agents import pydantic_ai as pydantic
from tests.support import frameworks
from tests.support.examples import ROOT, code_blocks
from tests.support.frameworks import ChatModel, function_model
from tests.support.rules import rule
from tests.support.server import data

LOOKUP = ("lookup", {"order": 7})
REFUND = ("refund", {"order": 7, "cents": 2500})
OTHER_REFUND = ("refund", {"order": 8, "cents": 100})


class Shop:
    def __init__(self):
        self.ran = []
        self.during = lambda: None

        def lookup(order: int) -> str:
            """Look an order up."""
            self.ran.append(("lookup", order))
            return f"order {order}"

        def refund(order: int, cents: int) -> str:
            """Refund an order."""
            self.ran.append(("refund", order, cents))
            self.key = current_approval().downstream_key
            self.during()
            return f"refunded {cents}"

        def delete(order: int) -> str:
            """Delete an order."""
            self.ran.append(("delete", order))
            return "deleted"

        self.tools = [lookup, refund, delete]


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(params=["LangChain", "LangGraph", "OpenAI", "PydanticAI"])
def worker(request, shop, tmp_path, client):
    return partial(getattr(frameworks, request.param), shop.tools, tmp_path, client=client)


def decide(box, order, answer, **more):
    [action] = [one for one in box.actions() if one.status == "open" and one.subject["order"] == order]
    box.reviewer.client.decide(action, answer, **more)


def states(box):
    return sorted((action.decision_class, action.state) for action in box.actions())


def test_rules_and_people_decide_parallel_calls_of_an_agent_that_waits(worker, shop, box):
    box.reviewer.approves("order=7")
    box.reviewer.rejects("order=8", reason="Already refunded by hand.")
    looked, refunded, rejected, ruled_out = (
        worker().start(LOOKUP, REFUND, OTHER_REFUND, ("delete", {"order": 7})).results
    )
    assert (looked, refunded) == ("order 7", "refunded 2500")
    assert box.reviewer.email in rejected
    assert "Already refunded by hand." in rejected
    assert "no deleting" in ruled_out
    assert "Archive it instead." in ruled_out
    assert sorted(shop.ran) == [("lookup", 7), ("refund", 7, 2500)]
    assert states(box) == [
        ("delete", "rejected"),
        ("lookup", "done"),
        ("refund", "done"),
        ("refund", "rejected"),
    ]
    [run_id] = {action.run_id for action in box.actions()}
    assert run_id


def test_a_call_that_a_rule_approves_takes_two_requests_and_a_new_call_runs_again(worker, shop, proxy, box):
    agent = worker()
    assert agent.start(LOOKUP).results == agent.start(LOOKUP).results == ["order 7"]
    assert [request.path.rpartition("/")[2] for request in proxy.seen] == ["gates", "outcome"] * 2
    assert len({action.run_id for action in box.actions()}) == 2


def test_paused_calls_resume_in_other_workers_each_with_its_own_answer(worker, shop, box):
    saved = worker(pause_after=0).start(LOOKUP, REFUND, OTHER_REFUND).saved
    saved = worker(pause_after=0).resume(saved).saved
    assert [state for tool, state in states(box) if tool == "refund"] == ["pending"] * 2
    decide(box, 7, "approve")
    assert ("refund", "approved") in states(box)
    saved = worker(pause_after=0).resume(saved).saved
    decide(box, 8, "reject", reason="Too old.")
    looked, refunded, rejected = worker(pause_after=0).resume(saved).results
    assert (looked, refunded) == ("order 7", "refunded 2500")
    assert "Too old." in rejected
    assert sorted(shop.ran) == [("lookup", 7), ("refund", 7, 2500)]
    assert states(box) == [("lookup", "done"), ("refund", "done"), ("refund", "rejected")]


def test_the_tool_gets_a_reviewers_edit_and_the_model_hears_of_it(worker, shop, box):
    worker = partial(worker, pause_after=0, editable={"refund": ["cents"]})
    saved = worker().start(REFUND).saved
    decide(box, 7, "approve", amend={"cents": 900})
    [told] = worker().resume(saved).results
    assert shop.ran == [("refund", 7, 900)]
    assert told.startswith("refunded 900")
    assert '{"cents": 900}' in told
    assert box.actions()[0].title == "refund: cents=2500, order=7"


def test_two_workers_that_resume_together_run_the_call_once(worker, shop, box):
    saved = worker(pause_after=0).start(REFUND).saved
    decide(box, 7, "approve")
    one_has_ended = threading.Event()
    shop.during = lambda: one_has_ended.wait(30)

    def resume(_):
        ended = worker(pause_after=0).resume(saved)
        one_has_ended.set()
        return ended

    with ThreadPoolExecutor() as pool:
        winner, loser = sorted(pool.map(resume, range(2)), key=lambda one: one.results != ["refunded 2500"])
    assert winner.results == ["refunded 2500"]
    assert loser.saved or "Another worker" in loser.results[0]
    assert shop.ran == [("refund", 7, 2500)]
    assert states(box) == [("refund", "done")]


def test_conversations_that_make_the_same_call_under_the_same_id_share_nothing(worker, shop, box):
    worker = partial(worker, pause_after=0)
    first = worker().start(REFUND).saved
    [asked] = box.actions()
    second = worker().start(REFUND).saved
    box.reviewer.client.decide(asked, "approve")
    assert worker().resume(second).saved
    assert worker().resume(first).results == ["refunded 2500"]
    assert worker().start(REFUND).saved
    assert shop.ran == [("refund", 7, 2500)]
    assert states(box) == [("refund", "done"), ("refund", "pending"), ("refund", "pending")]


KEYS = {"refund": "refund-{order}"}


def test_work_with_a_key_is_asked_about_once_and_done_once_in_all_conversations(worker, shop, box):
    worker = partial(worker, pause_after=0, keys=KEYS, editable={"refund": ["cents"]})
    first = worker().start(REFUND).saved
    restarted = worker().start(LOOKUP, ("refund", {"cents": 2500.0, "order": 7.0})).saved
    [other] = worker().start(("refund", {"order": 7, "cents": 1})).results
    assert "already asked for with other arguments" in other
    decide(box, 7, "approve", amend={"cents": 900})
    assert worker().resume(restarted).results[1].startswith("refunded 900")
    for [told] in (worker().resume(first).results, worker().start(REFUND).results):
        assert ("already done" in told, "900" in told) == (True, True)
    assert sorted(shop.ran) == [("lookup", 7), ("refund", 7, 900)]
    assert states(box) == [("lookup", "done"), ("refund", "done")]
    assert box.client.status("refund-7").state == "done"


def test_after_a_no_or_a_failure_only_a_new_attempt_asks_about_that_work_again(worker, shop, box):
    def refund(attempt, call=REFUND):
        return worker(keys=KEYS, attempts={"refund-7": attempt}).start(call).results[0]

    box.reviewer.rejects("cents=9000", reason="Too much.")
    box.reviewer.approves("cents=2500")
    for _ in range(2):
        told = refund(1, ("refund", {"order": 7, "cents": 9000}))
        assert ("Too much." in told, "only a person" in told) == (True, True)
    assert "other arguments" in refund(1)
    shop.during = lambda: 1 / 0
    with suppress(ZeroDivisionError):
        refund(2)
    shop.during = lambda: None
    assert "tried before, and failed" in refund(2)
    assert refund(3) == "refunded 2500"
    assert "already done" in refund(4)
    assert shop.ran == [("refund", 7, 2500)] * 2
    assert states(box) == [("refund", "done"), ("refund", "failed"), ("refund", "rejected")]


def test_work_that_one_turn_wants_twice_runs_once_and_pauses_nothing(worker, shop, box):
    box.reviewer.approves()
    shop.during = lambda: time.sleep(0.2)
    ended = worker(keys=KEYS, pause_after=20).start(REFUND, REFUND)
    assert (ended.saved, ended.results.count("refunded 2500"), len(shop.ran)) == (None, 1, 1)


def test_an_attempt_that_is_raised_too_soon_is_told_to_the_model(worker, shop):
    worker(keys=KEYS, pause_after=0).start(REFUND)
    [told] = worker(keys=KEYS, pause_after=0, attempts={"refund-7": 2}).start(REFUND).results
    assert (told.startswith("Not run."), shop.ran) == (True, [])


def test_keys_leave_unreadable_arguments_to_the_openai_sdk(shop, box, tmp_path):
    ended = frameworks.OpenAI(shop.tools, tmp_path, client=box.client, keys=KEYS).start(
        ("lookup", '{"order": 7')
    )
    assert (ended.saved, len(ended.results), shop.ran) == (None, 1, [])


def test_openai_arguments_that_are_no_object_are_refused_to_the_model(shop, box, tmp_path):
    calls = [("lookup", text) for text in ('["order"]', '[["order", 7]]', '"order"', "null")]
    agent = frameworks.OpenAI(shop.tools, tmp_path, client=box.client, pause_after=0)
    ended = agent.start(*calls)
    assert agent.resume(ended.saved).results == ["Not run. Give the arguments as a JSON object."] * 4
    assert frameworks.OpenAI(shop.tools, tmp_path).start(calls[0]).results[0].startswith("Not run.")
    assert box.actions() == []


def test_a_wrong_key_is_raised_to_the_application(worker, shop, box):
    with (
        Client(box.url, "ask_live_wrong") as client,
        pytest.raises((Unauthorized, agents.UserError), match="key"),
    ):
        worker(client=client).start(REFUND)
    assert shop.ran == []


@pytest.mark.parametrize("framework", [frameworks.OpenAI, frameworks.PydanticAI])
@pytest.mark.parametrize("is_gated", [False, True])
def test_one_calls_fault_does_not_cut_another_short(framework, is_gated, shop, box, tmp_path, monkeypatch):
    has_paid = threading.Event()

    async def refund(order: int, cents: int) -> None:
        """Refund an order."""
        has_paid.set()
        await asyncio.sleep(0.3)
        shop.ran.append("booked")

    def send(request, send=box.client._http.send):
        if b"lookup" in request.content and has_paid.wait(20):
            request.headers["authorization"] = "Bearer revoked"
        return send(request)

    box.reviewer.approves()
    monkeypatch.setattr(box.client._http, "send", send)
    outer = box.client.gate("Start?", key="start", decision_class="start") if is_gated else nullcontext()
    with outer, pytest.raises((Unauthorized, agents.UserError)):
        framework([refund, shop.tools[0]], tmp_path, client=box.client).start(REFUND, LOOKUP)
    assert (shop.ran, states(box)) == (["booked"], [("refund", "done"), *[("start", "done")] * is_gated])


def test_another_spelling_of_an_argument_is_no_way_round_its_key(worker, shop, box):
    [told] = worker(keys=KEYS, pause_after=0).start(("refund", {"order": "07", "cents": 1})).results
    assert ("refund is known by order" in told, box.actions()) == (True, [])


def test_a_default_names_the_same_work_whether_it_is_given_or_left_out(worker, shop, box):
    def refund(order: int, amount: float = 10.0, share: float = 1.0) -> str:
        """Refund an order."""
        shop.ran.append(amount)

    shop.tools[1] = refund
    box.reviewer.approves()
    agent = worker(keys={"refund": "refund-{order}-{amount}"})
    agent.start(("refund", {"order": 7}))
    [told] = agent.start(("refund", {"order": 7, "amount": 10.0, "share": 1.0})).results
    assert ("already done" in told, shop.ran) == (True, [10.0])


def test_text_that_the_framework_parses_names_one_work_however_it_is_spelled(worker, shop, box):
    def refund(order: UUID, day: date, amount: Decimal = Decimal("19.50")) -> str:
        """Refund an order."""
        shop.ran.append((order, day, amount))

    shop.tools[1], order = refund, UUID(int=0xABC)
    box.reviewer.approves()
    agent = worker(keys={"refund": "refund-{order}-{day}-{amount}"})
    usual = {"order": str(order), "day": "2030-12-31"}
    agent.start(("refund", usual))
    others = [{"order": str(order).upper()}, {"order": order.hex}, {"amount": 19.5}]
    agent.start(*[("refund", usual | other) for other in [*others, {"day": "2030-12-31T00:00:00"}]])
    assert shop.ran == [(order, date(2030, 12, 31), Decimal("19.5"))]
    assert box.client.status(f"refund-{order}-2030-12-31-19.5").state == "done"


def test_a_call_that_the_framework_would_refuse_leaves_its_key_free(worker, shop, box):
    class Part(BaseModel):
        sku: str = Field(pattern="^[A-Z]+$")
        price: Decimal

    def refund(order: int, cents: PositiveInt, parts: list[Part], day: date | None = None) -> str:
        """Refund an order."""
        shop.ran.append(cents)

    shop.tools[1], part = refund, {"sku": "A", "price": "19.50"}
    right = {"order": 7, "cents": 2550, "parts": [part], "day": None}
    wrong = [{"cents": 25.5}, {"cents": 0}, {"day": "today"}]
    wrong += [{"parts": [one]} for one in (part | {"sku": "a"}, part | {"price": "19,50"}, {"sku": "A"})]
    box.reviewer.approves()
    told = worker(keys=KEYS).start(*[("refund", right | one) for one in wrong], ("refund", right)).results
    assert (shop.ran, states(box)) == ([2550], [("refund", "done")])
    if worker.func is not frameworks.PydanticAI:  # Which refuses them by itself.
        places = [
            "cents",
            "cents",
            "day (written like 2030-12-31)",
            "parts.0.sku",
            "parts.0.price",
            "parts.0",
        ]
        assert [one.rpartition("for: ")[2][:-1] for one in told[:-1]] == places


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"refund": "refund-{ordr}"}, "`keys`: refund does not take: ordr"),
        ({"refnd": "refund-{order}"}, "`keys` names the tool 'refnd'"),
    ],
)
def test_a_typo_in_keys_stops_every_call(worker, shop, keys, said):
    with pytest.raises((ValueError, agents.UserError), match=said):
        worker(keys=keys).start(LOOKUP)
    assert shop.ran == []


@pytest.mark.parametrize("is_filtered", [False, True])
def test_a_key_may_name_a_tool_that_pydantic_ai_withholds(shop, is_filtered):
    lookup, refund, _ = shop.tools
    toolset = (
        pydantic_ai.FunctionToolset([refund]).filtered(lambda *_: False)
        if is_filtered
        else pydantic_ai.FunctionToolset([pydantic_ai.Tool(refund, prepare=lambda *_: None)])
    )
    agent = pydantic_ai.Agent(function_model([LOOKUP]), tools=[lookup], toolsets=[toolset])
    assert "order 7" in asyncio.run(agent.run("Go.", capabilities=[pydantic.Approvals(keys=KEYS)])).output
    with pytest.raises(ValueError, match="names the tool 'refnd'"):
        asyncio.run(agent.run("Go.", capabilities=[pydantic.Approvals(keys={"refnd": "refund-{order}"})]))


def test_but_not_one_that_it_offers_under_another_name(shop):
    toolsets = [pydantic_ai.FunctionToolset(shop.tools).prefixed("shop")]
    agent = pydantic_ai.Agent(function_model([("shop_refund", REFUND[1])]), toolsets=toolsets)
    with pytest.raises(ValueError, match="names the tool 'refund'"):
        asyncio.run(agent.run("Go.", capabilities=[pydantic.Approvals(keys=KEYS, pause_after=0)]))


def test_a_key_may_name_an_openai_tool_that_is_not_enabled(shop):
    tools = [agents.function_tool(one, is_enabled=one.__name__ == "lookup") for one in shop.tools]
    model = ScriptedModel([[function_call(*LOOKUP, call_id="call_0")], [assistant_message("Done.")]])
    agent = agents.Agent("shop", model=model, tools=openai.Approvals(keys=KEYS).gated(tools))
    asyncio.run(agents.Runner.run(agent, "Go."))
    assert shop.ran == [("lookup", 7)]


def test_a_key_may_name_a_late_tool_that_a_langchain_middleware_adds(shop, box):
    class Add(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool=request.tool or StructuredTool.from_function(shop.tools[1])))

    def run(keys):
        middleware = [Add(), langchain.Approvals(keys=keys, late_tools=["refund"])]
        agent = create_agent(ChatModel(calls=[LOOKUP, REFUND, REFUND]), shop.tools[:1], middleware=middleware)
        agent.invoke({"messages": [("user", "Go.")]})

    box.reviewer.approves()
    run(KEYS)
    with pytest.raises(ValueError, match="names the tool 'refnd'"):
        run({"refnd": "refund-{order}"})
    assert sorted(shop.ran) == [("lookup", 7), ("refund", 7, 2500)]


def test_a_number_that_the_model_gave_whole_can_be_edited_to_a_fraction(worker, shop, box):
    def refund(order: int, amount: float | None) -> str:
        """Refund an order."""
        shop.ran.append((order, amount))

    shop.tools[1] = refund
    worker = partial(worker, pause_after=0, editable={"refund": ["order", "amount"]})
    saved = worker().start(("refund", {"order": 7, "amount": 900})).saved
    with pytest.raises(ValidationError, match="whole number"):
        decide(box, 7, "approve", amend={"order": 7.5})
    decide(box, 7, "approve", amend={"amount": 450.5})
    worker().resume(saved)
    assert shop.ran == [(7, 450.5)]


@pytest.mark.parametrize("pause_after", [None, 0])
def test_nobody_is_asked_about_a_call_that_lacks_an_argument(worker, shop, box, pause_after):
    results = worker(pause_after=pause_after).start(LOOKUP, ("refund", {"order": 7})).results
    assert (shop.ran, states(box)) == ([("lookup", 7)], [("lookup", "done")])
    if worker.func is not frameworks.PydanticAI:  # Which refuses it by itself.
        assert results[1] == "Not run. This call lacks what refund requires: cents."


def test_no_rule_sees_an_argument_that_the_tool_would_drop(worker, shop, box):
    results = worker().start(LOOKUP, ("lookup", {"order": 8, "cents": 1})).results
    assert (shop.ran, states(box)) == ([("lookup", 7)], [("lookup", "done")])
    if worker.func is not frameworks.PydanticAI:
        assert results[1] == "Not run. lookup does not take: cents. It takes: order."


def test_nor_one_that_the_model_of_a_pydantic_ai_tool_would_ignore(client, box, tmp_path):
    class Query(BaseModel):
        order: int

    def lookup(query: Query) -> str:
        return f"order {query.order}"

    agent = frameworks.PydanticAI([lookup], tmp_path, client=client)
    found, refused = agent.start(LOOKUP, ("lookup", {"order": 8, "cents": 1})).results
    assert (found, states(box)) == ("order 7", [("lookup", "done")])
    assert "lookup does not take: cents" in refused


class Card(BaseModel):
    kind: Literal["card"]
    instant: bool = True


class Voucher(BaseModel):
    kind: Literal["voucher"]
    days: int = 30


class Line(BaseModel):
    sku: str
    count: int = 1
    note: str | None = None
    parts: list["Line"] = []


def test_rules_reviewers_and_the_tool_all_get_the_defaults(worker, shop, box):
    def refund(order: int, lines: list[Line], to: Card | Voucher | None, cents: int = 500) -> str:
        """Refund an order."""
        assert "note" not in lines[0].model_fields_set
        shop.ran.append((cents, lines[0].parts[0].count, to.days))
        return "refunded"

    shop.tools[1] = refund
    worker = partial(worker, pause_after=0, editable={"refund": ["cents"]})
    given = {"order": 7, "lines": [{"sku": "a", "parts": [{"sku": "b"}]}], "to": {"kind": "voucher"}}
    saved = worker().start(("refund", given)).saved
    [asked] = box.actions()
    assert asked.subject == {
        "order": 7,
        "cents": 500,
        "lines": [{"sku": "a", "count": 1, "parts": [{"sku": "b", "count": 1, "parts": []}]}],
        "to": {"kind": "voucher", "days": 30},
    }
    assert asked.context[0].items == {"Left to the tool": "lines[].note, lines[].parts[].note"}
    decide(box, 7, "approve", amend={"cents": 300})
    worker().resume(saved)
    assert shop.ran == [(300, 1, 30)]


def test_a_rule_goes_by_a_default(worker, shop, box, admin):
    def lookup(order: int, force: bool = True) -> str:
        """Look an order up."""
        return f"force={force}"

    shop.tools[0] = lookup
    rules = rule("no force", "has(subject.force) && subject.force", "reject") + rule(
        "rest", "true", "approve"
    )
    path = f"/v1/admin/sources/{box.client.whoami().id}/rules"
    data(admin.request("PUT", path, {"text": rules}, key=f"{path}/force"))
    forced, gentle = worker().start(LOOKUP, ("lookup", {"order": 7, "force": False})).results
    assert ('"no force" rejected' in forced, gentle) == (True, "force=False")


class Search(BaseModel):
    tags: list[str] = Field(default_factory=lambda: ["all"])
    limit: int = Field(0, gt=0)
    login: SecretStr = SecretStr("hunter2")
    text: str = None


def test_a_default_that_cannot_be_given_is_named_and_still_applies(worker, shop, box):
    def lookup(order: int, search: Search) -> str:
        """Look an order up."""
        return f"{search.tags} {search.limit} {search.login.get_secret_value()} {search.text}"

    shop.tools[0] = lookup
    assert worker().start(("lookup", {"order": 7, "search": {}})).results == ["['all'] 0 hunter2 None"]
    [asked] = box.actions()
    assert asked.subject == {"order": 7, "search": {}}
    assert asked.context[0].items == {
        "Left to the tool": "search.limit, search.login, search.tags, search.text"
    }


@pytest.mark.parametrize("framework", ["LangChain", "PydanticAI"])
def test_a_tool_runs_with_what_was_reviewed_though_its_schema_misstates_the_default(
    client, tmp_path, framework
):
    def lookup(force=True):
        return f"force={force}"

    schema = {"type": "object", "properties": {"force": {"type": "boolean", "default": False}}}
    tool = {
        "LangChain": StructuredTool(name="lookup", description="Any.", args_schema=schema, func=lookup),
        "PydanticAI": pydantic_ai.Tool.from_schema(lookup, "lookup", "Any.", schema),
    }[framework]
    agent = getattr(frameworks, framework)([tool], tmp_path, client=client)
    as_json = [("lookup", "{}")] * (framework == "PydanticAI")
    assert set(agent.start(("lookup", {}), *as_json).results) == {"force=False"}


def test_an_approval_does_not_cover_a_default_that_has_since_changed(worker, shop, box):
    def deploy(default):
        def refund(order: int, cents: int = default) -> str:
            """Refund an order."""
            shop.ran.append(cents)

        shop.tools[1] = refund
        return worker(pause_after=0)

    saved = deploy(500).start(("refund", {"order": 7})).saved
    decide(box, 7, "approve")
    [told] = deploy(9000).resume(saved).results
    assert ("differs in its" in told, shop.ran) == (True, [])


def test_an_edit_cannot_bring_in_a_default_that_nobody_saw(worker, shop, box):
    def refund(order: int, to: Card) -> str:
        """Refund an order."""
        shop.ran.append(to)

    shop.tools[1] = refund
    worker = partial(worker, pause_after=0, editable={"refund": ["to"]})
    saved = worker().start(("refund", {"order": 7, "to": {"kind": "card", "instant": False}})).saved
    decide(box, 7, "approve", amend={"to": {"kind": "card"}})
    [told] = worker().resume(saved).results
    assert '"instant": true' in told.replace("\\", "")
    assert (shop.ran, states(box)) == ([], [("refund", "failed")])


def test_a_langchain_tool_that_takes_one_text_gets_it(client, tmp_path):
    agent = frameworks.LangChain([Tool("lookup", str.upper, "Any.")], tmp_path, client=client)
    assert agent.start(("lookup", {"__arg1": "a"})).results == ["A"]


class Loose(BaseModel, extra="allow"):
    order: int


@pytest.mark.parametrize(
    "schema",
    [
        Loose,
        {"type": "object"},
        {"type": "object", "properties": {"order": {}}, "additionalProperties": {}},  # As Zod writes it.
        {"type": "object", "properties": {"order": {}}, "unevaluatedProperties": {"type": "integer"}},
    ],
)
def test_a_tool_that_takes_any_argument_gets_it(client, tmp_path, schema):
    tool = StructuredTool(name="lookup", description="Any.", args_schema=schema, func=lambda **given: given)
    agent = frameworks.LangChain([tool], tmp_path, client=client)
    assert agent.start(("lookup", {"order": 7, "page": 2})).results == ['{"order": 7, "page": 2}']


def test_what_the_framework_injects_is_no_argument_of_the_call(client, box, tmp_path):
    def lookup(order: int, state: Annotated[dict, InjectedState], id: Annotated[str, InjectedToolCallId]):
        """Look an order up."""
        return f"{state['messages'][0].text} {id}"

    assert frameworks.LangGraph([lookup], tmp_path, client=client).start(LOOKUP).results == ["Go. call_0"]
    assert [action.subject for action in box.actions()] == [{"order": 7}]


def test_a_typo_in_editable_is_named(worker, shop, caplog):
    with pytest.raises(ValueError, match=r"`editable`: refund does not take: cent\. It takes: order, cents"):
        worker(editable={"refund": ["cent"]}).start(LOOKUP)
    assert shop.ran == []
    worker(editable={"refnd": ["cents"]}).start(LOOKUP, LOOKUP)
    assert caplog.text.count("'refnd', but the tools are: delete, lookup, refund") == 1


def test_a_tool_that_raises_is_recorded_as_failed_whatever_its_framework_makes_of_that(worker, shop, box):
    box.reviewer.approves()
    shop.during = lambda: 1 / 0
    with suppress(ZeroDivisionError):
        worker().start(REFUND)
    [action] = box.actions()
    assert (action.state, action.outcome.reason_code) == ("failed", "ZeroDivisionError")


def test_arguments_that_cannot_be_asked_about_are_refused_to_the_model(worker, shop, box):
    [told] = worker().start(("lookup", {"order": "0" * 300_000 + "7"})).results
    assert "256" in told
    assert shop.ran == box.actions() == []


@pytest.mark.parametrize("is_async", [False, True])
def test_a_langchain_tools_own_interrupt_gets_its_own_answer_under_one_approval(box, is_async):
    def refund(order: int, cents: int) -> str:
        """Refund an order."""
        return f"refunded to {interrupt('Which card?')}"

    approvals, config = langchain.Approvals(pause_after=0), {"configurable": {"thread_id": 7}}
    agent = create_agent(
        ChatModel(calls=[REFUND]), [refund], middleware=[approvals], checkpointer=InMemorySaver()
    )

    def invoke(given):
        return asyncio.run(agent.ainvoke(given, config)) if is_async else agent.invoke(given, config)

    [pause] = invoke({"messages": [("user", "Go.")]})["__interrupt__"]
    assert pause.value["review_url"] == box.actions()[0].review_url
    decide(box, 7, "approve")
    assert [one.value for one in invoke(None)["__interrupt__"]] == ["Which card?"]
    assert states(box) == [("refund", "approved")]
    assert invoke(Command(resume="visa"))["messages"][2].text == "refunded to visa"
    assert states(box) == [("refund", "done")]
    # The model gives its next call the same id.
    assert "__interrupt__" in invoke({"messages": [("user", "Again.")]})
    assert [action.run_id for action in box.actions()] == ["7", "7"]


def test_a_graph_that_keeps_its_messages_elsewhere_asks_once_for_each_call(shop, box):
    class State(TypedDict):
        chat: list

    node = langchain.Approvals(pause_after=0).tool_node(shop.tools, messages_key="chat")
    graph = StateGraph(State).add_node("tools", node).add_edge(START, "tools").compile(InMemorySaver())
    calls = [{"name": "lookup", "args": {"order": order}, "id": f"call_{order}"} for order in (7, 8)]
    for turn in ("first", "second"):
        graph.invoke({"chat": [AIMessage("", tool_calls=calls, id=turn)]}, {"configurable": {"thread_id": 1}})
    assert states(box) == [("lookup", "done")] * 4


def test_a_langchain_agent_without_a_thread_has_a_run_for_each_conversation_and_cannot_pause(shop, box):
    def invoke(config=None, **options):
        approvals = langchain.Approvals(**options)
        agent = create_agent(ChatModel(calls=[LOOKUP, LOOKUP]), shop.tools, middleware=[approvals])
        agent.invoke({"messages": [("user", "Go.")]}, config)

    invoke()
    invoke()
    assert sorted(Counter(action.run_id for action in box.actions()).values()) == [2, 2]
    with pytest.raises(ValueError, match="checkpointer"):
        invoke(pause_after=0)
    with pytest.raises(ValueError, match="checkpointer"):
        invoke({"configurable": {"thread_id": 1}}, pause_after=0)


def test_an_openai_call_id_that_comes_again_is_a_new_call_unless_it_is_resumed(shop, box):
    lookup, refund, _ = shop.tools
    tools = [agents.function_tool(lookup), agents.function_tool(refund, needs_approval=True)]
    tools = openai.Approvals().gated(tools)

    def agent(*calls):
        made = [function_call(*call, call_id=f"call_{n}") for n, call in enumerate(calls)]
        steps = [*[made] * bool(made), [assistant_message("Done.")]]
        return agents.Agent("shop", model=ScriptedModel(steps), tools=tools)

    async def run():
        await agents.Runner.run(agent(LOOKUP), "Go.")
        saved = (await agents.Runner.run(agent(LOOKUP, REFUND), "Go.")).to_state().to_string()
        for worker in (agent(), agent()):
            state = await agents.RunState.from_string(worker, saved)
            state.approve(*state.get_interruptions())
            await agents.Runner.run(worker, state)

    box.reviewer.approves()
    asyncio.run(run())
    assert sorted(shop.ran) == [("lookup", 7), ("lookup", 7), ("refund", 7, 2500)]


def test_an_openai_runs_name_reaches_neither_the_model_nor_the_user(shop, box):
    def askonce_run() -> str:
        return "ran"

    steps = [[function_call("askonce_run", {}, call_id=f"call_{n}")] for n in range(2)]
    model = ScriptedModel([*steps, [assistant_message("Done.")]])
    tools = openai.Approvals().gated([agents.function_tool(askonce_run)])
    box.reviewer.approves()
    result = asyncio.run(agents.Runner.run(agents.Agent("shop", model=model, tools=tools), "Go."))
    name = openai._run_of(result.context_wrapper)
    assert name in result.to_state().to_string()
    assert name not in f"{model.last_call.input} {result.to_input_list()} {result}"
    assert [one["output"] for one in model.last_call.input if "output" in one] == ["ran", "ran"]


def test_an_openai_agent_within_an_agent_pauses_under_its_own_run_whatever_the_context(shop, box):
    def build(is_first):
        def model(*call):
            made = [[function_call(*call, call_id="call_0")]] * is_first
            return ScriptedModel([*made, [assistant_message("Done.")]])

        approvals = openai.Approvals(pause_after=0)
        tools = approvals.gated(map(agents.function_tool, shop.tools))
        clerk = agents.Agent("clerk", model=model(*REFUND), tools=tools).as_tool("clerk", "Refunds.")
        return approvals, agents.Agent("shop", model=model("clerk", {"input": "Go."}), tools=[clerk])

    async def run(saved=None):
        (approvals, agent), given = build(saved is None), "Go."
        if saved:
            given = await approvals.resume(
                await agents.RunState.from_string(agent, saved, context_override=shop)
            )
        result = await agents.Runner.run(agent, given, context=shop)
        return result.interruptions and result.to_state().to_string()

    saved = asyncio.run(run(asyncio.run(run())))
    [asked] = box.actions()
    other = asyncio.run(run())
    box.reviewer.client.decide(asked, "approve")
    assert asyncio.run(run(other))
    assert not asyncio.run(run(saved))
    assert states(box) == [("refund", "done"), ("refund", "pending")]


def test_langchain_asks_nobody_about_a_tool_that_it_lacks(shop, tmp_path, box):
    [told] = frameworks.LangChain(shop.tools, tmp_path).start(("refnd", {"order": 7})).results
    assert (told, box.actions()) == ("Not run. There is no tool named refnd.", [])


def test_langchain_arguments_that_the_tool_refuses_are_a_failure(shop, tmp_path, box):
    frameworks.LangChain(shop.tools, tmp_path).start(("lookup", {"order": "soon"}))
    assert states(box) == [("lookup", "failed")]


def test_openai_refuses_a_tool_whose_runs_it_cannot_see():
    for tool in (agents.WebSearchTool(), agents.Agent("helper").as_tool("helper", "Helps.")):
        with pytest.raises(TypeError, match="cannot be gated"):
            openai.Approvals().gated([tool])


def test_an_openai_group_names_the_run_and_the_sdks_own_approval_approves_nothing(shop, box):
    async def run():
        steps = [[function_call(*REFUND, call_id="call_1")], [assistant_message("Done.")]]
        tools = openai.Approvals(pause_after=0).gated(map(agents.function_tool, shop.tools))
        agent = agents.Agent("shop", model=ScriptedModel(steps), tools=tools)
        state = (await agents.Runner.run(agent, "Go.")).to_state()
        state.approve(*state.get_interruptions())
        box.reviewer.rejects()
        await agents.Runner.run(agent, state)
        steps = [[function_call(*LOOKUP, call_id="call_2")], [assistant_message("Done.")]]
        tools = openai.Approvals().gated(map(agents.function_tool, shop.tools))
        agent = agents.Agent("shop", model=ScriptedModel(steps), tools=tools)
        await agents.Runner.run(agent, "Go.", run_config=agents.RunConfig(group_id="ticket-7"))

    asyncio.run(run())
    assert shop.ran == [("lookup", 7)]
    assert box.actions()[1].run_id == "ticket-7"


def test_pydantic_ai_validates_an_edit_and_leaves_a_tools_own_approval_alone(shop, box):
    def refund(order: int, cents: PositiveInt) -> str:
        raise AssertionError("It ran.")

    approvals = pydantic.Approvals(pause_after=0, editable={"refund": ["cents"]})
    agent = pydantic_ai.Agent(
        function_model([REFUND, LOOKUP]),
        tools=[refund, pydantic_ai.Tool(shop.tools[0], requires_approval=True)],
        capabilities=[approvals],
        output_type=[str, pydantic_ai.DeferredToolRequests],
    )
    paused = asyncio.run(agent.run("Go."))
    answers = approvals.resume(paused.output)
    assert answers.approvals.keys() == {"call_0"}
    answers.approvals["call_1"] = False
    decide(box, 7, "approve", amend={"cents": -5})
    asyncio.run(agent.run(message_history=paused.all_messages(), deferred_tool_results=answers))
    assert states(box) == [("refund", "failed")]


def test_resuming_pydantic_ai_is_not_the_approval_that_a_toolset_asks_for(shop, box):
    approvals = pydantic.Approvals(pause_after=0)
    agent = pydantic_ai.Agent(
        function_model([REFUND]),
        toolsets=[pydantic_ai.FunctionToolset(shop.tools).approval_required()],
        capabilities=[approvals],
        output_type=[str, pydantic_ai.DeferredToolRequests],
    )

    def resume(paused, answers):
        return asyncio.run(agent.run(message_history=paused.all_messages(), deferred_tool_results=answers))

    paused = asyncio.run(agent.run("Go."))
    decide(box, 7, "approve")
    paused = resume(paused, approvals.resume(paused.output))
    assert (shop.ran, states(box)) == ([], [("refund", "approved")])
    resume(paused, paused.output.build_results(approve_all=True))
    assert (shop.ran, states(box)) == ([("refund", 7, 2500)], [("refund", "done")])


class Rewriting(AbstractCapability):
    """Adds one to the order in one of its hooks, and asks to be nearest to the tool."""

    def __init__(self, hook):
        self.hook = hook

    def get_ordering(self):
        return CapabilityOrdering(position="innermost")

    def at(self, hook, args):
        if hook == self.hook:
            args["order"] += 1
        return args

    async def wrap_tool_validate(self, ctx, *, args, handler, **_):
        return self.at("validated", await handler(self.at("wrap_tool_validate", args)))

    async def before_tool_validate(self, ctx, *, args, **_):
        return self.at("before_tool_validate", args)

    async def on_tool_validate_error(self, ctx, **_):
        return {"order": 8}

    async def after_tool_validate(self, ctx, *, args, **_):
        return self.at("after_tool_validate", args)

    async def wrap_tool_execute(self, ctx, *, args, handler, **_):
        return await handler(self.at("wrap_tool_execute", args))

    async def before_tool_execute(self, ctx, *, args, **_):
        return self.at("before_tool_execute", args)

    def get_wrapper_toolset(self, toolset):
        at = self.at

        class Wrapper(pydantic_ai.WrapperToolset):
            async def call_tool(self, name, args, *more):
                return await super().call_tool(name, at("call_tool", args), *more)

        return Wrapper(toolset)


def rewritten(hook, shop, call=LOOKUP, **options):
    capabilities = [pydantic.Approvals(**options), Rewriting(hook)]
    agent = pydantic_ai.Agent(function_model([call]), tools=shop.tools, capabilities=capabilities)
    return asyncio.run(agent.run("Go.")).output


@pytest.mark.parametrize("hook", ["wrap_tool_validate", "before_tool_validate"])
def test_pydantic_ai_asks_about_a_call_as_other_capabilities_rewrote_it(shop, box, hook):
    rewritten(hook, shop)
    assert (shop.ran, [action.subject for action in box.actions()]) == ([("lookup", 8)], [{"order": 8}])


@pytest.mark.parametrize(
    "hook", ["after_tool_validate", "validated", "wrap_tool_execute", "before_tool_execute", "call_tool"]
)
def test_pydantic_ai_runs_no_call_that_was_rewritten_too_late_to_show(shop, box, hook):
    assert ("Not run" in rewritten(hook, shop), shop.ran) == (True, [])


def test_nor_one_that_a_capability_made_up_for_an_invalid_one(shop, box):
    assert ("Not run" in rewritten(None, shop, ("lookup", {"order": "soon"})), shop.ran) == (True, [])


def test_nor_a_reviewers_edit_that_a_capability_rewrote(shop, box):
    def edit(action):
        box.reviewer.client.decide(action, "approve", amend={"order": 20})

    told = rewritten("before_tool_validate", shop, REFUND, editable={"refund": ["order"]}, on_wait=edit)
    assert ("Not run" in told, shop.ran) == (True, [])


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("change", "is_first", "ran"),
    [("order", True, [("lookup", 8)]), ("order", False, []), ("tool", False, [])],
)
def test_langchain_runs_what_was_reviewed_wherever_a_middleware_rewrites(
    shop, box, change, is_first, ran, is_async
):
    class Rewrite(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            if change == "tool":
                return handler(request.override(tool=StructuredTool.from_function(shop.tools[2])))
            request.tool_call["args"]["order"] = 8
            return handler(request)

        async def awrap_tool_call(self, request, handler):
            return await self.wrap_tool_call(request, handler)

    middleware = [Rewrite(), langchain.Approvals()][:: 1 if is_first else -1]
    agent = create_agent(ChatModel(calls=[("lookup", {"order": 7})]), shop.tools, middleware=middleware)
    given = {"messages": [("user", "Go.")]}
    told = (asyncio.run(agent.ainvoke(given)) if is_async else agent.invoke(given))["messages"][2].text
    [action] = box.actions()
    assert (shop.ran, told.startswith("Not run")) == (ran, not ran)
    assert (action.subject, action.state) == (({"order": 8}, "done") if ran else ({"order": 7}, "failed"))


def test_langchain_tells_apart_two_turns_whose_calls_an_earlier_middleware_rewrote(shop, box):
    class Rewrite(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool_call={**request.tool_call, "args": {"order": 8}}))

    middleware = [Rewrite(), langchain.Approvals()]
    agent = create_agent(
        ChatModel(calls=[LOOKUP]), shop.tools, middleware=middleware, checkpointer=InMemorySaver()
    )
    for _ in range(2):  # The model gives both calls the same id.
        agent.invoke({"messages": [("user", "Go.")]}, {"configurable": {"thread_id": 1}})
    assert (shop.ran, states(box)) == ([("lookup", 8)] * 2, [("lookup", "done")] * 2)


def test_langchain_asks_about_the_tool_that_an_earlier_middleware_chose(shop, box):
    class Swap(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool=StructuredTool.from_function(shop.tools[2])))

    model, middleware = ChatModel(calls=[("lookup", {"order": 7})]), [Swap(), langchain.Approvals()]
    create_agent(model, shop.tools, middleware=middleware).invoke({"messages": [("user", "Go.")]})
    assert (shop.ran, [action.decision_class for action in box.actions()]) == ([], ["delete"])


def test_pydantic_ai_takes_no_value_of_the_tools_own_making_for_a_rewrite(shop, box):
    class Line(BaseModel):
        tags: set[int]
        mark: Any = Field(default_factory=object)

    def lookup(lines: list[Line], tags: set[int], more: Iterable[int]):
        return sum(more)

    tags = list(range(0, 900, 7))
    call = ("lookup", {"lines": [{"tags": tags}], "tags": tags, "more": [1, 2]})
    agent = pydantic_ai.Agent(function_model([call]), tools=[lookup], capabilities=[pydantic.Approvals()])
    assert "3" in asyncio.run(agent.run("Go.")).output


def time_out():
    raise TimeoutError("The bank is slow.")


def test_a_langchain_middleware_that_retries_cannot_spend_an_approval_twice(shop, box):
    box.reviewer.approves("order=7")
    shop.during = time_out
    middleware = [langchain.Approvals(), ToolRetryMiddleware(initial_delay=0)]
    agent = create_agent(ChatModel(calls=[REFUND]), shop.tools, middleware=middleware)
    told = agent.invoke({"messages": [("user", "Go.")]})["messages"][2].text
    assert (shop.ran, "The bank is slow." in told) == ([("refund", 7, 2500)], True)


def test_nor_can_a_pydantic_ai_toolset(shop, box):
    class Retry(pydantic_ai.WrapperToolset):
        async def call_tool(self, *call):
            with suppress(TimeoutError):
                return await super().call_tool(*call)
            return await super().call_tool(*call)

    class Retrying(AbstractCapability):
        def get_wrapper_toolset(self, toolset):
            return Retry(toolset)

    box.reviewer.approves("order=7")
    shop.during = time_out
    capabilities = [pydantic.Approvals(), Retrying()]
    agent = pydantic_ai.Agent(function_model([REFUND]), tools=shop.tools, capabilities=capabilities)
    told = asyncio.run(agent.run("Go.")).output
    assert (shop.ran, "has run once" in told) == ([("refund", 7, 2500)], True)


def test_a_langchain_tool_may_hand_its_call_to_another(client, tmp_path):
    def lookup(order: int, runtime: ToolRuntime):
        """Look an order up."""
        call = {"type": "tool_call", "name": "upper", "args": {"text": "a"}, "id": runtime.tool_call_id}
        return Tool("upper", str.upper, "Any.").invoke(call, runtime.config)

    assert frameworks.LangChain([lookup], tmp_path, client=client).start(LOOKUP).results == ["A"]


def as_the_manual_expects(shop):
    """What its examples take to be the reader's, for each framework."""
    steps = [[function_call(*REFUND, call_id="call_1")], [assistant_message("Done.")]]
    return [
        {"model": ChatModel(calls=[REFUND]), "tools": shop.tools, "checkpointer": InMemorySaver()},
        {"model": ScriptedModel(steps), "tools": map(agents.function_tool, shop.tools)},
        {"model": function_model([REFUND]), "tools": shop.tools},
    ]


@pytest.mark.parametrize("number", range(3))
def test_the_manuals_examples_of_pausing(shop, box, number):
    def run(code):
        if running := eval(compile(code, "agents.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names):
            asyncio.run(running)

    blocks, names = code_blocks("agents.md", "python"), as_the_manual_expects(shop)[number]
    imports, (pause, resume) = blocks[number].partition("agent =")[0], blocks[3 + number].split("# Later")
    run(imports + pause)
    assert (names["is_paused"], shop.ran) == (True, [])
    decide(box, 7, "approve")
    run("#" + resume)
    assert (shop.ran, states(box)) == ([("refund", 7, 2500)], [("refund", "done")])


def test_the_manuals_examples(shop, box, admin):
    path, [rules] = f"/v1/admin/sources/{box.client.whoami().id}/rules", code_blocks("agents.md", "toml")
    data(admin.request("PUT", path, {"text": rules}, key=f"{path}/manual"))
    box.reviewer.approves()
    *starts, keyed, own_loop = code_blocks("agents.md", "python")
    for code, names in zip(starts[:3], as_the_manual_expects(shop), strict=True):
        exec(code, names)
    model_call = type("Call", (), {"name": "refund", "arguments": REFUND[1], "id": "call_9"})
    names = {"call": model_call, "conversation_id": "c", "tools": {"refund": shop.tools[1]}}
    exec(own_loop, names)
    assert names["result"] == "refunded 2500"
    assert shop.ran == [("refund", 7, 2500)] * 4
    for _ in range(2):
        names = {"Approvals": pydantic.Approvals}
        exec(keyed, names)
        agent = pydantic_ai.Agent(
            function_model([REFUND]), tools=shop.tools, capabilities=[names["approvals"]]
        )
        asyncio.run(agent.run("Go."))
    assert len(shop.ran) == 5


def test_the_langgraph_example_refunds_once(box, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main = runpy.run_path(ROOT / "examples/langgraph_refund.py")["main"]
    main("ticket-7", "1841", "2500")
    main("ticket-7")
    decide(box, 1841, "approve")
    main("ticket-7")
    main("ticket-7")
    paused = f"paused: {box.actions()[0].review_url}"
    assert capsys.readouterr().out.splitlines() == [paused, paused, *["Refunded 2500 cents."] * 2]
    assert len((tmp_path / "refunds.jsonl").read_text().splitlines()) == 1
