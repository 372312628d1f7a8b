"""Lists under a flood and with large Actions."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import psutil

from askonce.protocol.decoding import convert
from askonce.protocol.requests import CreateAction
from askonce.server.core.callers import SOURCES
from askonce.server.core.context import Context
from askonce.server.embedded import EmbeddedServer
from askonce.server.features.actions.operations import actions
from bench.server.rig import Rig
from tests.support.pages import Visitor
from tests.support.server import OPTIONS, ServerProcess, data, new_person, new_source

FLOOD = 20_000
LARGE = {"subject": {"plan": "s" * 250_000}, "description": "d" * 100_000, "metadata": {"log": "m" * 130_000}}


def main(options):
    for engine in options.engines:
        with Rig() as rig:
            print(f"\n{engine}, {FLOOD:,} open Actions from one Source")
            measure(rig.folder / "data", {"ASKONCE_DATABASE_URL": rig.database_url(engine)})


def flood(server, source):
    async def ask_all(_operator):
        context = Context(server.service, await server.service.authenticate(source.secret, SOURCES))
        for start in range(0, FLOOD, 200):
            asked = ({"title": f"Disk {start + one} is full", "options": OPTIONS} for one in range(200))
            await asyncio.gather(*(actions.create(context, convert(one, CreateAction)) for one in asked))

    server.operate(ask_all)


def report(name, request, times=7):
    taken = []
    for _ in range(times):
        started = time.perf_counter()
        request().raise_for_status()
        taken.append(time.perf_counter() - started)
    print(f"  {name:42} {median(taken) * 1000:8.1f} ms", flush=True)


def measure(folder, variables):
    with EmbeddedServer(folder, variables) as server:
        admin = new_person(server, is_admin=True)
        browser = Visitor(server, admin)
        small, large, loud = (new_source(server) for _ in range(3))
        for source, fields in ((small, {}), (large, LARGE)):
            for number in range(150):
                action = source.ask(**fields)
                if number < 100:
                    data(admin.decide(action, "approve"))
        flood(server, loud)
    with ServerProcess(folder, **variables) as process:
        admin, large, browser.base_url = admin.at(process.url), large.at(process.url), process.url
        for name, path in {
            "50 small Actions": f"/?source={small.id}",
            "50 large Actions": f"/?source={large.id}",
            "history of small Actions": f"/?view=history&source={small.id}",
            "history of large Actions": f"/?view=history&source={large.id}",
            "the inbox, with the flood folded": "/",
            "the flood itself": f"/?source={loud.id}",
            "a search that finds nothing": "/?search=absent",
            "an Action's page, with its place": f"/actions/{small.at(process.url).ask()['id']}",
            "finding the stranded": "/admin/open",
        }.items():
            report(name, lambda path=path: browser.get(path))

        memory = psutil.Process(process.process.pid).memory_info
        for name, request in {
            "eight API lists of large Actions": lambda: large.get("/v1/source/actions", limit=100),
            "an export of them": lambda: admin.get("/v1/admin/audit", source_id=large.id),
        }.items():
            with ThreadPoolExecutor(8) as pool:
                peak, running = (
                    memory().rss,
                    [pool.submit(request) for _ in range(8 if "eight" in name else 1)],
                )
                while not all(one.done() for one in running):
                    peak = max(peak, memory().rss)
                    time.sleep(0.002)
            megabytes = sum(len(one.result().raise_for_status().content) for one in running) / 2**20
            print(f"  {name:42} {peak / 2**20:8.0f} MiB at most, for {megabytes:.0f} MiB sent")
        cancel = {"source_id": loud.id}
        report("cancelling the flood", lambda: admin.post("/v1/admin/cancellations", cancel, key="all"), 1)
        report("history after that", lambda: browser.get("/?view=history"))
        report("a quiet Source's history", lambda: browser.get(f"/?view=history&source={small.id}"))
