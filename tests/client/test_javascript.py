import json
import os
import subprocess
from collections import Counter, defaultdict

import pytest

from askonce import AlreadyDone
from tests.support import later
from tests.support.examples import ROOT, code_blocks
from tests.support.lossy_proxy import Fault
from tests.support.programs import require


def node(*arguments, **variables):
    command = [require("node", "nodejs"), *arguments]
    done = subprocess.run(
        command, cwd=ROOT / "clients/js", env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_javascript_client(box, proxy):
    faults = defaultdict(lambda: iter([Fault.DROP_RESPONSE, Fault.CUT_RESPONSE, Fault.BAD_GATEWAY]))
    proxy.choose = lambda request: next(faults[request.path, request.body], None)
    box.reviewer.approves("Approve")
    box.reviewer.rejects("Reject")
    variables = {"LOSSY_URL": proxy.url, "REVIEWER": box.reviewer.email}
    assert "# pass 8\n" in node("--test", "--test-reporter=tap", "test/client.test.js", **variables)
    assert set(Counter(action.title for action in box.actions()).values()) == {1}
    assert box.client.create("Once?", idempotency_key="clé-鍵").idempotent_replay


def test_a_gate_gets_the_amended_subject_and_claims_a_standing_approval_in_asking(box, proxy):
    script = """
        import { Client } from "askonce";
        const input = { title: "Refund?", subject: { cents: 2500 }, editable: ["cents"] };
        for (const key of ["standing", "awaited"]) {
            await new Client().gate(input, key, ({ subject }) => console.log(subject.cents));
        }
    """

    def amend(action):
        box.reviewer.client.decide(action, "approve", amend={"cents": 900})

    amend(box.client.request("Refund?", key="standing", subject={"cents": 2500}, editable=["cents"]).action)
    box.reviewer.answers(amend)
    assert node("--input-type=module", "--eval", script, ASKONCE_URL=proxy.url).split() == ["900", "900"]
    paths = [request.path.rpartition("/")[2] for request in proxy.requests("POST")]
    assert paths == ["gates", "outcome", "gates", "execution", "outcome"]


@pytest.fixture
def ask(box, proxy):
    """Runs `ask` behind the proxy. Gives its answer, or the name of its error."""
    script = """
        import { Client } from "askonce";
        const maxSeconds = Number(process.env.MAX_SECONDS);
        const client = new Client({ retry: { firstPause: 0.005, maxPause: 0.02, maxSeconds } });
        const asked = client.ask({ title: "Ship?" });
        console.log(await asked.then((action) => action.response.value, (error) => error.name));
    """
    box.reviewer.approves()

    def ask(max_seconds=0.3):
        variables = {"ASKONCE_URL": proxy.url, "MAX_SECONDS": str(max_seconds)}
        return node("--input-type=module", "--eval", script, **variables).strip()

    return ask


def test_a_later_servers_additions_are_passed_over(ask, proxy):
    later.serve(proxy, later.ADDITIONS)
    assert ask() == "approve"


@pytest.mark.parametrize("changes", [later.UNKNOWN_STATE, later.NO_VERDICT])
def test_an_unknown_state_is_no_approval(ask, proxy, changes):
    later.serve(proxy, changes)
    assert ask() == "NotUnderstood"


@pytest.mark.parametrize(("status", "body"), later.UNREADABLE)
def test_a_wait_ends_on_an_answer_that_it_cannot_read(ask, proxy, status, body):
    later.answer_polls(proxy, status, body)
    assert ask() == "Unreadable"


@pytest.mark.parametrize(("status", "body", "times", "max_seconds"), later.PASSING)
def test_a_wait_rides_out_a_restart(ask, proxy, status, body, times, max_seconds):
    later.answer_polls(proxy, status, body, times)
    assert ask(max_seconds) == "approve"


def test_the_javascript_gate(box, proxy):
    faults = defaultdict(lambda: iter([Fault.DROP_RESPONSE, Fault.CUT_RESPONSE, Fault.BAD_GATEWAY]))
    proxy.choose = lambda request: next(faults[request.path, request.body], None)
    box.reviewer.approves("Approve")
    box.reviewer.rejects("Reject")
    variables = {"LOSSY_URL": proxy.url, "TEST_KEY": box.test_key}
    assert "# pass 11\n" in node("--expose-gc", "--test-reporter=tap", "test/gate.test.js", **variables)
    with pytest.raises(AlreadyDone), box.client.gate("Approve once?", key="once", subject={"build": 42}):
        pass


def test_a_gate_does_not_run_on_an_unknown_state(box, proxy):
    later.serve(proxy, later.UNKNOWN_STATE)
    script = """
        import { Client } from "askonce";
        const gated = new Client().gate({ title: "Ship?" }, "k", () => "ran");
        console.log(await gated.catch((error) => error.name));
    """
    assert node("--input-type=module", "--eval", script, ASKONCE_URL=proxy.url) == "NotUnderstood\n"


def test_the_package_holds_every_module():
    folder = ROOT / "clients/js"
    packed = json.loads((folder / "package.json").read_text())["files"]
    assert {path.name for path in folder.glob("*.js")} <= set(packed)


def test_the_documented_example(box):
    box.reviewer.approves()
    (example,) = code_blocks("javascript.md", "js")
    assert "publishing 2.4.0" in node("--input-type=module", "--eval", example)
    assert "publishing" not in node("--input-type=module", "--eval", example)
    assert [action.outcome.status for action in box.actions()] == ["success"]
