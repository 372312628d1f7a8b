import math
import subprocess
import sys
from datetime import timedelta
from functools import partial

import pytest

import askonce
from askonce import AsyncClient, Client
from askonce.client import errors
from tests.support.lossy_proxy import Fault


def test_an_action_is_created_read_changed_listed_and_cancelled(client):
    action = client.create(
        "Ship?", options=["approve", "not_now"], expires_in=timedelta(hours=1), subject={"a": 1}
    )
    assert [(option.id, option.label) for option in action.options] == [
        ("approve", "Approve"),
        ("not_now", "Not now"),
    ]
    assert action.expires_at - action.created_at == timedelta(hours=1)
    changed = client.update(action, title="Ship it?", subject=None)
    assert (changed.title, changed.subject) == ("Ship it?", None)
    assert client.list(status="open", search="SHIP IT").data == [changed] == [client.get(action.id)]
    for stale in [client.cancel, client.resolve, lambda action: client.update(action, title="Mine")]:
        with pytest.raises(askonce.ActionChanged):
            stale(action)
    assert client.cancel(changed, reason="Not needed").status == client.wait(changed).status == "cancelled"


def test_a_create_that_gave_up_can_be_resumed_with_its_key(box, proxy, client):
    proxy.inject(Fault.DROP_RESPONSE, times=math.inf)
    with pytest.raises(askonce.Unavailable) as raised:
        client.create("Ship?")
    proxy.heal()
    assert client.create("Ship?", idempotency_key=raised.value.idempotency_key).idempotent_replay
    assert not client.create("Ship?", idempotency_key="clé").idempotent_replay
    assert len(box.actions()) == 2


def test_a_wait_outlasts_any_number_of_failures(box, proxy, client):
    action = client.create("Ship?", options=["approve", "reject"])
    proxy.inject(Fault.BAD_GATEWAY, "GET", times=10)
    box.reviewer.approves()
    assert client.wait(action).resolution_option_id == "approve"
    proxy.inject(Fault.DROP_REQUEST, times=math.inf)
    with pytest.raises(askonce.Unavailable):
        client.wait(action, timeout=0.05)


def test_ask_returns_an_answer_and_raises_for_a_no(box, client):
    box.reviewer.answers(3, "replicas")
    box.reviewer.answers("eu", "region")
    box.reviewer.answers("no", "Sure")
    assert (
        client.ask("How many replicas?", interaction={"type": "integer", "label": "Count"}).response.value
        == 3
    )
    assert client.ask("Which region?", options=["eu", "us"]).resolution_option_id == "eu"
    with pytest.raises(askonce.Rejected):
        client.ask("Sure?", options=["yes", "no"])


def test_ask_goes_by_the_verdict_and_by_what_has_happened_since(box):
    def ask(key, **fields):
        return box.client.ask("Ship?", idempotency_key=key, key_ttl=timedelta(days=30), **fields)

    for answer, fields in [("abort", {}), ("hold", {"option_id": "ship"})]:
        box.reviewer.answers(answer)
        with pytest.raises(askonce.Rejected):
            ask(answer, options=["ship", "hold", "abort"], **fields)
    box.reviewer.approves()
    box.client.report_outcome(ask("used"), "success")
    box.client.revoke(ask("slip"), reason="Wrong build")
    with pytest.raises(askonce.Revoked, match="Wrong build"):
        ask("slip")
    ask("old", valid_for=timedelta(hours=1))
    box.advance_clock(3601)
    with pytest.raises(askonce.Lapsed):
        ask("old", valid_for=timedelta(hours=1))
    assert ask("used").state == "done"


def test_a_wait_on_a_bare_id_is_not_given_a_later_requests_answer(box):
    first, second = (
        box.client.create("Deploy?", options=["approve"], dedupe_key="prod", subject={"build": build})
        for build in (41, 42)
    )
    box.reviewer.client.decide(second, "approve")
    with pytest.raises(askonce.Superseded):
        box.client.wait(first.id)
    assert box.client.wait(first.id, content_fingerprint=second.content_fingerprint).verdict == "approved"


