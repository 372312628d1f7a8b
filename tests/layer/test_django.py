"""Runs the checks of `django_site`, whose settings are global, in processes of their own."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from askonce.idempotency.stores import open_store

SITE = "tests.layer.django_site"
CHECKS = re.findall(
    r"def (test_\w+)", Path(__file__).with_name("django_site").joinpath("checks.py").read_text()
)
LIVE = f"""
import django, unittest
from django.core.management import call_command
django.setup()
call_command("migrate", verbosity=0)
unittest.main("{SITE}.checks", "Live", verbosity=2)
"""


def python(url, *arguments, **environment):
    parts = urlsplit(url)
    database = {"ENGINE": f"django.db.backends.{parts.scheme}", "NAME": parts.path[1:]}
    if parts.hostname:
        database |= {"HOST": parts.hostname, "PORT": parts.port, "USER": parts.username}
        database["OPTIONS"] = {"sslmode": "disable", "server_side_binding": False}
    else:
        database["ENGINE"] += "3"
    environment |= {"DJANGO_SETTINGS_MODULE": f"{SITE}.settings", "SITE_DATABASE": json.dumps(database)}
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


def stored(url):
    with closing(open_store(url)) as store:
        return len(list(store.scan()))


@pytest.fixture(scope="module")
def live(new_database_url):
    url = new_database_url()
    return url, python(url, "-c", LIVE).stderr


@pytest.mark.parametrize("check", CHECKS)
def test_the_site_on_its_own_database(live, check):
    _, report = live
    assert (f"{check} (" in report, "\nRan " in report) == (True, True), report
    assert not (failure := re.search(rf"^(FAIL|ERROR): {check} .*?(?=^====|^Ran )", report, re.M | re.S)), (
        failure[0]
    )


def test_with_no_settings_keys_are_in_the_default_database(live):
    assert stored(live[0]) > 5


def test_the_sites_own_tests_use_the_test_database_and_can_be_run_again(database_url):
    labels = [f"{SITE}.checks.{name}" for name in ("InTestCase", "InTransactionTestCase")]
    for store, flags in (("", ["--keepdb"]), (database_url, ["--noinput"])):
        run = python(database_url, "-m", "django", "test", *labels, *flags, SITE_STORE=store)
        assert run.returncode == 0, run.stderr
        assert f"Ran {2 * len(CHECKS) - 3} tests" in run.stderr
    assert stored(database_url) == 0
