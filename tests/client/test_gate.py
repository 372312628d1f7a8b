import asyncio
import math
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from decimal import Decimal
from types import SimpleNamespace

import pytest

import askonce
from askonce import AsyncClient, Client, Retry, current_approval
from tests.support.lossy_proxy import Fault
from tests.support.programs import eventually

DAY = 86400


def refund(client, *, raising=None, **fields):
    """The approval, if the block ran."""
    fields = {"key": "refund-1841", "subject": {"order": 1841, "cents": 2500}} | fields
    with client.gate("Refund order 1841?", **fields) as approval:
        if raising:
            raise raising
    return approval


def stopped(kind, client, **fields):
    with pytest.raises(kind) as raised:
        refund(client, raising=AssertionError("the block ran"), **fields)
    assert raised.type is kind
    return raised.value


def test_a_gate_runs_once_and_asks_nobody_again_three_months_later(box, client):
    box.reviewer.approves()
    approval = refund(client)
    assert (approval.subject, approval.answer) == ({"order": 1841, "cents": 2500}, "approve")
    assert approval.outcome.status == "success"
    assert (approval.action.expires_at - approval.action.created_at).days == 7
    history = client.events(approval.action)

    box.advance_clock(91 * DAY)
    done = stopped(askonce.AlreadyDone, client)
    assert pickle.loads(pickle.dumps(done)).action.id == approval.action.id
    assert (len(box.actions()), client.events(approval.action)) == (1, history)


def test_a_rerun_three_days_later_picks_up_the_decision(box, client):
    asked = stopped(askonce.StillOpen, client, timeout=0).action
    box.reviewer.client.decide(asked, "approve")
    box.advance_clock(3 * DAY)
    assert refund(client).action.id == asked.id


def test_of_ten_workers_one_acts(box):
    waiting = set()

    def work(number):
        try:
            return refund(box.client, on_wait=lambda _: waiting.add(number))
        except (askonce.AlreadyDone, askonce.RunningElsewhere):
            return None

    with ThreadPoolExecutor(10) as pool:
        results = pool.map(work, range(10))
        eventually(lambda: len(waiting) == 10)
        box.reviewer.approves()
    assert (sum(map(bool, results)), len(box.actions())) == (1, 1)


@pytest.mark.parametrize("fault", Fault)
def test_every_step_survives_losing_its_answer(box, proxy, client, fault):
    for method, path in [("POST", "gates$"), ("GET", ""), ("POST", "execution$"), ("POST", "outcome$")]:
        proxy.inject(fault, method, path, times=2)
    approval = refund(client, on_wait=lambda _: box.reviewer.approves())
    assert sum(request.fault is fault for request in proxy.seen) == 8
    assert [event.type.removeprefix("action.") for event in client.events(approval.action)] == [
        "created",
        "resolved",
        "execution_claimed",
        "outcome_recorded",
    ]
    keys = {request.headers["Idempotency-Key"] for request in proxy.requests("POST", "outcome$")}
    assert keys == {f"outcome-{approval.action.id}"}


def test_a_claim_that_is_never_confirmed_does_not_run_and_goes_to_people(box, proxy):
    box.reviewer.approves()
    proxy.inject(Fault.DROP_RESPONSE, "POST", "execution$", times=math.inf)
    with Client(proxy.url, retry=Retry(max_seconds=0)) as client:
        stopped(askonce.Unavailable, client)
    box.advance_clock(61)
    stopped(askonce.OutcomeUnknown, box.client)


def test_work_that_cannot_be_reported_is_not_repeated(box, proxy, caplog):
    box.reviewer.approves()
    proxy.inject(Fault.DROP_REQUEST, "POST", "outcome$", times=math.inf)
    with Client(proxy.url, retry=Retry(max_seconds=0)) as client:
        assert refund(client).outcome is None
    assert "(success) was not recorded" in caplog.text
    stopped(askonce.RunningElsewhere, box.client)


def test_the_run_whose_question_was_replaced_is_superseded(box, client):
    first = {"key": "deploy-a", "dedupe_key": "prod", "subject": {"digest": 1}}
    second = {"key": "deploy-b", "dedupe_key": "prod", "subject": {"digest": 2}}

    def second_run_asks(_):
        stopped(askonce.StillOpen, box.client, **second, timeout=0)

    stopped(askonce.Superseded, client, **first, on_wait=second_run_asks)
    box.reviewer.approves()
    assert refund(client, **second).subject == {"digest": 2}
    stopped(askonce.Superseded, client, **first)
    stopped(askonce.Superseded, client, **first, attempt=2)
    changed = stopped(askonce.IdempotencyKeyReused, client, **first | {"subject": {"digest": 3}})
    assert "a key of its own" in str(changed)


