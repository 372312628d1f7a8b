"""A web application that asks for approval, is called back, and then refunds once. Nothing waits meanwhile.

    PUBLIC_URL=https://shop.example.com ASKONCE_WEBHOOK_SECRET=whsec_… flask --app examples/refund_app run

The callback is only a cue to look. It enters the gate with the shop's own record of the refund, so what runs
is what the shop asked for, and only if the approval stands at that moment.
"""

import json
import os
import sqlite3
from contextlib import closing

from flask import Flask, request

from askonce import (
    AlreadyDone,
    Client,
    DoNotRun,
    IdempotencyKeyReused,
    InvalidWebhook,
    RunningElsewhere,
    StillOpen,
    verify_webhook,
)

app = Flask(__name__)
askonce = Client()


def query(sql: str, *values: object) -> tuple | None:
    with closing(sqlite3.connect("shop.db")) as db, db:
        return db.execute(sql, values).fetchone()


query("CREATE TABLE IF NOT EXISTS refunds (id INTEGER PRIMARY KEY, cents INTEGER NOT NULL)")


def send_refund(order: int, cents: int, idempotency_key: str) -> None:
    """Stands for the payment provider."""
    with open("refunds.jsonl", "a") as ledger:
        print(json.dumps({"order": order, "cents": cents, "key": idempotency_key}), file=ledger)


def question(order: int, cents: int) -> dict:
    return {
        "title": f"Refund {cents} cents on order {order}?",
        "key": f"refund-{order}",
        "subject": {"order": order, "cents": cents},
        "callback_url": f"{os.environ['PUBLIC_URL']}/askonce",
    }


@app.put("/orders/<int:order>/refund/<int:cents>")
def ask(order: int, cents: int):
    """Safe to repeat, and so also the way to see how the refund stands."""
    query("INSERT OR IGNORE INTO refunds VALUES (?, ?)", order, cents)
    if query("SELECT cents FROM refunds WHERE id = ?", order) != (cents,):
        return {"error": "Another amount has been asked for."}, 409
    status = askonce.request(**question(order, cents))
    return {"state": status.state, "message": status.message}, 202


@app.post("/askonce")
def called_back():
    try:
        event = verify_webhook(request.get_data(), request.headers, os.environ["ASKONCE_WEBHOOK_SECRET"])
    except InvalidWebhook as refusal:
        return str(refusal), 400
    order = (event.data.subject or {}).get("order")
    if not (event.data.approved and (row := query("SELECT cents FROM refunds WHERE id = ?", order))):
        return "", 204
    try:
        with askonce.gate(**question(order, *row), timeout=0) as approval:
            send_refund(**approval.subject, idempotency_key=approval.downstream_key)
    except (StillOpen, RunningElsewhere):
        return "Not yet.", 503  # askonce delivers it again.
    except AlreadyDone:
        pass  # Deliveries repeat.
    except (DoNotRun, IdempotencyKeyReused) as refusal:
        app.logger.warning("Order %s is not refunded: %s", order, refusal)
    return "", 204
