"""Identifiers that sort by age, so that indexes grow at one end and an id can serve as a cursor."""

import os
from itertools import count

_order = count()


def new_id(prefix: str, now_ms: int) -> str:
    return f"{prefix}_{now_ms:012x}{next(_order) % 0x1000000:06x}{os.urandom(6).hex()}"
