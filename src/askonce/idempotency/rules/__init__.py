"""The layer's pure rules: what a key is, what its record means, and what a failure does to it.

The names here are the part that the server shares.
"""

from askonce.idempotency.rules.keys import (
    DEFAULT_TTL_SECONDS,
    MAX_KEY_LENGTH,
    InvalidKeyError,
    KeyPolicy,
    Verdict,
    digest,
    judge,
    parse_key,
    policy_for,
)

__all__ = [
    "DEFAULT_TTL_SECONDS",
    "MAX_KEY_LENGTH",
    "InvalidKeyError",
    "KeyPolicy",
    "Verdict",
    "digest",
    "judge",
    "parse_key",
    "policy_for",
]
