"""DBOS as an approvals service: a request starts, by id, a durable workflow that waits for a message."""

import os
from contextlib import asynccontextmanager

from dbos import DBOS, SetWorkflowID
from fastapi import FastAPI, Header

DBOS(config={"name": "bench", "system_database_url": os.environ["DATABASE_URL"], "log_level": "ERROR"})


@DBOS.workflow()
async def approval(question: dict):
    return await DBOS.recv_async("decision", timeout_seconds=3600)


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
