"""Builds that are deployed through gates by every kind of client. `gate_checker` judges what was done."""

import logging
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count, cycle

import httpx2

import askonce
from chaos.stories import GIVE_UP_SECONDS, Insistent, telling
from tests.support.gate_clients import CLIENTS, BySdk, Refused, answer_of

_LEASE_SECONDS = 2
# Outlasts a restart, since a claim whose lease has run out cannot be handed back.
_PAUSING_LEASE_SECONDS = 10

logging.getLogger("askonce.client").addHandler(logging.NullHandler())  # It tells of every wait.


@dataclass
class Deployment:
    client: str
    started: float
    #: Just before the outcome is sent, by the worker or by a person.
    ended: float = float("inf")


@dataclass
class Build:
    key: str
    line: str
    sequence: int | None
    valid_for: int
    action: dict | None = None
    #: The earliest and the latest that its place in the line can be: its sequence, or when it was asked.
    place: tuple[float, float] = (0, 0)
    is_revoked: bool = False
    #: Whether a worker claimed it and then handed it back.
    is_handed_back: bool = False
    #: Whether its workers began only after its approval's time was up.
    is_late: bool = False
    deployments: list[Deployment] = field(default_factory=list)

    @property
    def request(self):
        fields = {"dedupe_key": self.line, "sequence": self.sequence, "valid_for": self.valid_for}
        return {"key": self.key, "title": "Deploy?", "subject": {"build": self.key}, **fields}


def pipelines(history, urls, source, person, seed):
    """Tell stories until it is left, each in a line of its own."""
    kinds = [Line.queue, Line.overtake, Line.straggle, Line.revoke, Line.lapse, Line.crowd, Line.pause]
    stories = {}
    for number, story in enumerate(kinds):
        name = f"{story.__name__}-{seed}"
        stories[name] = partial(story, Line(history, urls, source, person, name, first_client=number))
    refusals = (Refused, askonce.AskonceError, httpx2.HTTPStatusError)
    return telling(history, stories, refusals=refusals, pause_seconds=0.5)


class _Died(BaseException):
    """The worker ends with no report."""


