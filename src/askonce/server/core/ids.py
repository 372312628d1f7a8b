"""Identifiers that sort by age, so that indexes grow at one end and an id can serve as a cursor."""

from functools import lru_cache
from itertools import count
from random import getrandbits

_order = count()


def new_id(prefix: str, now_ms: int) -> str:
    """An id is no secret. `os.urandom` would make the writer give up the GIL, and wait for it, each time."""
    return f"{first_id_at(prefix, now_ms)}{next(_order) % 0x1000000:06x}{getrandbits(48):012x}"


@lru_cache(16)  # A commit's ids all have one time.
def first_id_at(prefix: str, ms: int) -> str:
    """Sorts after every id made before this time, and before all others."""
    return f"{prefix}_{max(ms, 0):012x}"
