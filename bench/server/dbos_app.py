"""DBOS as an approvals service, in the pattern of its documentation for a human in the loop.

A request starts a durable workflow by id. Later ones send it messages, and read the events that it sets.
"""

import os
from contextlib import asynccontextmanager
from hashlib import sha256

from dbos import DBOS, SetWorkflowID
from fastapi import FastAPI, Header, HTTPException

HOUR = 3600

DBOS(
    config={
        "name": "bench",
        "system_database_url": os.environ["DATABASE_URL"],
        "log_level": "ERROR",
        # A third more gates than with no bound. A larger pool and quicker notifications gain nothing.
        "max_executor_threads": 8,
    }
)


@DBOS.workflow()
async def approval(question: dict):
    return await DBOS.recv_async("decision", HOUR)


@DBOS.workflow()
async def gate(question: dict):
    if await DBOS.recv_async("decision", HOUR) != "approve":
        return "rejected"
    await DBOS.set_event_async("holder", await DBOS.recv_async("claim", HOUR))
    return await DBOS.recv_async("outcome", HOUR)


@asynccontextmanager
async def lifespan(app):
    DBOS.launch()
    yield


app = FastAPI(lifespan=lifespan)


@app.post("/v1/actions", status_code=201)
async def ask(question: dict, idempotency_key: str = Header()):
    with SetWorkflowID(idempotency_key):
        handle = await DBOS.start_workflow_async(approval, question)
    return {"id": handle.workflow_id, "status": "open"}


@app.post("/v1/gates", status_code=201)
async def ask_gate(question: dict):
    with SetWorkflowID("act_" + sha256(question["gate"]["key"].encode()).hexdigest()[:30]):
        handle = await DBOS.start_workflow_async(gate, question)
    return {"id": handle.workflow_id, "state": "pending", "fingerprint": "", "content_fingerprint": ""}


@app.post("/v1/actions/{gate_id}/decision")
async def decide(gate_id: str, answer: dict, idempotency_key: str = Header()):
    await DBOS.send_async(gate_id, answer["option_id"], "decision", idempotency_key=idempotency_key)
    return {"id": gate_id, "state": "approved"}


@app.post("/v1/actions/{gate_id}/execution", status_code=201)
async def claim(gate_id: str, worker: dict):
    """The one step that waits for the workflow, since a worker must know that it is the first."""
    await DBOS.send_async(gate_id, worker["worker_id"], "claim")
    if await DBOS.get_event_async(gate_id, "holder") != worker["worker_id"]:
        raise HTTPException(409)
    return {"id": gate_id, "state": "running"}


@app.post("/v1/actions/{gate_id}/outcome", status_code=201)
async def report(gate_id: str, outcome: dict, idempotency_key: str = Header()):
    await DBOS.send_async(gate_id, outcome["status"], "outcome", idempotency_key=idempotency_key)
    return {"id": gate_id, "status": outcome["status"]}
