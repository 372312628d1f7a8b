"""Redis and Valkey, alone or as a cluster. A record is one string, which Redis itself expires."""

import struct
from collections.abc import Iterator, Sequence
from hashlib import sha1
from itertools import islice
from typing import Any

import msgspec

from askonce.idempotency.rules.records import Read, Record, StoreCommand, StoreReply, Update
from askonce.idempotency.stores.base import Store
from askonce.idempotency.stores.redis_connections import Connections, NoScriptError, ResponseError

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
    if r[2] == c[2] and r[3] == c[3] then
      r[3], r[5], r[6], r[8], r[11], r[12] = c[4], c[5], c[6], r[8] and c[9], now + c[7], now + c[8]
      write(key, r, ARGV[c[10]], c[8])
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
    def __init__(self, url: str) -> None:
        self._connections = Connections(url)

    def apply(self, commands: Sequence[StoreCommand]) -> Sequence[StoreReply | Exception]:
        with self._connections.use() as client:
            if len(commands) == 1:
                return _replies(_evaluate(client, _arguments(commands)))
            if not commands or self._connections.one_key_a_script:
                return _apply_singly(client, commands)
            try:
                return _replies(_evaluate(client, _arguments(commands)))
            except ResponseError:
                replies = _apply_singly(client, commands)
                if not any(isinstance(reply, Exception) for reply in replies):
                    # It looks like one node, and keeps its keys on several.
                    self._connections.one_key_a_script = True
                return replies

    def check(self) -> None:
        self._connections.connect().close()

    def scan(self) -> Iterator[tuple[Record, int]]:
        with self._connections.use() as client:
            names = client.scan_iter(match=_PREFIX + "*", count=1000)
            while page := [Read(name.decode().removeprefix(_PREFIX)) for name in islice(names, 100)]:
                for reply in self.apply(page):
                    if isinstance(reply, Exception):
                        raise reply
                    if reply.record:
                        yield reply.record.without_result(), reply.now_ms

    def purge(self) -> bool:
        return False

    def close(self) -> None:
        self._connections.close()


def _apply_singly(client: Any, commands: Sequence[StoreCommand]) -> list[StoreReply | Exception]:
    """Each command as a script call of its own, all in one round trip."""
    calls = [_arguments([command]) for command in commands]
    pipeline = client.pipeline(transaction=False)
    for call in calls:
        pipeline.execute_command("EVALSHA", _SHA, *call)
    replies: list[StoreReply | Exception] = []
    for call, answer in zip(calls, pipeline.execute(raise_on_error=False), strict=True):
        if isinstance(answer, NoScriptError):
            answer = _evaluate(client, call)
        replies += [answer] if isinstance(answer, Exception) else _replies(answer)
    if all(isinstance(reply, Exception) for reply in replies) and replies:
        raise replies[0]  # type: ignore[misc]  # The fault is the server's, so connect afresh.
    return replies


def _evaluate(client: Any, arguments: list[Any]) -> Any:
    try:
        return client.execute_command("EVALSHA", _SHA, *arguments)
    except NoScriptError:
        return client.execute_command("EVAL", _SCRIPT, *arguments)


def _arguments(commands: Sequence[StoreCommand]) -> list[Any]:
    results: list[bytes] = []
    packed: list[object] = []
    for c in commands:
        if isinstance(c, Update):
            position = 0
            if c.result is not None:
                results.append(c.result)
                position = len(results) + 1  # In ARGV, after the commands.
            change = c.state, c.key, c.operation, c.lease_ms, c.keep_ms, c.rerun
            packed.append(("update", c.owner, c.was, *change, position))
        else:
            packed.append(c)
    return [len(commands), *[_PREFIX + command.id for command in commands], _pack(packed), *results]


def _replies(answer: list[Any]) -> list[StoreReply]:
    now_ms, *parts = answer
    applied, replies = StoreReply(True, now_ms), []
    for part in parts:
        if isinstance(part, bytes):
            length, has_result = _HEAD.unpack_from(part)
            end = _HEAD.size + length
            record = _unpack_record(part[_HEAD.size : end])
            record.result = part[end:] if has_result else None
            replies.append(StoreReply(False, now_ms, record))
        else:
            replies.append(applied if part else StoreReply(False, now_ms))
    return replies