def test_reworded_arguments_under_the_same_key_are_refused_by_name(box, client):
    box.reviewer.approves()
    refund(client)
    error = stopped(askonce.IdempotencyKeyReused, client, subject={"order": 1841, "cents": 9900})
    assert "'refund-1841'" in str(error)
    assert error.details == {"action_id": box.actions()[0].id, "state": "done", "fields": ["subject"]}
    stopped(askonce.IdempotencyKeyReused, client, subject={"order": 1841, "cents": 9900}, attempt=2)


def test_only_a_persons_yes_clears_the_work(box, client):
    box.reviewer.rejects("Refund", reason="Too much")
    assert "Too much" in str(stopped(askonce.Rejected, client))
    box.reviewer.answers("hold")
    stopped(askonce.Rejected, client, key="held", options=["approve", "hold", "reject"])
    stopped(askonce.Rejected, client, key="two", options=["approve", "hold"])
    assert refund(client, key="hold-it", options=["hold", "reject"], option_id="hold").answer == "hold"
    box.reviewer.rejects()
    stopped(askonce.Rejected, client, key="false", interaction={"type": "boolean", "label": "Sure?"})


def test_a_question_that_no_person_answered_clears_nothing(box, client):
    fallback = {"type": "resolve", "response": {"type": "single_choice", "value": "reject"}}
    stopped(askonce.NotAnswered, client, key="cancelled", on_wait=box.client.cancel)
    stopped(askonce.NotAnswered, client, key="resolved", on_wait=box.client.resolve)
    stopped(askonce.NotAnswered, client, key="expired", on_wait=lambda _: box.advance_clock(8 * DAY))
    stopped(askonce.NotAnswered, client, on_expire=fallback, on_wait=lambda _: box.advance_clock(8 * DAY))


def test_a_failure_needs_a_new_attempt_which_keeps_the_downstream_key(box, client):
    box.reviewer.approves()
    with suppress(KeyError), client.gate("Refund order 1841?", key="k") as failed:
        failed.note = "card \0 declined"
        raise KeyError("sk_live_secret")
    assert (failed.outcome.status, failed.outcome.reason_code) == ("failed", "KeyError")
    assert "sk_live" not in repr(client.get(failed.action))
    stopped(askonce.FailedEarlier, client, key="k", subject=None)
    stopped(askonce.AttemptRefused, client, key="k", attempt=3)
    assert refund(client, key="k", attempt=2).downstream_key == failed.downstream_key
    stopped(askonce.AlreadyDone, client, key="k", attempt=3)
    assert refund(client, key="clé 2").downstream_key != failed.downstream_key


def test_no_new_attempt_while_the_last_could_still_run(box, client):
    asked = stopped(askonce.StillOpen, client, timeout=0).action
    stopped(askonce.AttemptRefused, client, attempt=2)
    box.reviewer.client.decide(asked, "approve")
    stopped(askonce.AttemptRefused, client, attempt=2)
    with pytest.raises(KeyboardInterrupt):
        refund(client, raising=KeyboardInterrupt())
    stopped(askonce.RunningElsewhere, client, attempt=2)
    box.advance_clock(61)
    stopped(askonce.OutcomeUnknown, client, attempt=2)
    assert len(box.actions()) == 1

    box.reviewer.client.report_outcome(client.get(asked), "failed", note="Nothing was refunded.")
    box.reviewer.approves()
    assert refund(client, attempt=2).outcome.status == "success"


def test_another_option_id_does_not_end_an_attempt_that_could_still_run(box):
    box.reviewer.client.decide(stopped(askonce.StillOpen, box.client, timeout=0).action, "approve")
    stopped(
        askonce.AttemptRefused, box.client, attempt=2, options=["ship", "hold"], option_id="ship", timeout=0
    )


def test_an_approval_of_one_option_does_not_run_anothers_work(box):
    options = ["ship", "hold", "reject"]
    asked = stopped(askonce.StillOpen, box.client, options=options, option_id="hold", timeout=0).action
    box.reviewer.client.decide(asked, "hold")
    stopped(askonce.IdempotencyKeyReused, box.client, options=options, option_id="ship")


def test_asking_and_looking_spend_nothing(box, client):
    with pytest.raises(askonce.NotFound):
        client.status("k")
    asked = client.request("Refund order 1841?", key="k")
    assert (asked.state, asked.action.review_url in asked.message) == ("pending", True)
    box.reviewer.client.decide(asked.action, "approve")
    assert client.status("k").state == client.request("Refund order 1841?", key="k").state == "approved"
    assert refund(client, key="k", subject=None).downstream_key == asked.downstream_key
    assert box.reviewer.client.status("k", source=asked.action.source_name).state == "done"


