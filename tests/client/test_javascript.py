import os
import subprocess
from collections import Counter, defaultdict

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


def test_the_documented_example(box):
    box.reviewer.approves()
    (example,) = code_blocks("javascript.md", "js")
    assert "publishing 2.4.0" in node("--input-type=module", "--eval", example)
    assert "publishing" not in node("--input-type=module", "--eval", example)
    assert [action.outcome.status for action in box.actions()] == ["success"]
