"""A time-out against a server that is away. The flows run on a clock that jumps."""

import time
from types import SimpleNamespace

import httpx2
import pytest

from askonce import Retry, Unavailable
from askonce.client import gate_steps, operations, patience, retry
from askonce.client.endpoint import Endpoint
from askonce.client.flow import run

FLOWS = {
    "gate": lambda api, timeout: gate_steps.obtain(api, "Ship?", "k", timeout=timeout),
    "request": lambda api, timeout: gate_steps.request(api, "Ship?", key="k", timeout=timeout),
    "ask": lambda api, timeout: operations.ask(api, "Ship?", timeout=timeout),
    "wait": lambda api, timeout: operations.wait(api, "act_1", timeout=timeout),
}


def busy(request, clock):
    return httpx2.Response(503, headers={"Retry-After": "5"})


def down(request, clock):
    raise httpx2.ConnectError("refused")


def silent(request, clock):
    clock.now += request.extensions["timeout"]["read"]
    raise httpx2.ReadTimeout("nothing")


@pytest.fixture
def give_up(monkeypatch):
    """Gives the seconds until the flow gave up, and the requests that it sent."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, time=time.time)
    for module in (patience, retry):
        monkeypatch.setattr(module, "time", clock)

    def give_up(flow, timeout, server):
        api, sent = Endpoint.configure("http://127.0.0.1:1", "ask_live_k", 15, Retry(), None), []

        def send(request):
            sent.append(request)
            return server(request, clock)

        with pytest.raises(Unavailable):
            run(FLOWS[flow](api, timeout), send, lambda seconds: setattr(clock, "now", clock.now + seconds))
        return clock.now, sent

    return give_up


@pytest.mark.parametrize("flow", FLOWS)
@pytest.mark.parametrize("server", [busy, down, silent])
@pytest.mark.parametrize("timeout", [2, 600])
def test_the_time_out_holds_both_ways(give_up, flow, server, timeout):
    seconds, sent = give_up(flow, timeout, server)
    assert timeout <= seconds <= timeout + 2
    assert server is not busy or len(sent) <= timeout / 5 + 2
    assert flow != "ask" or len({request.headers["Idempotency-Key"] for request in sent}) == 1


def test_with_no_time_out_a_mistyped_address_is_not_tried_for_ever(give_up):
    assert len(give_up("gate", None, down)[1]) == Retry().attempts
