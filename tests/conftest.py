import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.pgbouncer import PgBouncer
from tests.support.postgres import Postgres

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# These start first, or one worker would still be at them long after the others are done.
LONGEST = ("tests/test_install.py", "tests/ops/", "tests/server/features/inbox/browser/")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """More than there are cores, because many tests wait: for a lease, a retry or another process."""
    return min(os.cpu_count() + 2, 8)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports every framework, and makes a million objects that live until the end."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(LONGEST))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With NO_SKIPS set, as in CI, a missing program fails the run instead of shrinking it."""
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped, which NO_SKIPS forbids: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with PgBouncer(postgres, sessions=4) as pooler:
        yield pooler


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def new_database_url(request, tmp_path_factory):
    """Makes empty databases. A test that uses it runs once on each engine."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('sqlite')}/test.db"


@pytest.fixture
def database_url(new_database_url):
    return new_database_url()
