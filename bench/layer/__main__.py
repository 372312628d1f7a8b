"""python -m bench.layer [peers] [interfaces] [functions] [--store NAME] [--seconds N] [--rounds N]"""

import argparse
import asyncio
import statistics
import time
import uuid
from dataclasses import replace

from askonce.idempotency import close_stores, idempotent
from bench.layer.rig import STORES, Rig, accepted, first_time, replays
from bench.wrk import interleaved

# Each peer with the stores that it has, and its header for a replay. On Redis, fastapi-idempotency-key loses
# the fingerprint and answers every replay with 422, so it has no correct answers to compare there.
PEERS = {
    "idemkit": (("redis", "postgresql"), "idempotency-replayed"),
    "fastapi-idempotency-key": (("redis", "sqlite"), "idempotency-replayed"),
    "fastapi-idempotency": (("postgresql", "sqlite"), "idempotent-replayed"),
}
SIZES = {"1 KB": 1000, "1 MB": 1_000_000}


def peers(store, **timing):
    headers = {"askonce": "idempotent-replayed"}
    headers |= {name: header for name, (stores, header) in PEERS.items() if store in stores}
    with Rig() as rig:
        first = {
            name: (first_time(replayed=h), rig.uvicorn(name, rig.store(store))) for name, h in headers.items()
        }
        again = {name: (replays(load, port), port) for name, (load, port) in first.items()}
        first["askonce tune_gc=True"] = (
            first_time(),
            rig.uvicorn("askonce tune_gc=True", rig.store(store)),
        )
        first["no layer"] = (first_time(), rig.uvicorn("none"))
        for connections in (64, 1):
            for kind, runs in (("first-time", first), ("replay", again)):
                results = interleaved(runs, connections=connections, **timing)
                _print(f"{store}, {kind}, {connections} connection(s)", results)
                ours, theirs = (
                    results["askonce"],
                    [r for name, r in results.items() if name in PEERS and r.correct],
                )
                if connections > 1:
                    ratio = ours.rate / max(r.rate for r in theirs)
                    print(f"  => {ratio:.2f}x the fastest peer's rate")
                else:
                    ratio = ours.median_ms / min(r.median_ms for r in theirs)
                    print(f"  => {ratio:.2f}x the fastest peer's latency")


def interfaces(store, **timing):
    """The route echoes its body, so the size is both the request's and the stored response's."""
    with Rig() as rig:
        url, bare = rig.store(store), rig.uvicorn("none")
        ports = {
            "FastAPI": (bare, rig.uvicorn("askonce", url)),
            "FastAPI by dependency": (
                rig.uvicorn("none with a dependency"),
                rig.uvicorn("askonce by dependency", url),
            ),
            "200 routes": (rig.uvicorn("none", ROUTES="200"), rig.uvicorn("askonce", url, ROUTES="200")),
            "Flask": (rig.gunicorn("flask", "none"), rig.gunicorn("flask", "askonce", url)),
            "Django": (rig.gunicorn("django", "none"), rig.gunicorn("django", "askonce", url)),
            "proxy": (bare, rig.proxy(bare, url)),
        }
        for label, size in SIZES.items():
            small = size < 100_000
            echo = first_time("/echo", b"x" * size, contains="xxx")
            runs = {}
            for name, (without, protected) in ports.items():
                # A new path each time, matched after all the others, defeats every cache of routes.
                load = replace(echo, path="/orders/{n}", contains="created") if name == "200 routes" else echo
                runs[f"{name}: no layer"] = (load, without)
                runs[f"{name}: first-time"] = (load, protected)
                runs[f"{name}: replay"] = (replays(load, protected, keys=256 if small else 16), protected)
            connections = 64 if small else 8
            results = interleaved(runs, connections=connections, **timing)
            _print(f"{store}, {label} bodies, {connections} connections", results)


def functions(store, seconds, rounds):
    with Rig() as rig:
        once = idempotent(store=accepted(rig.store(store)), key="key")

        @once
        def echo(key: str, body: bytes) -> bytes:
            return body

        @once
        async def aecho(key: str, body: bytes) -> bytes:
            return body

        async def measure(call, body, callers, repeat):
            count, run, give_up_at = 0, uuid.uuid4().hex, time.monotonic() + seconds

            async def caller(number):
                nonlocal count
                while time.monotonic() < give_up_at:
                    count += 1
                    result = call(f"{run}-{number}" if repeat else uuid.uuid4().hex, body)
                    assert (result if call is echo else await result) == body

            await asyncio.gather(*map(caller, range(callers)))
            return count / (time.monotonic() - give_up_at + seconds)

        print(f"\n{store}, @idempotent, calls a second")
        for label, size in SIZES.items():
            many = 64 if size < 100_000 else 8
            for name, call, callers in (("sync, 1 caller", echo, 1), (f"async, {many} callers", aecho, many)):
                first, again = (
                    statistics.median(
                        asyncio.run(measure(call, b"x" * size, callers, repeat)) for _ in range(rounds)
                    )
                    for repeat in (False, True)
                )
                print(f"  {label}, {name:<18} first-time {first:>7,.0f}   replay {again:>7,.0f}", flush=True)
        close_stores()


def _print(title, results):
    print(f"\n{title}")
    for name, result in results.items():
        print(f"  {name:<36}{result}", flush=True)


def main():
    parts = {"peers": peers, "interfaces": interfaces, "functions": functions}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--store", action="append", choices=STORES)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--rounds", type=int, help="by default 3 beside the peers, otherwise 1")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    for part in options.parts or parts:
        for store in options.store or STORES:
            parts[part](
                store, seconds=options.seconds, rounds=options.rounds or (3 if part == "peers" else 1)
            )


main()
