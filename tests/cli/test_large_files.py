"""A file too large for a request is attached, and is still exactly what runs."""

from pathlib import Path

from tests.support.attachments import download, plan
from tests.support.server import Caller

PLAN = plan(20_000)


def test_a_plan_of_20000_resources_is_attached_and_applied(box, cli):
    box.reviewer.approves()
    result = cli("gate", "Apply?", "--key", "k", "--file", "-", "--", "sh", "-c", "cat > applied", input=PLAN)
    assert (result.exit_code, Path("applied").read_bytes()) == (0, PLAN), result.output
    [action] = box.actions()
    assert (
        download(Caller(box.url, box.key), {"id": action.id}, {"digest": action.context[0].digest}).content
        == PLAN
    )
    assert f"{len(PLAN):,} bytes" in cli("get", action.id).output


def test_a_file_over_32_mib_asks_nobody_and_suggests_pinning(box, cli):
    Path("plan.txt").write_bytes(b"x" * (32 * 2**20 + 1))
    result = cli("gate", "Apply?", "--key", "k", "--file", "plan.txt", "--", "true")
    assert (result.exit_code, "--pin" in result.stderr, box.actions()) == (125, True, [])