class Line:
    def __init__(self, history, urls, source, person, name, first_client):
        self.history, self.name, self.random, self.numbers = history, name, random.Random(name), count(1)
        self.kinds = cycle(CLIENTS[first_client % len(CLIENTS) :] + CLIENTS[: first_client % len(CLIENTS)])
        self.source, self.person = (Insistent(history, urls, one, self.random) for one in (source, person))

    def queue(self):
        """The later one's worker arrives while the earlier is at work, or has died at it."""
        first, second = self._approved(), self._approved()
        at_work = threading.Event()

        def work():
            at_work.set()
            time.sleep(0.3)
            if self.random.random() < 0.2:
                raise _Died

        def lead():
            try:
                self._roll_out(first, work)
            finally:
                at_work.set()

        _together(lead, lambda: at_work.wait() and self._roll_out(second))

    def overtake(self):
        """An old job is run again after a newer one."""
        first, second = self._approved(), self._approved()
        self._roll_out(second)
        self._roll_out(first)

    def straggle(self):
        """An old job asks for the first time after a newer one has run."""
        old, new = self._build(has_sequence=True), self._build(has_sequence=True)
        self._roll_out(self._approved(new))
        self._roll_out(self._approved(old))

    def revoke(self):
        """Before the workers come, and then just as they do."""
        self._revoke(first := self._approved())
        self._roll_out(first)
        second = self._approved()
        _together(partial(self._roll_out, second), partial(self._revoke, second, self.random.random() / 30))

    def lapse(self):
        build = self._approved(self._build(valid_for=1))
        time.sleep(1.1)
        build.is_late = True
        self._roll_out(build)

    def crowd(self):
        """Three whole pipelines at once. Their questions replace one another, and their claims race."""

        def pipeline(build):
            time.sleep(self.random.random() / 10)
            self._roll_out(self._approved(build), partial(time.sleep, 0.03))

        _together(*(partial(pipeline, self._build(has_sequence=True)) for _ in range(3)))

    def pause(self):
        """A worker hands its claim back. Then the build is deployed by others, or revoked, or overtaken."""
        build = self._approved()
        former = self._hand_back(build)

        def meddle():
            """The former holder lets go of what is now another's, and one more worker comes."""
            with self._client() as client, _allowing("ALREADY_CLAIMED"):
                client.release(build.action, former)
            self._deploy(build, lambda: None)

        self._roll_out(build, meddle)
        revoked = self._approved()
        _together(
            partial(self._hand_back, revoked), partial(self._revoke, revoked, self.random.random() / 30)
        )
        self._revoke(revoked)
        self._roll_out(revoked)
        first, second = self._approved(), self._approved()
        _together(
            partial(self._hand_back, first), partial(self._roll_out, second), partial(self._roll_out, first)
        )

    def _build(self, *, has_sequence=False, valid_for=3600):
        number = next(self.numbers)
        self.history.builds.append(
            build := Build(f"{self.name}-{number}", self.name, number if has_sequence else None, valid_for)
        )
        return build

    def _client(self):
        if (kind := next(self.kinds)) is BySdk:
            patient = askonce.Retry(attempts=10_000, max_seconds=GIVE_UP_SECONDS, max_pause=0.5)
            return closing(BySdk(self.source.once(), retry=patient))
        return closing(kind(self.source))

    def _approved(self, build=None):
        """Unless a later question takes its place first."""
        build, began = build or self._build(), time.monotonic()
        with self._client() as client:
            build.action = client.ask(**build.request).action
        build.place = (build.sequence, build.sequence) if build.sequence else (began, time.monotonic())
        if build.action and (seen := self.person.read(build.action))["subject"]["build"] == build.key:
            with _allowing("ACTION_CHANGED", "ACTION_NOT_OPEN"):
                answer_of(self.person.decide(seen, "approve", key=build.key))
        return build

    def _revoke(self, build, after_seconds=0):
        time.sleep(after_seconds)
        with self._client() as client, _allowing("ALREADY_CLAIMED"):
            client.revoke(build.action)
            build.is_revoked = True

    def _hand_back(self, build):
        """The worker's id. If a fault has cost it its lease, it reports that it did nothing."""
        with self._client() as client:
            if worker := _claim(client, build.action, _PAUSING_LEASE_SECONDS):
                time.sleep(self.random.random() / 30)
                try:
                    client.release(build.action, worker)
                    build.is_handed_back = True
                except Refused as refusal:
                    if refusal.code not in ("INVALID_STATE", "ALREADY_CLAIMED"):
                        raise
                    with _allowing("OUTCOME_CONFLICT"):
                        client.report(build.action, worker, "failed")
            return worker

    def _roll_out(self, build, work=lambda: None):
        """Three clients race to deploy it. If that leaves the outcome unknown, a person records one."""
        if build.action is None:
            return
        _together(*[partial(self._deploy, build, work)] * 3)
        while (gate := self.source.look(build.key))["state"] in ("running", "outcome_unknown"):
            if gate["state"] == "running":
                time.sleep(0.2)
                continue
            for deployment in build.deployments:
                deployment.ended = min(deployment.ended, time.monotonic())
            with _allowing("INVALID_STATE"):  # A frozen server has held on to a renewal of the lease.
                answer_of(self.person.report(gate["action"], "failed"))

    def _deploy(self, build, work):
        def carry_out():
            build.deployments.append(deployment := Deployment(type(client).__name__, time.monotonic()))
            work()
            deployment.ended = time.monotonic()

        with self._client() as client, suppress(_Died, askonce.DoNotRun):
            if isinstance(client, BySdk):
                with client.client.gate(
                    **build.request, lease_seconds=_LEASE_SECONDS, timeout=GIVE_UP_SECONDS
                ):
                    carry_out()
            # Whatever the gate's state, these try: it is the claim that must say no.
            elif (action := client.ask(**build.request).action) and (worker := _claim(client, action)):
                carry_out()
                client.report(action, worker, "success")


def _claim(client, action, lease_seconds=_LEASE_SECONDS):
    give_up_at = time.monotonic() + GIVE_UP_SECONDS
    while True:
        try:
            return client.claim(action, lease_seconds)
        except Refused as refusal:
            if refusal.code in ("NOT_APPROVED", "ALREADY_CLAIMED"):
                return None
            if refusal.code != "LINE_BUSY" or time.monotonic() > give_up_at:
                raise
        time.sleep(0.1)


@contextmanager
def _allowing(*codes):
    try:
        yield
    except Refused as refusal:
        if refusal.code not in codes:
            raise


def _together(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        for running in [pool.submit(job) for job in jobs]:
            running.result()
