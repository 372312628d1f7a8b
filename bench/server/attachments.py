"""A plan of 30 MB: the time and memory that each use of it takes, and what other writers feel."""

import re
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from askonce import Client
from bench.server.rig import Rig
from bench.server.timing import elapsed_ms, median_ms, page_reader
from tests.support.attachments import download, plan

SIZE, AT_ONCE = 30_000_000, 4
_WITH_PEAK = """
import atexit, re
from askonce.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]))
main()
"""


def main(options):
    content = plan(SIZE // 100)[:SIZE]
    for engine in options.engines:
        with Rig() as rig:
            askonce = rig.askonce(rig.database_url(engine))
            print(f"\n{engine}")
            empty = _copies(rig, askonce, "empty")
            with Client(askonce.server.url, askonce.source.secret) as client:
                _use(askonce, client, content)
            for name, peak in _copies(rig, askonce, "full", may_move=engine == "sqlite").items():
                print(f"  {name:32} peak {peak} MiB, against {empty.get(name, '-')} with no attachment")


def _use(askonce, client, content):
    get, source, neighbour = page_reader(askonce, askonce.person), askonce.source, askonce.server.source()
    small = source.ask(context=[client.show(content[:1000])])
    warm = source.ask(context=[block := client.show(content[:100_000], room=0)])
    get(f"/actions/{warm['id']}/attachments/{block['digest']}")

    def tell(name, ms):
        status = Path(f"/proc/{askonce.server.process.pid}/status").read_text()
        peak = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) // 1024
        print(f"  {name:32} {ms:8.1f} ms, server's peak so far {peak} MiB")

    tell("Action page, 1 KB in the request", median_ms(partial(get, f"/actions/{small['id']}"), times=51))
    tell("upload", elapsed_ms(partial(client.show, content)))
    tell("upload again", median_ms(partial(client.show, content), times=3))
    large = source.ask(context=[block := client.show(content)])
    tell("Action page, 30 MB attached", median_ms(partial(get, f"/actions/{large['id']}"), times=51))
    address = f"/actions/{large['id']}/attachments/{block['digest']}"
    queries = {"first page": "", "last page": "page=999", "search, no match": "search=destroyed"}
    queries |= {"search, many matches": "search=created", "hidden characters": "hidden=on"}
    for name, query in queries.items():
        tell(name, median_ms(partial(get, f"{address}?{query}"), times=3))
    tell("download", median_ms(partial(download, source, large, block), times=3))
    others = [b"%d" % number + content for number in range(AT_ONCE + 1)]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        tell(f"{AT_ONCE} uploads at once", elapsed_ms(lambda: list(pool.map(client.show, others[1:]))))

    _tell_waits("alone", [elapsed_ms(neighbour.ask) for _ in range(200)])
    (path := askonce.server.log.with_name("plan.txt")).write_bytes(others[0])
    command = [sys.executable, "-m", "askonce", "ask", "Apply?", "--file", path]
    environ = {"ASKONCE_URL": askonce.server.url, "ASKONCE_KEY": source.secret}
    with subprocess.Popen(
        command, env=environ, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as asking:
        waits = []
        while asking.poll() is None:
            waits.append(elapsed_ms(neighbour.ask))
    assert asking.returncode == 0
    _tell_waits(f"during an upload of {sum(waits) / 1000:.1f} s", waits)


def _tell_waits(when, waits):
    median, p99 = statistics.median(waits), statistics.quantiles(waits, n=100)[-1]
    print(f"  another Source's create, {when}: median {median:.1f}, p99 {p99:.1f}, worst {max(waits):.1f} ms")


def _copies(rig, askonce, name, *, may_move=False):
    """The peak memory of each command that copies the database."""

    def peak(*arguments, environ=askonce.server.environ):
        command = [sys.executable, "-c", _WITH_PEAK, "admin", *arguments]
        done = subprocess.run(command, env=environ, capture_output=True, text=True, check=True)
        return int(done.stdout.split()[-1]) // 1024

    backup, engine = rig.folder / f"{name}.backup", askonce.database_url.partition(":")[0]
    target = {"ASKONCE_DATA": str(rig.folder / name), "ASKONCE_DATABASE_URL": rig.database_url(engine)}
    peaks = {"backup": peak("backup", backup), "restore": peak("restore", backup, environ=target)}
    return peaks | ({"move": peak("move", rig.postgres.new_database())} if may_move else {})
