"""Redis and Valkey, alone or as a cluster. A record is one string, which Redis itself expires."""

import asyncio
import logging
import os
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from hashlib import sha1
from itertools import islice
from typing import Any, cast

import msgspec

from askonce.extras import needs_extra
from askonce.idempotency.leases import Command, Read, Record, Reply, Update
from askonce.idempotency.stores.base import Store

with needs_extra("redis", "The Redis store"):
    import redis
    from redis.backoff import NoBackoff
    from redis.exceptions import NoScriptError, ReadOnlyError
    from redis.retry import Retry

log = logging.getLogger("askonce.idempotency")

_FITS_A_SOCKET_BUFFER = 8192
_PATIENCE_SECONDS = 0.25
_PREFIX = "askonce:1:"  # The number is the record's format.
# Commands and records are MessagePack arrays in the order of their fields. Redis's MessagePack has no binary
# type, so results travel beside them, and a value is: the record's length, whether there is a result, the
# record, the result. The reply is the time, then for each command 1 (applied), 0 (no record), or the value.
_HEAD = struct.Struct(">IB")
_SCRIPT = """
local function read(value) return cmsgpack.unpack(value:sub(6, 5 + struct.unpack('>I4', value))) end
local function write(key, r, result, keep_ms)
  local packed = cmsgpack.pack(r)
  local value = struct.pack('>I4B', #packed, result and 1 or 0) .. packed .. (result or '')
  redis.call('SET', key, value, 'PX', keep_ms)
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local replies = {now}
for i, c in ipairs(cmsgpack.unpack(ARGV[1])) do
  local key = KEYS[i]
  local value = redis.call('GET', key)
  local reply = value or 0
  if c[1] == 'reserve' then
    local old = c[13]
    local r = value and old and read(value)
    if not value or (r and r[2] == old[1] and r[3] == old[2] and r[11] == old[3]) then
      r = {c[2], c[3], 'running', c[4], c[5], c[6], c[7], c[8], c[9], now, now + c[10], now + c[11]}
      write(key, r, nil, c[11])
      reply = 1
    end
  elseif c[1] == 'update' and value then
    local r = read(value)
    if r[2] == c[3] and r[3] == c[4] then
      r[3], r[8], r[11], r[12] = c[5], r[8] and c[8], now + c[6], now + c[7]
      write(key, r, ARGV[c[9]], c[7])
      reply = 1
    end
  end
  replies[i + 1] = reply
end
return replies
"""
_SHA = sha1(_SCRIPT.encode(), usedforsecurity=False).hexdigest()
_pack = msgspec.msgpack.Encoder().encode
_unpack_record = msgspec.msgpack.Decoder(Record).decode


