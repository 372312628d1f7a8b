import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from askonce import Client, InvalidReceipt, InvalidWebhook, verify_receipt, verify_webhook
from askonce.testing import Sandbox
from tests.support.programs import eventually

OPTIONS = ["approve", "reject"]


@pytest.fixture(scope="module")
def approved(embedded):
    with Sandbox(embedded) as box:
        action = box.client.create("Ship?", options=OPTIONS, subject={"build": 1})
        return box.reviewer.client.decide(action, "approve"), box.client.receipt_keys()


def test_a_receipt_proves_who_approved_what(approved):
    action, keys = approved
    claims = verify_receipt(
        action.receipt + "\n", json.loads(msgspec.json.encode(keys)), subject={"build": 1}
    )
    assert (claims.action_id, claims.resolved_by_name) == (action.id, "reviewer@example.com")
    for other in [
        {"subject": {"build": True}},
        {"subject": {}},
        {"action_id": "act_1"},
        {"option_id": "hold"},
    ]:
        with pytest.raises(InvalidReceipt):
            verify_receipt(action.receipt, keys, **other)
    with pytest.raises(InvalidReceipt, match="key set"):
        verify_receipt(action.receipt, {"keys": []})


@given(position=st.integers(-2000, 2000), text=st.text(max_size=3))
def test_any_change_to_a_receipt_is_refused(approved, position, text):
    action, keys = approved
    position %= len(action.receipt)
    changed = action.receipt[:position] + text + action.receipt[position + 1 :]
    if changed.strip() != action.receipt:
        with pytest.raises(InvalidReceipt):
            verify_receipt(changed, keys)


def test_by_default_only_a_persons_live_yes_passes(box):
    with Client(key=box.test_key) as tester:
        played = tester.decide(tester.create("Ship?", options=OPTIONS), "approve")
    rejected = box.reviewer.client.decide(box.client.create("Ship?", options=OPTIONS), "reject")
    cleared = box.client.resolve(box.client.create("Disk full"))
    denied = box.reviewer.client.decide(box.client.create("Ship?", options=["allow", "deny"]), "deny")
    chosen = box.reviewer.client.decide(box.client.create("Where?", options=["eu", "us"]), "us")
    noticed = box.reviewer.client.decide(box.client.create("Read me"))
    keys = box.client.receipt_keys()
    with pytest.raises(InvalidReceipt, match="not by a person"):
        verify_receipt(cleared.receipt, keys, allow_rejection=True)
    for action, allowance in [
        (played, {"environment": "test"}),
        (rejected, {"allow_rejection": True}),
        (cleared, {"allow_machine": True, "allow_rejection": True}),
        (denied, {"allow_rejection": True}),
        (chosen, {"option_id": "us"}),
        (noticed, {"allow_rejection": True}),
    ]:
        with pytest.raises(InvalidReceipt):
            verify_receipt(action.receipt, keys)
        assert verify_receipt(action.receipt, keys, **allowance).action_id == action.id


def test_a_real_webhook_verifies_and_an_altered_one_does_not(box, proxy):
    action = box.client.cancel(box.client.create("Ship?", callback_url=f"{proxy.url}/hook"))
    delivery = eventually(lambda: proxy.requests("POST", "/hook"))[0]
    event = verify_webhook(delivery.body, delivery.headers, box.webhook_secret)
    assert (event.type, event.data.action_id) == ("action.cancelled", action.id)
    for body, headers, secret in [
        (delivery.body + b" ", delivery.headers, box.webhook_secret),
        (delivery.body, {}, box.webhook_secret),
        (delivery.body, delivery.headers, "whsec_b3RoZXI="),
    ]:
        with pytest.raises(InvalidWebhook):
            verify_webhook(body, headers, secret)


def test_a_test_keys_own_approval_passes_only_where_that_is_meant(box, proxy):
    with Client(key=box.test_key) as tester:
        tester.decide(tester.create("Ship?", options=OPTIONS, callback_url=f"{proxy.url}/hook"), "approve")
    delivery = eventually(lambda: proxy.requests("POST", "/hook"))[0]
    with pytest.raises(InvalidWebhook, match="allow_test"):
        verify_webhook(delivery.body, delivery.headers, box.webhook_secret)
    assert verify_webhook(delivery.body, delivery.headers, box.webhook_secret, allow_test=True).data.approved
