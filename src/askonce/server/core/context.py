"""What an operation is given: who calls, under which idempotency key, and the ways to read and write."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, Generic, Self, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from askonce.db import Connection
from askonce.idempotency.rules import DEFAULT_TTL_SECONDS, InvalidKeyError, digest, parse_key
from askonce.protocol.canonical import canonical_json
from askonce.protocol.errors import Code, Refusal
from askonce.server.core import credentials
from askonce.server.core.callers import EVERYONE, Caller, Role, require_role
from askonce.server.core.commit import Commit, Wanted
from askonce.server.core.idempotency_keys import RequestKey
from askonce.server.core.replies import Reply
from askonce.server.core.service import Service
from askonce.server.core.writes import ACCOUNTS_LOCK, Write

C = TypeVar("C", bound=Caller, covariant=True)
T = TypeVar("T")
Operation = TypeVar("Operation", bound=Callable[..., Awaitable[Any]])


class Context(Struct, Generic[C], frozen=True):
    """The function given to `read`, `change` or `transact` gets the caller as the database has it now."""

    service: Service
    caller: C
    key: RequestKey | None = None
    roles: frozenset[Role] = EVERYONE

    def keyed(self, key: str | None, request: object, ttl_seconds: int = DEFAULT_TTL_SECONDS) -> Self:
        """Make the operation's write take effect once under `key`. `request` is what a retry must equal."""
        if (key_id := self.key_id(key)) is None:
            return self
        # Keyed, since a request may hold a password that a plain hash would expose to guessing.
        fingerprint = self.service.vault.sign("request", canonical_json(request))
        return replace(self, key=RequestKey(key_id, fingerprint, ttl_seconds))

    def key_id(self, key: str | None) -> str | None:
        try:
            key = parse_key(key)
        except InvalidKeyError as error:
            raise Refusal(Code.INVALID_IDEMPOTENCY_KEY, str(error)) from None
        return key and digest(self.caller.key_scope, key)[:40]

    def read(self, query: Callable[[Connection, C], T]) -> Awaitable[T]:
        def checked(db: Connection) -> T:
            hashed = self.caller.credential
            caller = credentials.callers(db, [hashed]).get(hashed) if hashed else self.caller
            return query(db, cast(C, require_role(caller, self.roles)))

        return self.service.read_in_turn(self.caller.key_scope, checked)

    def change(self, run: Callable[[Commit, C], Reply[T]], *wanted: Wanted) -> Awaitable[Reply[T]]:
        """Change records, in a batch with others. `run` stages changes and writes no SQL."""
        return self.service.writer.submit(Write(run, self.caller, self.roles, self.key, wanted))

    def transact(
        self, run: Callable[[Commit, C], Reply[T]], *, lock: str = ACCOUNTS_LOCK
    ) -> Awaitable[Reply[T]]:
        """Run SQL on `commit.db` in a transaction of its own, one at a time among those that share `lock`."""
        return self.service.writer.submit(Write(run, self.caller, self.roles, self.key, alone_under=lock))


def allow(roles: frozenset[Role]) -> Callable[[Operation], Operation]:
    """Say who may call an operation. It holds through every interface, and the route table reads it."""

    def decorate(operation: Operation) -> Operation:
        @wraps(operation)
        async def guarded(context: Context[Caller], *arguments: Any, **named: Any) -> Any:
            require_role(context.caller, roles)
            return await operation(replace(context, roles=roles), *arguments, **named)

        vars(guarded)["roles"] = roles
        return cast(Operation, guarded)

    return decorate


def roles_of(operation: Callable[..., Any]) -> frozenset[Role]:
    return cast(frozenset[Role], vars(operation)["roles"])
