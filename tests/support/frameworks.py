"""One agent on each real framework, with a scripted model that makes some calls and then stops.

Each object stands for one process: all that it shares with the next is the text that `start` returns.
"""

import asyncio
import json
import pickle
from dataclasses import dataclass, field

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.function import FunctionModel

from askonce.agents import langchain, openai
from askonce.agents import pydantic_ai as pydantic
from tests.support.server import unique

agents.set_tracing_disabled(True)


@dataclass
class Ended:
    #: What the model was told, in the order of its calls.
    results: list[str] = field(default_factory=list)
    #: What to resume from, if it paused.
    saved: str | None = None


class ChatModel(BaseChatModel):
    calls: list = []

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        calls = [{"name": name, "args": args, "id": f"call_{n}"} for n, (name, args) in enumerate(self.calls)]
        said = (
            AIMessage("Done.") if isinstance(messages[-1], ToolMessage) else AIMessage("", tool_calls=calls)
        )
        return ChatResult(generations=[ChatGeneration(message=said)])


class LangChain:
    def __init__(self, tools, folder, **options):
        self._tools, self._approvals = tools, langchain.Approvals(**options)
        self._database = str(folder / "checkpoints.db")

    def start(self, *calls):
        return self._invoke(calls, {"messages": [("user", "Go.")]}, unique("thread"))

    def resume(self, saved):
        return self._invoke([], None, saved)

    def _graph(self, model, saver):
        return create_agent(model, self._tools, middleware=[self._approvals], checkpointer=saver)

    def _invoke(self, calls, given, thread):
        with SqliteSaver.from_conn_string(self._database) as saver:
            graph = self._graph(ChatModel(calls=list(calls)), saver)
            state = graph.invoke(given, {"configurable": {"thread_id": thread}})
        told = {one.tool_call_id: one.text for one in state["messages"] if isinstance(one, ToolMessage)}
        return Ended(saved=thread) if "__interrupt__" in state else Ended([told[id] for id in sorted(told)])


class LangGraph(LangChain):
    def _graph(self, model, saver):
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", self._approvals.tool_node(self._tools))
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge(
            "tools", "model"
        )
        return graph.compile(saver)


class OpenAI:
    def __init__(self, tools, folder, **options):
        self._approvals = openai.Approvals(**options)
        self._tools = self._approvals.gated(map(agents.function_tool, tools))

    def start(self, *calls):
        made = [function_call(*call, call_id=f"call_{n}") for n, call in enumerate(calls)]
        return asyncio.run(self._run([made], None))

    def resume(self, saved):
        return asyncio.run(self._run([], saved))

    async def _run(self, steps, saved):
        model = ScriptedModel([*steps, [assistant_message("Done.")]])
        agent = agents.Agent("shop", model=model, tools=self._tools)
        given = (
            await self._approvals.resume(await agents.RunState.from_string(agent, saved)) if saved else "Go."
        )
        result = await agents.Runner.run(agent, given)
        if result.interruptions:
            return Ended(saved=result.to_state().to_string())
        told = {one["call_id"]: one["output"] for one in model.last_call.input if "output" in one}
        return Ended([told[id] for id in sorted(told)])


class PydanticAI:
    def __init__(self, tools, folder, **options):
        self._tools, self._approvals = tools, pydantic.Approvals(**options)

    def start(self, *calls):
        return self._run(calls, "Go.")

    def resume(self, saved):
        history, requests = pickle.loads(saved)
        return self._run(
            [],
            message_history=ModelMessagesTypeAdapter.validate_json(history),
            deferred_tool_results=self._approvals.resume(requests),
        )

    def _run(self, calls, *prompt, **given):
        agent = pydantic_ai.Agent(
            function_model(calls),
            tools=self._tools,
            capabilities=[self._approvals],
            output_type=[str, pydantic_ai.DeferredToolRequests],
        )
        result = asyncio.run(agent.run(*prompt, **given))
        if isinstance(result.output, str):
            return Ended(json.loads(result.output))
        return Ended(saved=pickle.dumps((result.all_messages_json(), result.output)))


def function_model(calls):
    async def answer(messages, _info):
        if len(messages) == 1:
            parts = [pydantic_ai.ToolCallPart(*call, f"call_{n}") for n, call in enumerate(calls)]
            return pydantic_ai.ModelResponse(parts)
        parts = [part for message in messages[2:] for part in message.parts]
        told = {part.tool_call_id: part.content for part in parts if part.part_kind == "tool-return"}
        notes = "".join(str(part.content) for part in parts if part.part_kind == "user-prompt")
        return pydantic_ai.ModelResponse(
            [pydantic_ai.TextPart(json.dumps([f"{told[id]}{notes}" for id in sorted(told)]))]
        )

    return FunctionModel(answer)
