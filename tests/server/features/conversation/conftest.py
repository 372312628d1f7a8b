from tests.server.outbox.conftest import admin, mail, receiver, variables  # noqa: F401
