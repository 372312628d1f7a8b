"""New Actions with no notification destination, with one and with ten. Each run has a new server."""

from collections import defaultdict

from bench import wrk
from bench.server.rig import Rig
from tests.support.deliveries import Admin
from tests.support.receiver import Receiver


def main(options):
    for engine in options.engines:
        results = defaultdict(list)
        with Rig() as rig, Receiver() as receiver:
            for _ in range(options.rounds):
                for count in (0, 1, 10):
                    results[count].append(_run(rig, engine, receiver, count, options.seconds))
        print(f"\n{engine}, 64 connections")
        alone = wrk.median(results[0]).rate
        for count, rounds in results.items():
            result = wrk.median(rounds)
            print(f"  {count:2} destination(s) {1 - result.rate / alone:4.0%} slower  {result}")


def _run(rig, engine, receiver, count, seconds):
    askonce = rig.askonce(rig.database_url(engine))
    admin = Admin(**vars(askonce.server.person("--admin")))
    for _ in range(count):
        admin.listen(receiver)
    # Past the import of Apprise and each destination's first messages, after which it gets one a minute.
    wrk.run(askonce.creates(), port=askonce.port, connections=64, seconds=2)
    result = wrk.run(askonce.creates(), port=askonce.port, connections=64, seconds=seconds)
    askonce.server.kill()
    return result
