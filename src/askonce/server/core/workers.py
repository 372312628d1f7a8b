"""Background work. Every server runs every worker; the database keeps them from doing anything twice."""

import logging
from collections.abc import Awaitable, Callable

from askonce.db import UnavailableError
from askonce.server.core.service import Service

#: Does a bounded amount of work, and returns the seconds until there may be more.
Step = Callable[[Service], Awaitable[float]]

_RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


async def keep_running(step: Step, service: Service, topic: str = "") -> None:
    """A signal on `topic` cuts the pause short."""
    with service.signals.subscribe(topic) as subscription:
        while not service.signals.draining:
            pause = _RETRY_SECONDS
            try:
                pause = await step(service)
            except UnavailableError as error:
                log.warning("A worker is waiting for the database: %s", error)
            except Exception:
                log.exception("A worker failed, and will try again")
            await subscription.wait(pause)
