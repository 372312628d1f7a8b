name: askonce gate
description: Run a script once, after a person approves it. Re-running the job asks nobody again.

inputs:
  url:
    description: The askonce server.
    required: true
  token:
    description: A Source's live key.
    required: true
  title:
    description: The question.
    required: true
  run:
    description: The bash script to run once it is approved. Reviewers see it, so keep secrets in `env`.
    required: true
  name:
    description: Tells this gate from others in the same job. A reusable workflow needs one that differs for each call, and on GitHub Enterprise Server every gate needs one.
  key:
    description: Names the piece of work. By default the repository, run, job, matrix leg and name, never the attempt.
  subject:
    description: What is approved, as name=value lines. The repository and commit are added.
  description:
    description: More about the question, in Markdown.
  files:
    description: Files to show, one path a line.
  pins:
    description: Files or folders of any size whose digests are approved, one path a line.
  may-change:
    description: Files that the script names and that may differ when it runs, such as a credential made for each job, one path or pattern a line.
  dedupe-key:
    description: Names the target. Runs that share it go one at a time, and an older one never after a newer.
  ask-only:
    description: If true, ask and go on. A later job with the same `key` and inputs runs the script.
    default: "false"
  callback-url:
    description: Where to send a webhook when the question closes.
  reviewers:
    description: Who may answer, one email address a line.
  approvals:
    description: How many of the reviewers must approve.
  reviewer-keys:
    description: Files of reviewers' public keys, one path a line. Only an approval that they signed then counts.
    # Not empty, so that an unset variable is an error and does not lift the check.
    default: none
  requested-by:
    description: The email address of the person who asked, who may not approve.
  timeout:
    description: How long to wait. Then the step fails and the question stays open for a re-run.
    default: 1h
  expires-in:
    description: When the question closes unanswered. By default 7d.
  valid-for:
    description: How long an approval may wait to be used. By default 7d.
  attempt:
    description: Raise it to ask afresh, under a fixed `key`, after a failure or a rejection.
  working-directory:
    description: Where to run the script.
    default: .

outputs:
  result:
    description: >-
      done, already_done, asked, failed, interrupted, rejected, not_answered, revoked, lapsed, superseded,
      running_elsewhere, outcome_unknown, failed_earlier, still_open, not_proven, not_understood or error.
    value: ${{ steps.gate.outputs.result }}
  action-id:
    description: The Action's id.
    value: ${{ steps.gate.outputs.action-id }}
  review-url:
    description: The Action's page.
    value: ${{ steps.gate.outputs.review-url }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install askonce
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      # Outside a hosted runner's own folders, this Python does not find its shared library unaided.
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        "$PYTHON" -m venv "$RUNNER_TEMP/askonce"
        cd "$GITHUB_ACTION_PATH/../.."
        "$RUNNER_TEMP/askonce/bin/pip" install --quiet --constraint constraints.txt ".[passkeys]"
    - id: gate
      name: Ask, wait and run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      # Inputs travel as data, so no title or branch name is ever read as shell.
      env:
        ASKONCE_GATE_INPUTS: ${{ toJSON(inputs) }}
        ASKONCE_GATE_MATRIX: ${{ toJSON(matrix) }}
        ASKONCE_GATE_WORKFLOW: ${{ job.workflow_ref }}
        ASKONCE_GATE_PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        export LD_LIBRARY_PATH="${ASKONCE_GATE_PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        exec "$RUNNER_TEMP/askonce/bin/python" -E "$GITHUB_ACTION_PATH/gate.py"
