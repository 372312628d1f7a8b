import json
import subprocess
import sys

from tests.support.examples import ROOT


def test_an_interrupted_tool_runs_once_after_a_restart_with_the_approved_arguments(box, tmp_path):
    def process(*arguments):
        command = [sys.executable, ROOT / "examples/langgraph_refund.py", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    paused = process("ticket-7", "1841", "2500")
    (action,) = box.actions()
    assert paused == process("ticket-7") == f"paused: {action.review_url}"
    assert not (tmp_path / "refunds.jsonl").exists()

    box.reviewer.client.decide(action, "approve")
    assert process("ticket-7") == process("a-second-agent", "1841", "2500") == "refunded"
    assert "differs in its title and subject" in process("a-third-agent", "1841", "9900")
    (refund,) = map(json.loads, (tmp_path / "refunds.jsonl").read_text().splitlines())
    assert (refund["order"], refund["cents"], len(box.actions())) == (1841, 2500, 1)
