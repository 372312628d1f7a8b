"""New Actions, replays, merges into one hot key and decisions, beside the bare route."""

from collections import defaultdict
from dataclasses import replace

from bench import wrk
from bench.server.rig import Rig


def main(options):
    for engine in options.engines:
        with Rig() as rig:
            askonce, yardstick = rig.askonce(rig.database_url(engine)), rig.bare_route()
            for connections in (64, 1):
                print(f"\n{engine}, {connections} connection(s)")
                results = _rounds(askonce, yardstick, connections, options)
                for name, result in results.items():
                    share = result.rate / results["bare route"].rate
                    print(f"  {name:12} {share:5.0%}  {result} ({result.p99_ms / result.median_ms:.1f}x)")
                share = results["decisions"].rate / results["new Actions"].rate
                print(f"  decisions / new Actions: {share:.0%}")


def _rounds(askonce, yardstick, connections, options):
    results = defaultdict(list)

    def run(name, load, port=askonce.port):
        results[name].append(wrk.run(load, port=port, connections=connections, seconds=options.seconds))

    replays = askonce.replays()
    for _ in range(options.rounds):
        run("bare route", replace(askonce.creates(), contains='"open"'), yardstick)
        run("new Actions", askonce.creates())
        run("replays", replays)
        run("merges", askonce.merges())
        run("decisions", askonce.decisions(2 * results["new Actions"][-1].correct))
    return {name: wrk.median(measured) for name, measured in results.items()}
