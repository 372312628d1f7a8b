"""The fault harness's checker notices broken servers."""

import pytest

from askonce.server.embedded import EmbeddedServer
from chaos import checker, gate_checker, gates, run
from chaos.broken import BREAKAGES, GATE_BREAKAGES
from chaos.faults import Faults
from chaos.history import Call, History


@pytest.mark.parametrize("name", BREAKAGES)
def test_the_checker_catches_a_broken_server(name, tmp_path):
    breakage, promise = BREAKAGES[name]

    def is_caught_within(operations):
        folder = tmp_path / str(operations)
        database_url = f"sqlite:///{folder}/askonce.db"
        with EmbeddedServer(folder, run.variables(database_url)) as server:
            source, people = run.accounts(server)
            with breakage():
                plan = run.Plan(operations, kills=0, clients=4, with_gates=False)
                result = run.exercise(plan, server.url, database_url, source, people, Faults([], None, 1, 0))
        return result.violations[promise]

    # The rarest violation shows only a handful of times in 500 operations.
    assert is_caught_within(150) or is_caught_within(1000)


@pytest.mark.parametrize("name", GATE_BREAKAGES)
def test_the_checker_catches_a_server_that_breaks_gates(name, tmp_path):
    breakage, promise = GATE_BREAKAGES[name]

    def is_caught(seed):
        history = History()
        with gates.pipelines(history, (server.url, server.url), source.secret, person.secret, seed=seed):
            pass
        return any(" ever " not in violation for violation in gate_checker.check(history.builds)[promise])

    with EmbeddedServer(tmp_path) as server, breakage():
        source, [person, *_] = run.accounts(server)
        # On a busy machine, workers that are meant to race may come one after the other.
        assert any(map(is_caught, range(1, 6)))


def test_the_checker_excuses_neither_refusing_everything_nor_a_refusal_that_took_effect():
    history = History([Call("decision", "key", {}, {"id": "act_1"}, status=409)])
    actions = {"act_1": {"id": "act_1", "closing": {"reason": "key"}}}
    found = set(checker.no_answer_that_a_fault_does_not_excuse(history, actions))
    assert {"act_1 shows a decision that was refused", "no execution was ever acknowledged"} <= found
