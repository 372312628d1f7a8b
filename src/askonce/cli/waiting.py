"""Commands that wait for a person: the waiting line, and the exit codes that say how it ended."""

import os
import shutil
import signal
import sys
import threading
import time
from datetime import timedelta
from itertools import cycle
from typing import NoReturn, Self

import click

from askonce.cli.common import ClientCommand, output, snake_case, tell
from askonce.cli.stopping import stop_if_told, stoppable
from askonce.client.errors import (
    AlreadyDone,
    DoNotRun,
    FailedEarlier,
    Lapsed,
    NotAnswered,
    NotProven,
    NotUnderstood,
    OutcomeUnknown,
    Rejected,
    Revoked,
    RunningElsewhere,
    StillOpen,
    Superseded,
)
from askonce.client.gate_steps import answer_of
from askonce.protocol.conversation import ContextRequest
from askonce.protocol.responses import Action

COULD_NOT_ASK = 125
EXIT_CODES: dict[type[DoNotRun], int] = {
    AlreadyDone: 0,
    Rejected: 120,
    NotAnswered: 121,
    Revoked: 121,
    Lapsed: 121,
    Superseded: 122,
    RunningElsewhere: 123,
    OutcomeUnknown: 123,
    FailedEarlier: 123,
    StillOpen: 124,
    NotProven: COULD_NOT_ASK,
    NotUnderstood: COULD_NOT_ASK,
}
OUR_EXIT_CODES = range(120, 126)


class WaitingCommand(ClientCommand):
    """Low exit codes belong to the gated command, so even a mistyped option is "could not ask"."""

    error_exit_code = usage_exit_code = COULD_NOT_ASK

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        only_help = len(args) == 1
        try:
            return super().parse_args(ctx, args)
        except click.exceptions.Exit:
            # Exit 0 means "approved", and a title taken from a pull request can be "--help".
            raise click.exceptions.Exit(0 if only_help else COULD_NOT_ASK) from None

    def invoke(self, ctx: click.Context) -> object:
        # As a container's first process, we would otherwise ignore it.
        with stoppable(SIGTERM=SystemExit(128 + signal.SIGTERM)):
            return super().invoke(ctx)


def stop(verdict: DoNotRun) -> NoReturn:
    finish(snake_case(type(verdict).__name__), EXIT_CODES[type(verdict)], str(verdict), verdict.action)


def finish(result: str, exit_code: int, message: str, action: Action | None, *, text: str = "") -> NoReturn:
    tell(message)
    report = {
        "result": result,
        "exit_code": exit_code,
        "message": message,
        # A superseded Action's answer is to another question, and an unproven one may be nobody's.
        "answer": answer_of(action) if action and result not in ("superseded", "not_proven") else None,
        "action": action,
    }
    output(report, lambda: text)
    raise click.exceptions.Exit(exit_code)


class WaitingLine:
    """An `on_wait` hook. Prints the review link once and then, on a terminal, keeps one line up to date."""

    def __init__(self) -> None:
        self._action: Action | None = None
        self._over = threading.Event()
        self._ticker = threading.Thread(target=self._tick, daemon=True)

    @property
    def has_begun(self) -> bool:
        return self._action is not None

    def __call__(self, action: Action) -> None:
        stop_if_told()
        first, self._action = self._action is None, action
        if first:
            tell(f"Waiting for a decision: {action.review_url}")
            if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
                self._ticker.start()

    def question(self, asked: ContextRequest) -> None:
        """An `on_question` hook."""
        tell(f"{asked.requested_by_name} asks: {asked.question}")
        tell(f"To answer: askonce reply {asked.action_id} --question {asked.number} TEXT")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        if self._ticker.is_alive():
            self._ticker.join()
            self._draw("")
        stop_if_told()

    def _tick(self) -> None:
        started = time.monotonic()
        for frame in cycle("|/-\\"):
            line = f"{frame} {timedelta(seconds=int(time.monotonic() - started))}"
            if progress := self._action and self._action.approval_progress:
                line += f"  {progress.approval_count} of {progress.required_approvals} approvals"
            self._draw(f"{line}  Ctrl-C stops waiting")
            if self._over.wait(0.25):
                return

    def _draw(self, line: str) -> None:
        click.echo(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}", err=True, nl=False)
