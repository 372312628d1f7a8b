"""Argon2id hashes. Each takes 64 MiB and a core for a moment, so few run at once, on threads of their own."""

import asyncio
import threading
import unicodedata
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError

from askonce.protocol.errors import Code, Refusal
from askonce.server.features.accounts.rules.people import MAX_PASSWORD_LENGTH

T = TypeVar("T")

_AT_ONCE = 2
_MAX_WAITING = 64

# One lane, so that a hash keeps to one core and leaves the others to requests.
_hasher = PasswordHasher(parallelism=1)
_threads = ThreadPoolExecutor(_AT_ONCE, thread_name_prefix="askonce-passwords")
_places = threading.BoundedSemaphore(_MAX_WAITING)


async def hash_of(password: str) -> str:
    return await _in_turn(lambda: _hasher.hash(_normal(password)))


async def matches(password: str, hashed: str | None) -> bool:
    """Takes as long when there is no hash, so that the time does not tell who has an account."""
    if hashed is None:
        await hash_of(password)
        return False
    try:
        return await _in_turn(lambda: _hasher.verify(hashed, _normal(password)))
    except VerifyMismatchError:
        return False


def _normal(password: str) -> str:
    """Keyboards differ in how they compose an accented letter."""
    # A text that is too long to be a password stays too long, and cannot make normalising slow.
    return unicodedata.normalize("NFKC", password[: 4 * MAX_PASSWORD_LENGTH])


async def _in_turn(work: Callable[[], T]) -> T:
    if not _places.acquire(blocking=False):
        raise Refusal(Code.UNAVAILABLE, "Too many people are signing in at once. Try again in a moment.")
    job = _threads.submit(work)
    job.add_done_callback(lambda _: _places.release())
    return await asyncio.wrap_future(job)
