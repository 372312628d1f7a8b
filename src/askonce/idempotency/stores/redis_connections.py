"""Connecting to whatever a Redis URL leads to: a node, a cluster, or a proxy in front of either."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl, urlencode

from askonce.db import UnsuitableError
from askonce.extras import needs_extra

with needs_extra("redis", "The Redis store"):
    import redis
    from redis.backoff import NoBackoff
    from redis.exceptions import NoPermissionError
    from redis.exceptions import NoScriptError as NoScriptError
    from redis.exceptions import ResponseError as ResponseError
    from redis.retry import Retry

log = logging.getLogger("askonce.idempotency")


class Connections:
    """A client for each thread. Under gevent a socket belongs to the thread that made it."""

    def __init__(self, url: str) -> None:
        address, _, query = url.partition("?")
        options = dict(parse_qsl(query))
        self._may_evict, self._may_lack_aof = (
            options.pop(name, "").lower() in ("true", "yes", "1")
            for name in ("allow_eviction", "allow_no_aof")
        )
        options.pop("decode_responses", None)  # The application's choice for its own client.
        self._url = f"{address}?{urlencode(options)}" if options else address
        redis.ConnectionPool.from_url(self._url)  # Refuses a malformed URL now.
        #: Whether keys may lie on several nodes, of which a script can reach only one.
        self.one_key_a_script = False
        self._local = threading.local()
        self._opened: list[Any] = []

    @contextmanager
    def use(self) -> Iterator[Any]:
        mine: dict[Any, Any] = vars(self._local)
        if (client := mine.get(process := os.getpid())) is None:
            client = mine[process] = self.connect()
            self._opened.append(client)
        try:
            yield client
        except Exception:  # It may have become a replica, and the name may lead to the new primary by now.
            if mine.pop(process, None):
                self._opened.remove(client)
                client.close()
            raise

    def connect(self) -> Any:
        node = redis.Redis.from_url(self._url, single_connection_client=True, **_options())
        try:
            if not self._is_cluster(node):
                return node
        except BaseException:
            node.close()
            raise
        node.close()
        self.one_key_a_script = True
        return redis.RedisCluster.from_url(self._url, **_options())

    def close(self) -> None:
        self._local = threading.local()
        while self._opened:
            self._opened.pop().close()

    def _is_cluster(self, node: Any) -> bool:
        try:
            info = node.info()
        except ResponseError as error:
            # It is a proxy, which may send a whole script to its first key's node.
            self.one_key_a_script |= not isinstance(error, NoPermissionError)
            if not (self._may_evict and self._may_lack_aof):
                log.warning("Redis will not say whether it evicts keys or has appendonly on. Check both.")
            with suppress(ResponseError):
                return bool(node.execute_command("CLUSTER SLOTS"))
            return False
        policy = info.get("maxmemory_policy", "noeviction")
        # Managed services hide their limit, but have one.
        if policy != "noeviction" and info.get("maxmemory") != 0 and not self._may_evict:
            raise UnsuitableError(
                f"Redis evicts keys ({policy}), and a request whose key is evicted runs again. Set "
                "maxmemory-policy to noeviction, or accept that with ?allow_eviction=true in the store's URL."
            )
        if info.get("aof_enabled") == 0 and not self._may_lack_aof:
            raise UnsuitableError(
                "Redis would forget its latest keys in a crash, and their requests would run again. Set "
                "appendonly to yes, or accept that with ?allow_no_aof=true in the store's URL."
            )
        return bool(info.get("cluster_enabled"))


def _options() -> dict[str, Any]:
    # The driver's own backoff would keep a whole batch waiting for a server that is down.
    return {"socket_timeout": 5, "socket_connect_timeout": 2, "retry": Retry(NoBackoff(), 0)}