class RedisStore(Store):
    # Redis has no commit to share out. With smaller batches it works on one while Python serves the last.
    batch_size = 32

    def __init__(self, url: str) -> None:
        self._url = url
        self._node = redis.Redis.from_url(url, **_options())
        self._node.connection_pool.connection_kwargs["decode_responses"] = False  # Whatever the URL says.
        self._client: redis.Redis | redis.RedisCluster | None = None
        self._idle: list[Any] = []
        self._lock = threading.Lock()

    def apply(self, commands: Sequence[Command]) -> Sequence[Reply | Exception]:
        client = self._client or self._connect()
        if client is self._node:
            return _replies(_evaluate(self._ask_node, _arguments(commands)))
        # A script may touch only one slot of a cluster, so there each command is a call of its own.
        calls = [_arguments([command]) for command in commands]
        pipeline = cast(Any, client).pipeline()
        for call in calls:
            pipeline.execute_command("EVALSHA", _SHA, *call)
        replies: list[Reply | Exception] = []
        for call, answer in zip(calls, pipeline.execute(raise_on_error=False), strict=True):
            if isinstance(answer, NoScriptError):
                answer = _evaluate(client.execute_command, call)
            replies += [answer] if isinstance(answer, Exception) else _replies(answer)
        return replies

    async def apply_at_once(self, command: Command) -> Reply | None:
        """Passing a command to the writer's thread and back takes as long as Redis does to answer it."""
        large = isinstance(command, Update) and len(command.result or b"") > _FITS_A_SOCKET_BUFFER
        if large or (connection := self._idle_connection()) is None:
            return None
        reply = None
        try:
            # redis-py has no public way to wait for a reply. Without the socket, the writer does the work.
            if (socket := getattr(connection, "_sock", None)) is not None:
                connection.send_command("EVALSHA", _SHA, *_arguments([command]))
                if await _readable(socket.fileno()):
                    [reply] = _replies(connection.read_response())
        except (redis.RedisError, NotImplementedError):  # Windows' event loop watches no sockets.
            pass
        finally:
            if reply is None:
                connection.disconnect()  # Its reply may still come.
            self._idle.append(connection)
        return reply

    def scan(self) -> Iterator[tuple[Record, int]]:
        names = (self._client or self._connect()).scan_iter(match=_PREFIX + "*", count=1000)
        while page := [Read(name.decode().removeprefix(_PREFIX)) for name in islice(names, 100)]:
            for reply in self.apply(page):
                if isinstance(reply, Exception):
                    raise reply
                if reply.record:
                    yield msgspec.structs.replace(reply.record, result=None), reply.now_ms

    def purge(self) -> bool:
        return False

    def close(self) -> None:
        while self._idle:
            self._idle.pop().disconnect()
        (self._client or self._node).close()
        self._client = None

    def _ask_node(self, *words: object) -> Any:
        """On a bare connection: the client's pool and bookkeeping cost more than the round trip does."""
        if (connection := self._idle_connection()) is None:
            pool = self._node.connection_pool
            connection = pool.connection_class(**pool.connection_kwargs)
        try:
            connection.send_command(*words)
            return connection.read_response()
        except ReadOnlyError:  # It has become a replica; the name may lead to the new primary by now.
            connection.disconnect()
            raise
        finally:
            self._idle.append(connection)  # After a network error it has disconnected, and will reconnect.

    def _idle_connection(self) -> Any:
        try:
            connection = self._idle.pop()
        except IndexError:
            return None
        return connection if connection.pid == os.getpid() else None

    def _connect(self) -> redis.Redis | redis.RedisCluster:
        with self._lock:
            if self._client is None:
                info = self._node.info()
                if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
                    log.warning("Redis may evict idempotency keys: set maxmemory-policy to noeviction.")
                if info.get("cluster_enabled"):
                    self._node.close()
                    self._client = redis.RedisCluster.from_url(self._url, **_options())
                else:
                    self._client = self._node
            return self._client


async def _readable(descriptor: int) -> bool:
    loop = asyncio.get_running_loop()
    ready: asyncio.Future[bool] = loop.create_future()

    def settle(value: bool) -> None:
        if not ready.done():
            ready.set_result(value)

    loop.add_reader(descriptor, settle, True)
    timer = loop.call_later(_PATIENCE_SECONDS, settle, False)
    try:
        return await ready
    finally:
        timer.cancel()
        loop.remove_reader(descriptor)


def _options() -> dict[str, Any]:
    # The driver's own backoff would keep a whole batch waiting for a server that is down.
    return {"socket_timeout": 5, "socket_connect_timeout": 2, "retry": Retry(NoBackoff(), 0)}


def _evaluate(ask: Callable[..., Any], arguments: list[Any]) -> Any:
    try:
        return ask("EVALSHA", _SHA, *arguments)
    except NoScriptError:
        return ask("EVAL", _SCRIPT, *arguments)


def _arguments(commands: Sequence[Command]) -> list[Any]:
    results: list[bytes] = []
    packed: list[object] = []
    for c in commands:
        if isinstance(c, Update):
            position = 0
            if c.result is not None:
                results.append(c.result)
                position = len(results) + 1  # In ARGV, after the commands.
            packed.append(("update", "", c.owner, c.was, c.state, c.lease_ms, c.keep_ms, c.rerun, position))
        else:
            packed.append(c)
    return [len(commands), *[_PREFIX + command.id for command in commands], _pack(packed), *results]


def _replies(answer: list[Any]) -> list[Reply]:
    now_ms, *parts = answer
    applied, replies = Reply(True, now_ms), []
    for part in parts:
        if isinstance(part, bytes):
            length, has_result = _HEAD.unpack_from(part)
            end = _HEAD.size + length
            record = _unpack_record(part[_HEAD.size : end])
            record.result = part[end:] if has_result else None
            replies.append(Reply(False, now_ms, record))
        else:
            replies.append(applied if part else Reply(False, now_ms))
    return replies
