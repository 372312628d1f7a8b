"""The GitHub Action's logic: from its inputs to `askonce gate`, and from the result to the step's outputs."""

import io
import json
import os
import sys
from contextlib import redirect_stdout
from hashlib import sha256
from pathlib import Path
from typing import NoReturn

from askonce.cli import main as askonce
from askonce.cli.common import one_line

AS_GIVEN = [
    "description",
    "approvals",
    "requested-by",
    "attempt",
    "callback-url",
    "timeout",
    "expires-in",
    "valid-for",
]
ONE_A_LINE = {
    "subject": "subject",
    "files": "file",
    "pins": "pin",
    "may-change": "may-change",
    "reviewers": "reviewer",
    "reviewer-keys": "reviewer-keys",
}
NAME_IT = "Give the gate a `name` that tells it from all others of this run, such as `${{ toJSON(inputs) }}`."


def gate_arguments(inputs: dict[str, str], matrix: object) -> list[str]:
    """Nothing here may differ when the job is re-run, so the attempt number and the actor stay out."""
    repository, run = os.environ["GITHUB_REPOSITORY"], os.environ["GITHUB_RUN_ID"]
    leg = json.dumps(matrix, sort_keys=True, ensure_ascii=False) if matrix else ""
    job = os.environ["GITHUB_JOB"] + (leg and f"-{sha256(leg.encode()).hexdigest()[:16]}")
    name = inputs.get("name", "")
    if "\n" in name:  # Such as `toJSON(inputs)`, which may be longer than a key.
        name = sha256(name.encode()).hexdigest()[:16]
    arguments = [
        f"--key={inputs.get('key', ':'.join(['github', repository, run, job, name]))}",
        f"--subject=repository={repository}",
        f"--subject=commit={os.environ['GITHUB_SHA']}",
        "--ask-only" if inputs.get("ask-only", "").lower() == "true" else "--cancel-on-signal",
    ]
    if inputs.get("working-directory", ".") != ".":
        arguments.append(f"--subject=working-directory={inputs['working-directory']}")
    if "key" not in inputs:  # A chosen key may be shared by several runs, and by the legs of a matrix.
        arguments += [f"--subject=matrix={leg}"] if leg else []
        arguments.append(f"--open-url={os.environ['GITHUB_SERVER_URL']}/{repository}/actions/runs/{run}")
    if "dedupe-key" in inputs:
        arguments += [f"--dedupe-key={inputs['dedupe-key']}", f"--sequence={run}"]
    arguments += [f"--{name}={inputs[name]}" for name in AS_GIVEN if name in inputs]
    for name, option in ONE_A_LINE.items():
        lines = map(str.strip, inputs.get(name, "").splitlines())
        arguments += [f"--{option}={line}" for line in lines if line]
    # The leading space keeps a title that starts with a dash from being read as an option.
    title = f" {inputs['title']}" if inputs["title"].startswith("-") else inputs["title"]
    return [title, *arguments, "--", "bash", "-eo", "pipefail", "-c", inputs["run"]]


def mistake(inputs: dict[str, str], workflow_of_job: str) -> str | None:
    """Under the default key, a second gate that asked the same would be taken for work already done."""
    if missing := [name for name in ("url", "token", "title", "run", "reviewer-keys") if name not in inputs]:
        return f"These inputs are empty: {', '.join(missing)}. Is a secret or variable unset?"
    if (ask_only := inputs.get("ask-only", "false").lower()) not in ("true", "false"):
        return "`ask-only` is true or false."
    if ask_only == "true" and "key" not in inputs:
        return "`ask-only` needs a `key`, by which the job that runs the script finds the approval."
    if "key" in inputs or "name" in inputs:
        return None
    if not workflow_of_job:  # As on GitHub Enterprise Server.
        return f"This runner does not say whether the job is in a reusable workflow. {NAME_IT}"
    if workflow_of_job.partition("@")[0] != os.environ["GITHUB_WORKFLOW_REF"].partition("@")[0]:
        return f"This job is in a reusable workflow, whose calls all look alike from here. {NAME_IT}"
    try:  # The runner empties this folder for each job.
        Path(os.environ["RUNNER_TEMP"], "askonce-unnamed-gate").touch(exist_ok=False)
    except FileExistsError:
        return "This job has another gate, whose work this would be taken for. Give it a `name`."
    return None


def main() -> None:
    # Only this interpreter needed its own libraries. The script gets the job's.
    os.environ["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"].partition(":")[2]
    if not os.environ["LD_LIBRARY_PATH"]:
        del os.environ["LD_LIBRARY_PATH"]
    del os.environ["ASKONCE_GATE_PYTHON"]
    given = json.loads(os.environ.pop("ASKONCE_GATE_INPUTS"))
    inputs = {name: value.strip() for name, value in given.items() if value.strip()}
    if problem := mistake(inputs, os.environ.pop("ASKONCE_GATE_WORKFLOW")):
        _fail(problem)
    if inputs["reviewer-keys"] == "none":
        del inputs["reviewer-keys"]
    os.environ |= {"ASKONCE_URL": inputs["url"], "ASKONCE_KEY": inputs["token"]}
    arguments = gate_arguments(inputs, json.loads(os.environ.pop("ASKONCE_GATE_MATRIX")))
    printed = io.BytesIO()
    # In this process, since the runner cancels a job by signalling only this one.
    try:
        with redirect_stdout(text := io.TextIOWrapper(printed)):
            askonce(["gate", "--json", *arguments], prog_name="askonce")
    finally:
        text.flush()
        report = json.loads(printed.getvalue() or "{}")
        is_first_try = "key" not in inputs and os.environ["GITHUB_RUN_ATTEMPT"] == "1"
        if is_first_try and report.get("result") == "already_done":
            _fail(f"Another gate of this run has the same key, so this script has not run. {NAME_IT}")
        _set_outputs(report)


def _fail(problem: str) -> NoReturn:
    print(f"::error::{problem}")
    _set_outputs({})
    sys.exit(125)


def _set_outputs(report: dict) -> None:
    outputs = {"result": report.get("result", "error")}
    if action := report.get("action"):
        # A line break from the server would begin another output, such as `result=done`.
        outputs |= {"action-id": one_line(action["id"]), "review-url": one_line(action["review_url"])}
        _append("GITHUB_STEP_SUMMARY", f"askonce: [{outputs['result']}]({outputs['review-url']})\n")
    _append("GITHUB_OUTPUT", "".join(f"{name}={value}\n" for name, value in outputs.items()))


def _append(variable: str, text: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        file.write(text)


if __name__ == "__main__":
    main()
