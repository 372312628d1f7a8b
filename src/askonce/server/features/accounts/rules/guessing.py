"""How many wrong passwords may be tried.

A limit on the account alone would let anyone lock its owner out. So one network address gets only a few
guesses at an account, and it takes several addresses to reach the account's own limit. Even then, a browser
that has signed in with the present password before has an allowance of its own.

An account's counts belong to its present password, so a reset starts them afresh. Nothing here depends
on whether the account exists.
"""

from collections.abc import Mapping, Sequence
from ipaddress import IPv6Address, IPv6Network, ip_address
from math import ceil
from typing import NamedTuple

from askonce.protocol.errors import Code, Refusal

_MINUTE_MS = 60_000


class GuessLimit(NamedTuple):
    name: str
    guesses: int
    window_ms: int


class Spent(NamedTuple):
    guesses: int
    until_ms: int


def for_a_stranger(email: str, password_hash: str | None, address: str) -> list[GuessLimit]:
    network = _network(address)
    return [
        GuessLimit(f"pair {network} {email} {password_hash}", 10, 15 * _MINUTE_MS),
        GuessLimit(f"network {network}", 100, 15 * _MINUTE_MS),
        GuessLimit(f"account {email} {password_hash}", 100, 60 * _MINUTE_MS),
    ]


def for_a_known_browser(browser_id: str) -> list[GuessLimit]:
    return [GuessLimit(f"browser {browser_id}", 10, 15 * _MINUTE_MS)]


def require_a_guess_left(allowances: Sequence[GuessLimit], spent: Mapping[str, Spent], now_ms: int) -> None:
    waits_ms = [
        used.until_ms - now_ms
        for allowance in allowances
        if (used := spent.get(allowance.name)) and used.guesses >= allowance.guesses
    ]
    if (minutes := ceil(max(waits_ms, default=0) / _MINUTE_MS)) > 0:
        wait = "a minute" if minutes == 1 else f"{minutes} minutes"
        raise Refusal(
            Code.RATE_LIMITED, f"Too many wrong passwords. Try again in {wait}, or ask an admin for a link."
        )


def _network(address: str) -> str:
    """Whoever has one IPv6 address has the whole /64 around it."""
    try:
        parsed = ip_address(address)
    except ValueError:
        return "unknown"
    if isinstance(parsed, IPv6Address):
        return str(parsed.ipv4_mapped or IPv6Network((int(parsed), 64), strict=False))
    return str(parsed)
