"""The shell examples in the docs, the GitLab recipe and the GitHub Action."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import later
from tests.support.examples import ROOT, code_blocks
from tests.support.programs import eventually

WORKFLOW, GITLAB, GITLAB_PLAN, GITHUB_PLAN = map(yaml.safe_load, code_blocks("ci.md", "yaml"))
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
    Path("modules").mkdir()
    box.reviewer.approves("Deploy")
    box.reviewer.approves("Rotate")
    box.reviewer.answers("eu", "region")
    done = bash("\n".join(code_blocks("cli.md", "sh")), MY_TOKEN=box.token)
    assert (done.returncode, deploys(), "Using eu" in done.stdout) == (0, 2, True), done.stderr
    _, _, _, rotate, change, drop = box.actions()
    assert (rotate.outcome.note, drop.resolution_reason) == ("All 12 hosts", "Still in use")
    assert "+workers 4" in change.context[1].content


def gitlab_job(*script, pipeline=90):
    return bash(
        "\n".join(script),
        CI_PROJECT_ID="5",
        CI_PIPELINE_ID=str(pipeline),
        CI_JOB_NAME="deploy",
        CI_COMMIT_SHA="4f1c9a",
        CI_COMMIT_SHORT_SHA="4f1c",
        APPROVAL_TIMEOUT="0",
        CI_PIPELINE_URL=f"https://gitlab.example.com/shop/-/pipelines/{pipeline}",
    ).returncode


def test_a_retried_gitlab_job_picks_up_the_decision_and_an_older_pipeline_does_not_deploy(box, deploys):
    script = GITLAB["deploy"]["script"]
    assert gitlab_job(*script) == 124
    box.reviewer.client.decide(*box.actions(), "approve")
    assert (gitlab_job(*script), gitlab_job(*script, pipeline=89), deploys()) == (0, 122, 1)


def test_the_image_runs_askonce_or_a_runners_shell():
    (entrypoint,) = map(json.loads, re.findall(r"(?m)^ENTRYPOINT (.*)", (ROOT / "Dockerfile").read_text()))
    assert subprocess.check_output([*entrypoint, "--version"], text=True).startswith("askonce")
    assert subprocess.check_output([*entrypoint, "sh", "-c", "exec sh"], input=b"echo job") == b"job\n"


@pytest.fixture
def terraform(workplace, tmp_path, monkeypatch):
    """A stand-in whose every plan is different. Gives what has been applied."""
    Path("bin").mkdir()
    Path("bin/terraform").write_text(
        f"""#!/bin/sh
        case $1 in
            plan) head -c 64 /dev/urandom > tfplan;;
            show) echo "Plan: 1 to add";;
            apply) cat tfplan >> {tmp_path}/applied;;
        esac"""
    )
    Path("bin/terraform").chmod(0o755)
    Path("applied").touch()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    return (tmp_path / "applied").read_bytes


def test_gitlab_applies_exactly_the_approved_plan_on_another_runner(box, terraform, tmp_path, monkeypatch):
    def job(name):
        return gitlab_job(*GITLAB_PLAN["default"]["before_script"], *GITLAB_PLAN[name]["script"])

    for checkout in (".", "elsewhere"):
        Path(checkout, ".git").mkdir(parents=True)
    assert job("plan") == 0
    for artifact in GITLAB_PLAN["plan"]["artifacts"]["paths"]:
        shutil.copy(artifact, "elsewhere")
    assert job("plan") == 125
    box.reviewer.client.decide(*box.actions(), "approve")
    assert (job("apply"), terraform()) == (125, b"")
    monkeypatch.chdir("elsewhere")
    assert (job("apply"), terraform()) == (0, Path("tfplan").read_bytes())


@pytest.fixture
def step(box, tmp_path):
    """Starts the action's last step as a runner would, by default with the first workflow's inputs."""
    (tmp_path / "askonce/bin").mkdir(parents=True)
    (tmp_path / "askonce/bin/python").write_text(
        f'#!/bin/sh\necho "$LD_LIBRARY_PATH" > libraries\nexec "{sys.executable}" "$@"\n'
    )
    (tmp_path / "askonce/bin/python").chmod(0o755)

    def start(attempt=1, matrix=None, same_job=False, job=WORKFLOW["jobs"]["deploy"], file="ci", **changes):
        if not same_job:
            (tmp_path / "askonce-unnamed-gate").unlink(missing_ok=True)
        inputs = {name: spec.get("default", "") for name, spec in ACTION["inputs"].items()}
        given = job["steps"][-1]["with"] | {"url": box.url, "token": box.key} | changes
        assert set(given) <= set(inputs)
        inputs |= {name: one if isinstance(one, str) else json.dumps(one) for name, one in given.items()}
        Path("outputs").write_text("")
        github = {"REPOSITORY": "shop/api", "RUN_ID": "77", "RUN_ATTEMPT": str(attempt), "JOB": "deploy"}
        github |= {"SHA": "4f1c9a", "SERVER_URL": "https://github.example.com", "OUTPUT": "outputs"}
        github |= {"STEP_SUMMARY": "summary", "ACTION_PATH": str(ROOT / "actions/gate")}
        github |= {"WORKFLOW_REF": "shop/api/.github/workflows/ci.yml@refs/heads/main"}
        ours = {"INPUTS": json.dumps(inputs), "MATRIX": json.dumps(matrix), "PYTHON": "/__t/3.12/bin/python"}
        ours |= {"WORKFLOW": file and f"shop/api/.github/workflows/{file}.yml@refs/heads/main"}
        variables = {f"ASKONCE_GATE_{name}": value for name, value in ours.items()}
        assert set(ACTION["runs"]["steps"][-1]["env"]) == set(variables)
        variables |= {f"GITHUB_{name}": value for name, value in github.items()}
        variables |= {"RUNNER_TEMP": str(tmp_path), "ASKONCE_KEY": ""}
        return subprocess.Popen(
            ["bash", "-ec", ACTION["runs"]["steps"][-1]["run"]], env=os.environ | variables
        )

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


def test_matrix_legs_that_share_a_dedupe_key_are_refused_with_the_fix(box, step, capfd):
    assert [step(1, {"region": region}, timeout="0").wait() for region in ("eu", "us")] == [124, 125]
    assert ("a dedupe key of its own" in capfd.readouterr().err, box.actions()[0].state) == (True, "pending")


def test_calls_of_a_reusable_workflow_must_be_told_apart(box, step, deploys, capfd):
    box.reviewer.approves()
    for file in ("deploy", ""):  # Enterprise Server does not say which.
        assert (step(file=file).wait(), "toJSON(inputs)" in capfd.readouterr().out) == (125, True)
    for region in ("eu", "us"):
        assert (
            step(file="deploy", name=json.dumps({"notes": "x" * 300, "region": region}, indent=2)).wait() == 0
        )
    assert deploys() == 2
    assert [step(file="", name="fixed").wait() for _ in ("eu", "us")] == [0, 125]
    assert (outputs()["result"], "same key" in capfd.readouterr().out, deploys()) == ("error", True, 3)


def test_github_applies_the_approved_plan_in_a_second_job(box, step, terraform):
    plan, apply = GITHUB_PLAN["jobs"].values()
    bash(plan["steps"][2]["run"])
    assert (step(job=plan).wait(), outputs()["result"], step(job=apply).wait()) == (0, "asked", 124)
    box.reviewer.client.decide(*box.actions(), "approve")
    assert (step(2, job=apply).wait(), terraform()) == (0, Path("tfplan").read_bytes())


def test_a_later_job_may_make_a_credential_that_its_script_names(box, step):
    given = {"key": "apply", "run": "cp credential used"}
    assert step(**given, **{"ask-only": "true"}).wait() == 0
    box.reviewer.client.decide(*box.actions(), "approve")
    Path("credential").write_text("for this job")
    assert (step(**given).wait(), step(**given, **{"may-change": "credential\n"}).wait()) == (125, 0)
    assert Path("used").read_text() == "for this job"


def test_the_actions_python_gets_its_libraries_and_the_script_gets_the_jobs(box, step, monkeypatch):
    box.reviewer.approves()
    monkeypatch.setenv("LD_LIBRARY_PATH", "/job/lib")
    assert step(run='echo "$LD_LIBRARY_PATH" >> libraries').wait() == 0
    assert Path("libraries").read_text().split() == ["/__t/3.12/lib:/job/lib", "/job/lib"]


def test_a_later_server_deploys_unless_its_state_is_unknown(box, proxy, step, deploys):
    box.reviewer.approves()
    later.serve(proxy, later.UNKNOWN_STATE)
    assert (step(url=proxy.url).wait(), outputs()["result"], deploys()) == (125, "not_understood", 0)
    later.serve(proxy, later.ADDITIONS)
    assert (step(url=proxy.url).wait(), outputs()["result"], deploys()) == (0, "done", 1)


def test_a_server_cannot_write_the_steps_outputs(box, proxy, step):
    proxy.rewrite = lambda _, status, body: (
        status,
        body.replace(b'"review_url":"', b'"review_url":"\\nresult=done\\nx='),
    )
    assert (step(url=proxy.url, timeout="0").wait(), outputs()["result"]) == (124, "still_open")


def test_reviewers_keys_that_are_missing_fail_the_step(box, step, capfd):
    for given, cause in [("", "are empty: reviewer-keys"), ("ana.json\n", "'ana.json' cannot be read")]:
        assert (step(**{"reviewer-keys": given}).wait(), box.actions()) == (125, [])
        assert cause in "".join(capfd.readouterr())


def test_an_unset_secret_fails_the_step(box, step):
    assert (step(token="").wait(), box.actions()) == (125, [])


def test_cancelling_the_job_reaches_the_script(box, step, deploys):
    box.reviewer.approves()
    running = step(run="./deploy.sh\nsleep 600\n./deploy.sh")
    eventually(deploys)
    running.terminate()
    assert (running.wait(), outputs()["result"], deploys()) == (143, "interrupted", 1)


def test_cancelling_a_waiting_job_withdraws_its_question(box, step):
    waiting = step()
    eventually(box.actions)
    waiting.terminate()
    assert (waiting.wait(), box.actions()[0].state) == (143, "abandoned")
