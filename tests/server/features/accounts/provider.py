"""npm's oidc-provider as a process, for askonce servers to trust."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from askonce.server.features.accounts.oidc import CALLBACK_PATH
from tests.support.browser import npm_package
from tests.support.programs import eventually, is_listening, require
from tests.support.server import http

VERSION = "8.8.1"


def settings(port, **others):
    return {
        "ASKONCE_OIDC_ISSUER": f"http://127.0.0.1:{port}/",
        "ASKONCE_OIDC_CLIENT_ID": "askonce",
        "ASKONCE_OIDC_CLIENT_SECRET": "provider-secret",
        "ASKONCE_OIDC_NAME": "Example ID",
        **others,
    }


def control(port, **asked):
    """Gives how often each subject's token has been refreshed."""
    return http().post(f"http://127.0.0.1:{port}/control", json=asked).json()


@contextmanager
def running(port, *servers):
    command = [require("node", "nodejs"), Path(__file__).with_suffix(".mjs")]
    command += [npm_package("oidc-provider", VERSION), str(port)]
    with subprocess.Popen([*command, *(server.url + CALLBACK_PATH for server in servers)]) as process:
        try:
            assert eventually(lambda: is_listening(port) or process.poll() is not None)
            assert process.poll() is None
            yield
        finally:
            process.terminate()
