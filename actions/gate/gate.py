"""The GitHub Action's logic: from its inputs to `askonce gate`, and from the result to the step's outputs."""

import json
import os
import signal
import subprocess
import sys
from hashlib import sha256
from pathlib import Path


def gate_arguments(inputs: dict[str, str]) -> list[str]:
    """Nothing here may differ when the job is re-run, so the attempt number and the actor stay out."""
    repository, run = os.environ["GITHUB_REPOSITORY"], os.environ["GITHUB_RUN_ID"]
    matrix = json.loads(os.environ["ASKONCE_GATE_MATRIX"])
    leg = json.dumps(matrix, sort_keys=True, ensure_ascii=False) if matrix else ""
    job = os.environ["GITHUB_JOB"] + (leg and f"-{sha256(leg.encode()).hexdigest()[:16]}")
    default_key = ":".join(["github", repository, run, job, inputs.get("name", "")])
    arguments = [
        f"--key={inputs.get('key', default_key)}",
        f"--subject=repository={repository}",
        f"--subject=commit={os.environ['GITHUB_SHA']}",
    ]
    if inputs.get("working-directory", ".") != ".":
        arguments.append(f"--subject=working-directory={inputs['working-directory']}")
    if "key" not in inputs:  # A chosen key may be shared by several runs, and by the legs of a matrix.
        arguments += [f"--subject=matrix={leg}"] if leg else []
        arguments.append(f"--open-url={os.environ['GITHUB_SERVER_URL']}/{repository}/actions/runs/{run}")
    for name in (
        "description",
        "dedupe-key",
        "approvals",
        "requested-by",
        "timeout",
        "expires-in",
        "attempt",
    ):
        if name in inputs:
            arguments.append(f"--{name}={inputs[name]}")
    for name, option in {"subject": "subject", "files": "file", "reviewers": "reviewer"}.items():
        arguments += [
            f"--{option}={line.strip()}" for line in inputs.get(name, "").splitlines() if line.strip()
        ]
    # The leading space keeps a title that starts with a dash from being read as an option.
    title = f" {inputs['title']}" if inputs["title"].startswith("-") else inputs["title"]
    return [title, *arguments, "--", "bash", "-eo", "pipefail", "-c", inputs["run"]]


def main() -> int:
    given = json.loads(os.environ.pop("ASKONCE_GATE_INPUTS"))
    inputs = {name: value.strip() for name, value in given.items() if value.strip()}
    if missing := [name for name in ("url", "token", "title", "run") if name not in inputs]:
        print(f"::error::These inputs are empty: {', '.join(missing)}. Is a secret or variable unset?")
        return 125
    if "key" not in inputs and "name" not in inputs:
        try:  # The runner empties this folder for each job.
            Path(os.environ["RUNNER_TEMP"], "askonce-unnamed-gate").touch(exist_ok=False)
        except FileExistsError:
            print("::error::This job has another gate, whose work this would be taken for. Give it a `name`.")
            return 125
    gate = subprocess.Popen(
        [sys.executable, "-P", "-m", "askonce", "gate", "--json", *gate_arguments(inputs)],
        env=os.environ | {"ASKONCE_URL": inputs["url"], "ASKONCE_KEY": inputs["token"]},
        stdout=subprocess.PIPE,
    )
    # The runner cancels a job by signalling this process only.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _frame: gate.send_signal(number))
    report = json.loads(gate.communicate()[0] or "{}")

    outputs = {"result": report.get("result", "error")}
    if action := report.get("action"):
        outputs |= {"action-id": action["id"], "review-url": action["review_url"]}
        _append("GITHUB_STEP_SUMMARY", f"askonce: [{outputs['result']}]({action['review_url']})\n")
    _append("GITHUB_OUTPUT", "".join(f"{name}={value}\n" for name, value in outputs.items()))
    return gate.returncode


def _append(variable: str, text: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        file.write(text)


if __name__ == "__main__":
    sys.exit(main())
