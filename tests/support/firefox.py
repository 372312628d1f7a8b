"""Debian's Firefox, kept to loopback and driven over WebDriver BiDi. Playwright needs a newer one."""

import json
import subprocess
from contextlib import contextmanager, suppress
from itertools import count

from websockets.sync.client import connect

from tests.support.programs import eventually, free_port, is_listening, require

# All but loopback goes to a proxy, which is a closed port.
_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 1,
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    **{f"network.proxy.{scheme}": "127.0.0.1" for scheme in ("http", "ssl")},
    **{f"network.proxy.{scheme}_port": 9 for scheme in ("http", "ssl")},
}
_IS_READY = """selector => {
    const it = document.readyState === "complete" && document.querySelector(selector);
    if (!it || getComputedStyle(it).pointerEvents === "none") return null;
    it.scrollIntoView({block: "center"});
    const box = it.getBoundingClientRect();
    return {x: Math.round(box.x + box.width / 2), y: Math.round(box.y + box.height / 2)};
}"""


class BidiError(Exception):
    pass


class Tab:
    def __init__(self, socket, width):
        self._socket, self._ids = socket, count()
        self._send("session.new", capabilities={})
        self._context = self._send("browsingContext.create", type="tab")["context"]
        self._here("browsingContext.setViewport", viewport={"width": width, "height": 640})

    def goto(self, url):
        self._here("browsingContext.navigate", url=url, wait="complete")

    def reload(self):
        self._here("browsingContext.reload", wait="complete")

    def evaluate(self, function, argument=None):
        call = f"JSON.stringify(({function})({json.dumps(argument)}) ?? null)"
        target = {"context": self._context}
        answer = self._send("script.evaluate", expression=call, target=target, awaitPromise=False)
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def wait_for(self, words):
        self._until("words => document.body?.innerText.includes(words)", words)

    def click(self, selector, times=1):
        press = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", [{"type": "pointerMove", **self._until(_IS_READY, selector)}, *press * times])

    def type(self, selector, text):
        """Key by key, over what the field holds."""
        self.click(selector)
        self.evaluate("() => document.activeElement.select()")
        self._act("key", [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")])

    def _until(self, function, argument):
        def result():
            with suppress(BidiError):  # A page may be left while it is asked.
                return self.evaluate(function, argument)

        return eventually(result)

    def _act(self, device, actions):
        self._here("input.performActions", actions=[{"type": device, "id": device, "actions": actions}])

    def _here(self, method, **parameters):
        return self._send(method, context=self._context, **parameters)

    def _send(self, method, **parameters):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": parameters}))
        answer = json.loads(self._socket.recv(60))
        if answer["type"] == "error":
            raise BidiError(answer["message"])
        return answer["result"]


@contextmanager
def firefox_tab(profile, *, language, width):
    preferences = _PREFERENCES | {"intl.accept_languages": language}
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in preferences.items())
    (profile / "user.js").write_text("\n".join(lines))
    port, program = free_port(), require("firefox-esr", "firefox-esr")
    command = [program, "--headless", "--no-remote", "--profile", profile, f"--remote-debugging-port={port}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: is_listening(port))
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None) as socket:
                yield Tab(socket, width)
        finally:
            process.terminate()
