"""A short seeded run of the fault harness, and the proof that its checker notices broken servers."""

import pytest

from askonce.server.embedded import EmbeddedServer
from chaos import run
from chaos.broken import BREAKAGES
from chaos.faults import Faults


@pytest.mark.timeout(400)
@pytest.mark.parametrize("engine", ["postgresql", "sqlite"])
def test_nothing_is_lost_or_done_twice_under_faults(engine, request, tmp_path):
    postgres = request.getfixturevalue("own_postgres") if engine == "postgresql" else None
    result = run.run(run.Plan(operations=800, kills=2, longest_freeze_seconds=3), tmp_path, postgres)

    assert {promise.__name__: found for promise, found in result.violations.items() if found} == {}
    assert {"kill -9", "SIGSTOP", "answer lost after commit"} <= result.faults.keys()
    assert ("PostgreSQL crash" in result.faults) == (engine == "postgresql")
    assert all(map(result.history.acknowledged, ["create", "decision", "execution", "outcome"]))
    assert result.history.webhooks
    assert any(action.get("occurrence_count", 1) > 1 for action in result.actions.values())


@pytest.mark.parametrize("name", BREAKAGES)
def test_the_checker_catches_a_broken_server(name, tmp_path):
    breakage, promise = BREAKAGES[name]
    database_url = f"sqlite:///{tmp_path}/askonce.db"
    with EmbeddedServer(tmp_path, run.variables(database_url)) as server:
        source, people = run.accounts(server)
        with breakage():
            plan = run.Plan(operations=1000, kills=0, clients=4)
            result = run.exercise(plan, server.url, database_url, source, people, Faults([], None, 1, 0))
    assert result.violations[promise]
