"""The examples of the how-tos for those who ask, where the tests of the feature itself do not run them."""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from unittest.mock import Mock

import yaml

from tests.docs.shell import js, program, sh
from tests.support.examples import code_blocks
from tests.support.programs import require
from tests.support.receiver import Receiver


def test_watches(box):
    require("curl", "curl")
    wrapped, by_curl = code_blocks("watches.md", "sh")
    program("backup.sh", "true")
    program("report.sh", "true")
    sh(wrapped + by_curl)
    crontab = (
        code_blocks("watches.md", "crontab")[0].replace("/srv/", "./").replace("/opt/askonce", sys.prefix)
    )
    crontab = crontab.replace("https://ask.example.com", box.url).replace("ask_live_…", box.key)
    *variables, job = crontab.splitlines()
    sh(shlex.join(["env", "-i", "PATH=/usr/bin:/bin", *variables, "sh", "-c", job.split(maxsplit=5)[5]]))
    assert len(box.client.watch_history("nightly-backup")) == 2
    js("const syncInvoices = () => {};" + code_blocks("watches.md", "js")[0])
    assert [watch.status for watch in box.client.list_watches()] == ["healthy"] * 3


def test_runs(box):
    box.reviewer.approves()
    program("migrate.sh", "echo migrated")
    assert "migrated" in sh("".join(code_blocks("runs.md", "sh")), CI_PIPELINE_ID="7")
    [run] = box.client.list_runs().data
    assert (run.title, run.status, run.action_count) == ("Release 2.4", "succeeded", 1)


def test_attachments(box):
    box.reviewer.approves()
    Path("plan.txt").write_text("+ resource\n" * 50_000)
    Path("tfplan").write_bytes(b"\0")
    program("terraform", "echo applied")
    assert (
        sh(*code_blocks("attachments.md", "sh"), RUN="1", PATH=f"{Path.cwd()}:{os.environ['PATH']}")
        == "applied\n"
    )
    names = {"client": box.client, "run": 2, "Path": Path, "apply": Mock()}
    exec(*code_blocks("attachments.md", "python"), names)
    names["apply"].assert_called_once()
    (shown,) = code_blocks("attachments.md", "js")
    digest = js(f'import {{ readFile }} from "node:fs/promises"; {shown} console.log(context[0].digest)')
    assert [action.context[0].digest for action in box.actions()] == [digest.strip()] * 2


def test_webhooks(box):
    require("curl", "curl")
    names = {"WEBHOOK_SECRET": box.webhook_secret, "resume": Mock()}
    exec(*code_blocks("webhooks.md", "python"), names)
    box.reviewer.approves()
    with Receiver() as receiver:
        sh(code_blocks("webhooks.md", "sh")[0].replace("https://ci.example.com", receiver.url))
        [webhook] = receiver.wait_for()
    names["handle"](webhook.body, dict(webhook.headers))
    [action] = box.actions()
    names["resume"].assert_called_once_with(action.id, action.content_fingerprint)


def test_replying_to_a_reviewer(box):
    action = box.client.create("Refund?")
    for question in ("Why?", "Which pod?"):
        box.reviewer.client.ask_source(action, question)
    program("kubectl", "echo web-1")
    (replies,) = code_blocks("conversation.md", "sh")
    sh(replies.replace("act_…", action.id), PATH=f"{Path.cwd()}:{os.environ['PATH']}")
    said = [message.text.strip() for message in box.client.messages(action)]
    assert said[2:] == ["The customer was charged twice.", "web-1"]


def test_alertmanagers_receiver(box):
    (settings,) = code_blocks("alertmanager.md", "yaml")
    Path("alertmanager.yml").write_text(settings)
    sh(f"{require('amtool', 'prometheus-alertmanager')} check-config alertmanager.yml")
    url = re.sub(
        "https://[^/]+", box.url, yaml.safe_load(settings)["receivers"][0]["webhook_configs"][0]["url"]
    )
    group = '{"groupKey": "a", "status": "firing", "alerts": [{"labels": {"alertname": "Down"}}]}'
    sh(f"curl --fail {url} -H \"Authorization: Bearer $ASKONCE_KEY\" -d '{group}'")
    assert ["Down" in action.title for action in box.actions()] == [True]


def test_the_hooks_settings_are_printed():
    assert "PreToolUse" in json.loads(sh(*code_blocks("agents.md", "sh")))["hooks"]
