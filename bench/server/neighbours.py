"""A quiet Source and a reviewer, alone and beside a Source that sends the largest requests without pause."""

import json
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from askonce.protocol.fields import MAX_REQUEST_BYTES
from bench import wrk
from bench.server.rig import Rig, headers
from bench.server.timing import elapsed_ms, page_reader

CONNECTIONS = 200
MOST_TIMES_SLOWER = 10
MOST_MEGABYTES = 400
_FILLING = MAX_REQUEST_BYTES - 1000


def main(options):
    for engine in options.engines:
        with Rig() as rig:
            askonce = rig.askonce(rig.database_url(engine))
            noisy, inbox = askonce.server.source(), page_reader(askonce, askonce.person)
            print(f"\n{engine}, a quiet Source beside a noisy one with {CONNECTIONS} connections")
            alone, inbox_ms = _quiet(askonce, inbox, options.seconds)
            print(f"  {'alone':16} {alone}; inbox {inbox_ms:.0f} ms")
            for name, noise in _noises(askonce, noisy).items():
                with ThreadPoolExecutor() as pool:
                    flood = pool.submit(
                        wrk.run,
                        noise,
                        port=askonce.port,
                        connections=CONNECTIONS,
                        seconds=options.seconds + 2,
                    )
                    time.sleep(1)
                    beside, inbox_ms = _quiet(askonce, inbox, options.seconds)
                times, megabytes = beside.p99_ms / alone.p99_ms, _peak_megabytes(askonce.server.process.pid)
                is_met = times <= MOST_TIMES_SLOWER and megabytes < MOST_MEGABYTES and not beside.wrong
                print(
                    f"  {name:16} {beside} ({times:.1f}x); inbox {inbox_ms:.0f} ms; {megabytes:.0f} MB; "
                    f"noisy {flood.result().rate:.0f}/s{'' if is_met else '  MISSED'}"
                )
                _wait_until_served(noisy)


def _noises(askonce, noisy):
    def creates(**fields):
        body = askonce.creates(**fields).body.replace(b"], [", b"],[")
        return replace(askonce.creates(), headers=headers(noisy), body=body)

    text = {"description": "x" * 100_000, "metadata": {"a": "{n}" + "y" * (_FILLING - 100_000)}}
    large = noisy.ask(**text)
    edit = json.dumps({"title": "{n}"}).encode()
    return {
        "512 KiB of text": creates(**text),
        "edits of that": wrk.Load("PATCH", f"/v1/actions/{large['id']}", headers(noisy), edit),
        "reads of that": wrk.Load("GET", f"/v1/source/actions/{large['id']}", headers(noisy)),
        # The most work, and the most memory, that a body of this size can be.
        "512 KiB of []": creates(metadata={"a": [[]] * (_FILLING // 3)}),
    }


def _quiet(askonce, inbox, seconds):
    """One connection that asks again as soon as it is answered, and the inbox loaded twice a second."""
    inbox("/")
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(wrk.run, askonce.creates(), port=askonce.port, connections=1, seconds=seconds)
        loads_ms = []
        while not asking.done():
            loads_ms.append(elapsed_ms(lambda: inbox("/")))
            time.sleep(0.5)
    return asking.result(), statistics.median(loads_ms)


def _wait_until_served(noisy):
    """This request goes behind those that the flood has left."""
    while noisy.create(description="x" * 100_000).status_code == 503:
        time.sleep(0.2)


def _peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6
