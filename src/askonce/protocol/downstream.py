"""A gate's idempotency key for the API that does its work. Other APIs remember it: never change it."""

import json
from hashlib import sha256
from uuid import UUID

from askonce.protocol.fields import Environment


def downstream_key(source_id: str, environment: Environment, key: str) -> str:
    digest = sha256(json.dumps([source_id, environment, key]).encode()).hexdigest()
    return str(UUID(digest[:32], version=4))