def test_an_approval_that_is_revoked_at_the_last_moment_or_old_does_not_run(box, client):
    box.reviewer.approves()
    error = stopped(
        askonce.Revoked, client, before_claim=lambda action: box.client.revoke(action, reason="No!")
    )
    assert "No!" in str(error)
    stopped(askonce.Lapsed, client, attempt=2, before_claim=lambda _: box.advance_clock(7 * DAY))
    stopped(ZeroDivisionError, client, attempt=3, before_claim=lambda _: 1 / 0)
    assert refund(client, attempt=3).outcome.status == "success"


def test_a_gate_on_a_form_can_be_answered_or_rejected(box):
    form = {"type": "form", "label": "Scale", "fields": [{"id": "n", "type": "integer", "label": "N"}]}
    box.reviewer.answers({"n": 3})
    assert refund(box.client, key="yes", interaction=form).answer == {"n": 3}
    box.reviewer.rejects()
    stopped(askonce.Rejected, box.client, key="no", interaction=form)


def build(number):
    return {"key": f"build-{number}", "subject": {"build": number}, "dedupe_key": "prod", "sequence": number}


def test_an_older_build_never_runs_after_a_newer(box, client):
    box.reviewer.client.decide(stopped(askonce.StillOpen, client, **build(2), timeout=0).action, "approve")
    box.reviewer.approves()
    refund(client, **build(3))
    stopped(askonce.Superseded, client, **build(2))
    assert stopped(askonce.Superseded, client, **build(1)).action is None


def test_a_later_build_waits_for_the_one_that_is_running_and_says_so(box, caplog):
    box.reviewer.approves()
    with ThreadPoolExecutor(1) as pool:
        with box.client.gate("Deploy?", **build(1)) as first:
            box.client.wait(box.client.request("Refund order 1841?", **build(2)).action)
            second = pool.submit(refund, box.client, **build(2))
            eventually(lambda: f"waits behind {first.action.id}" in caplog.text)
            assert "waits behind" in str(stopped(askonce.StillOpen, box.client, **build(2), timeout=0))
            late = stopped(askonce.StillOpen, box.client, **build(2), timeout=0.1)
            assert (caplog.text + str(late)).count("waits behind") == 2  # Once for each who has waited.
        assert second.result().action.execution.claimed_at >= first.outcome.created_at


def test_a_build_that_loses_the_race_for_its_line_waits_its_turn(box):
    box.reviewer.client.decide(box.client.request("Deploy?", **build(1)).action, "approve")
    box.reviewer.client.decide(box.client.request("Refund order 1841?", **build(2)).action, "approve")
    with ExitStack() as running:

        def first_starts(_):
            running.enter_context(box.client.gate("Deploy?", **build(1)))

        stopped(askonce.StillOpen, box.client, **build(2), before_claim=first_starts, timeout=0)
    assert refund(box.client, **build(2)).outcome


def test_a_waiter_asks_again_when_another_withdraws_the_question(box, client):
    left = []

    def another_waiter_leaves(action):
        if left:
            box.reviewer.approves()
        else:
            left.append(box.client.cancel(action, abandon=True))

    assert refund(client, on_wait=another_waiter_leaves).action.id != left[0].id


def test_an_inner_gates_already_done_does_not_pass_for_the_outer_ones(box, client):
    box.reviewer.approves()
    refund(client)
    with pytest.raises(RuntimeError, match="AlreadyDone"), client.gate("Close it?", key="outer") as outer:
        refund(box.client)
    assert outer.outcome.status == "failed"


def test_a_set_asks_the_same_question_whatever_its_order(box):
    assert list({0, 8}) != list({8, 0})
    first, again = (
        stopped(askonce.StillOpen, box.client, subject={"shards": [shards]}, timeout=0).action
        for shards in [{0, 8}, {8, 0}]
    )
    assert (again.id, again.subject) == (first.id, {"shards": [[0, 8]]})


def test_mistakes_are_refused_before_anybody_is_asked(box):
    for key in [" ", "refund\n", "\ufeffrefund", None]:
        stopped(askonce.ValidationError, box.client, key=key)
    stopped(askonce.ValidationError, box.client, options=["ship", "hold"])
    stopped(askonce.ValidationError, box.client, lease_seconds=0)
    assert box.actions() == []
    with Client(key=box.test_key) as client:
        stopped(askonce.ConfigurationError, client)
        assert refund(
            client, allow_test=True, on_wait=lambda action: client.decide(action, "approve")
        ).outcome


