"""A LangGraph agent whose refunds need approval, and run once however often it is resumed.

    python examples/langgraph_refund.py ticket-7 1841 2500    # asks, then pauses
    python examples/langgraph_refund.py ticket-7              # any time later, in any process

Resuming the graph approves nothing: only askonce does.
"""

import json
import sys

from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

from askonce import current_approval
from askonce.agents.langchain import Approvals


def refund(order: int, cents: int) -> str:
    """Refund an order."""
    with open("refunds.jsonl", "a") as provider:
        key = current_approval().downstream_key
        print(json.dumps({"order": order, "cents": cents, "key": key}), file=provider)
    return f"Refunded {cents} cents."


def model(state: MessagesState) -> MessagesState:
    """Stands for a language model."""
    order, cents = map(int, state["messages"][-1].text.split())
    call = {"name": "refund", "args": {"order": order, "cents": cents}, "id": "call_1"}
    return {"messages": [AIMessage("", tool_calls=[call])]}


def main(thread_id: str, *order_and_cents: str) -> None:
    tools = Approvals(pause_after=0, editable={"refund": ["cents"]}).tool_node([refund])
    graph = StateGraph(MessagesState).add_sequence([model, ("tools", tools)]).add_edge(START, "model")
    request = {"messages": [("user", " ".join(order_and_cents))]} if order_and_cents else None
    with SqliteSaver.from_conn_string("checkpoints.db") as checkpoints:
        state = graph.compile(checkpoints).invoke(request, {"configurable": {"thread_id": thread_id}})
    pauses = [f"paused: {pause.value['review_url']}" for pause in state.get("__interrupt__", [])]
    print(*pauses or [state["messages"][-1].text], sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
