"""Identifiers that sort by age, so that indexes grow at one end and an id can serve as a cursor."""

import os
from itertools import count

_order = count()


def new_id(prefix: str, now_ms: int) -> str:
    return f"{first_id_at(prefix, now_ms)}{next(_order) % 0x1000000:06x}{os.urandom(6).hex()}"


def first_id_at(prefix: str, ms: int) -> str:
    """Sorts after every id made before this time, and before all others."""
    return f"{prefix}_{max(ms, 0):012x}"
