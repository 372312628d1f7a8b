"""`@idempotent`: the layer for queue consumers, jobs and agent tools."""

import asyncio
import inspect
import math
import time
from collections.abc import Callable, Collection
from functools import wraps
from typing import Any, TypeVar, cast

from askonce.callables import has_a_namesake
from askonce.idempotency.functions.calls import Call, FromArguments, Function
from askonce.idempotency.rules.failures import Failures
from askonce.idempotency.rules.keys import DEFAULT_TTL_SECONDS
from askonce.idempotency.runs.run import active
from askonce.idempotency.runs.settings import DEFAULT_MAX_RESULT_BYTES, Event, Secret, Settings
from askonce.idempotency.stores import Store, scheme_of
from askonce.protocol.durations import Duration, in_seconds

F = TypeVar("F", bound=Callable[..., Any])


def idempotent(
    *,
    store: str | Store,
    key: FromArguments,
    scope: FromArguments | None = None,
    ignore: Collection[str] = (),
    name: str | None = None,
    lease: Duration = 30,
    ttl: Duration = DEFAULT_TTL_SECONDS,
    wait: Duration = math.inf,
    release_on: Failures = (),
    rerun_if_abandoned: bool = False,
    transactional: bool = False,
    secret: Secret = None,
    max_result_bytes: int = DEFAULT_MAX_RESULT_BYTES,
    on_outcome: Callable[[Event], object] | None = None,
) -> Callable[[F], F]:
    """Run a function once for each key. A later call with the same arguments returns the first result.

    Keys belong to the function, known by `name` (its module and name by default), and within it to `scope`.
    All arguments but those in `ignore` must be the same on a retry. A call whose key is in progress waits
    until the first run has ended, or has died and lost its lease, or for `wait` seconds at most.
    """
    settings = Settings(
        store, lease=lease, ttl=ttl, release_on=release_on, secret=secret, on_outcome=on_outcome
    )
    wait = in_seconds(wait)
    if not (isinstance(wait, int | float) and wait >= 0):
        raise ValueError(f"wait is a number of seconds or a timedelta, 0 or more; got {wait!r}.")
    if transactional and scheme_of(store) != "django":  # Django may not be set up yet.
        settings.client().require_transactions()

    def decorate(function: F) -> F:
        target = Function(function, name, key, scope, ignore, wait, max_result_bytes)
        if not name and has_a_namesake(function, (store, settings.namespace)):
            raise TypeError(
                f"Two different wrappers of {target.name} would share its keys and results. "
                "Pass a name= that tells them apart."
            )

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            run = Call(settings, target, rerun_if_abandoned, transactional, args, kwargs)
            while pause := run.pause_after(answer := run.send()):
                time.sleep(pause)
            if answer is not None:
                return run.replay(answer)
            token = active.set(run)
            try:
                result = function(*args, **kwargs)
                if inspect.iscoroutine(result):
                    result.close()
                    run.nothing_happened = True
                    raise TypeError(f"{target.name} returned a coroutine: declare it with async def.")
            except BaseException as error:
                run.raised(error)
                raise
            finally:
                active.reset(token)
            run.succeed(run.encode(result))
            run.finish()
            run.raise_mistake()
            return result

        @wraps(function)
        async def acall(*args: Any, **kwargs: Any) -> Any:
            run = Call(settings, target, rerun_if_abandoned, transactional, args, kwargs)
            while pause := run.pause_after(answer := await run.asend()):  # noqa: ASYNC110 (another process ends it)
                await asyncio.sleep(pause)
            if answer is not None:
                return run.replay(answer)
            token = active.set(run)
            try:
                result = await function(*args, **kwargs)
            except BaseException as error:
                await run.araised(error)
                raise
            finally:
                active.reset(token)
            run.succeed(run.encode(result))
            await run.afinish()
            run.raise_mistake()
            return result

        return cast(F, acall if inspect.iscoroutinefunction(function) else call)

    return decorate
