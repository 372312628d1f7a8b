"""`askonce hook`. Its host runs the tool on any exit code but 2, and when the hook takes too long."""

import atexit
import gc
import json
import math
import os
import shlex
import sys
import threading
import time
from typing import Any, NoReturn

import click

from askonce.agents import hook as hooks
from askonce.agents.tool_gate import NotRun, ToolGate
from askonce.cli.common import Duration, tell
from askonce.cli.stopping import stop_if_told, stoppable
from askonce.cli.tools import tool_options
from askonce.client.clients import Client
from askonce.client.errors import AskonceError

_BLOCK = 2
# Some hosts wait 60 seconds unless they are told otherwise, as `--print-config` tells them.
_UNCONFIGURED_SECONDS, _CONFIGURED_SECONDS, _REPORT_SECONDS = 50, 30 * 60, 30
_HOSTS_MARGIN_SECONDS = 30
_WITHDRAWING_SECONDS = 3


@click.command()
@click.option("--print-config", is_flag=True, help="Print the agent's settings, with these options in them.")
@click.option(
    "--timeout", type=Duration(), help="Block the call after this long. [default: 50s; in the settings, 30m]"
)
@tool_options
def hook(print_config: bool, timeout: float | None, **given: Any) -> None:
    """Put a coding agent's tool calls behind askonce.

    It reads a PreToolUse, PostToolUse or PostToolUseFailure event on standard input. Anything but an approval
    exits 2, which blocks the call and gives the model the reason.
    """
    if timeout is not None and timeout < 1:
        raise click.BadParameter("give a second or more.", param_hint="--timeout")
    if print_config:
        click.echo(json.dumps(_settings(math.ceil(timeout or _CONFIGURED_SECONDS), given), indent=2))
        return
    atexit.register(gc.freeze)  # Every tool call waits for this exit, which is mostly a last collection.
    seconds = timeout or _UNCONFIGURED_SECONDS
    wait_until = time.monotonic() + max(seconds - _WITHDRAWING_SECONDS, seconds / 2)
    # Whatever hangs: a name server, a proxy, or standard input itself.
    has_run = threading.Event()
    deadline = threading.Timer(seconds, _give_up, [has_run])
    deadline.daemon = True
    deadline.start()
    try:
        with stoppable(SIGTERM=KeyboardInterrupt(), SIGHUP=KeyboardInterrupt()):
            _answer(wait_until, has_run, **given)
    except NotRun as refusal:
        _block(str(refusal))
    except BaseException as error:
        is_ours = isinstance(error, AskonceError | OSError)
        cause = error if is_ours else f"It stopped with {type(error).__name__}."
        _block(f"Not run, since askonce could not approve it. {cause}")
    finally:
        deadline.cancel()


def _answer(
    wait_until: float,
    has_run: threading.Event,
    url: str | None,
    reviewer_keys: tuple[str, ...],
    **options: Any,
) -> None:
    event = hooks.read_event(sys.stdin.buffer.read())
    with Client(url, reviewer_keys=reviewer_keys or None) as client:
        gate = ToolGate(client, pause_after=0, **options)
        if event.hook_event_name == hooks.BEFORE:
            allowing = hooks.before(gate, event, wait_until)
            stop_if_told()
            click.echo(json.dumps(allowing))
            return
        has_run.set()
        try:
            hooks.after(gate, event)
        except (AskonceError, OSError) as error:  # The tool has run, and the model must not hear otherwise.
            tell(f"Warning: the call's outcome was not recorded. {error}")


def _block(reason: str) -> NoReturn:
    tell(reason)
    sys.exit(_BLOCK)


def _give_up(has_run: threading.Event) -> None:
    try:
        tell("askonce did not answer in time." + " The call ran, and is reported later." * has_run.is_set())
    finally:
        os._exit(0 if has_run.is_set() else _BLOCK)


def _settings(seconds: int, given: dict[str, Any]) -> dict[str, Any]:
    """`-P`, or a file in the agent's own folder could stand in for any module."""
    with Client(given["url"], reviewer_keys=given["reviewer_keys"] or None) as client:
        words = [sys.executable, "-P", "-m", "askonce", "hook", "--url", client.url]
        pinned = client.reviewer_keys.paths if client.reviewer_keys else []
    asking = [
        *(f"--reviewer-keys={os.path.abspath(path)}" for path in pinned),
        *(f"--editable={tool}.{name}" for tool, names in given["editable"].items() for name in names),
        *(f"--requested-by={email}" for email in given["requested_by"]),
        *["--allow-test"] * given["allow_test"],
    ]

    def entry(seconds: int, more: list[str], otherwise: int) -> list[dict[str, Any]]:
        command = f"{shlex.join([*words, '--timeout', f'{seconds}s', *more])} || exit {otherwise}"
        handler = {"type": "command", "command": command, "timeout": seconds + _HOSTS_MARGIN_SECONDS}
        return [{"matcher": "*", "hooks": [handler]}]

    report = entry(_REPORT_SECONDS, [], 1)
    return {
        "hooks": {hooks.BEFORE: entry(seconds, asking, _BLOCK), hooks.SUCCEEDED: report, hooks.FAILED: report}
    }