def test_the_lease_is_renewed_while_the_event_loop_is_blocked(box, proxy):
    async def work():
        async with (
            AsyncClient(proxy.url) as client,
            client.gate("Slow?", key="k", lease_seconds=1) as approval,
        ):
            eventually(
                lambda: [r.status for r in proxy.requests("POST", "execution$")][:3] == [201, 200, 200]
            )
        return approval

    box.reviewer.approves()
    assert asyncio.run(work()).outcome.status == "success"
    eventually(lambda: "askonce-lease" not in [thread.name for thread in threading.enumerate()])


def test_losing_the_lease_neither_stops_the_work_nor_frees_it(box, client):
    box.reviewer.approves()
    with client.gate("Refund order 1841?", key="k") as approval:
        box.advance_clock(61)
        stopped(askonce.OutcomeUnknown, box.client, key="k", subject=None)
    assert approval.outcome.status == "success"


def test_a_cancelled_task_reports_nothing(box):
    async def work():
        async with AsyncClient() as client, client.gate("Refund?", key="k"):
            asyncio.current_task().cancel()
            await asyncio.sleep(60)

    box.reviewer.approves()
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(work())
    assert (box.actions()[0].execution.state, box.actions()[0].outcome) == ("running", None)


def test_a_decorated_function_runs_once_per_key_with_its_arguments_as_the_subject(box):
    @box.client.gated("Refund {amount} on order {order}?", key="refund-{order}", ignore=("clock",))
    def pay(order, amount, currency="EUR", *, clock):
        return amount, current_approval().subject

    box.reviewer.approves("Refund 25.00 on order 7?")
    subject = {"order": 7, "amount": "25.00", "currency": "EUR"}
    assert pay(7, Decimal("25.00"), clock=time) == (Decimal("25.00"), subject)
    with pytest.raises(askonce.AlreadyDone):
        pay(amount=Decimal("25.00"), order=7, currency="EUR", clock=None)
    with pytest.raises(LookupError):
        current_approval()


def test_an_async_method_can_be_decorated(box):
    client = AsyncClient()

    class Tools:
        @client.gated("Delete {path}?", key=lambda self, path: f"delete:{path}", scope="")
        async def delete(self, path):
            return current_approval().subject

    async def work():
        async with client:
            return await Tools().delete("a.txt")

    box.reviewer.approves()
    assert asyncio.run(work()) == {"path": "a.txt"}


def test_objects_and_closures_never_share_an_approval(box):
    def refund(self, order):
        return current_approval().subject

    refund.__qualname__ = "Account.refund"
    with pytest.raises(TypeError, match="is a method"):
        box.client.gated("Refund?", key="refund-{order}")(refund)
    with pytest.raises(TypeError, match="uses 'box' from the function around it"):
        box.client.gated("Refund?", key="refund-{order}")(lambda order: box)

    scoped = box.client.gated("Refund?", key="refund-{order}", scope="{self.name}")(refund)
    for name in ("a", "b"):
        box.reviewer.approves()
        assert scoped(SimpleNamespace(name=name), 7) == {"scope": name, "order": 7}


def test_a_plain_functions_cls_is_part_of_what_is_approved(box):
    @box.client.gated("Upgrade?", key="upgrade")
    def upgrade(cls):
        return current_approval().subject

    box.reviewer.approves()
    assert upgrade("business") == {"cls": "business"}


def test_the_decorator_never_runs_other_work_than_was_approved(box):
    orders, refunded = [1], []
    gated = box.client.gated(
        "Refund?", key="k", scope="", on_wait=lambda _: (orders.append(2), box.reviewer.approves())
    )
    with pytest.raises(askonce.ValidationError, match="changed"):
        gated(lambda orders: refunded.extend(orders))(orders)
    assert refunded == []
    for lazy in [asyncio.sleep, lambda: (yield), contextmanager(lambda: (yield))]:
        with pytest.raises(TypeError):
            gated(lazy)


def test_another_attempt_is_suggested_only_if_it_would_be_asked(box):
    box.reviewer.approves()
    with box.client.gate("Deploy?", **build(1)) as approval:
        approval.has_failed = True
    assert box.client.request("Deploy?", **build(1)).message.endswith("Attempt 2 asks afresh.")
    later = box.client.request("Deploy?", **build(2)).action
    assert box.client.request("Deploy?", **build(1)).message.endswith(
        f"({later.id}), which supersedes another attempt."
    )
    assert box.client.request("Deploy?", **build(1), attempt=2).state == "superseded"
