"""A short seeded run of the fault harness."""

import pytest

from chaos import run

# A killed server's deliveries are taken over when its hold on them ends, which is 30 idle seconds.
SHORT_HOLD = """
from askonce.cli import main
from askonce.server.outbox import courier
courier.LEASE_SECONDS = 3
main()
"""


@pytest.mark.timeout(400)
@pytest.mark.parametrize("engine", ["postgresql", "sqlite"])
def test_nothing_is_lost_or_done_twice_under_faults(engine, request, tmp_path):
    postgres = request.getfixturevalue("own_postgres") if engine == "postgresql" else None
    plan = run.Plan(operations=800, kills=2, longest_freeze_seconds=3, program=("-c", SHORT_HOLD))
    result = run.run(plan, tmp_path, postgres)

    assert {promise.__name__: found for promise, found in result.violations.items() if found} == {}
    assert {"kill -9", "SIGSTOP", "answer lost after commit"} <= result.faults.keys()
    assert ("PostgreSQL crash" in result.faults) == (engine == "postgresql")
    assert result.history.webhooks
    assert any(action.get("occurrence_count", 1) > 1 for action in result.actions.values())
