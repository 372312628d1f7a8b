"""A worker is given its reviewers' keys, and goes on with gates that it asked for without them."""

import msgspec
import pytest

from askonce import Client, IdempotencyKeyReused
from tests.support.server import data

ASKED = {"title": "Deploy?", "key": "deploy", "subject": {"build": 42}}


@pytest.mark.parametrize(("state", "way_on"), [("pending", "cancel"), ("approved", "revoke"), ("done", None)])
def test_what_was_asked_without_keys_is_refused_by_cause(pinned, team, state, way_on):
    with Client() as plain:
        action = plain.request(**ASKED).action
        if state != "pending":
            data(team.ana.person.decide(msgspec.to_builtins(action), "approve"))
        if state == "done":
            with plain.gate(**ASKED):
                pass
        cause = "differs in its require_passkey .a worker with reviewers' keys"
        with pytest.raises(IdempotencyKeyReused, match=cause) as refused, pinned.gate(**ASKED, timeout=0):
            pytest.fail("the work ran")
        if way_on is None:
            with pytest.raises(IdempotencyKeyReused):
                pinned.request(**ASKED, attempt=2)
            return
        assert f"{way_on} it, and ask attempt 2" in str(refused.value)
        getattr(plain, way_on)(action)
    team.ana.decides(pinned.request(**ASKED, attempt=2).action)
    with pinned.gate(**ASKED, attempt=2) as approval:
        assert approval.signed_by == [team.ana.email]
