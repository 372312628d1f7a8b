"""What the pipelines and the watched jobs share: a thread for each story, and a caller that insists."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2

from tests.support.server import Caller

GIVE_UP_SECONDS = 120
_LOSSY_SHARE = 0.1


@contextmanager
def telling(history, stories, *, refusals, pause_seconds):
    """Tell each of the named `stories` again and again until this is left, and at least once."""
    stopping = threading.Event()

    def tell(name, story):
        while True:
            try:
                story()
            except refusals as refusal:
                history.surprises.append(f"in {name}: {refusal}")
            if stopping.wait(pause_seconds):
                return

    with ThreadPoolExecutor(len(stories)) as pool:
        tellers = [pool.submit(tell, name, story) for name, story in stories.items()]
        try:
            yield
        finally:
            stopping.set()
    for teller in tellers:
        teller.result()


class Insistent(Caller):
    """Sends a request again until its answer is something other than "try again"."""

    def __init__(self, history, urls, secret, dice):
        super().__init__(urls[0], secret)
        self._retries, self._urls, self._dice = history.retries, urls, dice

    def once(self):
        """A caller that tries once, now and then through the proxy that loses answers."""
        return Caller(self._urls[self._dice.random() < _LOSSY_SHARE], self.secret)

    def request(self, *arguments, **named):
        give_up_at = time.monotonic() + GIVE_UP_SECONDS
        while time.monotonic() < give_up_at:
            try:
                answer = self.once().request(*arguments, timeout=15, **named)
            except httpx2.TransportError as error:
                self._retries[type(error).__name__] += 1
            else:
                # MCP says so within a 200.
                if answer.status_code not in (502, 503, 504) and '"UNAVAILABLE"' not in answer.text:
                    return answer
                self._retries[max(answer.status_code, 502)] += 1
            time.sleep(0.1)
        raise TimeoutError(f"{arguments[0]} {arguments[1][:30]} got no answer in {GIVE_UP_SECONDS} s")
