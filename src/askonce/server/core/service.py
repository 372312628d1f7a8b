"""One process's hold on the database: its writer, its readers and its signals."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from askonce.db import BatchWriter, Connection, Database, DatabaseError, LockedError
from askonce.db.clock import ClockGuard
from askonce.server.core import credentials, schema, shares
from askonce.server.core.callers import Caller, Role, require_role
from askonce.server.core.hooks import Hooks
from askonce.server.core.replies import Reply
from askonce.server.core.reserve import Reserve
from askonce.server.core.settings import Settings, SetupError
from askonce.server.core.signals import Signals
from askonce.server.core.vault import Vault
from askonce.server.core.writes import Write, WritePath

T = TypeVar("T")

_READERS = 4
_READS_EACH = 2
_MAX_QUEUED_WRITES = 4096
_REMEMBER_CALLERS_SECONDS = 5

log = logging.getLogger(__name__)


class Service:
    """Opening it migrates the database. `askonce.server.app.open_service` gives it the features."""

    def __init__(self, settings: Settings, hooks: Sequence[Hooks]) -> None:
        self.settings = settings
        self.hooks = hooks
        self.vault = Vault(settings.secret_key)
        try:
            self.database = Database(settings.database_url, ClockGuard())
            self.reserve = Reserve(self.database.sqlite_path)
            self.reserve.make_room()
            self.engine = self._open()
        except (DatabaseError, ValueError) as error:
            raise SetupError(f"Cannot open the database. {error}") from error
        self.signals = Signals(self.database)
        write_path = WritePath(self.database, settings, self.vault, self.reserve, hooks, self.signals.publish)
        self.writer = BatchWriter[Write, Reply[Any]](
            write_path.apply, max_queued=_MAX_QUEUED_WRITES, owner_of=lambda write: write.owner
        )
        self._readers = ThreadPoolExecutor(_READERS, thread_name_prefix="askonce-reader")
        self._turns = shares.Turns(_READS_EACH)
        self._remembered: dict[str, Caller] = {}
        self._remembered_until = 0.0
        #: By hash, when keys and tokens were last seen (`time.monotonic`), until `upkeep` has stored that.
        self.uses: dict[str, float] = {}

    def read(self, query: Callable[[Connection], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._readers, self.database.read, query)

    async def read_in_turn(self, owner: str, query: Callable[[Connection], T]) -> T:
        async with self._turn_of(owner):
            return await self.read(query)

    async def authenticate(self, secret: str, roles: frozenset[Role]) -> Caller:
        """Turn strangers away before their request is read.

        This remembers callers for a few seconds. A revoked one gains nothing by that, since every read and
        write checks the credential again in the database.
        """
        if not (caller := self._recall(secret, roles)):
            async with self._turn_of(hashed := credentials.hash_of(secret)):
                # All of a busy caller's requests get here together, and the first finds it for the rest.
                caller = self._recall(secret, roles) or require_role(await self._admit(secret, hashed), roles)
        if share := shares.current.get():
            share.belongs_to(caller.key_scope)
        return caller

    def close(self) -> None:
        self.signals.drain()
        self.writer.close()
        self._readers.shutdown()
        self.database.close()

    @asynccontextmanager
    async def _turn_of(self, owner: str) -> AsyncIterator[None]:
        """However many reads one owner has waiting, they leave readers for the others."""
        await self._turns.take(owner, 1)
        try:
            yield
        finally:
            self._turns.give_back(owner, 1)

    def _recall(self, secret: str, roles: frozenset[Role]) -> Caller | None:
        if (now := time.monotonic()) > self._remembered_until:
            self._remembered, self._remembered_until = {}, now + _REMEMBER_CALLERS_SECONDS
        caller = self._remembered.get(secret)
        return caller if caller and caller.role in roles else None

    async def _admit(self, secret: str, hashed: str) -> Caller | None:
        found = await self.read(lambda db: credentials.admit(db, self.settings, hashed))
        if found and found.role is not Role.NOBODY:
            self._remembered[secret] = found
            if not secret.startswith(credentials.PREFIXES["session"]):
                self.uses[hashed] = time.monotonic()
        return found

    def _open(self) -> str:
        while True:
            try:
                return self.database.transact(self._prepare)
            except LockedError:
                log.warning("Waiting for the database, which another process is upgrading or has locked")

    def _prepare(self, tx: Connection) -> str:
        schema.migrate(tx)
        for one in self.hooks:
            if one.prepare:
                one.prepare(tx, self.vault)
        return tx.engine
