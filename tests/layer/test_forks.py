"""Copies of a process that were not told of being copied, as uWSGI's workers are not."""

import subprocess
import sys

import pytest

from askonce.idempotency import idempotent
from askonce.idempotency.stores import open_store

UNANNOUNCED = """
import ctypes, os, signal, sys, time
from askonce.idempotency import InProgressError, idempotent

@idempotent(store=sys.argv[1], key="key", wait=0)
def job(key):
    if key == "order":
        print("effect", flush=True)
        os._exit(0)

if sys.argv[2] == "used":
    job("warm")
    time.sleep(0.5)  # The first purge follows, and a fork in the midst of it would copy SQLite's locks.
for _ in "12":
    if (child := ctypes.PyDLL(None).fork()) == 0:
        signal.alarm(10)
        try:
            job("order")
        except InProgressError:
            print("refused", flush=True)
        os._exit(0)
    os.waitpid(child, 0)
"""


@pytest.mark.parametrize("parent", ["unused", "used"])
def test_workers_forked_without_pythons_hooks_run_a_key_once(parent, database_url):
    printed = subprocess.check_output([sys.executable, "-c", UNANNOUNCED, database_url, parent], text=True)
    assert printed.split() == ["effect", "refused"]


def test_clones_that_draw_the_same_random_numbers_share_no_nonce_or_owner(monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda bits: 1)
    monkeypatch.setattr("secrets.token_hex", lambda size: "00" * size)
    endings = []
    for result in ("one", "another"):
        store = open_store("memory://")
        store.apply = lambda commands, apply=store.apply: endings.extend(commands) or apply(commands)
        job = idempotent(store=store, key="key", name="job", ignore=["result"])(lambda key, result: result)
        assert job(1, result) == job(1, None) == result
    first, second = (ending for ending in endings if getattr(ending, "result", None))
    assert first.id == second.id
    assert first.owner != second.owner
    assert first.result[2:14] != second.result[2:14]
