"""The clients of 0.1.0, which read strictly, against today's server."""

import subprocess

from tests.support import released
from tests.support.sandbox import box, embedded  # noqa: F401


def test_its_gate_runs_once_and_its_commands_read_the_result(box, tmp_path):  # noqa: F811
    def askonce(*arguments):
        done = subprocess.run([*released.askonce(), *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    box.reviewer.approves()
    gate = [
        "gate",
        "Ship?",
        "--key",
        "ship",
        "--fact",
        "build=42",
        "--timeout",
        "30",
        "--",
        "echo",
        "shipped",
    ]
    assert [askonce(*gate), askonce(*gate)] == ["shipped\n", ""]
    [action] = box.actions()
    assert "action.outcome_recorded" in askonce("get", action.id, "--events")
