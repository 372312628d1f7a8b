"""A row of the route table. Its types and its callers are read off the operation, so they cannot drift."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_type_hints

from askonce.idempotency.rules import KeyPolicy, policy_for
from askonce.protocol.decoding import decode_body
from askonce.protocol.fields import MAX_REQUEST_BYTES
from askonce.server.core.callers import ADMINS, Role
from askonce.server.core.context import roles_of


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    operation: Callable[..., Awaitable[Any]]
    #: The statuses of success.
    statuses: tuple[int, ...] = (200,)
    #: Narrows the operation's own `@allow`.
    only: frozenset[Role] | None = None
    #: Overrides the verb: a write honours an idempotency key, and an admin's write requires one.
    keys: KeyPolicy | None = None
    #: False where the protocol has no `data` wrapper.
    wrapped: bool = True
    #: For a third party's payload, which is not held to askonce's own strictness.
    decode: Callable[[bytes, Any], Any] = decode_body
    max_body_bytes: int = MAX_REQUEST_BYTES

    @cached_property
    def roles(self) -> frozenset[Role]:
        return roles_of(self.operation) & (self.only or frozenset(Role))

    @cached_property
    def key_policy(self) -> KeyPolicy:
        for_writes = KeyPolicy.REQUIRED if self.roles == ADMINS else KeyPolicy.OPTIONAL
        return policy_for(self.method, self.keys, for_writes=for_writes)

    @cached_property
    def types(self) -> dict[str, Any]:
        """The operation's `body`, `query` and `return` types, where it has them."""
        return get_type_hints(self.operation)
