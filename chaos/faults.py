"""What is done to the servers. Each fault is mended before the next, while the clients go on."""

import random
import signal
import time
from collections import Counter


class Faults:
    def __init__(self, servers, postgres, seed, longest_freeze_seconds):
        self.done = Counter()
        self._servers, self._postgres = servers, postgres
        self._random = random.Random(seed)
        self._longest_freeze_seconds = longest_freeze_seconds

    def schedule(self, kills):
        """The kills, a freeze for every three, and a PostgreSQL restart for every five, in a seeded order."""
        faults = [self.kill] * kills + [self.freeze] * -(-kills // 3)
        faults += [self.restart_postgres] * -(-kills // 5) * bool(self._postgres)
        self._random.shuffle(faults)
        return faults

    def kill(self):
        server = self._random.choice(self._servers)
        server.kill()
        server.start()
        self.done["kill -9"] += 1

    def freeze(self):
        process = self._random.choice(self._servers).process
        process.send_signal(signal.SIGSTOP)
        try:
            time.sleep(self._random.uniform(0.25, 1) * self._longest_freeze_seconds)
        finally:
            process.send_signal(signal.SIGCONT)
        self.done["SIGSTOP"] += 1

    def restart_postgres(self):
        """Every other time it crashes, and recovers from its log."""
        is_crash = self.done["PostgreSQL crash"] <= self.done["PostgreSQL restart"]
        self._postgres.stop("immediate" if is_crash else "fast")
        self._postgres.start()
        self.done["PostgreSQL crash" if is_crash else "PostgreSQL restart"] += 1
