"""The shell examples in the docs, the GitLab recipe and the GitHub Action."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import later
from tests.support.examples import ROOT, code_blocks
from tests.support.programs import eventually

WORKFLOW, GITLAB = map(yaml.safe_load, code_blocks("ci.md", "yaml"))
ACTION = yaml.safe_load((ROOT / "actions/gate/action.yml").read_text())


@pytest.fixture
def deploys(workplace):
    Path("deploy.sh").write_text("#!/bin/sh\necho deployed >> deploys\n")
    Path("deploy.sh").chmod(0o755)
    Path("deploys").touch()
    return lambda: Path("deploys").read_text().count("deployed")


def bash(script, **variables):
    return subprocess.run(["bash", "-ec", script], env=os.environ | variables, capture_output=True, text=True)


def test_the_examples_of_the_cli_page(box, deploys):
    Path("old.conf").write_text("workers 2\n")
    Path("new.conf").write_text("workers 4\n")
    box.reviewer.approves("Deploy")
    box.reviewer.approves("Rotate")
    box.reviewer.answers("eu", "region")
    done = bash("\n".join(code_blocks("cli.md", "sh")), MY_TOKEN=box.token)
    assert (done.returncode, deploys(), "Using eu" in done.stdout) == (0, 1, True), done.stderr
    _, _, rotate, change, drop = box.actions()
    assert (rotate.outcome.note, drop.resolution_reason) == ("All 12 hosts", "Still in use")
    assert "+workers 4" in change.context[1].content


def test_a_retried_gitlab_job_picks_up_the_decision(box, deploys):
    def job(job_id):
        return bash(
            *GITLAB["deploy"]["script"],
            CI_PROJECT_ID="5",
            CI_PIPELINE_ID="90",
            CI_JOB_NAME="deploy",
            CI_JOB_ID=job_id,
            CI_COMMIT_SHA="4f1c9a",
            CI_COMMIT_SHORT_SHA="4f1c",
            APPROVAL_TIMEOUT="0",
            CI_PIPELINE_URL="https://gitlab.example.com/shop/-/pipelines/90",
        ).returncode

    assert job("1") == 124
    box.reviewer.client.decide(*box.actions(), "approve")
    assert (job("2"), job("3"), deploys()) == (0, 0, 1)


@pytest.fixture
def step(box, tmp_path):
    """Starts the action's last step as a runner would, with the documented workflow's inputs."""
    (tmp_path / "askonce/bin").mkdir(parents=True)
    (tmp_path / "askonce/bin/python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    (tmp_path / "askonce/bin/python").chmod(0o755)

    def start(attempt=1, matrix=None, same_job=False, **changes):
        if not same_job:
            (tmp_path / "askonce-unnamed-gate").unlink(missing_ok=True)
        inputs = {name: spec.get("default", "") for name, spec in ACTION["inputs"].items()}
        given = WORKFLOW["jobs"]["deploy"]["steps"][-1]["with"] | {"url": box.url, "token": box.key} | changes
        assert set(given) <= set(inputs)
        Path("outputs").write_text("")
        github = {"REPOSITORY": "shop/api", "RUN_ID": "77", "RUN_ATTEMPT": str(attempt), "JOB": "deploy"}
        github |= {"SHA": "4f1c9a", "SERVER_URL": "https://github.example.com", "OUTPUT": "outputs"}
        github |= {"STEP_SUMMARY": "summary", "ACTION_PATH": str(ROOT / "actions/gate")}
        variables = {f"GITHUB_{name}": value for name, value in github.items()}
        variables |= {"RUNNER_TEMP": str(tmp_path), "ASKONCE_GATE_INPUTS": json.dumps(inputs | given)}
        variables |= {"ASKONCE_GATE_MATRIX": json.dumps(matrix)}
        assert set(ACTION["runs"]["steps"][-1]["env"]) == {name for name in variables if "ASKONCE" in name}
        script = ACTION["runs"]["steps"][-1]["run"]
        return subprocess.Popen(["bash", "-ec", script], env=os.environ | {"ASKONCE_KEY": ""} | variables)

    return start


def outputs():
    return dict(line.split("=", 1) for line in Path("outputs").read_text().splitlines())


def test_a_github_job_rerun_three_days_later_deploys_once(box, step, deploys):
    title = '--help "$(./deploy.sh)"?'
    assert step(1, title=title, timeout="0").wait() == 124
    (action,) = box.actions()
    assert outputs() == {"result": "still_open", "action-id": action.id, "review-url": action.review_url}
    assert (action.title.strip(), action.subject["commit"], deploys()) == (title, "4f1c9a", 0)
    box.reviewer.client.decide(action, "approve")
    box.advance_clock(3 * 86400)
    assert (step(2, title=title).wait(), outputs()["result"]) == (0, "done")
    assert (step(3, title=title).wait(), outputs()["result"]) == (0, "already_done")
    assert (deploys(), len(box.actions())) == (1, 1)


def test_matrix_legs_and_a_jobs_second_gate_are_not_taken_for_work_already_done(box, step, deploys):
    box.reviewer.approves()
    for attempt, region in [(1, "eu"), (1, "us"), (2, "eu")]:
        assert step(attempt, {"region": region}, **{"working-directory": "infra"}).wait() == 0
    assert [(a.subject["matrix"], a.subject["working-directory"]) for a in box.actions()] == [
        ('{"region": "eu"}', "infra"),
        ('{"region": "us"}', "infra"),
    ]
    assert (step(2, {"region": "eu"}, same_job=True, **{"working-directory": "infra"}).wait(), deploys()) == (
        125,
        2,
    )
    assert (step(2, {"region": "eu"}, same_job=True, name="second").wait(), deploys()) == (0, 3)


def test_a_later_server_deploys_unless_its_state_is_unknown(box, proxy, step, deploys):
    box.reviewer.approves()
    later.serve(proxy, later.UNKNOWN_STATES["status"])
    assert (step(url=proxy.url).wait(), outputs()["result"], deploys()) == (125, "not_understood", 0)
    later.serve(proxy, later.ADDITIONS)
    assert (step(url=proxy.url).wait(), outputs()["result"], deploys()) == (0, "done", 1)


def test_an_unset_secret_fails_the_step(box, step):
    assert (step(token="").wait(), box.actions()) == (125, [])


def test_cancelling_the_job_reaches_the_script(box, step, deploys):
    box.reviewer.approves()
    running = step(run="./deploy.sh\nexec sleep 60")
    eventually(deploys)
    running.terminate()
    assert (running.wait(), outputs()["result"]) == (143, "interrupted")