@pytest.mark.parametrize("method", ["cancel", "resolve", "update"])
def test_a_bare_id_does_not_touch_a_later_requests_question(box, method):
    def ask(dedupe_key, *builds):
        return [box.client.create("Deploy?", dedupe_key=dedupe_key, subject={"build": n}) for n in builds][-1]

    change = partial(getattr(box.client, method), **{"title": "Ship?"} if method == "update" else {})
    later = ask("prod", 41, 42)
    with pytest.raises(askonce.ActionChanged, match=later.content_fingerprint):
        change(later.id)
    change(later.id, content_fingerprint=later.content_fingerprint)
    change(ask("repeated", 41, 41).id)
    edited = box.client.update(ask("edited", 41), priority="high")
    assert change(edited.id, idempotency_key="k").id == change(edited.id, idempotency_key="k").id


def test_each_refusal_has_its_exception(box, client):
    action = client.create("Ship?", options=["approve", "reject"], idempotency_key="k")
    with pytest.raises(askonce.IdempotencyKeyReused):
        client.create("Other?", idempotency_key="k")
    with pytest.raises(askonce.NotFound):
        client.get("act_none")
    with pytest.raises(askonce.Forbidden):
        client.decide(action, "approve")
    with pytest.raises(askonce.Unauthorized), Client(key="ask_live_wrong") as stranger:
        stranger.whoami()
    rejected = box.reviewer.client.decide(action, "reject")
    with pytest.raises(askonce.ActionNotOpen):
        client.cancel(action)
    with pytest.raises(askonce.NotApproved):
        client.claim(rejected, worker_id="w")

    approved = box.reviewer.client.decide(client.create("Go?", options=["approve"]), "approve")
    assert client.report_outcome(approved, "success") == client.report_outcome(approved, "success")
    with pytest.raises(askonce.OutcomeConflict):
        client.report_outcome(approved, "failed")
    with pytest.raises(askonce.AlreadyClaimed):
        client.claim(approved, worker_id="w")


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ({"subject": {"x": math.nan}}, "NaN"),
        ({"subject": {"x": object()}}, "JSON"),
        ({"subject": {"x": "\ud800"}}, "subject.x"),
        ({"description": "\0"}, "description"),
        ({"description": "x" * 600_000}, "limit"),
        ({"titel": "typo"}, "titel"),
        ({"options": "approve"}, "options"),
        ({"idempotency_key": "a\nb"}, "idempotency_key"),
        ({"idempotency_key": ""}, "idempotency_key: is empty"),
        ({"idempotency_key": "\ufeffk"}, "byte order mark"),
        ({"dedupe_key": ""}, "dedupe_key: is empty"),
        ({"dedupe_key": "prod\r"}, "line break"),
    ],
)
def test_bad_input_is_refused_with_its_cause(box, fields, names):
    with pytest.raises(askonce.ValidationError, match=names):
        box.client.create("Ship?", **fields)
    assert box.actions() == []


def test_values_come_back_exactly(box):
    subject = {"big": 10**30 + 1, "small": 0.1, "none": None, "text": "é\u202e😀"}
    assert box.client.create("Ship?", subject=subject).subject == subject


def test_an_id_cannot_lead_to_another_route(box):
    with pytest.raises(askonce.ValidationError):
        box.client.get("../../whoami")


def test_settings_are_read_as_people_paste_them_and_secrets_are_not_echoed(box):
    with Client(f" {box.url}/\n", f"{box.key}\r\n") as client:
        assert client.whoami().environment == "live"
    for url, key in [("localhost:8642", "k"), ("http://a:secret@127.0.0.1", "k"), (box.url, "sec\nret")]:
        with pytest.raises(askonce.ConfigurationError) as raised:
            Client(url, key)
        assert "sec" not in str(raised.value)
    with pytest.raises(askonce.ConfigurationError, match="ASKONCE_KEY"), Client(key="") as client:
        client.whoami()


def test_both_clients_and_every_exception_are_exported():
    def public(thing):
        return {name for name in dir(thing) if not name.startswith("_")}

    assert public(Client) == public(AsyncClient)
    classes = [one for one in vars(errors).values() if isinstance(one, type)]
    exceptions = {one for one in classes if issubclass(one, errors.AskonceError)}
    assert exceptions <= {getattr(askonce, name) for name in askonce.__all__}


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import askonce.idempotency", "askonce.client askonce.server"),
        ("import askonce.testing", "askonce.client askonce.server httpx2"),
        ("from askonce import *", "askonce.server askonce.db askonce.idempotency"),
        ("import askonce.cli.gate", "askonce.server rich cryptography"),
    ],
)
def test_an_import_loads_only_what_it_needs(statement, absent):
    script = f"{statement}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(absent.split()) & set(loaded) == set()
