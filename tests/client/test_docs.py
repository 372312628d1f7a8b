import subprocess
import sys
from unittest.mock import Mock

import pytest

from tests.support.examples import code_blocks
from tests.support.lossy_proxy import Fault

GATE, DECORATOR, REQUEST, ASK, RECEIPT, FIXTURE = code_blocks("sdk.md", "python")


@pytest.mark.parametrize(("example", "times"), [(GATE, 2), (DECORATOR, 1)], ids=["with", "decorator"])
def test_the_gates_refund_once(box, example, times):
    box.reviewer.approves()
    payments = Mock()
    for _ in range(times):
        exec(example, {"payments": payments})
    assert [(call.kwargs["order"], call.kwargs["cents"]) for call in payments.refund.mock_calls] == [
        (1841, 2500)
    ]


def test_a_request_is_what_the_gate_picks_up(box, capsys):
    exec(REQUEST, {})
    assert capsys.readouterr().out.endswith("\npending\n")
    box.reviewer.client.decide(*box.actions(), "approve")
    exec(GATE, {"payments": Mock()})
    assert [action.state for action in box.actions()] == ["done"]


def test_asking_and_verifying(box, capsys):
    box.reviewer.approves("Deploy")
    box.reviewer.answers("eu", "region")
    exec(ASK, {})
    exec(RECEIPT, {})
    assert capsys.readouterr().out.splitlines() == ["eu", box.reviewer.email]


def test_the_fixture_works_in_a_users_project_and_reports_a_bad_script(tmp_path):
    bad_script = "\n\ndef test_bad(askonce):\n    askonce.reviewer.answers('maybe')\n    deploy(1)\n"
    (tmp_path / "test_deploy.py").write_text(FIXTURE + bad_script)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--disable-plugin-autoload",
        "-p",
        "askonce.testing",
        "--tb=line",
    ]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in report
    assert "The scripted reviewer could not answer" in report


def test_the_retry_examples(proxy, capsys):
    proxy.inject(Fault.DROP_RESPONSE)
    for example in code_blocks("retries.md", "python"):
        exec(example.replace("http://127.0.0.1:8000", proxy.url), {})
    first, again, named = (request.headers["Idempotency-Key"] for request in proxy.seen)
    assert (again, named) == (first, "refund-1841")
    assert first in capsys.readouterr().out
