"""A short seeded run of the fault harness, and the proof that its checker notices broken servers."""

import pytest

from askonce.server.embedded import EmbeddedServer
from chaos import checker, gate_checker, gates, run
from chaos.broken import BREAKAGES, GATE_BREAKAGES
from chaos.faults import Faults
from chaos.history import Call, History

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


@pytest.mark.parametrize("name", BREAKAGES)
def test_the_checker_catches_a_broken_server(name, tmp_path):
    breakage, promise = BREAKAGES[name]
    database_url = f"sqlite:///{tmp_path}/askonce.db"
    with EmbeddedServer(tmp_path, run.variables(database_url)) as server:
        source, people = run.accounts(server)
        with breakage():
            plan = run.Plan(operations=1000, kills=0, clients=4, with_gates=False)
            result = run.exercise(plan, server.url, database_url, source, people, Faults([], None, 1, 0))
    assert result.violations[promise]


@pytest.mark.parametrize("name", GATE_BREAKAGES)
def test_the_checker_catches_a_server_that_breaks_gates(name, tmp_path):
    (breakage, promise), history = GATE_BREAKAGES[name], History()
    with EmbeddedServer(tmp_path) as server, breakage():
        source, [person, *_] = run.accounts(server)
        with gates.pipelines(history, (server.url, server.url), source.secret, person.secret, seed=1):
            pass
    found = gate_checker.check(history.builds)[promise]
    assert [violation for violation in found if " ever " not in violation]


def test_the_checker_excuses_neither_refusing_everything_nor_a_refusal_that_took_effect():
    history = History([Call("decision", "key", {}, {"id": "act_1"}, status=409)])
    actions = {"act_1": {"id": "act_1", "closing": {"reason": "key"}}}
    found = set(checker.no_answer_that_a_fault_does_not_excuse(history, actions))
    assert {"act_1 shows a decision that was refused", "no execution was ever acknowledged"} <= found
