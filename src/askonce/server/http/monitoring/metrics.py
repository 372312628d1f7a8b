"""Counting requests, and adding up the counts of the processes that share a port.

Counting is two additions on the event loop, with no lock. Each worker leaves its counts in a shared folder
every second, and again before it answers a scrape. A scrape adds up only those files, so no counter goes
backwards when the next scrape reaches another worker.
"""

import os
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from askonce.server.core.hooks import Gauge
from askonce.server.core.version import VERSION

if TYPE_CHECKING:
    from prometheus_client import Metric

#: A method, a route's pattern, a status, and whether the request was a long poll. Each has few values.
Labels = tuple[str, str, int, bool]

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
_MEANINGS = {
    "requests_in_flight": "Requests being served, long polls included.",
    "long_polls": "Long polls being held.",
    "writes_queued": "Writes waiting for the next commit.",
    "processes": "Worker processes on this port.",
    "cpu_seconds_total": "Processor time used.",
    "log_lines_dropped_total": "Log lines dropped because the log was not being read.",
    "database_up": "1 if the database answered this scrape.",
}


class Durations(Struct):
    #: Requests in each bucket, and then those that took longer than the last.
    counts: list[int] = msgspec.field(default_factory=lambda: [0] * (len(_BUCKETS) + 1))
    seconds: float = 0.0


class Snapshot(Struct):
    pid: int
    requests: list[tuple[Labels, Durations]]
    #: Those whose names end in `_total` still count after the process has gone.
    readings: dict[str, float]


class Metrics:
    def __init__(self, read: Callable[[], Mapping[str, float]], shared_folder: Path | None) -> None:
        self._read = read
        self._file = shared_folder and shared_folder / f"{os.getpid()}-{time.time_ns()}.json"
        self._requests: defaultdict[Labels, Durations] = defaultdict(Durations)

    def count(self, labels: Labels, seconds: float) -> None:
        tally = self._requests[labels]
        tally.counts[bisect_left(_BUCKETS, seconds)] += 1
        tally.seconds += seconds

    def share(self) -> None:
        if self._file:
            with suppress(OSError):  # On a full disk the last counts stand.
                draft = self._file.with_suffix(".draft")
                draft.write_bytes(msgspec.json.encode(self._snapshot()))
                draft.replace(self._file)

    def exposition(self, of_database: Mapping[str, float], gauges: Sequence[Gauge]) -> bytes:
        """Every worker's counts and the database's figures, in Prometheus's text format."""
        from prometheus_client import generate_latest

        self.share()
        if self._file:
            files = self._file.parent.glob("*.json")
            snapshots = [msgspec.json.decode(file.read_bytes(), type=Snapshot) for file in files]
        else:
            snapshots = [self._snapshot()]
        return generate_latest(_Collector(snapshots, of_database, gauges))

    def _snapshot(self) -> Snapshot:
        readings = {"processes": 1, "cpu_seconds_total": time.process_time(), **self._read()}
        return Snapshot(os.getpid(), list(self._requests.items()), readings)


class _Collector:
    def __init__(
        self, snapshots: Sequence[Snapshot], of_database: Mapping[str, float], gauges: Sequence[Gauge]
    ) -> None:
        self._meanings = _MEANINGS | {gauge.name: gauge.meaning for gauge in gauges}
        self._readings = defaultdict(float, of_database)
        self._totals: Counter[tuple[str, str, str]] = Counter()
        self._times: defaultdict[tuple[str, str], Durations] = defaultdict(Durations)
        for snapshot in snapshots:
            self._add(snapshot)

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import core

        yield core.InfoMetricFamily("askonce_build", "The running version.", {"version": VERSION})
        totals = core.CounterMetricFamily(
            "askonce_requests", "Requests answered.", labels=["method", "route", "status"]
        )
        for labels, total in sorted(self._totals.items()):
            totals.add_metric(labels, total)
        yield totals
        times = core.HistogramMetricFamily(
            "askonce_request_seconds", "Time to answer, long polls left out.", labels=["method", "route"]
        )
        for route, tally in sorted(self._times.items()):
            bounds = enumerate([*map(str, _BUCKETS), "+Inf"], start=1)
            times.add_metric(
                route, [(bound, sum(tally.counts[:end])) for end, bound in bounds], tally.seconds
            )
        yield times
        for name, value in self._readings.items():
            family = core.CounterMetricFamily if name.endswith("_total") else core.GaugeMetricFamily
            yield family(f"askonce_{name}", self._meanings[name], value)

    def _add(self, snapshot: Snapshot) -> None:
        is_running = _is_running(snapshot.pid)
        for name, value in snapshot.readings.items():
            if is_running or name.endswith("_total"):
                self._readings[name] += value
        for (method, route, status, is_poll), tally in snapshot.requests:
            self._totals[method, route, str(status)] += sum(tally.counts)
            if not is_poll:
                times = self._times[method, route]
                times.counts = [*map(sum, zip(times.counts, tally.counts, strict=True))]
                times.seconds += tally.seconds


def _is_running(pid: int) -> bool:
    if pid == os.getpid() or os.name == "nt":  # There, signal 0 is Ctrl-C.
        return True
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
