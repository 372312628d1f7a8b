"""What each request pays for the server's own log writer and counters, beside the usual libraries.

Both are timed in processor time, with their background threads, since those take the GIL from requests.
"""

import logging
import os
import tempfile
import time
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener
from pathlib import Path
from queue import SimpleQueue
from statistics import median

import msgspec
import prometheus_client
from prometheus_client import values

from askonce.server.http.monitoring.logs import Log, LogLine
from askonce.server.http.monitoring.metrics import Metrics

REQUESTS = 15_000
FIELDS = ("5c1f0e7ab2d4-2a", "POST", "/v1/actions", 201, 3.41, "192.0.2.7")


def main(options):
    print("\nProcessor time for each request")
    for job in (own_log_writer, logging_with_a_queue, own_counters, prometheus_client_for_workers):
        with tempfile.TemporaryDirectory() as folder:
            seconds = median(_timed(job, Path(folder)) for _ in range(options.rounds))
        print(f"  {job.__name__.replace('_', ' '):32} {seconds / REQUESTS * 1e6:5.1f} µs")


def _timed(job, folder):
    started = time.process_time()
    job(folder)
    return time.process_time() - started


def own_log_writer(folder):
    with (folder / "log").open("wb") as file:
        log = Log(file.fileno(), msgspec.json.Encoder().encode_lines, "info")
        for _ in range(REQUESTS):
            log.add(LogLine(datetime.now(UTC), "info", "request", *FIELDS))
        log.close()


def logging_with_a_queue(folder):
    queue, file = SimpleQueue(), logging.FileHandler(folder / "log")
    logger, listener = logging.Logger("requests"), QueueListener(queue, file)
    logger.addHandler(QueueHandler(queue))
    listener.start()
    for _ in range(REQUESTS):
        logger.info(msgspec.json.encode(LogLine(datetime.now(UTC), "info", "request", *FIELDS)).decode())
    listener.stop()
    file.close()


def own_counters(folder):
    metrics = Metrics(dict, folder)
    for _ in range(REQUESTS):
        metrics.count(("POST", "/v1/actions", 201, False), 0.003)
    metrics.share()


def prometheus_client_for_workers(folder):
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(folder)
    values.ValueClass = values.get_value_class()
    total = prometheus_client.Counter("requests", "", ["method", "route", "status"], registry=None)
    times = prometheus_client.Histogram("seconds", "", ["method", "route"], registry=None)
    for _ in range(REQUESTS):
        total.labels("POST", "/v1/actions", 201).inc()
        times.labels("POST", "/v1/actions").observe(0.003)
    del os.environ["PROMETHEUS_MULTIPROC_DIR"]
