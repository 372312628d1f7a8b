import asyncio
from contextlib import contextmanager

import pytest

from askonce import AsyncClient, Client
from tests.support.sandbox import QUICK, box, embedded, proxy  # noqa: F401


class Blocking:
    """An AsyncClient behind Client's interface, so that one test covers both."""

    def __init__(self, client, run):
        self._client, self._run = client, run

    def __getattr__(self, name):
        return lambda *args, **kwargs: self._run(getattr(self._client, name)(*args, **kwargs))

    @contextmanager
    def gate(self, *args, **kwargs):
        gate = self._client.gate(*args, **kwargs)
        approval = self._run(gate.__aenter__())
        try:
            yield approval
        except BaseException as error:
            self._run(gate.__aexit__(type(error), error, None))
            raise
        self._run(gate.__aexit__(None, None, None))


@pytest.fixture(params=["sync", "async"])
def client(request, box, proxy):  # noqa: F811
    """The Source's client, behind the lossy proxy."""
    if request.param == "sync":
        with Client(proxy.url, box.key, retry=QUICK) as client:
            yield client
    else:
        with asyncio.Runner() as runner:
            client = Blocking(AsyncClient(proxy.url, box.key, retry=QUICK), runner.run)
            yield client
            client.close()
