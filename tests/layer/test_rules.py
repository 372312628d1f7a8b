"""The pure parts, over generated inputs."""

import hashlib
import subprocess
import sys

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from askonce.idempotency import ScopeRequiredError, data_write, key_optional, read_only, transactional
from askonce.idempotency.http.bodies import Body
from askonce.idempotency.http.markers import UNMARKED, Patterns
from askonce.idempotency.runs.scopes import scope_parts


def fingerprint(data, content_type="", step=7):
    body = Body(10**7, None)
    for start in range(0, len(data), step):
        body.add(data[start : start + step])
    try:
        return body.hash_request("POST", b"/a?b=c", content_type.encode()).hexdigest()
    finally:
        body.close()


@pytest.mark.parametrize("data", [b"", b'{"a": 1}', bytes(range(256)) * 5000], ids=len)
def test_the_fingerprint_is_the_documented_hash(data):
    assert fingerprint(data, step=65536) == hashlib.sha256(b"POST\n/a?b=c\n" + data).hexdigest()


parts = st.lists(st.text("ab-\r\n", max_size=12), min_size=1, max_size=3)
boundaries = st.text("ab-", min_size=1, max_size=5)


@given(parts, parts, boundaries, boundaries, st.integers(1, 20))
def test_a_multipart_fingerprint_depends_on_the_parts_alone(some, others, boundary, another, step):
    def of(contents, boundary, step):
        assume(not any(f"\r\n--{boundary}" in f"\r\n{content}" for content in contents))
        data = "".join(f"--{boundary}\r\n{content}\r\n" for content in contents) + f"--{boundary}--\r\n"
        return fingerprint(data.encode(), f'Multipart/Form-Data; charset=utf-8; Boundary="{boundary}"', step)

    assert of(some, boundary, step) == of(some, another, 1000)
    assert (of(some, boundary, step) == of(others, another, 3)) == (some == others)


@pytest.mark.parametrize("scope", [None, "", False, (), ("app", None), ["app", ""]])
def test_a_missing_or_partial_scope_is_no_scope(scope):
    with pytest.raises(ScopeRequiredError):
        scope_parts(scope)


@pytest.mark.parametrize("scope", [True, object(), {"id": 1}, ("app", object())])
def test_an_object_is_not_a_scope(scope):
    with pytest.raises(TypeError, match="A scope is"):
        scope_parts(scope)


@pytest.mark.parametrize(
    ("method", "path", "marker"),
    [
        ("POST", "/reports/a/b", read_only),
        ("POST", "/reports", UNMARKED),
        ("PUT", "/hooks/github/", key_optional | transactional),
        ("PUT", "/hooks/github/more", UNMARKED),
        ("HEAD", "/confirm.now", data_write),
        ("GET", "/confirm-now", UNMARKED),
        ("POST", "/confirm.now", UNMARKED),
        ("GET", "/files/7/a/b/send", data_write),
        ("GET", "/files/7/8", UNMARKED),
    ],
)
def test_patterns(method, path, marker):
    table = {
        "/reports/*": "read_only",
        "/hooks/{name}": key_optional | transactional,
        "get /confirm.now/": data_write,
        "/files/{id:int}/{rest:path}/send": data_write,
        "/files/{id:int}": data_write,
    }
    assert Patterns(table).over(UNMARKED, method, path) == marker


def test_the_layer_loads_no_framework_driver_or_server_code():
    script = """
import sys
from askonce.idempotency import *
heavy = {"django", "flask", "fastapi", "redis", "psycopg", "sqlalchemy", "askonce.server"}
sys.exit(" ".join(heavy & sys.modules.keys()) or 0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
