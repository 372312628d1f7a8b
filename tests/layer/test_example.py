import pytest
from starlette.testclient import TestClient

from examples import posts_api


@pytest.fixture
def client(database_url):
    with TestClient(posts_api.create_app(database_url)) as started:
        yield started


def post(client, path, body, *, app="demo-scheduler", tenant="acme", key=None):
    headers = {"x-api-key": app, "x-tenant-id": tenant} | ({"idempotency-key": key} if key else {})
    return client.post(f"/v1/{path}", json=body, headers=headers)


def count(client, tenant):
    return post(client, "reports/query", {}, tenant=tenant).json()["posts"]


def test_a_post_is_made_once_for_each_app_and_tenant(client):
    assert post(client, "posts", {"text": "Hi"}).json()["code"] == "idempotency_key_required"
    assert post(client, "posts", {"text": ""}, key="1").status_code == 422
    for _ in "12":
        callers = ({}, {"tenant": "globex"}, {"app": "demo-mobile"})
        answers = [post(client, "posts", {"text": "Hi"}, key="1", **caller) for caller in callers]
        assert [(answer.status_code, answer.json()["id"]) for answer in answers] == [
            (201, 1),
            (201, 2),
            (201, 3),
        ]
    assert (count(client, "acme"), count(client, "globex")) == (2, 1)


def test_a_spoofed_or_revoked_caller_gets_no_replay_and_a_rotated_key_does(client, monkeypatch):
    first = post(client, "posts", {"text": "Hi"}, key="1", tenant="globex")
    assert (
        post(client, "posts", {"text": "Hi"}, key="1", tenant="globex", app="demo-mobile").status_code == 403
    )
    monkeypatch.setattr(posts_api, "APPS", {"rotated": posts_api.APPS["demo-scheduler"]})
    assert post(client, "posts", {"text": "Hi"}, key="1", tenant="globex").status_code == 401
    assert (
        post(client, "posts", {"text": "Hi"}, key="1", tenant="globex", app="rotated").content
        == first.content
    )


def test_read_only_posts_need_no_key_and_are_never_replayed(client):
    assert post(client, "campaigns/preflight", {"texts": ["ok", ""]}).json() == {"unfit": [1]}
    assert post(client, "reports/export", {}, key="same").text == "id,text\r\n"
    post(client, "posts", {"text": "=1+1"}, key="1")
    assert post(client, "reports/export", {}, key="same").text == "id,text\r\n1,'=1+1\r\n"


def test_an_operators_write_across_tenants_is_protected_too(client):
    def announce(**how):
        return post(client, "operator/announcements", {"text": "Maintenance"}, tenant="", **how).status_code

    assert (announce(key="1"), announce(app="demo-operator")) == (401, 400)
    assert [announce(app="demo-operator", key="1") for _ in "12"] == [201, 201]
    assert (count(client, "acme"), count(client, "globex")) == (1, 1)


def test_the_docs_ask_for_a_key_on_the_writes_alone(client):
    paths = client.get("/openapi.json").json()["paths"]
    keyed = [path for path, item in paths.items() if "Idempotency-Key" in str(item)]
    assert keyed == ["/v1/posts", "/v1/operator/announcements"]
