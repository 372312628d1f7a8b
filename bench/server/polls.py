"""Ten thousand long polls held on one server: its memory, its idle CPU, and how soon a waiter hears."""

import asyncio
import os
import resource
import statistics
import time
from pathlib import Path

from bench.server.rig import Rig
from tests.support.server import data

HELD = 10_000
DECISIONS = 200
IDLE_SECONDS = 5


def main(options):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for engine in options.engines:
        with Rig() as rig:
            askonce = rig.askonce(url := rig.database_url(engine))
            print(f"\n{engine}, {HELD:,} long polls held")
            asyncio.run(_measure(askonce, rig.process(url)))


async def _measure(askonce, other_server):
    load = askonce.decisions(HELD)
    actions = [
        {"id": action_id, "action_version": 1, "fingerprint": fingerprint}
        for action_id, fingerprint in zip(load.values, load.second_values, strict=True)
    ]
    polls = [await _hold(askonce, action) for action in actions]
    pid = askonce.server.process.pid
    await asyncio.sleep(10)  # Until each has made its first read.
    before = _cpu_seconds(pid)
    await asyncio.sleep(IDLE_SECONDS)
    idle_share = (_cpu_seconds(pid) - before) / IDLE_SECONDS
    print(f"  memory {_resident_megabytes(pid):.0f} MB, idle CPU {idle_share:.1%}")

    # The newest polls, which are furthest from their 30 seconds.
    waiting = reversed(list(zip(actions, polls, strict=True)))
    for name, url in [("the same server", askonce.server.url), ("another server", other_server.url)]:
        delays_ms = []
        for _, (action, (reader, _)) in zip(range(DECISIONS), waiting, strict=False):
            sent_at = time.perf_counter()
            data(askonce.person.at(url).decide(action, "approve"))
            await reader.readuntil(b'"status":"resolved"')
            delays_ms.append((time.perf_counter() - sent_at) * 1000)
        median, p99 = statistics.median(delays_ms), statistics.quantiles(delays_ms, n=100)[98]
        print(f"  a decision sent to {name} reaches its waiter: median {median:.1f} ms, p99 {p99:.1f} ms")
    for _, writer in polls:
        writer.close()


async def _hold(askonce, action):
    reader, writer = await asyncio.open_connection("127.0.0.1", askonce.port)
    request = f"GET /v1/source/actions/{action['id']}?wait_seconds=30 HTTP/1.1\r\nHost: bench\r\n"
    writer.write(f"{request}Authorization: Bearer {askonce.source.secret}\r\n\r\n".encode())
    return reader, writer


def _cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _resident_megabytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
