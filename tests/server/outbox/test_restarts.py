"""Webhooks across crashes, restarts, changed settings and several servers."""

import httpcore2
import pytest

from askonce.server.embedded import EmbeddedServer
from askonce.server.outbox import client as webhooks
from tests.support.deliveries import Admin
from tests.support.programs import eventually
from tests.support.receiver import Receiver, self_signed
from tests.support.server import ServerProcess, data, new_person, new_source


@pytest.fixture
def settings(database_url, variables):
    return {"ASKONCE_DATABASE_URL": database_url, **variables}


def admin_of(server):
    return Admin(**vars(new_person(server, is_admin=True)))


def test_a_webhook_survives_kill_9_in_mid_attempt(tmp_path, settings, receiver):
    with EmbeddedServer(tmp_path / "data", settings) as server:
        source, person = new_source(server), new_person(server)
    receiver.hang()
    with ServerProcess(tmp_path / "data", **settings) as process:
        data(person.at(process.url).decide(source.at(process.url).ask(callback_url=receiver.url), "approve"))
        receiver.wait_for()
        process.kill()
    receiver.release()
    with EmbeddedServer(tmp_path / "data", settings) as server:
        server.advance_clock(31)
        first, second = receiver.wait_for(2)[:2]
    assert first.body == second.body


def test_the_guard_is_applied_again_at_connect(tmp_path, settings):
    with Receiver() as receiver:
        with EmbeddedServer(tmp_path, settings) as server:
            source = new_source(server)
            action = source.ask(callback_url=receiver.url)
        with EmbeddedServer(tmp_path, settings | {"ASKONCE_CALLBACK_ALLOW": ""}) as server:
            data(source.at(server.url).act(action, "cancel"))
            assert "ASKONCE_CALLBACK_ALLOW" in admin_of(server).failure(action)["detail"]
        assert receiver.received == []


def test_a_name_that_leads_to_loopback_is_refused_unless_listed(tmp_path, receiver, monkeypatch):
    real = webhooks.socket.getaddrinfo
    monkeypatch.setattr(
        webhooks.socket, "getaddrinfo", lambda _, *rest, **named: real("127.0.0.1", *rest, **named)
    )
    with EmbeddedServer(tmp_path, {"ASKONCE_CALLBACK_ALLOW": "listed.test"}) as server:
        source, admin = new_source(server), admin_of(server)
        other, listed = (
            data(source.act(source.ask(callback_url=f"http://{name}.test:{receiver.port}/"), "cancel"))
            for name in ("other", "listed")
        )
        assert "not public" in admin.failure(other)["detail"]
        assert admin.settled(listed) == [("action.cancelled", "sent")]
    assert [request.headers["Host"] for request in receiver.received] == [f"listed.test:{receiver.port}"]


def test_tls_is_verified_against_the_name(tmp_path, variables, monkeypatch):
    tls = self_signed(pem := tmp_path / "localhost.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    monkeypatch.setattr(webhooks, "_ssl_context", httpcore2.default_ssl_context)
    with Receiver(tls=tls) as receiver, EmbeddedServer(tmp_path / "data", variables) as server:
        source, admin = new_source(server), admin_of(server)
        named, bare = (
            data(source.act(source.ask(callback_url=f"https://{host}:{receiver.port}/"), "cancel"))
            for host in ("localhost", "127.0.0.1")
        )
        assert admin.settled(named) == [("action.cancelled", "sent")]
        assert admin.failure(bare)["detail"] == "The TLS certificate is for another host name."


def test_a_silent_receiver_is_given_up_on_and_tried_again(tmp_path, variables, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "TIMEOUT_SECONDS", 0.2)
    receiver.hang()
    with EmbeddedServer(tmp_path, variables) as server:
        source = new_source(server)
        action = data(source.act(source.ask(callback_url=receiver.url), "cancel"))
        failed = admin_of(server).failure(action)
    assert (failed["status"], failed["detail"]) == ("pending", "No answer within 0.2 seconds.")


def test_two_servers_send_each_webhook_once(tmp_path, settings, receiver):
    with EmbeddedServer(tmp_path, settings) as one, EmbeddedServer(tmp_path, settings) as two:
        source, admin = new_source(one), admin_of(one)
        for number in range(40):
            caller = source.at([one, two][number % 2].url)
            data(caller.act(caller.ask(callback_url=receiver.url), "cancel"))
        eventually(lambda: not data(admin.get("/v1/admin/deliveries", status="pending")))
    assert len(receiver.received) == len({request.json["id"] for request in receiver.received}) == 40
