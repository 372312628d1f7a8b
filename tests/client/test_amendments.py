"""Gates whose subject a reviewer may change, that a rule approves, or whose approval is handed back."""

from datetime import date
from decimal import Decimal
from functools import wraps

import pytest

from askonce import AlreadyClaimed, InvalidState, Revoked, RunningElsewhere, ValidationError
from tests.support.lossy_proxy import Fault

GATE = {"key": "refund-1", "subject": {"order": 1, "cents": 2500}}


class Pause(Exception):
    pass


def approve(box, **more):
    box.reviewer.client.decide(box.actions()[-1], "approve", **more)


@pytest.mark.parametrize("first", [None, lambda action: None], ids=["one request", "two"])
def test_a_block_gets_the_amended_subject(client, box, proxy, first):
    box.client.request("Refund?", editable=["cents"], **GATE)
    approve(box, amend={"cents": 900})
    with client.gate("Refund?", editable=["cents"], before_claim=first, **GATE) as approval:
        assert approval.subject == {"order": 1, "cents": 900}
    assert (approval.outcome.status, len(proxy.seen)) == ("success", 3 if first else 2)


def test_a_claim_made_in_asking_is_seen_through_past_the_usual_retries(client, box, proxy):
    box.client.request("Refund?", **GATE)
    approve(box)
    proxy.inject(Fault.DROP_RESPONSE, "POST", "/gates", times=9)
    with client.gate("Refund?", timeout=0, **GATE):
        pass
    assert [action.state for action in box.actions()] == ["done"]


def test_a_function_gets_amended_arguments_in_its_own_types(box):
    @box.client.gated("Pay?", key="pay-{order}", editable=["amount", "days", "split", "note"])
    def pay(order, /, amount, days, *, split, note=None):
        return order, amount, days, split, note

    changes = {"amount": "9.50", "days": ["2027-01-02", "2027-01-03"], "split": {"7": "2"}, "note": "Less"}
    box.reviewer.answers(lambda action: box.reviewer.client.decide(action, "approve", amend=changes))
    asked = {"amount": Decimal(25), "days": (date(2027, 1, 1),), "split": {7: Decimal(1)}}
    days = (date(2027, 1, 2), date(2027, 1, 3))
    assert pay(1, **asked) == (1, Decimal("9.50"), days, {7: Decimal(2)}, "Less")
    changes["days"] = ["tomorrow"]
    with pytest.raises(ValidationError, match="reviewer's days"):
        pay(2, **asked)


def test_only_a_functions_own_arguments_are_editable(box):
    with pytest.raises(TypeError, match="cent"):
        box.client.gated("Pay?", key="k", editable=["cent"])(lambda cents: None)


def test_two_wrappers_of_one_function_do_not_share_approvals(box):
    def pay(cents):
        pass

    def for_account(account):
        return wraps(pay)(lambda cents: account)

    box.client.gated("Pay?", key="pay-{cents}")(for_account("a"))
    with pytest.raises(TypeError, match="scope"):
        box.client.gated("Pay?", key="pay-{cents}")(for_account("b"))


def test_an_approval_that_is_handed_back_is_as_good_as_before_and_no_better(client, box):
    box.reviewer.approves()
    for _ in range(2):
        with pytest.raises(Pause), client.gate("Refund?", release_on=Pause, **GATE) as approval:
            raise Pause
        assert approval.action.state == "approved"
    box.client.revoke(approval.action)
    with pytest.raises(Revoked), client.gate("Refund?", **GATE):
        pass
    assert [event.type for event in client.events(approval.action)].count("action.execution_released") == 2


def test_only_the_holder_hands_back_and_only_while_its_lease_runs(box):
    client = box.client
    action = client.request("Refund?", **GATE).action
    approve(box)
    with pytest.raises(InvalidState):
        client.release(action, worker_id="first")
    client.claim(action, worker_id="first")
    client.release(action, worker_id="first")
    client.claim(action, worker_id="second")
    with pytest.raises(AlreadyClaimed):
        client.release(action, worker_id="first")
    with pytest.raises(RunningElsewhere), client.gate("Refund?", **GATE):
        pass
    box.advance_clock(61)
    with pytest.raises(InvalidState):
        client.release(action, worker_id="second")
    client.report_outcome(client.get(action), "success", worker_id="second")
    with pytest.raises(AlreadyClaimed):
        client.release(action, worker_id="second")
