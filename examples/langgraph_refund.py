"""A LangGraph tool that needs a person's approval, and runs once however often its node is entered.

    python examples/langgraph_refund.py ticket-7 1841 2500    # asks, then pauses
    python examples/langgraph_refund.py ticket-7              # any time later, in any process

LangGraph starts an interrupted node again from its first line, and also re-runs a node whose process died
before the checkpoint. The gate makes both harmless. Resuming the graph approves nothing: only askonce does.
"""

import json
import sys
from typing import TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from askonce import AlreadyDone, Client, DoNotRun, IdempotencyKeyReused, RunningElsewhere, StillOpen


class State(TypedDict, total=False):
    #: The arguments of the tool call, as a model would have written them.
    arguments: dict[str, int]
    result: str


def send_refund(order: int, cents: int, idempotency_key: str) -> None:
    """Stands for the payment provider."""
    with open("refunds.jsonl", "a") as ledger:
        print(json.dumps({"order": order, "cents": cents, "key": idempotency_key}), file=ledger)


def refund_tool(state: State) -> State:
    arguments = state["arguments"]
    title = f"Refund {arguments['cents']} cents on order {arguments['order']}?"
    # The key names the business operation. A tool call's id would change whenever the model tries again.
    key = f"refund-{arguments['order']}"
    while True:
        try:
            with Client() as client, client.gate(title, key=key, subject=arguments, timeout=0) as approval:
                send_refund(**approval.subject, idempotency_key=approval.downstream_key)
        except (StillOpen, RunningElsewhere) as pending:
            interrupt(pending.action.review_url)
            continue
        except AlreadyDone:
            pass
        except (DoNotRun, IdempotencyKeyReused) as refusal:
            return {"result": f"not refunded: {refusal}"}
        return {"result": "refunded"}


def main(thread_id: str, *order_and_cents: str) -> None:
    builder = StateGraph(State).add_node(refund_tool).add_edge(START, "refund_tool")
    arguments = dict(zip(("order", "cents"), map(int, order_and_cents), strict=False))
    with SqliteSaver.from_conn_string("checkpoints.db") as checkpoints:
        state = builder.compile(checkpoints).invoke(
            {"arguments": arguments} if arguments else Command(resume=True),
            {"configurable": {"thread_id": thread_id}},
        )
    print(f"paused: {state['__interrupt__'][0].value}" if "__interrupt__" in state else state["result"])


if __name__ == "__main__":
    main(*sys.argv[1:])
