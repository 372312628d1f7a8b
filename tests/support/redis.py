"""A throwaway Redis, or a three-node Redis Cluster, on free loopback ports."""

import shutil
import subprocess
import tempfile
from contextlib import ExitStack

import redis

from tests.support.programs import eventually, free_port, is_listening, require


class Redis:
    """Use as a context manager. Arguments are options of `redis-server`."""

    def __init__(self, *options):
        self.program = require("redis-server", "redis-server")
        self.options = ("--appendonly", "yes", *options)  # The layer refuses one without.
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"

    def __enter__(self):
        self.folder = tempfile.mkdtemp(prefix="askonce-redis-")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        command = [self.program, "--port", str(self.port), "--bind", "127.0.0.1", "--save", "", *self.options]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        eventually(lambda: is_listening(self.port))

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def command(self, *words):
        with redis.Redis.from_url(self.url) as client:
            return client.execute_command(*words)


class RedisCluster:
    def __enter__(self):
        with ExitStack() as stack:
            buses = [free_port() for _ in range(3)]
            self.nodes = [
                stack.enter_context(Redis("--cluster-enabled", "yes", "--cluster-port", str(bus)))
                for bus in buses
            ]
            for node, slots in zip(self.nodes, [(0, 5460), (5461, 10922), (10923, 16383)], strict=True):
                node.command("CLUSTER ADDSLOTSRANGE", *slots)
                node.command("CLUSTER MEET", "127.0.0.1", self.nodes[0].port, buses[0])
            eventually(lambda: all(n.command("CLUSTER INFO")["cluster_state"] == "ok" for n in self.nodes))
            self.url = self.nodes[0].url
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()
