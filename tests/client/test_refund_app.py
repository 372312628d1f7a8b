import json
import runpy
import threading
from pathlib import Path

import pytest
from werkzeug.serving import make_server

from tests.support.examples import ROOT
from tests.support.programs import eventually


@pytest.fixture
def shop(box, tmp_path, monkeypatch):
    """The example, listening for callbacks. Gives a client for it."""
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(ROOT / "examples/refund_app.py"))
    server = make_server("127.0.0.1", 0, example["app"])
    monkeypatch.setenv("PUBLIC_URL", f"http://127.0.0.1:{server.port}")
    monkeypatch.setenv("ASKONCE_WEBHOOK_SECRET", box.webhook_secret)
    threading.Thread(target=server.serve_forever, args=(0.02,)).start()
    with example["askonce"]:
        yield example["app"].test_client()
        server.shutdown()


def test_a_web_application_asks_is_called_back_claims_and_reports(box, shop):
    def state(order):
        return shop.put(f"/orders/{order}/refund/2500").json["state"]

    assert [state(1), state(2), state(2)] == ["pending"] * 3
    assert shop.put("/orders/2/refund/9900").status_code == 409
    assert shop.post("/askonce", json={"data": {"approved": True}}).status_code == 400
    first, second = box.actions()
    box.reviewer.client.decide(first, "reject")
    box.reviewer.client.decide(second, "approve")
    eventually(lambda: state(2) == "done")
    (refund,) = map(json.loads, Path("refunds.jsonl").read_text().splitlines())
    assert refund == {"order": 2, "cents": 2500, "key": box.client.status("refund-2").downstream_key}
    assert state(1) == "rejected"
